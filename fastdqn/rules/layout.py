"""Names for the rows that formulas read and write."""

import types
from collections.abc import Sequence
from typing import Any

import torch

from ..kernels.tracing.formula import Group
from ..kernels.tracing.symbol import Value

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

    def group(self, dtype: torch.dtype = torch.float32, **options: Any) -> Group:
        """The formula group that holds these fields."""
        return Group(self.size, dtype, **options)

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
