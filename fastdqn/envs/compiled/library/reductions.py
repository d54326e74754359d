"""numpy's functions that reduce an array or accumulate it, as a whole or along axes."""

from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import (
    MODELS,
    Indices,
    Model,
    Unsupported,
    constant,
    overload,
)
from fastdqn.envs.compiled.library.array_making import as_array, as_shape
from fastdqn.envs.compiled.library.arrays import array_function, at_run_time, empty, get, put, view
from fastdqn.envs.compiled.library.intrinsics import cast, is_constant, is_number
from fastdqn.envs.compiled.library.shaping import axes_of, moveaxis, ravel, transpose
from fastdqn.envs.compiled.library.subscripts import update_at
from fastdqn.envs.compiled.library.ufuncs import resolved

_LANES, _BLOCK = 8, 128
"""numpy adds up a block of floats in so many running sums, and halves what is longer."""

_COUNT = type(np.count_nonzero(0))


@constant
def _kept_first(axis: Any, ndim: int) -> Any:
    """An order of the axes with the reduced ones last, and how many are kept."""
    reduced = sorted(axes_of(axis, ndim))
    return (*(n for n in range(ndim) if n not in reduced), *reduced), ndim - len(reduced)


def reduced(function: Any, cls: Any, values: Any, axis: Any, keepdims: bool) -> Any:
    """`function` of the whole array, or an array of its results along `axis`, in this class."""
    if axis is None and not keepdims:
        return cast(function(values), cls)
    if is_number(axis) and not is_constant(axis):
        for own in axes_of(None, values.ndim):
            if axis in (own, own - values.ndim):
                return reduced(function, cls, values, own, keepdims)
        raise ValueError("the array has no such axis")
    order, kept = _kept_first(axis, values.ndim)
    moved = transpose(values, order)
    result = empty(moved.shape[:kept], np.dtype(cls))
    for index in Indices(result.shape):
        put(result, index, function(view(moved, index)))
    if keepdims:
        return result[tuple(slice(None) if n in order[:kept] else None for n in range(values.ndim))]
    return result if kept else result[()]


@constant
def reduced_as(ufunc: Any, own: Any, dtype: Any) -> Any:
    """The class in which numpy reduces the items of an array."""
    if np.dtype(own).kind not in "biuf":
        raise Unsupported("only an array of numbers can be reduced; use a loop")
    return type(ufunc.reduce(np.ones(1, own), dtype=dtype))


def _in_order(values: Any, cls: Any) -> Any:
    total = cls(0)
    for index in Indices(values.shape):
        total += cast(get(values, index), cls)
    return total


def _pairwise(row: Any, start: int, count: int, cls: Any) -> Any:
    """A sum that rounds as numpy's does, of at least `_LANES` items."""
    if count > _BLOCK:
        half = count // 2 // _LANES * _LANES
        return _pairwise(row, start, half, cls) + _pairwise(row, start + half, count - half, cls)
    sums, rest = (cls(0),) * _LANES, start + count // _LANES * _LANES
    for first in range(start, rest, _LANES):
        sums = tuple(own + cast(get(row, (first + n,)), cls) for n, own in enumerate(sums))
    a, b, c, d, e, f, g, h = sums
    total = ((a + b) + (c + d)) + ((e + f) + (g + h))
    for index in range(rest, start + count):
        total += cast(get(row, (index,)), cls)
    return total


def _total(values: Any, cls: Any, along_last: bool) -> Any:
    if not along_last or not issubclass(cls, np.floating) or values.size < _LANES:
        return _in_order(values, cls)
    row = values if values.ndim == 1 else ravel(values)
    return _pairwise(row, at_run_time(0), at_run_time(len(row)), cls)


def _has_last(axis: Any, ndim: int) -> bool:
    return axis is None or any(own in (-1, ndim - 1) for own in as_shape(axis))


