"""numpy's functions that reduce an array, as a whole or along axes."""

from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import Indices, constant, overload
from fastdqn.envs.compiled.library.array_making import as_array
from fastdqn.envs.compiled.library.arrays import Array, array_function, empty, get, put, view
from fastdqn.envs.compiled.library.intrinsics import cast
from fastdqn.envs.compiled.library.shaping import axis_of, ravel, transpose


@constant
def _kept_first(axis: Any, ndim: int) -> Any:
    """An order of the axes with the reduced ones last, and how many are kept."""
    reduced = sorted(axis_of(one, ndim) for one in (axis if isinstance(axis, tuple) else [axis]))
    return (*(n for n in range(ndim) if n not in reduced), *reduced), ndim - len(reduced)


def reduced(function: Any, cls: Any, values: Any, axis: Any, keepdims: bool) -> Any:
    """`function` of the whole array, or an array of its results along `axis`, in this class."""
    if axis is None and not keepdims:
        return cast(function(values), cls)
    order, kept = _kept_first(tuple(range(values.ndim)) if axis is None else axis, values.ndim)
    moved = transpose(values, order)
    result = empty(moved.shape[:kept], np.dtype(cls))
    for index in Indices(result.shape):
        put(result, index, function(view(moved, index)))
    if keepdims:
        return result.reshape(
            tuple(n if a in order[:kept] else 1 for a, n in enumerate(values.shape))
        )
    return result if kept else result[()]


@constant
def summed_as(own: Any, dtype: Any) -> Any:
    """The class in which numpy adds up the items of an array."""
    return type(np.zeros(1, own).sum(dtype=dtype))


def _total(values: Any, cls: Any) -> Any:
    total = cls(0)
    for index in Indices(values.shape):
        total += cast(get(values, index), cls)
    return total


@array_function(np.sum)
def total(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    values = as_array(a)
    cls = summed_as(values.dtype, dtype)
    return reduced(lambda part: _total(part, cls), cls, values, axis, keepdims)


@array_function(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    values = as_array(a)
    cls = summed_as(values.dtype if values.dtype.kind == "f" else float, dtype)
    return reduced(lambda part: _total(part, cls) / part.size, cls, values, axis, keepdims)


def _count(values: Any) -> int:
    count = np.int64(0)
    for index in Indices(values.shape):
        count += bool(get(values, index))
    return int(count)


@overload(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(_count, np.int64, as_array(a), axis, keepdims)


@array_function(np.any)
def any_true(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return reduced(lambda part: _count(part) > 0, np.bool_, as_array(a), axis, keepdims)


@array_function(np.all)
def all_true(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return reduced(lambda part: _count(part) == part.size, np.bool_, as_array(a), axis, keepdims)


def _extreme(values: Any, largest: bool) -> Any:
    """Its first place in the flat array, and its value. NaN beats all."""
    if values.size == 0:
        raise ValueError("an empty array has no largest or smallest item")
    best, place, count = get(values, (0,) * values.ndim), 0, 0
    for index in Indices(values.shape):
        item = get(values, index)
        if best == best and not (item <= best if largest else item >= best):
            best, place = item, count
        count += 1
    return place, best


def _extremes(largest: bool, gives_place: bool) -> Any:
    def function(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
        values = as_array(a)
        cls = np.int64 if gives_place else values.dtype.type
        return reduced(
            lambda part: _extreme(part, largest)[not gives_place], cls, values, axis, keepdims
        )

    return function


array_function(np.max, np.amax)(_extremes(True, False))
array_function(np.min, np.amin)(_extremes(False, False))
array_function(np.argmax)(_extremes(True, True))
array_function(np.argmin)(_extremes(False, True))


@array_function(np.cumsum)
def running_total(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    values = ravel(a) if axis is None else as_array(a)
    result = np.array(values, summed_as(values.dtype, dtype))
    rows: Array = transpose(result, _kept_first(axis or 0, values.ndim)[0])
    for outer in Indices(rows.shape[:-1]):
        row = view(rows, outer)
        for index in range(1, len(row)):
            put(row, (index,), get(row, (index - 1,)) + get(row, (index,)))
    return result


@overload(np.array_equal)
def array_equal(a1: Any, a2: Any) -> bool:
    a, b = as_array(a1), as_array(a2)
    return a.shape == b.shape and bool(np.all(a == b))
