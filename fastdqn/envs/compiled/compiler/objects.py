"""Attributes and methods, by Python's rules for looking them up."""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

from fastdqn.envs.compiled.compiler import memory
from fastdqn.envs.compiled.compiler.calls import Calls, described
from fastdqn.envs.compiled.compiler.emitter import Value, const, packed
from fastdqn.envs.compiled.compiler.registry import (
    MODELS,
    Immutable,
    Method,
    Model,
    Staged,
    Super,
    Unsupported,
    field_names,
)
from fastdqn.envs.compiled.compiler.types import (
    NONE,
    NUMBERS,
    UNBOUND,
    Const,
    Ref,
    Struct,
    Union,
    class_of,
    is_library,
)
from fastdqn.envs.compiled.compiler.world import FIXED, Opaque, is_compilable

MISSING = object()


def classes_of(kind: Any) -> Sequence[type]:
    """Those in which the methods of a value are looked for, in order."""
    if kind.key in NUMBERS:
        return MODELS["number"].__mro__
    if isinstance(kind, Const):
        found = (
            stand_in
            for cls in type(kind.value).__mro__
            if (stand_in := MODELS.get(("constant", cls)))
        )
        return *type(kind.value).__mro__, *next(found, object).__mro__
    if is_library(kind.cls):
        return kind.cls.__mro__
    return *kind.cls.__mro__, *MODELS["tuple" if issubclass(kind.cls, tuple) else "object"].__mro__


def find_in(classes: Sequence[type], name: str) -> Any:
    for cls in classes:
        if name in vars(cls) and is_compilable(cls) and cls not in (Model, Immutable):
            found = vars(cls)[name]
            if not isinstance(found, types.FunctionType) or is_compilable(found):
                return found
    return MISSING


class Objects(Calls):
    """What can be done with any value."""

    def _bound(self, found: Any, owner: Value) -> Value:
        """What reading the class attribute `found` through `owner` gives."""
        if isinstance(found, property):
            return self.call(const(found.fget), [owner])
        if isinstance(found, types.FunctionType | Staged):
            return packed([const(found), owner], Method)
        if isinstance(found, staticmethod):
            return const(found.__func__)
        if isinstance(found, classmethod):
            return packed([const(found.__func__), const(class_of(owner.type))], Method)
        if isinstance(found, functools.cached_property):
            computed = self.call(const(found.func), [owner])
            memory.store_field(self, owner, found.attrname or "", computed)
            return computed
        if hasattr(type(found), "__get__"):
            raise Unsupported(f"a {type(found).__name__} cannot be compiled; use a plain method")
        return memory.shared_value(self, found)

    def method(self, owner: Value, name: str) -> Value | None:
        found = find_in(classes_of(owner.type), name)
        return None if found is MISSING or found is None else self._bound(found, owner)

    def call_method(self, owner: Value, name: str, *args: Value) -> Value:
        """Call a method of the value's class, such as `__getitem__`."""

        def once(one: Value) -> Value:
            if found := self.method(one, name):
                return self.call(found, args)
            if one.type is NONE or one.type.key in (int, float, bool):
                self.fail(TypeError, f"a {described(one)} has no {name}")
            verb = {"_iterate": "looping over", "__getitem__": "indexing"}.get(name, f"{name} of")
            raise Unsupported(f"{verb} a {described(one)} is not supported; use a list or an array")

        return self.cases(owner, once)

    def _of_constant(self, owner: Value, name: str, default: Callable[[], Value]) -> Value:
        thing = owner.constant
        if isinstance(thing, Opaque) or not isinstance(thing, (*FIXED, types.FunctionType)):
            advice = "take what you need from it in __init__, as numbers, lists or arrays"
            raise Unsupported(f"a {described(owner)} cannot be used in compiled code; {advice}")
        if (found := getattr(thing, name, MISSING)) is MISSING:
            return default()
        self.program.world.note(thing, name, found)
        return memory.shared_value(self, found)

    def attribute(
        self, owner: Value, name: str, default: Callable[[], Value] | None = None
    ) -> Value:
        """`owner.name`, or the result of `default` if there is none."""
        if isinstance(kind := owner.type, Union):
            return self.cases(owner, lambda one: self.attribute(one, name, default))

        def missing() -> Value:
            if default:
                return default()
            return self.fail(AttributeError, f"a {described(owner)} has no attribute {name}")

        if isinstance(kind, Struct) and kind.cls is Super:
            after, owner = owner.items
            classes = list(classes_of(owner.type))
            found = find_in(classes[classes.index(after.constant) + 1 :], name)
            if found is MISSING and name == "__init__":
                return const(MODELS["nothing"])
            return missing() if found is MISSING else self._bound(found, owner)
        if isinstance(kind, Struct) and name in field_names(kind.cls):
            return owner.items[field_names(kind.cls).index(name)]
        if name == "__dict__" and is_users_object(owner):
            return packed([owner], MODELS["attributes"])
        if name == "__class__":
            return const(class_of(kind))
        found = find_in(classes_of(kind), name)
        if isinstance(kind, Const) and kind.key not in NUMBERS:
            own = isinstance(found, types.FunctionType | property | Staged)
            return self._bound(found, owner) if own else self._of_constant(owner, name, missing)

        def from_class() -> Value:
            if found is not MISSING and not isinstance(found, types.MemberDescriptorType):
                return self._bound(found, owner)
            stands_in = is_library(cls := class_of(kind)) and not default
            if found is MISSING and (stands_in or (cls is not kind.key and hasattr(cls, name))):
                raise Unsupported(f"{described(owner)}.{name} is not supported")
            hook = self.method(owner, "__getattr__")
            return self.call(hook, [const(name)]) if hook else missing()

        if not isinstance(kind, Ref) or isinstance(found, property):
            if found is MISSING and kind.key in NUMBERS and hasattr(kind.key, name):
                raise Unsupported(f"{described(owner)}.{name} is not supported")
            return from_class()
        if (
            issubclass(kind.cls, Model)
            and name.isidentifier()
            and name not in field_names(kind.cls)
        ):
            return from_class()
        if self.method(owner, "__getattribute__"):
            raise Unsupported(f"{described(owner)} has __getattribute__; use plain attributes")
        return self.unless(memory.load_field(self, owner, name), UNBOUND, from_class)

    def set_attribute(self, owner: Value, name: str, value: Value) -> Value:
        """`owner.name = value`."""
        if isinstance(owner.type, Union):
            return self.cases(owner, lambda one: self.set_attribute(one, name, value))
        if isinstance(owner.type, Const) and owner.type is not NONE:
            shown = getattr(owner.constant, "__name__", described(owner))
            raise Unsupported(f"{shown}.{name} is state outside the environment; keep it on self")
        found = find_in(classes_of(owner.type), name)
        if isinstance(found, property) and found.fset:
            self.call(const(found.fset), [owner, value])
        elif not isinstance(owner.type, Ref) or isinstance(found, property):
            raise Unsupported(f"{name} of a {described(owner)} cannot be set")
        elif self.method(owner, "__setattr__") or (
            hasattr(found, "__set__") and not isinstance(found, types.MemberDescriptorType)
        ):
            raise Unsupported(
                f"{described(owner)} has its own way to set {name}; use a plain attribute"
            )
        else:
            memory.store_field(self, owner, name, value)
        return const(None)


def is_users_object(value: Value) -> bool:
    """Whether it is an object of a class that the library does not stand in for."""
    return isinstance(value.type, Ref) and not is_library(value.type.cls)
