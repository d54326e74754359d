"""numpy's functions that make and copy arrays."""

import collections
import enum
import math
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.calls import described
from fastdqn.envs.compiled.compiler.emitter import Value, const
from fastdqn.envs.compiled.compiler.objects import is_users_object
from fastdqn.envs.compiled.compiler.registry import (
    OVERLOADS,
    PURE,
    Indices,
    Storage,
    Unsupported,
    constant,
    fresh,
    overload,
    staged,
)
from fastdqn.envs.compiled.compiler.sites import ITEM
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.compiler.types import NUMBERS, Ref, Struct, class_of
from fastdqn.envs.compiled.library.arrays import (
    Array,
    array_function,
    as_stored,
    assign,
    broadcast,
    empty,
    get,
    packed_steps,
    put,
    view,
)
from fastdqn.envs.compiled.library.intrinsics import (
    as_index,
    fixed,
    give_up,
    has_method,
    is_constant,
    is_number,
    unsupported,
)

PURE.add(np.result_type)


def as_shape(shape: Any) -> Any:
    """A tuple of `int`s."""
    sizes = (shape,) if is_number(shape) else fixed(shape)
    return tuple(as_index(size) for size in sizes)


def is_sequence(value: Any) -> bool:
    """Whether numpy takes it for one."""
    return isinstance(value, list | tuple | range | collections.deque)


@staged
def _dtype_of(_frame: Frame, item: Value) -> Value:
    """That which numpy gives to something that is no sequence."""
    cls = class_of(item.type)
    if cls in NUMBERS:
        return const(np.dtype(cls))
    if item.is_constant and issubclass(cls, str | bytes | enum.Enum | type(None)):
        return const(np.asarray(item.constant).dtype)
    hooks = any(hasattr(cls, name) for name in ("__getitem__", "__array__"))
    if issubclass(cls, dict) or (is_users_object(item) and not hooks):
        return const(np.dtype(object))
    advice = "take its .values" if hasattr(cls, "iloc") else "put its numbers in a list"
    raise Unsupported(f"an array cannot be made of a {described(item)}; {advice}")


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
        own = _dtype_of(value)
        return (), own if dtype is None else dtype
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
    """The dtype for the items of both."""
    return np.promote_types(a, b)


def fill(target: Any, value: Any) -> None:
    """Set a new array from one of the same shape, or from nested sequences."""
    if is_sequence(value) and target.shape and len(value) == len(target):
        for index, item in enumerate(value):
            fill(view(target, (index,)), item)
    elif isinstance(value, np.ndarray) and value.shape == target.shape:
        for each in Indices(target.shape):
            item = get(value, each)
            boxed = target.dtype.kind == "O" and value.dtype.kind in "biuf"
            put(target, each, item.item() if boxed else item)
    elif target.shape or is_sequence(value) or isinstance(value, np.ndarray):
        if target.dtype.kind == "O":
            give_up("an array cannot hold sequences of different lengths; use a list")
        raise ValueError("the parts of the array differ in shape")
    else:
        put(target, (), as_stored(value, target.dtype))


def _filled(shape: Any, dtype: Any, value: Any) -> Any:
    made = empty(shape, dtype)
    fill(made, value)
    return made


def _given(dtype: Any) -> Any:
    """The `np.dtype`; or None if it follows from the items, as the length of a `str` does."""
    return None if dtype is None or not np.dtype(dtype).itemsize else np.dtype(dtype)


def array(value: Any, dtype: Any = None, *, copy: Any = True, ndmin: int = 0) -> Any:
    if ndmin:
        made = array(value, dtype, copy=copy)
        return view(made, (None,) * max(0, ndmin - made.ndim))
    if not copy:
        return as_array(value, dtype)
    shape, own = _shape_and_dtype(value, _given(dtype))
    if dtype is not None and own.kind != np.dtype(dtype).kind:
        unsupported("numbers cannot be made strings in compiled code")
    is_cast = isinstance(value, np.number) and own.kind == "i"
    return _filled(shape, own, own.type(value) if is_cast else value)


def as_array(value: Any, dtype: Any = None) -> Any:
    if isinstance(value, np.ndarray) and (dtype is None or value.dtype == np.dtype(dtype)):
        return value
    return array(value, dtype)


def _unwrapped(value: Any) -> Any:
    """The array of a table. Most of numpy's functions would treat that in pandas's own way."""
    return value.__array__() if has_method(value, "__array__") else value


