"""Python's other built-in functions."""

import functools
import operator
import types
import typing
from typing import Any

from fastdqn.envs.compiled.compiler import memory, scalars
from fastdqn.envs.compiled.compiler.emitter import Unsplit, Value, const
from fastdqn.envs.compiled.compiler.registry import (
    MODELS,
    OVERLOADS,
    PURE,
    Closure,
    Immutable,
    Item,
    Method,
    model,
    overload,
    staged,
)
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.compiler.types import UNBOUND, Const, class_of, is_library
from fastdqn.envs.compiled.compiler.world import Opaque
from fastdqn.envs.compiled.library.intrinsics import is_lazy, operate
from fastdqn.envs.compiled.library.sequences import view_of

PURE.add(issubclass)
OVERLOADS[typing.cast] = lambda _kind, value: value


def _class(value: Value) -> Any:
    found = value.type.value if isinstance(value.type, Const) else None
    return found.cls if isinstance(found, Opaque) else class_of(value.type)


@overload(type)
@staged
def type_of(_frame: Frame, value: Value) -> Value:
    return const(_class(value))


@overload(isinstance)
@staged
def is_instance(frame: Frame, value: Value, classes: Value) -> Value:
    wanted = classes.constant
    if isinstance(wanted, type) and is_library(wanted):
        return const(issubclass(getattr(value.type, "cls", object), wanted))
    return const(scalars.folded(frame, issubclass, _class(value), wanted))


@overload(callable)
@staged
def is_callable(frame: Frame, value: Value) -> Value:
    if isinstance(value.type, Const):
        return const(callable(value.constant))
    return const(value.type.cls in (Method, Closure) or bool(frame.method(value, "__call__")))


@overload(len)
@staged
def length(frame: Frame, value: Unsplit) -> Value:
    return frame.call_method(value, "__len__")


@overload(getattr)
@staged
def get_attribute(frame: Frame, owner: Unsplit, name: Value, *default: Unsplit) -> Value:
    return frame.attribute(owner, name.constant, (lambda: default[0]) if default else None)


@overload(setattr)
@staged
def set_attribute(frame: Frame, owner: Unsplit, name: Value, value: Unsplit) -> Value:
    return frame.set_attribute(owner, name.constant, value)


@overload(hasattr)
@staged
def has_attribute(frame: Frame, owner: Value, name: Value) -> Value:
    cls, absent = _class(owner), const(types.NotImplementedType)
    stands_in = not isinstance(owner.type, Const) and cls is not owner.type.cls
    if (stands_in or scalars.as_number(owner)) and name.constant.isidentifier():
        return const(hasattr(cls, name.constant))
    found = frame.attribute(owner, name.constant, lambda: absent)
    return frame.unless(found, absent.type, lambda: const(False), lambda _: const(True))


@staged
def _own_attribute(frame: Frame, owner: Value, name: Value, default: Unsplit) -> Value:
    return frame.unless(memory.load_field(frame, owner, name.constant), UNBOUND, lambda: default)


class Attributes(Immutable):
    """The `__dict__` of a user's object, which can be asked for constant names."""

    models = dict

    owner: Any

    def get(self, name: Any, default: Item = None) -> Any:
        return _own_attribute(self.owner, name, default)

    def __contains__(self, name: Any) -> bool:
        return self.get(name, NotImplemented) is not NotImplemented


MODELS["attributes"] = Attributes


@overload(("call", types.MethodDescriptorType))
@staged
def call_unbound(frame: Frame, method: Value, owner: Value, *args: Unsplit) -> Value:
    """Such as `str.lower` or `set.union`."""
    return frame.call(frame.attribute(owner, method.constant.__name__), args)


def _extreme(comparison: str, args: Any, key: Any, default: Any) -> Any:
    if len(args) == 1 and key is not None and is_lazy(args[0]):  # each key follows its item
        pairs = [(item, key(item)) for item in args[0]]
        if not pairs:
            return _extreme(comparison, ((),), None, default)
        return _extreme(comparison, (pairs,), lambda pair: pair[1], default)[0]
    if len(args) == 2 and key is None:
        return args[1] if operate(comparison, args[1], args[0]) else args[0]
    items = args[0] if len(args) == 1 else args
    view = items._iterate() if key is None else view_of(items)
    if not view._has(0):
        if "default" not in default:
            raise ValueError("the sequence is empty")
        return default["default"]
    best = view._at(0)
    best_key = best if key is None else key(best)
    for index in range(1, len(view)):
        item = view._at(index)
        own = item if key is None else key(item)
        if operate(comparison, own, best_key):
            best, best_key = item, own
    return best


OVERLOADS[min] = lambda *args, key=None, **default: _extreme("lt", args, key, default)
OVERLOADS[max] = lambda *args, key=None, **default: _extreme("gt", args, key, default)
OVERLOADS[any] = lambda iterable: any(item for item in iterable)
OVERLOADS[all] = lambda iterable: all(item for item in iterable)


@overload(sum)
def total(iterable: Any, start: Item = 0) -> Any:
    for item in iterable:
        start = start + item
    return start


@overload(functools.reduce)
def reduced(function: Any, iterable: Any, *first: Any) -> Any:
    for item in iter(iterable):
        first = (function(first[0], item) if first else item,)
    if not first:
        raise TypeError("reduce() of an empty sequence needs a first value")
    return first[0]


@overload(functools.partial)
def make_partial(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return Partial(function, args, keywords)


@model(functools.partial)
class Partial(Immutable):
    func: Any
    args: Any
    keywords: Any

    @staged
    def __call__(frame: Any, own: Value, /, *args: Unsplit, **keywords: Unsplit) -> Value:
        function, first, named = own.items
        return frame.call(function, [*first.items, *args], frame.keywords_in(named) | keywords)


def _operator(name: str) -> Any:
    return lambda a, b: operate(name, a, b)


_BINARY = "add sub mul truediv floordiv mod pow and_ or_ xor lt le gt ge eq ne"
OVERLOADS.update({getattr(operator, name): _operator(name) for name in _BINARY.split()})
OVERLOADS[operator.neg] = lambda a: -a
OVERLOADS[operator.itemgetter] = lambda *keys: (
    lambda items: tuple(items[key] for key in keys) if keys[1:] else items[keys[0]]
)
OVERLOADS[operator.attrgetter] = lambda name: lambda owner: getattr(owner, name)
