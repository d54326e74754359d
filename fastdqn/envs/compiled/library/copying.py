"""The module `copy`, and changed copies of dataclasses.

A copy has a site of its own, so what it is made from can stay shared.
"""

import collections
import copy
import dataclasses
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler import memory
from fastdqn.envs.compiled.compiler.calls import described
from fastdqn.envs.compiled.compiler.emitter import Unsplit, Value, const, packed
from fastdqn.envs.compiled.compiler.objects import is_users_object
from fastdqn.envs.compiled.compiler.registry import (
    Closure,
    Method,
    Unsupported,
    constant,
    fresh,
    overload,
    staged,
)
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.compiler.types import Const, is_library
from fastdqn.envs.compiled.compiler.world import Opaque
from fastdqn.envs.compiled.library.dicts import dict_of
from fastdqn.envs.compiled.library.intrinsics import (
    address_of,
    copy_fields,
    has_method,
    is_fixed,
    unsupported,
)

_HOOKS = "__deepcopy__ __getstate__ __setstate__ __reduce__ __reduce_ex__ __getnewargs__".split()


@staged
def _is_immutable(_frame: Frame, value: Value) -> Value:
    """Whether a copy cannot be told from it."""
    if isinstance(value.type, Const) and isinstance(value.constant, Opaque):
        return const(True)  # nor can anything else be done with it
    is_model = is_library(cls := getattr(value.type, "cls", int))
    return const(cls is Closure or (not is_model and "ptr" not in value.type.slots))


@staged
def _blank_like(frame: Frame, value: Value) -> Value:
    """An object of the same class of the user's, for `copy_fields`."""
    if not is_users_object(value) or any(frame.method(value, name) for name in _HOOKS):
        raise Unsupported(f"a {described(value)} cannot be copied in compiled code; make a new one")
    return memory.new_object(frame, value.type.cls, None)


@overload(copy.copy)
@fresh
def shallow_copy(x: Any) -> Any:
    if isinstance(x, list | dict | set | collections.deque | np.ndarray):
        return x.copy()
    if isinstance(x, tuple | frozenset | str | range) or _is_immutable(x):
        return x
    if has_method(x, "__copy__"):
        return x.__copy__()
    copy_fields(made := _blank_like(x), x, lambda field: field)
    return made


@staged
def _note_copy(frame: Frame, original: Value, made: Value) -> None:
    original.type.site.flag("copies").widen(made.type)


@staged
def _copy_at(frame: Frame, original: Value, address: Value) -> Value:
    """The earlier copy of `original` that has this `address_of`."""
    kind = frame.existing(original.type.site.flag("copies").read(frame.function))
    header = frame.emit(f"sub i64 {address.register}, {memory.WORD}")
    return Value(kind, (frame.emit(f"inttoptr i64 {header} to ptr"),))


@staged
def _parts(_frame: Frame, value: Value) -> Value:
    return packed(value.items)


@staged
def _with_parts(_frame: Frame, value: Value, parts: Unsplit) -> Value:
    return packed(parts.items, value.type.cls)


def _deep_array(array: Any, memo: Any) -> Any:
    """An array has no identity, so those that cover the same memory count as one."""
    if array.dtype == object:
        unsupported("an array of objects cannot be copied deeply; use a list")
    storage, offset = _parts(array)[:2]
    parts = _parts(made := array.copy())
    _note_copy(storage, parts[0])
    key = address_of(storage), offset, hash(_parts(array)[2:4])
    address = memo.setdefault(key, address_of(parts[0]))
    return _with_parts(made, (_copy_at(storage, address), *parts[1:]))


@fresh
def _empty_like(value: Any) -> Any:
    if isinstance(value, dict):
        return value._blank()
    if isinstance(value, collections.deque):
        return collections.deque(maxlen=value.maxlen)
    return (
        [] if isinstance(value, list) else set() if isinstance(value, set) else _blank_like(value)
    )


def _deep(value: Any, memo: Any) -> Any:
    if _is_immutable(value) or isinstance(value, frozenset | str | range):
        return value
    if isinstance(value, np.ndarray):
        return _deep_array(value, memo)
    if is_fixed(value) or isinstance(value, Method):
        return _with_parts(value, tuple(_deep(item, memo) for item in _parts(value)))
    if isinstance(value, tuple):
        return tuple([_deep(item, memo) for item in value])
    if not has_method(value, "__len__"):
        _blank_like(value)  # which refuses what has no address
    if address := memo.get(key := (address_of(value), 0, 0), 0):
        return _copy_at(value, address)
    _note_copy(value, made := _empty_like(value))
    memo[key] = address_of(made)
    if isinstance(value, dict):
        made._fill_from(value, lambda item: _deep(item, memo))
    elif isinstance(value, set):
        made.update([_deep(item, memo) for item in value])
    elif isinstance(value, list | collections.deque):
        for item in value:
            made.append(_deep(item, memo))
    else:
        copy_fields(made, value, lambda field: _deep(field, memo))
    return made


@overload(copy.deepcopy)
def deep_copy(x: Any) -> Any:
    is_numeric = isinstance(x, np.ndarray) and x.dtype != object
    return x.copy() if is_numeric else _deep(x, {})


@overload(dataclasses.replace)
@staged
def replaced(frame: Frame, original: Value, /, **changes: Unsplit) -> Value:
    names = [field.name for field in dataclasses.fields(original.type.cls) if field.init]
    kept = {name: frame.attribute(original, name) for name in names if name not in changes}
    return frame.call(const(original.type.cls), (), kept | changes)


@constant
def _field_names(cls: Any) -> Any:
    return (
        tuple(one.name for one in dataclasses.fields(cls))
        if dataclasses.is_dataclass(cls)
        else None
    )


def _plain_field(owner: Any, name: str) -> Any:
    if not _is_immutable(value := getattr(owner, name)) or _field_names(type(value)) is not None:
        unsupported("asdict and astuple are compiled only for numbers and strings; name the fields")
    return value


@overload(dataclasses.astuple)
def as_tuple(owner: Any) -> Any:
    return tuple(_plain_field(owner, name) for name in _field_names(type(owner)))


@overload(dataclasses.asdict)
@fresh
def as_dict(owner: Any) -> Any:
    return dict_of(*zip(_field_names(type(owner)), as_tuple(owner), strict=True))
