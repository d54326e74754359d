"""numpy's functions that find, convert and use indices."""

import math
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import OVERLOADS, Indices, overload
from fastdqn.envs.compiled.library.array_making import as_array, as_shape
from fastdqn.envs.compiled.library.arrays import Array, array_function, empty, get, put
from fastdqn.envs.compiled.library.intrinsics import fixed, is_number, position, unsupported
from fastdqn.envs.compiled.library.sequences import Iterator
from fastdqn.envs.compiled.library.shaping import axis_of, ravel, replaced


@overload(np.argwhere)
def argwhere(a: Any) -> Any:
    values = as_array(a)
    found, count = empty((int(np.count_nonzero(values)), values.ndim), np.dtype(int)), 0
    for index in Indices(values.shape):
        if get(values, index):
            for axis, place in enumerate(index):
                put(found, (count, axis), place)
            count += 1
    return found


@array_function(np.nonzero)
def nonzero(a: Any) -> Any:
    if not np.ndim(a):
        raise ValueError("nonzero takes no single number")
    return fixed(argwhere(a).T)


OVERLOADS[np.flatnonzero] = lambda a: nonzero(ravel(a))[0]


def _unraveled(place: int, shape: Any) -> Any:
    """The index of an item of the flat array, which is not checked."""
    index = ()
    for size in shape[:0:-1]:
        index, place = (place % size, *index), place // size
    return (place, *index) if shape else ()


@overload(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> Any:
    places, sizes = np.int64(indices), as_shape(shape)
    if as_array(indices).dtype.kind == "f" and places.size:
        raise TypeError("indices must be integers")
    if np.any(places < 0) or np.any(places >= math.prod(sizes)):
        raise ValueError("an index is out of bounds for this shape")
    return _unraveled(places.copy(), sizes)


@overload(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    place, sizes = np.int64(0), as_shape(dims)
    if len(multi_index) != len(sizes):
        raise ValueError("there must be an index for each axis")
    for axis, size in enumerate(sizes):
        index = np.int64(multi_index[axis])
        if as_array(multi_index[axis]).dtype.kind == "f" and index.size:
            raise TypeError("indices must be integers")
        if np.any(index < 0) or np.any(index >= size):
            raise ValueError("an index is out of bounds for this shape")
        place = place * size + index
    return place


class EachIndex(Iterator):
    """The indices of an array; with its items, if it is given."""

    shape: Any
    values: Any

    def __len__(self) -> int:
        return math.prod(self.shape)

    def _at(self, place: int) -> Any:
        index = _unraveled(place, self.shape)
        return index if self.values is None else (index, get(self.values, index))


@overload(np.ndindex)
def ndindex(*sizes: Any) -> Any:
    shape = as_shape(sizes[0] if len(sizes) == 1 else sizes)
    if any(size < 0 for size in shape):
        raise ValueError("an array cannot have a negative size")
    return Indices(shape)


Indices.runs_out, Indices._iterate = True, lambda indices: EachIndex(indices.shape, None)
OVERLOADS[np.ndenumerate] = lambda arr: EachIndex(np.shape(arr), as_array(arr))


class Flat(Iterator):
    """`array.flat`."""

    values: Any

    def __len__(self) -> int:
        return self.values.size

    def _at(self, place: int) -> Any:
        return get(self.values, _unraveled(place, self.values.shape))

    def __getitem__(self, index: Any) -> Any:
        if is_number(index):
            return self._at(position(index, len(self)))
        return ravel(self.values)[index].copy()

    def __setitem__(self, index: Any, value: Any) -> None:
        if is_number(index):
            self.values[_unraveled(position(index, len(self)), self.values.shape)] = value
        else:
            put_at(self.values, np.arange(len(self))[index], value)

    def __eq__(self, _other: Any) -> Any:
        unsupported("`flat` cannot be compared in compiled code; use ravel()")


Array.flat = property(lambda values: Flat(values))


@array_function(np.put)
def put_at(a: Any, ind: Any, v: Any) -> None:
    places, values = np.array(ind).ravel(), np.array(v, a.dtype).ravel()
    for number in range(len(places) if len(values) else 0):
        index = _unraveled(position(places[number], a.size), a.shape)
        put(a, index, values[number % len(values)])


@array_function(np.take)
def take(a: Any, indices: Any, axis: Any = None) -> Any:
    values = ravel(a) if axis is None else as_array(a)
    picks = int(indices) if is_number(indices) else as_array(indices, np.int64)
    found = values[(*(slice(None),) * axis_of(axis or 0, values.ndim), picks)]
    return found.copy() if isinstance(found, np.ndarray) and is_number(indices) else found


@overload(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    if arr.ndim != indices.ndim:
        raise ValueError("the indices must have as many axes as the array")
    grid = np.ix_(*tuple(np.arange(size) for size in arr.shape))
    return arr[replaced(grid, axis_of(axis, arr.ndim), indices)]


@overload(np.ix_)
def open_grid(*args: Any) -> Any:
    def spread(axis: int, given: Any) -> Any:
        row = as_array(given)
        if row.ndim != 1:
            raise ValueError("ix_ takes rows")
        picks = np.flatnonzero(row) if row.dtype.kind == "b" else row
        return picks[replaced((None,) * len(args), axis, slice(None))]

    return tuple(spread(axis, given) for axis, given in enumerate(args))


@overload(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim != 2:
        unsupported("fill_diagonal is supported for two axes")
    np.diagonal(a).flat[:] = val
