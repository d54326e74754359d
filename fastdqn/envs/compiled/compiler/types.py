"""The static types of values. Equal types are one object.

A value is held in registers, whose LLVM types are its type's `slots`.
"""

import contextlib
import types
import weakref
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from fastdqn.envs.compiled.compiler.registry import Immutable, Unsupported

DEEPEST, MOST_MEMBERS = 16, 1024
MOST_SLOTS = 4096
KEPT_ITERATOR = "an iterator cannot be kept, or used twice; put it in list()"

NUMBERS: dict[Any, str] = {
    **dict.fromkeys((bool, np.bool_), "i1"),
    **{np.dtype(code).type: "i64" for code in np.typecodes["AllInteger"]},
    int: "i64",
    np.float32: "float",
    **dict.fromkeys((float, np.float64), "double"),
}
"""The slot of each class of number."""

_INTERNED: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


class Type:
    """Types with the same `key` join into one. Others join into a `Union`."""

    slots: tuple[str, ...] = ()
    key: Any
    depth = 0

    @classmethod
    def _interned(cls, identity: Any, *args: Any) -> Self:
        found = _INTERNED.get((cls, identity))
        if found is None:
            found = _INTERNED[cls, identity] = cls(*args)
        return found

    @property
    def members(self) -> tuple["Type", ...]:
        """The types of which a value has exactly one."""
        return (self,)


class Const(Type):
    """One object that is known while compiling: a number, a string, a function, a module..."""

    def __init__(self, value: Any, identity: Any) -> None:
        self.value = value
        self.key = type(value) if type(value) in NUMBERS else identity

    @classmethod
    def of(cls, value: Any) -> "Const":
        """The type of this value alone."""
        identity: Any
        if type(value) in _PLAIN:
            return cls._interned(identity := (type(value), value), value, identity)
        if isinstance(value, np.str_ | np.bytes_):
            value = value.item()
        identity = type(value), id(value)
        if isinstance(value, float | np.floating):
            identity = type(value), float(value).hex()
        elif type(value).__hash__ is not None:
            with contextlib.suppress(TypeError):
                identity = type(value), hash(value), value
        return cls._interned(identity, value, identity)


_PLAIN = {int, bool, str, type(None), types.FunctionType, type}


class Number(Type):
    """Any number of one class. Small whole numbers are extended to 64 bits."""

    def __init__(self, cls: Any) -> None:
        self.cls = self.key = cls
        self.slots = (NUMBERS[cls],)

    @classmethod
    def of(cls, number_class: Any) -> "Number":
        """The type of that class's numbers."""
        if number_class not in NUMBERS:
            raise Unsupported(f"{number_class.__name__} is not supported; use float32 or float64")
        return cls._interned(number_class, number_class)


class Struct(Type):
    """A tuple of fixed length, a named tuple, or an `Immutable`."""

    def __init__(self, cls: Any, items: tuple[Type, ...]) -> None:
        self.cls, self.items = cls, items
        self.slots = tuple(slot for item in items for slot in item.slots)
        self.depth = 1 + max((item.depth for item in items), default=0)
        alike = issubclass(cls, Immutable)  # so that arrays of other dimensions stay apart
        self.key = cls, tuple(item.key for item in items) if alike else len(items)
        if self.depth > DEEPEST or len(self.slots) > MOST_SLOTS:
            raise Unsupported("these tuples are nested without bound; use a list")

    @classmethod
    def of(cls, struct_class: Any, items: Iterable[Type]) -> "Struct":
        """The type with these items."""
        items = tuple(items)
        return cls._interned((struct_class, items), struct_class, items)


class Ref(Type):
    """A pointer to one of the objects of a `Site`."""

    slots = ("ptr",)

    def __init__(self, site: Any) -> None:
        self.site, self.cls, self.key = site, site.cls, (site.cls, site.dtype)


class Union(Type):
    """A tag for the member's `key`; then the member's numbers, as words; then its pointers."""

    key = "union"

    def __init__(self, members: tuple[Type, ...]) -> None:
        self._members = members
        self.pointers = max((one.slots.count("ptr") for one in members), default=0)
        self.words = max((len(one.slots) - one.slots.count("ptr") for one in members), default=0)
        self.slots = ("i64",) * (1 + self.words) + ("ptr",) * self.pointers if members else ()
        self.depth = max((one.depth for one in members), default=0)
        self.by_key = {one.key: one for one in members}
        if len(members) > MOST_MEMBERS:
            raise Unsupported(f"a value here is one of over {MOST_MEMBERS} strings; number them")

    @property
    def members(self) -> tuple[Type, ...]:
        return self._members

    @classmethod
    def of(cls, members: Iterable[Type]) -> Type:
        """The type of any of these, whose keys differ."""
        members = tuple(members)
        return members[0] if len(members) == 1 else cls._interned(members, members)


class _Unbound:
    """What a variable or an attribute holds before it is assigned."""


NEVER = Union.of(())
"""The type of no value: of a call that never returns, or of the items of an empty list."""

UNBOUND, NONE = Const.of(_Unbound()), Const.of(None)
INT, FLOAT, BOOL = Number.of(int), Number.of(float), Number.of(bool)


def join(a: Type, b: Type) -> Type:
    """A type for the values of both: `a` itself, if it will do. It unites their sites."""
    if a is b or b is NEVER:
        return a
    if isinstance(a, Union) or isinstance(b, Union) or a.key != b.key:
        members = {one.key: one for one in a.members}
        for one in b.members:
            members[one.key] = join(members[one.key], one) if one.key in members else one
        return Union.of(members.values())
    if isinstance(a, Struct) and isinstance(b, Struct):
        return Struct.of(a.cls, map(join, a.items, b.items))
    if isinstance(a, Ref) and isinstance(b, Ref):
        a.site.unite(b.site)
        return a
    return Number.of(a.key)


def widened(kind: Type) -> Type:
    """`kind` with any number for each constant one, also inside tuples."""
    if isinstance(kind, Struct) and issubclass(kind.cls, tuple):
        return Struct.of(kind.cls, map(widened, kind.items))
    return Number.of(kind.key) if isinstance(kind, Const) and kind.key in NUMBERS else kind


def runs_out(kind: Type) -> bool:
    """Whether a value may hold an iterator."""
    if isinstance(kind, Struct):
        return hasattr(kind.cls, "runs_out") or any(map(runs_out, kind.items))
    return isinstance(kind, Union) and kind.depth > 0 and any(map(runs_out, kind.members))


def class_of(kind: Any) -> Any:
    """What `type()` gives for a value of a type that is no union."""
    if isinstance(kind, Const):
        return type(kind.value)
    return getattr(kind.cls, "models", None) or kind.cls if is_library(kind.cls) else kind.cls


def is_library(thing: Any) -> bool:
    """Whether a class or a function is part of the compiler or its library."""
    return (thing.__module__ or "").startswith("fastdqn.envs.compiled.")
