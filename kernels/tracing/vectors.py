"""Lists of values that are traced as one loop, so that long ones take no longer to compile.

A rule builds a list with a comprehension over `positions(count)` or `each(rows)`. If it is short,
those give every entry. If it is long, they give one *vector*: a symbol that stands for all entries,
as does whatever is computed from it. So `len` of such a list says nothing. The primitives are

    position          0 to `value - 1`
    element           the input row at `value`, moved on by a function of the position
    total, largest    one value from all of a vector's
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from ..dtypes import INT32, DType
from ..lazy_torch import torch
from .symbol import Symbol, Value

LONGEST_UNROLLED = 32


class Rows(Sequence[Symbol]):
    """Many consecutive inputs of the argument at `position`. Symbols are made when asked for."""

    def __init__(self, position: int, dtype: DType, rows: range) -> None:
        self._position, self._dtype, self._rows = position, dtype, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return inputs(self._position, self._dtype, self._rows[key])
        return Symbol("input", (), self._dtype, (self._position, self._rows[key]))


def inputs(position: int, dtype: DType, rows: range) -> Sequence[Symbol]:
    """These rows of the argument at `position`."""
    found = Rows(position, dtype, rows)
    return found if len(rows) > LONGEST_UNROLLED else list(found)


def positions(count: int) -> Sequence[Value]:
    """`range(count)`."""
    if count <= LONGEST_UNROLLED:
        return range(count)
    return [Symbol("position", (), INT32, count, (0, count - 1))]


def at(rows: Sequence[Symbol], index: Value) -> Value:
    """`rows[index]`, for consecutive inputs and an index that follows from a position alone."""
    if isinstance(index, int):
        return rows[index]
    return Symbol("element", (index,), rows[0].own_dtype, rows[0].value)


def each(rows: Sequence[Value]) -> list[Value]:
    """The entries of `rows`."""
    return [at(rows, i) for i in positions(len(rows))] if isinstance(rows, Rows) else list(rows)


def _folded(op: str, values: Sequence[Value]) -> list[Value]:
    return [Symbol(op, (v,), v.own_dtype) if getattr(v, "length", 0) else v for v in each(values)]


def total(values: Sequence[Value]) -> Value:
    """The sum of floats."""
    return functools.reduce(operator.add, _folded("total", values))


def largest(values: Sequence[Value]) -> Value:
    """The largest of floats, or NaN if any is."""
    return functools.reduce(torch.maximum, _folded("largest", values))
