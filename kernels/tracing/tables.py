"""Look-ups in a constant tensor: a chain of selections if it is small, and else a read of memory.

That is the primitive `lookup`, whose `value` is a `StoredTable`.
"""

import dataclasses
import hashlib
from typing import Any

import torch

from .checks import forbid
from .symbol import SHORT, Symbol, TraceError, Value, cast, constant, dtype_of, where, within

LONGEST_CHAIN = 32


@dataclasses.dataclass(frozen=True)
class StoredTable:
    """A flat copy of a table. Its name follows from its entries, and code refers to it by that."""

    name: str
    entries: torch.Tensor = dataclasses.field(compare=False, repr=False)


_stored: dict[str, StoredTable] = {}
"""Compiled code holds their addresses, so they are kept for as long as it is."""


def _store(table: torch.Tensor) -> StoredTable:
    entries = table.flatten().contiguous()
    content = hashlib.sha256(entries.numpy().data)
    content.update(str(entries.dtype).encode())
    if (name := f"table_{content.hexdigest()[:32]}") not in _stored:
        _stored[name] = StoredTable(name, entries.clone())
    return _stored[name]


def _read(table: torch.Tensor, positions: list[Symbol]) -> Symbol:
    """From memory. A position out of range, which a check reports, still reads some entry."""
    if table.numel() >= 2**31:
        raise TraceError("a table may have at most 2^31 - 1 entries")
    flat: Value = constant(0, torch.int32)
    for position, size in zip(positions, table.shape, strict=True):
        flat = cast(flat * size + position, torch.int32)
    for op, end in (("maximum", 0), ("minimum", table.numel() - 1)):
        flat = Symbol(op, (flat, constant(end, torch.int32)), torch.int32)
    return Symbol("lookup", (flat,), table.dtype, _store(table))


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
    positions = list(map(_position, indices, table.shape))
    table = table.detach().cpu()[tuple(p if type(p) is int else slice(None) for p in positions)]
    positions, dtype = [p for p in positions if type(p) is not int], _held_in(table)

    def chain(entries: Any, axis: int) -> Symbol:
        if axis == len(positions):
            return constant(entries, dtype)
        result = chain(entries[0], axis + 1)
        for place, entry in enumerate(entries[1:], 1):
            reached = Symbol("le", (constant(place, torch.int32), positions[axis]), torch.bool)
            result = Symbol("where", (reached, chain(entry, axis + 1), result), dtype)
        return result

    if table.numel() <= LONGEST_CHAIN:
        result = chain(table.tolist(), 0)
    else:
        result = _read(table.to(torch.int32 if dtype == torch.bool else dtype), positions)
    if not dtype.is_floating_point and dtype != torch.bool:
        result = within(result, int(table.min()), int(table.max()))
    return cast(result, table.dtype)


def searchsorted(
    sorted_sequence: torch.Tensor, input: Value, *, right: bool = False, side: str | None = None
) -> Value:
    """How many entries of a constant, rising tensor are below `input`; with `right`, or equal."""
    edges = sorted_sequence
    if (
        not isinstance(edges, torch.Tensor)
        or edges.dim() != 1
        or not (edges[1:] >= edges[:-1]).all()
    ):
        raise TraceError("searchsorted needs a constant tensor with one axis, in rising order")
    right, size = right or side == "right", len(edges)
    dtype = torch.promote_types(edges.dtype, dtype_of(input))
    edges, input = edges.detach().cpu().to(dtype), cast(input, dtype)

    def passes(edge: Value) -> Value:  # a NaN passes all, as in torch
        return ~(input < edge) if right else ~(input <= edge)

    found: Value = constant(0, torch.int64)
    if size <= LONGEST_CHAIN:
        return sum((passes(edge).long() for edge in edges.tolist()), found)
    for bit in reversed(range(size.bit_length())):
        further = (found + 2**bit).clamp(max=size)
        found = where(passes(lookup(edges, further - 1)), further, found)
    return found
