"""The types of the Python objects that exist before compiling: an environment, and its globals."""

import enum
import functools
import logging
import sys
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import gymnasium
import numpy as np

from fastdqn.envs.compiled.compiler.registry import (
    MODELS,
    OVERLOADS,
    Closure,
    Immutable,
    Method,
    Model,
    Storage,
    field_names,
)
from fastdqn.envs.compiled.compiler.sites import Site, Sites
from fastdqn.envs.compiled.compiler.source import source_of
from fastdqn.envs.compiled.compiler.types import (
    NEVER,
    NUMBERS,
    UNBOUND,
    Const,
    Number,
    Struct,
    Type,
    is_library,
    join,
)
from fastdqn.envs.user.ownership import is_users_module
from fastdqn.envs.user.rng_state import GENERATORS

LONGEST_TUPLE = 32
"""A longer tuple is kept on the heap."""

NATIVE_PACKAGES = sys.stdlib_module_names | set(
    "numpy scipy torch pandas polars pygame pyglet matplotlib networkx sklearn cv2 PIL numba jax "
    "tensorflow Box2D mujoco pybullet pymunk simpy shapely ale_py fastdqn".split()
)
"""Their code is never compiled. The library stands in for some of it."""

FIXED = (
    *(str, bytes, type(None), type(...), type(NotImplemented), type, types.ModuleType, enum.Enum),
    *(types.UnionType, logging.Logger),
    *(np.dtype, np.iinfo, np.finfo, gymnasium.Space, gymnasium.envs.registration.EnvSpec),
)
"""Classes whose objects are constants with attributes that can be read."""


class Opaque:
    """An object that compiled code can pass on, but not use."""

    def __init__(self, cls: type) -> None:
        self.cls = cls


class Globals(Model):
    """The object whose fields are the globals and class attributes that need memory."""


_opaque: Callable[[Any], Opaque] = functools.cache(Opaque)


def is_compilable(thing: Any) -> bool:
    """Whether a class or a function belongs to a package whose Python is compiled."""
    module = thing.__module__ or ""
    if module.partition(".")[0] not in NATIVE_PACKAGES or is_library(thing):
        return True
    return module in sys.modules and is_users_module(sys.modules[module])


@functools.lru_cache(maxsize=1024)
def is_plain_class(cls: Any) -> bool:
    """Whether all that its objects hold is in their attributes."""
    stateless = ("typing", "abc", "collections.abc")
    bases = [one for one in cls.__mro__[:-1] if one.__module__ not in stateless]
    in_c = (types.WrapperDescriptorType, types.MethodDescriptorType)
    written = (member for one in bases for member in vars(one).values())
    in_python = all(one.__flags__ & 1 << 9 and is_compilable(one) for one in bases)  # heap types
    in_python = in_python and not any(
        getattr(m, "__objclass__", 0) in bases for m in written if isinstance(m, in_c)
    )
    return cls is types.SimpleNamespace or (
        bool(bases) and in_python and not issubclass(cls, FIXED)
    )


def as_struct(value: Any) -> tuple[Any, list[Any]] | None:
    """The class and the items, if `value` is passed by value."""
    cls = type(value)
    if isinstance(value, tuple):
        fits = len(value) <= LONGEST_TUPLE if cls is tuple else hasattr(cls, "_fields")
        return (cls, list(value)) if fits else None
    if issubclass(stand_in := MODELS.get(cls, cls), Immutable):
        return stand_in, [stand_in.from_python(value, name) for name in field_names(stand_in)]
    if cls is types.FunctionType and value.__closure__ and is_compilable(value):
        source, cells = source_of(value), tuple(one.cell_contents for one in value.__closure__)
        if not source.nonlocals and value not in OVERLOADS:
            return Closure, [source, cells, defaults_of(value)]
    owner = getattr(value, "__self__", None) if callable(value) else None
    if isinstance(owner, GENERATORS) and hasattr(MODELS.get(type(owner)), value.__name__):
        return Method, [getattr(MODELS[type(owner)], value.__name__), owner]
    if cls is types.MethodType and (is_compilable(value) or isinstance(owner, FIXED)):
        return Method, [value.__func__, owner]
    return None