@array_function(np.sum)
def total(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    values = as_array(a)
    cls, last = reduced_as(np.add, values.dtype, dtype), _has_last(axis, values.ndim)
    return reduced(lambda part: _total(part, cls, last), cls, values, axis, keepdims)


@array_function(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    values = as_array(a)
    cls = reduced_as(np.add, values.dtype if values.dtype.kind != "b" else float, dtype)
    own = np.float64 if dtype is None and values.dtype.kind != "f" else cls
    last = _has_last(axis, values.ndim)
    return reduced(lambda part: _total(part, own, last) / part.size, own, values, axis, keepdims)


def _count(values: Any) -> int:
    count = np.int64(0)
    for index in Indices(values.shape):
        count += bool(get(values, index))
    return int(count)


@overload(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(_count, _COUNT if axis is None else np.int64, as_array(a), axis, keepdims)


@array_function(np.any)
def any_true(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(lambda part: _count(part) > 0, np.bool_, as_array(a), axis, keepdims)


@array_function(np.all)
def all_true(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(lambda part: _count(part) == part.size, np.bool_, as_array(a), axis, keepdims)


@constant
def _identity(ufunc: Any, cls: Any) -> Any:
    return None if ufunc.identity is None else ufunc.reduce(np.ones(0, cls), dtype=cls)


def _folded(kernel: Any, values: Any, cls: Any, initial: Any) -> Any:
    if initial is None and values.size == 0:
        raise ValueError("an empty array has no largest or smallest item")
    result = cast(get(values, (0,) * values.ndim) if initial is None else initial, cls)
    skips = initial is None
    for index in Indices(values.shape):
        if not skips:
            result = cast(kernel(result, cast(get(values, index), cls)), cls)
        skips = False
    return result


class Ufunc(Model):
    """The methods of a ufunc."""

    at = update_at

    def reduce(
        self,
        array: Any,
        axis: Any = 0,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
    ) -> Any:
        values = as_array(array)
        if self is np.add and initial is None:
            return total(values, axis, dtype, keepdims=keepdims)
        cls = reduced_as(self, values.dtype, dtype)
        kernel = resolved(self, (cls, cls))[0]
        first = _identity(self, cls) if initial is None else initial
        return reduced(lambda part: _folded(kernel, part, cls, first), cls, values, axis, keepdims)

    def accumulate(self, array: Any, axis: int = 0, dtype: Any = None) -> Any:
        values = as_array(array)
        cls = reduced_as(self, values.dtype, dtype)
        kernel, result = resolved(self, (cls, cls))[0], np.array(values, cls)
        rows = moveaxis(result, axis, -1)
        for outer in Indices(rows.shape[:-1]):
            row = view(rows, outer)
            for index in range(1, len(row)):
                put(row, (index,), kernel(get(row, (index - 1,)), get(row, (index,))))
        return result

    def outer(self, A: Any, B: Any) -> Any:
        return self(as_array(A)[(..., *(None,) * np.ndim(B))], as_array(B))


MODELS["constant", np.ufunc] = Ufunc


@array_function(np.prod)
def product(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.multiply.reduce(a, axis, dtype, keepdims=keepdims)


@array_function(np.max, np.amax)
def largest(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
    return np.maximum.reduce(a, axis, keepdims=keepdims, initial=initial)


@array_function(np.min, np.amin)
def smallest(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
    return np.minimum.reduce(a, axis, keepdims=keepdims, initial=initial)


def _place(values: Any, of_largest: bool) -> int:
    """The first in the flat array. NaN beats all."""
    if values.size == 0:
        raise ValueError("an empty array has no largest or smallest item")
    best, place, count = get(values, (0,) * values.ndim), 0, 0
    for index in Indices(values.shape):
        item = get(values, index)
        if best == best and not (item <= best if of_largest else item >= best):
            best, place = item, count
        count += 1  # noqa: SIM113
    return place


@array_function(np.argmax)
def argmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(lambda part: _place(part, True), np.int64, as_array(a), axis, keepdims)


@array_function(np.argmin)
def argmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(lambda part: _place(part, False), np.int64, as_array(a), axis, keepdims)


@array_function(np.cumsum)
def running_total(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.add.accumulate(ravel(a) if axis is None else a, axis or 0, dtype)


@array_function(np.cumprod)
def running_product(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.multiply.accumulate(ravel(a) if axis is None else a, axis or 0, dtype)


@overload(np.array_equal)
def array_equal(a1: Any, a2: Any) -> bool:
    a, b = as_array(a1), as_array(a2)
    if a.shape != b.shape:
        return False
    for index in Indices(a.shape):  # noqa: SIM110
        if get(a, index) != get(b, index):
            return False
    return True


@overload(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> bool:
    try:
        return bool(np.all(as_array(a1) == as_array(a2)))
    except ValueError:
        return False


@overload(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any) -> Any:
    rows = moveaxis(arr, axis, -1)
    if not rows.size:
        raise ValueError("there is nothing to apply the function to")
    results = [as_array(func1d(view(rows, index), *args)) for index in Indices(rows.shape[:-1])]
    made = np.array(results, results[0].dtype).reshape(rows.shape[:-1] + results[0].shape)
    own, first = tuple(range(rows.ndim - 1, made.ndim)), axes_of(axis, rows.ndim)[0]
    return moveaxis(made, own, tuple(range(first, first + len(own))))
