"""Look-ups in a constant tensor, as a chain of selections."""

from typing import Any

import torch

from .checks import forbid
from .symbol import SHORT, Symbol, TraceError, Value, cast, constant, dtype_of, where, within


def _position(index: Value, size: int) -> Value:
    """The index counted from the start: an int, or an int32 symbol."""
    if dtype_of(index) not in (torch.int32, torch.int64):
        raise TraceError("a table's index must be a whole number; write table[x.long()]")
    problem = f"an index is out of range for a table axis of size {size}"
    index = cast(index, torch.int64)
    low, high = index.limits
    if high < -size or low >= size or not size:
        raise TraceError(problem)
    if index.op == "constant":
        return low % size
    if low < -size or high >= size:
        forbid((index < -size) | (index >= size), problem)
    index = cast(within(index, -size, size - 1), torch.int32)
    return where(index < 0, index + size, index) if low < 0 else index


def _held_in(table: torch.Tensor) -> torch.dtype:
    """A type of 32 bits where that holds every entry, since it halves the work."""
    if table.dtype == torch.float64:
        return torch.float32 if torch.equal(table.float().double(), table) else table.dtype
    if table.dtype in SHORT or (table.dtype == torch.int64 and (table.int() == table).all()):
        return torch.int32
    return cast(0, table.dtype).dtype


def lookup(table: torch.Tensor, index: Value) -> Value:
    """`table[index]`. A negative index counts from the end; one out of range stops the run."""
    indices = index if isinstance(index, tuple) else (index,)
    if table.dim() != len(indices):
        raise TraceError("a table needs an index for each of its axes, as in table[row, column]")
    positions, dtype = list(map(_position, indices, table.shape)), _held_in(table)

    def chain(entries: Any, axis: int) -> Symbol:
        if axis == len(positions):
            return constant(entries, dtype)
        if type(positions[axis]) is int:
            return chain(entries[positions[axis]], axis + 1)
        result = chain(entries[0], axis + 1)
        for place, entry in enumerate(entries[1:], 1):
            reached = Symbol("le", (constant(place, torch.int32), positions[axis]), torch.bool)
            result = Symbol("where", (reached, chain(entry, axis + 1), result), dtype)
        return result

    result = chain(table.tolist(), 0)
    if not dtype.is_floating_point and dtype != torch.bool:
        result = within(result, int(table.min()), int(table.max()))
    return cast(result, table.dtype)
