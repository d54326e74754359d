"""Reading and writing tables and small arrays by indexes that are known only at run time."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..dtypes import BOOL, INT64
from ..lazy_torch import Tensor, torch
from . import arrays, tables
from .arrays import Array, array_of, axis, entries_of, shape_of
from .checks import forbid
from .registry import OPERATIONS, shaped
from .symbol import Symbol, Traced, TraceError, Value, cast, dtype_of, where

_ALL = slice(None)


class Row(Array):
    """`table[indexes]` for its first axes. It is read only once it is used, so it may be long."""

    def __init__(self, table: Any, indexes: tuple[Value, ...]) -> None:
        self.table, self.indexes, self.writable = table, indexes, False
        self.shape = torch.Size(table.shape[len(indexes) :])
        self.own_dtype = tables.as_numpy(table)[1]

    @functools.cached_property
    def cells(self) -> list[Symbol]:  # type: ignore[override]
        return entries_of(_read(self.table, self.indexes))

    @functools.cached_property
    def places(self) -> Tensor:  # type: ignore[override]
        return torch.arange(len(self.cells)).view(self.shape)


def _is_mask(index: Any) -> bool:
    return isinstance(index, Traced) and index.own_dtype == BOOL


def _is_single(index: Any) -> bool:
    return type(index) is Symbol or isinstance(index, int | np.integer)


def _normalized(subject: Value, key: Any) -> tuple[Any, ...]:
    """`key` as a tuple, without a `:` that can only stand for the axis of a batch."""
    key = key if isinstance(key, tuple) else (key,)
    if any(isinstance(end, Traced) for k in key if type(k) is slice for end in (k.start, k.stop)):
        raise TraceError("a slice needs plain numbers; write table[start + torch.arange(length)]")
    if not isinstance(subject, Traced) or not key:
        return key
    used = sum(index is not None and index is not ... for index in key)
    first, last = (type(index) is slice and index == _ALL for index in (key[0], key[-1]))
    if used > len(shape_of(subject)) and (first or last):
        return key[1:] if first else key[:-1]
    if first and len(key) > 1:
        raise TraceError(
            "a leading `:` would be the environments in a batch; write `...`, as in v[..., 0]"
        )
    return key


def _resolve(
    shape: Sequence[int], key: Sequence[Any]
) -> tuple["torch.Size", list[tuple[Value, ...]]]:
    """The shape of `x[key]`, and for each of its entries the position on each axis of `x`."""
    rest = len(shape) - sum(index is not None and index is not ... for index in key)
    if rest < 0:
        raise TraceError(
            f"too many indexes for the shape {tuple(shape)} of one environment's value"
        )
    key = key if any(index is ... for index in key) else (*key, ...)
    options: list[Sequence[Value]] = []  # the positions that each axis is read at
    among: list[Any] = []  # the same key, but into those options
    for index in (k for each in key for k in ([_ALL] * rest if each is ... else [each])):
        if index is None:
            among.append(None)
            continue
        size = shape[len(options)]
        if type(index) is slice:
            options.append(range(size)[index])
            among.append(_ALL)
            continue
        if isinstance(index, list | tuple | range):
            index = array_of(index, [len(index)])
        options.append([tables.position(each, size) for each in entries_of(index)])
        among.append(torch.arange(len(options[-1])).view(shape_of(index)))
    counts = list(map(len, options))
    arrays.check_size([max(counts)])
    picks = [
        grid[tuple(among)] for grid in torch.meshgrid(*map(torch.arange, counts), indexing="ij")
    ]
    arrays.check_size(picks[0].shape)
    columns = [
        [each[i] for i in p.flatten().tolist()] for each, p in zip(options, picks, strict=True)
    ]
    return picks[0].shape, list(zip(*columns, strict=True))


def _is_constant(key: Sequence[Any]) -> bool:
    parts = [part for index in key for part in (index if type(index) is list else [index])]
    return not any(isinstance(part, Traced) for part in parts)


def _reader(subject: Value) -> Callable[[Sequence[Value]], Value]:
    if not isinstance(subject, Traced):
        return tables.reader(subject)
    array = arrays.as_array(subject)
    places = array.places.numpy()
    return lambda at: tables.choose(lambda *i: array.cells[places[i]], at, array.shape)


def _read(subject: Value, key: Sequence[Any]) -> Value:
    if any(map(_is_mask, key)):
        raise TraceError(
            "a condition cannot be an index; write torch.where(mask, x, 0), or table[mask.long()]"
        )
    shape, positions = _resolve(shape_of(subject), key)
    result = array_of(map(_reader(subject), positions), shape)
    if isinstance(result, Array) and any(type(index) is Symbol for index in key):
        result.writable = False
    return result


@shaped("getitem")
def getitem(subject: Value, key: Any) -> Value:
    """`subject[key]`, for a table, an array or a single value."""
    key = _normalized(subject, key)
    if type(subject) is Symbol and any(k is not None and k is not ... for k in key):
        raise TraceError("a single value cannot be indexed; make a vector with torch.stack([x, y])")
    if type(subject) is Row and key and (_is_single(key[0]) or len(subject.shape) == len(key) == 1):
        subject, key = subject.table, (*subject.indexes, *key)
    if isinstance(subject, Traced):
        if _is_constant(key):
            return arrays.moved(subject, lambda places: places[key])
    elif len(key) < subject.ndim and all(map(_is_single, key)):
        for index, size in zip(key, subject.shape, strict=False):
            tables.position(index, size)  # for its check
        return Row(subject, key)
    return _read(subject, key)


def _write(
    array: Array, targets: Sequence[Sequence[Value]], values: Sequence[Value], add: bool = False
) -> None:
    """Put each of `values` at its positions, in order; or add it to what is there."""
    places = array.places.numpy()
    for positions, value in zip(targets, values, strict=True):
        value = OPERATIONS["to"](value, array.own_dtype)
        traced = [place for place in positions if type(place) is Symbol]
        reached = places[tuple(_ALL if type(place) is Symbol else place for place in positions)]
        for index, cell in np.ndenumerate(reached):
            old, hits = array.cells[cell], list(map(operator.eq, traced, index))
            new = old + value if add else value
            array.cells[cell] = where(math.prod(hits[1:], start=hits[0]), new, old) if hits else new


@shaped("setitem")
def _setitem(subject: Value, key: Any, value: Value) -> None:
    if type(subject) is Symbol:
        raise TraceError("a tensor cannot be assigned into; write x = torch.where(mask, new, x)")
    if not isinstance(subject, Array):
        raise TraceError(
            "a constant cannot be assigned into; write torch.where(torch.arange(n) == i, x, "
            "constant), or begin with torch.stack or torch.zeros_like of a vector"
        )
    if not subject.writable:
        raise TraceError("this was picked by a tensor; write grid[i, j] = x, or .clone() it first")
    key = _normalized(subject, key)
    if len(key) == 1 and _is_mask(mask := key[0]):
        if arrays.is_array(value) or shape_of(mask) not in ((), subject.shape):
            raise TraceError("write v = torch.where(mask, new, v)")
        value, key = subject.masked_fill(mask, value), (...,)
    shape, targets = _resolve(subject.shape, key)
    _write(subject, targets, arrays.spread(value, shape) if shape else [value])


def _along(input: Value, dim: int, index: Value) -> list[list[Value]]:
    """The positions in `input` that `gather` and `scatter` take each entry of `index` for."""
    shape, given = shape_of(input), shape_of(index) or (1,)
    if len(given) != len(shape):
        raise TraceError("the index needs as many axes as the input")
    found = [list(place) for place in np.ndindex(given)]
    for place, entry in zip(found, entries_of(index), strict=True):
        if entry.limits[0] < 0:
            forbid(entry < 0, "an index of gather or scatter is negative")
        place[axis(dim, len(shape))] = entry
    return [[tables.position(*pair) for pair in zip(p, shape, strict=True)] for p in found]


@shaped("gather")
def _gather(input: Value, dim: int, index: Value) -> Value:
    return array_of(map(_reader(input), _along(input, dim, index)), shape_of(index))


def _scatter(
    add: bool, input: Value, dim: int, index: Value, src: Value = None, *, value: Value = None
) -> Value:
    result, targets = array_of(entries_of(input), shape_of(input)), _along(input, dim, index)
    src, shape = value if src is None else src, shape_of(index) or (1,)
    if shape_of(src):
        src = arrays.moved(src, lambda places: places[tuple(map(slice, shape))])
    _write(result, targets, arrays.spread(src, shape), add)
    return result


shaped("scatter")(functools.partial(_scatter, False))
shaped("scatter_add")(functools.partial(_scatter, True))
shaped("take_along_dim")(lambda input, indices, dim: _gather(input, dim, indices))


@shaped("index_select")
def _index_select(input: Value, dim: int, index: Value) -> Value:
    after = len(shape_of(input)) - 1 - axis(dim, len(shape_of(input))) % len(shape_of(input))
    return _read(input, (..., arrays.moved(index, torch.atleast_1d), *[_ALL] * after))


@shaped("roll")
def _roll(input: Value, shifts: Value, dims: Any = None, *, dim: Any = None) -> Value:
    dims = dim if dims is None else dims
    if not isinstance(shifts, Traced):
        return arrays.rearranged("roll", slice(1, 2), input, shifts, () if dims is None else dims)
    if dims is None:
        return _roll(input.flatten(), shifts, 0).reshape(shape_of(input))
    size = shape_of(input)[axis(dims, len(shape_of(input)))]
    return _index_select(input, dims, operator.sub(torch.arange(size), shifts) % size)


@shaped("take")
def _take(input: Value, index: Value) -> Value:
    return getitem(input if len(shape_of(input)) == 1 else input.reshape(-1), index)


@shaped("one_hot")
def _one_hot(tensor: Value, num_classes: int = -1) -> Value:
    if num_classes < 1 or dtype_of(*entries_of(tensor)).is_floating_point:
        raise TraceError("one_hot needs a whole number and the number of classes")
    results = []
    for entry in entries_of(tensor):
        if entry.limits[0] < 0 or entry.limits[1] >= num_classes:
            forbid((entry < 0) | (entry >= num_classes), "a class of one_hot is out of range")
        results += [cast(entry == number, INT64) for number in range(num_classes)]
    return array_of(results, (*shape_of(tensor), num_classes))


@shaped("searchsorted")
def _searchsorted(
    sorted_sequence: Any, input: Value, *, right: bool = False, side: str | None = None
) -> Value:
    search = tables.searcher(sorted_sequence, right or side == "right")
    return array_of(map(search, entries_of(input)), shape_of(input))


shaped("bucketize")(
    lambda input, boundaries, right=False: _searchsorted(boundaries, input, right=right)
)
