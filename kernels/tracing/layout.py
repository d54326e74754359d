"""Names for the rows that formulas read and write."""

import types
from collections.abc import Sequence
from typing import Any

from ..dtypes import FLOAT32, DType
from ..lazy_torch import torch
from .formula import Argument
from .symbol import Value
from .vectors import each

Fields = types.SimpleNamespace
"""Values by name. A field with a length is a list."""


class Layout:
    """An ordered set of fields. Each is one value (`None`) or a list of that many."""

    def __init__(self, *singles: str, **fields: int | None) -> None:
        self.places: dict[str, int | slice] = {}
        self.size = 0
        for name, length in (dict.fromkeys(singles) | fields).items():
            stop = self.size + (1 if length is None else length)
            self.places[name] = self.size if length is None else slice(self.size, stop)
            self.size = stop

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self.places == other.places

    def __hash__(self) -> int:
        return hash(tuple(self.places))

    def argument(self, dtype: DType = FLOAT32, **options: Any) -> Argument:
        """The formula's argument that holds these fields."""
        return Argument(self.size, dtype, **options)

    def unpack(self, rows: Any) -> Fields:
        """Name the rows of a list, array or tensor."""
        return Fields(**{name: rows[place] for name, place in self.places.items()})

    def pack(self, fields: Fields) -> Sequence[Value]:
        """The flat list of the fields' values."""
        values: list[Value] = []
        for name, place in self.places.items():
            value = getattr(fields, name)
            values += list(value) if isinstance(place, slice) else [value]
        return values


def changed(fields: Fields, **changes: Value) -> Fields:
    """A copy of `fields` with some replaced."""
    return Fields(**(vars(fields) | changes))


def select(condition: Value, chosen: Sequence[Value], other: Sequence[Value]) -> list[Value]:
    """Row by row, `chosen` where `condition` holds and `other` elsewhere."""
    return [torch.where(condition, a, b) for a, b in zip(each(chosen), each(other), strict=True)]
