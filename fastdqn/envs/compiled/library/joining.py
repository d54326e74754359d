"""numpy's functions that build an array from the items of others."""

from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import OVERLOADS, Indices, fresh, overload
from fastdqn.envs.compiled.library.array_making import as_array, as_shape, castable, fill, promoted
from fastdqn.envs.compiled.library.arrays import (
    Array,
    array_function,
    assign,
    broadcast,
    empty,
    get,
    put,
    view,
)
from fastdqn.envs.compiled.library.intrinsics import (
    as_index,
    fixed,
    is_constant,
    is_number,
    position,
    unsupported,
)
from fastdqn.envs.compiled.library.shaping import (
    at_least_1d,
    at_least_2d,
    at_least_3d,
    axes_of,
    axis_of,
    expand_dims,
    ravel,
    replaced,
    restrided,
)


def _joined(arrays: Any, prepare: Any, axis: int, dtype: Any) -> Any:
    """The concatenation of `prepare` of each."""
    if len(arrays) == 0:
        raise ValueError("there are no arrays to join")
    parts = tuple(prepare(np.asarray(one)) for one in arrays)
    along, common, size = axis_of(axis, parts[0].ndim), parts[0].dtype, 0
    for part in parts:
        if part.ndim != parts[0].ndim:
            raise ValueError("the arrays differ in their number of axes")
        common, size = promoted(common, part.dtype), size + part.shape[along]
    if dtype is not None and not np.can_cast(common, np.dtype(dtype), "same_kind"):
        raise TypeError("the arrays cannot be cast to this dtype")
    shape = replaced(parts[0].shape, along, size)
    return _filled_with(parts, along, shape, common if dtype is None else np.dtype(dtype))


def _filled_with(parts: Any, axis: int, shape: Any, dtype: Any) -> Any:
    made, start = empty(shape, dtype), 0
    for part in parts:
        own = replaced(shape, axis, part.shape[axis])
        fill(Array(made.storage, start * made.steps[axis], own, made.steps, dtype), part)
        start += part.shape[axis]
    return made


