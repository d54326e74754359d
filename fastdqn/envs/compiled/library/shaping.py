"""numpy's functions that give another view of an array."""

from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import OVERLOADS, Unsupported, constant, overload
from fastdqn.envs.compiled.library.array_making import array, as_array, as_shape, is_packed
from fastdqn.envs.compiled.library.arrays import Array, array_function, packed_steps, view
from fastdqn.envs.compiled.library.intrinsics import as_index, is_constant, position, unsupported
from fastdqn.envs.compiled.library.numbers import Scalar


@constant
def axis_of(axis: int, ndim: int) -> int:
    """An axis from 0."""
    if not -ndim <= axis < ndim:
        raise Unsupported(f"an array here has no axis {axis}")
    return int(axis % ndim)


@constant
def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """Axes from 0, for one, for a tuple of them, or for `None`, which means all."""
    given = range(ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
    axes = tuple(axis_of(one, ndim) for one in given)
    if len(set(axes)) < len(axes):
        raise Unsupported("an axis is named twice")
    return axes


def replaced(items: Any, axis: int, item: Any) -> Any:
    """A tuple with another item at a constant place."""
    return (*items[:axis], item, *items[axis + 1 :])


def restrided(values: Any, shape: Any, steps: Any) -> Any:
    """A view that begins at the same item. Nothing is checked."""
    return Array(values.storage, values.offset, shape, steps, values.dtype)


def _step_for(values: Any, count: int) -> int:
    """How far the item `count` of the flat array lies from the first."""
    distance = 0
    for size, step in zip(values.shape[::-1], values.steps[::-1], strict=True):
        distance, count = distance + count % size * step, count // size
    return distance


def _can_view(values: Any, usual: Any) -> bool:
    """Whether each gap between its items falls between two axes of a shape with these steps."""
    inner, following = 1, 0
    for size, step in zip(values.shape[::-1], values.steps[::-1], strict=True):
        if size != 1:
            if inner > 1 and step != following and inner not in usual:
                return False
            inner, following = inner * size, step * size
    return True


@overload(np.reshape)
def reshape(a: Any, shape: Any) -> Any:
    values, sizes, known, unknown = as_array(a), as_shape(shape), 1, 0
    for size in sizes:
        known, unknown = known * (1 if size < 0 else size), unknown + (size < 0)
    sizes = tuple(values.size // max(known, 1) if size < 0 else size for size in sizes)
    steps, size = packed_steps(sizes)
    if size != values.size or unknown > 1 or (unknown and not known):
        raise ValueError("the array cannot take this shape")
    if size == 0 or is_packed(values):
        return restrided(values, sizes, steps)
    if _can_view(values, steps):
        return restrided(values, sizes, tuple(_step_for(values, step) for step in steps))
    return restrided(array(values), sizes, steps)


@array_function(np.ravel)
def ravel(a: Any) -> Any:
    values = as_array(a)
    return restrided(values if is_packed(values) else array(values), (values.size,), (1,))


@overload(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    values = as_array(a)
    ndim = values.ndim
    given = axes_of(None, ndim)[::-1] if axes is None else as_shape(axes)
    order = axes_of(given, ndim) if is_constant(given) else tuple(position(n, ndim) for n in given)
    if len(order) != ndim or (not is_constant(order) and any(order.count(n) > 1 for n in order)):
        raise ValueError("the axes do not match the array")
    shape = tuple(values.shape[n] for n in order)
    return restrided(values, shape, tuple(values.steps[n] for n in order))


def _loose(function: Any) -> Any:
    """As a method, which takes a tuple or its items."""

    def reshape_or_transpose(values: Any, *args: Any) -> Any:
        return function(values, args[0] if len(args) == 1 else args or None)

    return reshape_or_transpose


Array.reshape = Scalar.reshape = _loose(reshape)
Array.transpose, Array.T = _loose(transpose), property(transpose)
Array.flatten = OVERLOADS[np.ndarray.flatten] = lambda a: restrided(array(a), (a.size,), (1,))


@constant
def _moved_order(source: Any, destination: Any, ndim: int) -> Any:
    pairs = sorted(zip(axes_of(destination, ndim), axes_of(source, ndim), strict=True))
    order = [axis for axis in range(ndim) if axis not in axes_of(source, ndim)]
    for place, axis in pairs:
        order.insert(place, axis)
    return tuple(order)


@overload(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    return transpose(a, _moved_order(source, destination, np.ndim(a)))


@array_function(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    first, second = axis_of(axis1, np.ndim(a)), axis_of(axis2, np.ndim(a))
    return a if first == second else moveaxis(a, (first, second), (second, first))


@overload(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    values = as_array(a)
    ndim = values.ndim + len(as_shape(axis))
    added = axes_of(axis, ndim)
    return view(values, tuple(None if n in added else slice(None) for n in range(ndim)))


@array_function(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    values = as_array(a)
    if axis is None:
        if not is_constant(values.shape):
            unsupported("this array's shape varies, so squeeze needs its `axis`")
        return view(values, tuple(0 if size == 1 else slice(None) for size in values.shape))
    dropped = axes_of(axis, values.ndim)
    if any(values.shape[n] != 1 for n in dropped):
        raise ValueError("only an axis of size 1 can be squeezed out")
    return view(values, tuple(0 if n in dropped else slice(None) for n in range(values.ndim)))


@overload(np.atleast_1d)
def at_least_1d(a: Any) -> Any:
    return as_array(a) if np.ndim(a) else expand_dims(a, 0)


@overload(np.atleast_2d)
def at_least_2d(a: Any) -> Any:
    return as_array(a) if np.ndim(a) > 1 else expand_dims(at_least_1d(a), 0)


@overload(np.atleast_3d)
def at_least_3d(a: Any) -> Any:
    return as_array(a) if np.ndim(a) > 2 else expand_dims(at_least_2d(a), 2)


@overload(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    values = as_array(m)
    given = axes_of(None, values.ndim) if axis is None else as_shape(axis)
    axes = tuple(position(one, values.ndim) for one in given)
    return values[tuple(slice(None, None, -1 if n in axes else 1) for n in range(values.ndim))]


OVERLOADS[np.flipud], OVERLOADS[np.fliplr] = lambda m: flip(m, 0), lambda m: flip(m, 1)


@overload(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    values, turns = as_array(m), as_index(k) % 4
    first, second = axes_of(as_shape(axes), values.ndim)
    if turns % 2 == 0:
        return flip(values, (first, second)) if turns else values
    return swapaxes(flip(values, second if turns == 1 else first), first, second)


@array_function(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    values, shift = moveaxis(a, (axis1, axis2), (-2, -1)), as_index(offset)
    corner = view(values, (..., slice(max(-shift, 0), None), slice(max(shift, 0), None)))
    shape, steps = corner.shape, corner.steps
    return restrided(corner, (*shape[:-2], min(shape[-2:])), (*steps[:-2], sum(steps[-2:])))


@overload(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    values, window = as_array(x), as_shape(window_shape)
    shape, steps = values.shape, values.steps
    for along, size in zip(axes_of(axis, values.ndim), window, strict=True):
        if not 0 <= size <= shape[along]:
            raise ValueError("the window does not fit in the array")
        shape = (*replaced(shape, along, shape[along] - size + 1), size)
        steps = (*steps, steps[along])
    return restrided(values, shape, steps)