def defaults_of(function: types.FunctionType) -> tuple[Any, ...]:
    """Their values, in the order of `Source.defaults`."""
    return (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())


def as_object(value: Any) -> tuple[Any, Hashable] | None:
    """The class and an identity, if `value` lives on the heap."""
    cls: Any = type(value)
    if cls is Storage:
        return cls, value.identity
    stand_in = MODELS.get("long tuple" if cls is tuple else cls)
    if stand_in or (is_plain_class(cls) and cls.__module__ != __name__ and not is_library(cls)):
        return stand_in or cls, id(value)
    return None


def field_of(cls: Any, value: Any, name: str) -> Any:
    """An object's own attribute, or the value of `UNBOUND`."""
    if cls is Globals:
        return value[name]
    if issubclass(cls, Model):
        return cls.from_python(value, name)
    if isinstance(getattr(cls, name, None), types.MemberDescriptorType):
        return getattr(value, name, UNBOUND.value)
    return getattr(value, "__dict__", {}).get(name, UNBOUND.value)


def _is_alike(a: Any, b: Any) -> bool:
    """Two `Box`es are equal if their bounds are merely close, so those are compared as text too."""
    same = type(a) is type(b) and a == b
    return same and (not isinstance(a, gymnasium.Space) or repr(a) == repr(b))


class World:
    """Gives each object a site. Its fields are typed when code first names them."""

    def __init__(self) -> None:
        self.sites = Sites(self._field_type)
        self._by_identity: dict[Hashable, Site] = {}
        self._equals: list[Any] = []
        self.shared: dict[str, Any] = {}
        """The fields of `globals`."""
        self._shared_names: dict[int, str] = {}
        self.globals = Site(self.sites, Globals)
        self.globals.objects.append(self.shared)
        self.places: dict[tuple[int, str], tuple[Any, str]] = {}
        """Where a function or a random generator was found: a dict, a cell or an object."""

    def note(self, holder: Any, name: str, value: Any) -> None:
        """Add to `places`."""
        if callable(value) or isinstance(value, GENERATORS):
            self.places[id(holder), name] = holder, name

    def share(self, value: Any) -> str:
        """The name of the field of `globals` that holds `value`."""
        name = self._shared_names.setdefault(id(value), f"global {len(self.shared)}")
        self.shared[name] = value
        return name

    def constant(self, value: Any) -> Const:
        """The type of a value that is neither a struct nor on the heap."""
        if isinstance(value, gymnasium.Space | gymnasium.envs.registration.EnvSpec):
            for known in self._equals:  # each copy of an environment has its own
                if known is value or _is_alike(known, value):
                    return Const.of(known)
            self._equals.append(value)
        known = type(value) in NUMBERS or isinstance(value, FIXED) or callable(value)
        known = known or is_library(type(value))
        return Const.of(value if known else _opaque(type(value)))

    def type_of(self, value: Any) -> Type:
        """The narrowest type that holds `value`."""
        if type(value) in NUMBERS:
            return Const.of(value)
        if struct := as_struct(value):
            return Struct.of(struct[0], map(self.type_of, struct[1]))
        if not (found := as_object(value)):
            return self.constant(value)
        cls, identity = found
        if identity not in self._by_identity:
            dtype = getattr(value.items, "dtype", None) if cls is Storage else None
            self._by_identity[identity] = Site(self.sites, cls, dtype)
        site = self._by_identity[identity]
        if not site.objects:
            site.objects.append(value)
        return site.ref

    def type_of_all(self, values: Iterable[Any]) -> Type:
        """The narrowest type that holds each of `values`."""
        joined = NEVER
        for value in values:
            if not (isinstance(joined, Number) and type(value) is joined.cls):
                joined = join(joined, self.type_of(value))
        return joined

    def _field_type(self, cls: Any, objects: list[Any], name: str) -> Type:
        if cls is Storage:
            items = (item for one in objects for item in one.items)
            return self.type_of_all(item for item in items if item is not UNBOUND.value)
        values = [field_of(cls, one, name) for one in objects]
        for one, value in zip(objects, values, strict=True):
            if not issubclass(cls, Model):
                self.note(one, name, value)
        return self.type_of_all(values)
