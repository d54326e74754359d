"""The element types of formulas and buffers. They are torch's, but need no import of it."""

from typing import NamedTuple

from .lazy_torch import torch


class DType(NamedTuple):
    """A type, by its name in torch and in numpy."""

    name: str
    itemsize: int
    is_floating_point: bool = False

    @classmethod
    def of(cls, dtype: "torch.dtype") -> "DType":
        """Convert torch's `dtype`."""
        return cls(str(dtype).removeprefix("torch."), dtype.itemsize, dtype.is_floating_point)

    @property
    def in_torch(self) -> "torch.dtype":
        """The same type as torch's own object."""
        return getattr(torch, self.name)

    def __repr__(self) -> str:
        return self.name.upper()

    def __str__(self) -> str:
        """As users know it."""
        return f"torch.{self.name}"


BOOL, UINT8 = DType("bool", 1), DType("uint8", 1)
INT8, INT16, INT32, INT64 = (DType(f"int{8 * size}", size) for size in (1, 2, 4, 8))
FLOAT32, FLOAT64 = DType("float32", 4, True), DType("float64", 8, True)

SHORT = (UINT8, INT8, INT16)
TYPES = (BOOL, *SHORT, INT32, INT64, FLOAT32, FLOAT64)
"""Those that can be traced."""


def promote(a: DType, b: DType) -> DType:
    """As `torch.promote_types`."""
    if {a, b} == {UINT8, INT8}:
        return INT16
    return max(a, b, key=lambda t: (t.is_floating_point, t != BOOL, t.itemsize, t not in TYPES))
