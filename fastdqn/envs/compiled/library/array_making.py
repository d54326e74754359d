"""numpy's functions that make, copy and reshape arrays."""

import collections
import enum
import math
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.emitter import Value, const
from fastdqn.envs.compiled.compiler.registry import (
    OVERLOADS,
    Indices,
    Storage,
    constant,
    fresh,
    overload,
    staged,
)
from fastdqn.envs.compiled.compiler.sites import ITEM
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.compiler.types import NUMBERS, Ref, Struct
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
    is_number,
    unsupported,
)


def as_shape(shape: Any) -> Any:
    """A tuple of `int`s."""
    sizes = (shape,) if is_number(shape) else fixed(shape)
    return tuple(as_index(size) for size in sizes)


def is_sequence(value: Any) -> bool:
    """Whether numpy takes it for one."""
    return isinstance(value, list | tuple | range | collections.deque)


@constant
def dtype_of(value: Any) -> Any:
    """That of a constant that is no number."""
    return np.asarray(value).dtype


@staged
def _of_no_items(frame: Frame, values: Value) -> Value:
    """The shape and dtype for an empty sequence: with as many axes as it has when it is not."""
    shape, kind = (), values.type
    while isinstance(kind, Ref) or (isinstance(kind, Struct) and kind.cls is tuple):
        if isinstance(kind, Ref):
            name = ITEM if kind.cls is Storage else "data"
            shape, inner = (
                shape + (0,) * (name == "data"),
                kind.site.field(name).read(frame.function).members,
            )
        else:
            shape, inner = (*shape, len(kind.items)), kind.items and kind.items[0].members
        kind = inner[0] if inner else None
    if isinstance(kind, Struct) and kind.cls is Array:
        return const((shape + (0,) * len(kind.items[2].items), kind.items[4].value))
    return const((shape or (0,), np.dtype(kind.key if kind and kind.key in NUMBERS else float)))


def _shape_and_dtype(value: Any, dtype: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype if dtype is None else dtype
    if not is_sequence(value):
        if dtype is not None:
            return (), dtype
        if not is_number(value) and not isinstance(value, str | bytes):
            unsupported("an array can hold numbers or strings; use a list for other objects")
        return (), np.dtype(type(+value if isinstance(value, enum.Enum) else value)) if is_number(
            value
        ) else dtype_of(value)
    if len(value) == 0:
        shape, own = _of_no_items(value)
        return shape, own if dtype is None else dtype
    shape, common = _shape_and_dtype(value[0], dtype)
    if dtype is None:
        for item in value:
            common = promoted(common, _shape_and_dtype(item, None)[1])
    return (len(value), *shape), common


@constant
def promoted(a: Any, b: Any) -> Any:
    return np.promote_types(a, b)


def fill(target: Any, value: Any) -> None:
    if is_sequence(value) and target.shape and len(value) == len(target):
        for index, item in enumerate(value):
            fill(view(target, (index,)), item)
    elif isinstance(value, np.ndarray) and value.shape == target.shape:
        for each in Indices(target.shape):
            put(target, each, get(value, each))
    elif target.shape or is_sequence(value) or isinstance(value, np.ndarray):
        raise ValueError("the parts of the array differ in shape")
    else:
        put(target, (), value)


def _filled(shape: Any, dtype: Any, value: Any) -> Any:
    made = empty(shape, dtype)
    fill(made, value)
    return made


@overload(np.array)
def array(value: Any, dtype: Any = None, *, copy: Any = True) -> Any:
    if not copy:
        return as_array(value, dtype)
    shape, own = _shape_and_dtype(value, None if dtype is None else np.dtype(dtype))
    return _filled(shape, own, value)


@overload(np.asarray, np.asanyarray)
def as_array(value: Any, dtype: Any = None) -> Any:
    if isinstance(value, np.ndarray) and (dtype is None or value.dtype == np.dtype(dtype)):
        return value
    return array(value, dtype)


@array_function(np.copy)
def copied(value: Any) -> Any:
    return array(value)


def converted(values: Any, dtype: Any, copy: bool = True) -> Any:
    return array(values, dtype, copy=copy)


@fresh
def to_list(values: Any) -> Any:
    if not values.shape:
        return values.item()
    if values.ndim == 1:
        return list(map(lambda item: item.item() if is_number(item) else item, values))
    return list(map(to_list, values))


Array.astype, Array.tolist, Array.fill = converted, to_list, assign


@overload(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    sizes = as_shape(shape)
    if any(size < 0 for size in sizes):
        raise ValueError("an array cannot have a negative size")
    made = empty(sizes, as_array(fill_value).dtype if dtype is None else np.dtype(dtype))
    assign(made, fill_value)
    return made


@overload(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    like = as_array(a)
    return full(like.shape, fill_value, like.dtype if dtype is None else dtype)


@overload(np.zeros, np.empty)
def zeros(shape: Any, dtype: Any = float) -> Any:
    return full(shape, "" if np.dtype(dtype).kind in "SU" else 0, np.dtype(dtype))


OVERLOADS[np.ones] = lambda shape, dtype=float: full(shape, 1, np.dtype(dtype))
OVERLOADS[np.zeros_like] = OVERLOADS[np.empty_like] = lambda a, dtype=None: full_like(a, 0, dtype)
OVERLOADS[np.ones_like] = lambda a, dtype=None: full_like(a, 1, dtype)
OVERLOADS[np.shape] = lambda a: () if is_number(a) else as_array(a).shape
OVERLOADS[np.ndim] = lambda a: len(np.shape(a))
OVERLOADS[np.size] = lambda a: as_array(a).size
OVERLOADS[np.isscalar] = lambda a: is_number(a) or isinstance(a, str)
OVERLOADS[np.broadcast_to] = lambda array, shape: broadcast(as_array(array), as_shape(shape))
OVERLOADS[np.ndindex] = lambda *sizes: Indices(as_shape(sizes[0] if len(sizes) == 1 else sizes))


@overload(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    first, end = (0, start) if stop is None else (start, stop)
    is_float = isinstance(first + end + step, float | np.floating)
    size = max(0, math.ceil((end - first) / step)) if is_float else len(range(first, end, step))
    made = empty((size,), np.dtype((float if is_float else int) if dtype is None else dtype))
    for index in range(size):
        put(made, (index,), first + index * ((first + step) - first))
    return made