OVERLOADS[np.array] = lambda a, dtype=None, **keywords: array(_unwrapped(a), dtype, **keywords)
OVERLOADS[np.asarray] = lambda a, dtype=None: as_array(_unwrapped(a), dtype)
OVERLOADS[np.asanyarray] = OVERLOADS[np.asarray]


@overload(np.ascontiguousarray)
def as_contiguous(a: Any, dtype: Any = None) -> Any:
    values = array(a, dtype, copy=False, ndmin=1)
    return values if is_packed(values) else array(values)


def is_packed(values: Any) -> bool:
    """Whether its items lie in order, with no gaps."""
    usual = packed_steps(values.shape)[0]
    if is_constant((usual, values.steps)) and usual == values.steps:
        return True
    each = zip(values.shape, values.steps, usual, strict=True)
    return all(size == 1 or step == wanted for size, step, wanted in each)


@array_function(np.copy)
def copy(a: Any) -> Any:
    return array(a)


def astype(values: Any, dtype: Any, *, copy: bool = True) -> Any:
    return array(values, np.dtype(dtype), copy=copy)


@overload(np.ndarray.tolist)
@fresh
def to_list(values: Any) -> Any:
    if not values.shape:
        return values.item()
    if values.ndim == 1:
        return list(map(lambda item: item.item() if values.dtype.kind in "biuf" else item, values))
    return list(map(to_list, values))


def fill_with(values: Any, value: Any) -> None:
    if np.ndim(value):
        unsupported("fill takes one number; write array[:] = ...")
    assign(values, value)


Array.astype, Array.tolist, Array.fill = astype, to_list, fill_with
Array.tobytes = lambda _values: unsupported("tobytes is not supported; use tuple(array.ravel())")
OVERLOADS[np.copyto] = lambda dst, src: assign(dst, castable(src, dst.dtype))


def castable(value: Any, dtype: Any) -> Any:
    """`value`, if numpy would store it in an array of this dtype unasked."""
    own = np.result_type(type(value)(0), dtype) if is_number(value) else as_array(value).dtype
    if not np.can_cast(own, dtype, "same_kind"):
        raise TypeError("the result cannot be cast to the array's dtype")
    return value


@constant
def _for_items(dtype: Any) -> Any:
    """The `np.dtype` of a new array, in which a `str` has one character; and its zero."""
    made = np.zeros(1, dtype)
    return made.dtype, made.item()


@overload(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    sizes = as_shape(shape)
    if any(size < 0 for size in sizes):
        raise ValueError("an array cannot have a negative size")
    made = empty(sizes, as_array(fill_value).dtype if dtype is None else _for_items(dtype)[0])
    assign(made, as_array(fill_value) if isinstance(fill_value, float | np.number) else fill_value)
    return made


@overload(np.zeros)
def zeros(shape: Any, dtype: Any = None) -> Any:
    own, zero = _for_items(dtype)
    return full(shape, zero, own)


@overload(np.empty)
def unset(shape: Any, dtype: Any = None) -> Any:
    own, zero = _for_items(dtype)
    return full(shape, None if own.kind == "O" else zero, own)


def _like(function: Any, a: Any, dtype: Any, shape: Any, *more: Any) -> Any:
    like = as_array(a)
    sizes = like.shape if shape is None else shape
    return function(sizes, *more, like.dtype if dtype is None else dtype)


@overload(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _like(full, a, dtype, shape, fill_value)


OVERLOADS[np.ones] = lambda shape, dtype=None: full(shape, 1, np.dtype(dtype))
OVERLOADS[np.zeros_like] = lambda a, dtype=None, *, shape=None: _like(zeros, a, dtype, shape)
OVERLOADS[np.empty_like] = lambda a, dtype=None, *, shape=None: _like(unset, a, dtype, shape)
OVERLOADS[np.ones_like] = lambda a, dtype=None, *, shape=None: _like(full, a, dtype, shape, 1)
OVERLOADS[np.shape] = lambda a: () if is_number(a) else as_array(a).shape
OVERLOADS[np.ndim] = lambda a: len(np.shape(a))
OVERLOADS[np.size] = lambda a, axis=None: as_array(a).size if axis is None else np.shape(a)[axis]
OVERLOADS[np.isscalar] = lambda a: is_number(a) or isinstance(a, str | bytes)
OVERLOADS[np.fromiter] = lambda iter, dtype: array(list(iter), dtype)


@overload(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    values, sizes = as_array(array), as_shape(shape)
    if values.ndim > len(sizes) or any(size < 0 for size in sizes):
        raise ValueError("the shapes cannot be broadcast")
    math.prod(sizes)  # stops if it overflows
    return broadcast(values, sizes)