@overload(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    return _joined(arrays, ravel if axis is None else as_array, axis or 0, dtype)


@overload(np.stack)
def stack(arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None) -> Any:
    made = _joined(arrays, lambda one: expand_dims(one, axis), axis, dtype)
    if out is None:
        return made
    fill(out, castable(made, out.dtype))
    return out


@overload(np.hstack)
def hstack(tup: Any, *, dtype: Any = None) -> Any:
    if len(tup) == 0:
        raise ValueError("there are no arrays to join")
    return _joined(tup, at_least_1d, int(np.ndim(tup[0]) > 1), dtype)


def _as_columns(a: Any) -> Any:
    return as_array(a) if np.ndim(a) > 1 else at_least_2d(a).T


OVERLOADS[np.vstack] = lambda tup, *, dtype=None: _joined(tup, at_least_2d, 0, dtype)
OVERLOADS[np.dstack] = lambda tup: _joined(tup, at_least_3d, 2, None)
OVERLOADS[np.column_stack] = lambda tup: _joined(tup, _as_columns, 1, None)
OVERLOADS[np.append] = lambda arr, values, axis=None: concatenate((arr, values), axis)


def _rolled(values: Any, shift: int, axis: int) -> Any:
    if not is_constant(axis):
        for own in axes_of(None, values.ndim):
            if axis == own:
                return _rolled(values, shift, own)
        raise ValueError("the array has no such axis")
    whole, cut = (slice(None),) * axis, -shift % max(values.shape[axis], 1)
    parts = view(values, (*whole, slice(cut, None))), view(values, (*whole, slice(cut)))
    return _filled_with(parts, axis, values.shape, values.dtype)


@overload(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    values, shifts = as_array(a), as_shape(shift)
    if axis is None:
        return _rolled(ravel(values), sum(shifts), 0).reshape(values.shape)
    axes = as_shape(axis) * len(shifts) if is_number(axis) else as_shape(axis)
    for count, own in zip(shifts * len(axes) if len(shifts) == 1 else shifts, axes, strict=True):
        values = _rolled(values, count, position(own, values.ndim))
    return values


def _pairs(given: Any, ndim: int) -> Any:
    """What goes before and after each axis."""
    if np.ndim(given) == 0:
        return ((given, given),) * ndim
    rows = (given,) if np.ndim(given) == 1 else fixed(given)
    if len(rows) not in (1, ndim) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError("the padding does not match the array's axes")
    return tuple((row[0], row[-1]) for row in rows) * (ndim // len(rows))


def _inside(place: int, size: int, mode: str) -> int:
    """The index whose item a mode of padding repeats at `place`."""
    if mode == "edge" or size == 1:
        return min(max(place, 0), size - 1)
    if mode == "wrap":
        return place % size
    period = 2 * size - 2 * (mode == "reflect")
    place %= period
    return place if place < size else period - place - (mode == "symmetric")


@overload(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    values = as_array(array)
    widths = tuple((as_index(a), as_index(b)) for a, b in _pairs(pad_width, values.ndim))
    if any(before < 0 or after < 0 for before, after in widths):
        raise ValueError("the padding cannot be negative")
    axes = tuple(zip(widths, values.shape, strict=True))
    shape = tuple(before + size + after for (before, after), size in axes)
    if mode == "constant":
        made = inner = empty(shape, values.dtype)
        outsides = _pairs(constant_values, values.ndim)
        for axis in tuple(range(values.ndim))[::-1]:  # the corners belong to the later axis
            ((before, _), size), whole = axes[axis], (slice(None),) * axis
            assign(view(inner, (*whole, slice(before))), outsides[axis][0])
            assign(view(inner, (*whole, slice(before + size, None))), outsides[axis][1])
            inner = view(inner, (*whole, slice(before, before + size)))
        fill(inner, values)
        return made
    if mode not in ("edge", "wrap", "reflect", "symmetric"):
        unsupported("this mode of pad is not supported; use constant, edge, wrap or reflect")
    if any(size == 0 and before + after > 0 for (before, after), size in axes):
        raise ValueError("an empty axis can only be padded with a constant")
    made = empty(shape, values.dtype)
    for index in Indices(shape):
        each = tuple(zip(index, axes, strict=True))
        source = tuple(_inside(n - before, size, mode) for n, ((before, _), size) in each)
        put(made, index, get(values, source))
    return made


@overload(np.tile)
def tile(A: Any, reps: Any) -> Any:
    values, counts = as_array(A), as_shape(reps)
    values = view(values, (None,) * max(0, len(counts) - values.ndim))
    counts = (1,) * (values.ndim - len(counts)) + counts
    if any(count < 0 for count in counts):
        raise ValueError("an array cannot have a negative size")
    shape, steps, joint = (), (), ()
    for count, size, step in zip(counts, values.shape, values.steps, strict=True):
        shape, steps, joint = (*shape, count, size), (*steps, 0, step), (*joint, count * size)
    return restrided(values, shape, steps).copy().reshape(joint)


@array_function(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    values = ravel(a) if axis is None else as_array(a)
    along = axis_of(axis or 0, values.ndim)
    size = values.shape[along]
    counts = broadcast(repeats if is_number(repeats) else as_array(repeats), (size,))
    if np.any(counts < 0):
        raise ValueError("repeats cannot be negative")
    total = as_index(counts) * size if is_number(counts) else as_index(counts.sum())
    made, start = empty(replaced(values.shape, along, total), values.dtype), 0
    whole = (slice(None),) * along
    for index in range(size):
        for _ in range(get(counts, (index,))):
            fill(view(made, (*whole, start)), view(values, (*whole, index)))
            start += 1
    return made


@overload(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    values = ravel(arr) if axis is None else as_array(arr)
    along = axis_of(axis or 0, values.ndim)
    kept = np.ones(values.shape[along], bool)
    kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return values[(*(slice(None),) * along, kept)]


@overload(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    if not is_number(obj):
        unsupported("insert is supported at one index; use concatenate")
    old = ravel(arr) if axis is None else as_array(arr)
    along = axis_of(axis or 0, old.ndim)
    size, whole = old.shape[along], (slice(None),) * along
    place = as_index(obj) if obj == size else position(obj, size)
    new = as_array(values, old.dtype)
    new = np.moveaxis(view(new, (None,) * max(0, old.ndim - new.ndim)), 0, along)
    new = broadcast(new, replaced(old.shape, along, new.shape[along]))
    before, after = view(old, (*whole, slice(place))), view(old, (*whole, slice(place, None)))
    return concatenate((before, new, after), along)


@overload(np.array_split)
@fresh
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    values, given = as_array(ary), indices_or_sections
    along = axis_of(axis, values.ndim)
    size, whole = values.shape[along], (slice(None),) * along
    if is_number(given):
        if given <= 0:
            raise ValueError("there must be at least one section")
        cuts = [n * (size // given) + min(n, size % given) for n in range(given + 1)]
    else:
        cuts = [0, *map(as_index, given), size]
    return [view(values, (*whole, slice(cuts[n], cuts[n + 1]))) for n in range(len(cuts) - 1)]


@overload(np.split)
@fresh
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if is_number(indices_or_sections) and np.shape(ary)[axis] % indices_or_sections:
        raise ValueError("the array does not split into equal parts")
    return array_split(ary, indices_or_sections, axis)
