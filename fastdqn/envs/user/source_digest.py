"""A digest of a user's own code, which tells whether an environment has been edited."""

import collections
import contextlib
import dataclasses
import enum
import functools
import hashlib
import importlib
import importlib.util
import numbers
import os
import sys
import types
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import gymnasium
import numpy as np

from fastdqn.envs.user import code_facts
from fastdqn.envs.user.ownership import is_library_file, is_users_class, is_users_module
from fastdqn.kernels.lazy_torch import Tensor, is_loaded, torch

_DISPLAY = {"render", "_render_frame", "metadata", "render_mode"}
_BOOKKEEPING = {"_abc_impl", "_is_protocol", "_np_random", "_np_random_seed"}


@dataclasses.dataclass
class _Names:
    """What the code that was reached does with names; see `code_facts.CodeFacts`."""

    used: set[str] = dataclasses.field(default_factory=set)
    rebound: set[str] = dataclasses.field(default_factory=set)
    rebound_on_self: set[str] = dataclasses.field(default_factory=set)
    mutated: set[str] = dataclasses.field(default_factory=set)
    aliases: set[tuple[str, str]] = dataclasses.field(default_factory=set)
    hashed: dict[int, Any] = dataclasses.field(default_factory=dict, repr=False)  # arrays, by id

    def add(self, facts: code_facts.CodeFacts, counted: bool = True) -> None:
        self.used |= facts.names if counted else set()
        self.rebound |= facts.rebound
        self.rebound_on_self |= facts.rebound_on_self
        self.aliases |= facts.aliases
        self.mutated |= facts.mutated
        self.mutated |= {old for new, old in self.aliases if new in self.mutated}

    def size(self) -> int:
        return sum(len(names) for names in vars(self).values() if names is not self.hashed)


def _hashed(array: Tensor | np.ndarray) -> list[Any]:
    """Its type, shape and digest, with no copy of the whole. A tensor counts as float64."""
    content, flat, is_tensor = hashlib.sha256(), array.reshape(-1), isinstance(array, Tensor)
    for first in range(0, len(flat), 2**14):
        piece: Any = flat[first : first + 2**14]
        content.update((piece.double().numpy(force=True) if is_tensor else piece).tobytes())
    return ["float64" if is_tensor else str(array.dtype), tuple(array.shape), content.hexdigest()]


def _is_code(value: Any) -> bool:
    descriptors = property | functools.cached_property | classmethod | types.ModuleType
    return callable(value) or isinstance(value, descriptors)


def _imported(name: str, package: str | None) -> types.ModuleType | None:
    """The module that a function imports when it is called, if it is the user's."""
    with contextlib.suppress(Exception):  # the function may never get there
        name = importlib.util.resolve_name(name, package)
        spec = importlib.util.find_spec(name.partition(".")[0])
        if spec and not is_library_file(spec.origin or next(iter(spec.submodule_search_locations))):  # type: ignore[arg-type]
            return importlib.import_module(name)
    return None


class _Walk:
    """Describes objects as nested lists of text, and adds the names that it meets to `names`."""

    def __init__(self, names: _Names) -> None:
        self.names = names
        self._seen: dict[int, tuple[int, Any]] = {}

    def describe(self, obj: Any, whole: bool = False) -> Any:
        """`whole` takes all of an object's attributes, not only those that the code names."""
        if isinstance(obj, enum.Enum):
            return [obj.name, self.describe(obj.value)]
        if isinstance(obj, np.generic):
            return repr(obj.item())
        if isinstance(obj, str | PurePath):
            return repr(os.path.basename(obj) if os.path.isabs(obj) else str(obj))
        if obj is None or isinstance(obj, numbers.Number | bytes | range | slice):
            return repr(obj)
        if isinstance(obj, set | frozenset):
            return sorted(repr(_Walk(self.names).describe(item)) for item in obj)
        if isinstance(obj, tuple):
            return [self.describe(item) for item in obj]
        if id(obj) in self._seen:
            return f"#{self._seen[id(obj)][0]}"
        self._seen[id(obj)] = len(self._seen), obj
        try:
            if isinstance(obj, type):
                return self._class(obj)
            if isinstance(obj, types.FunctionType):
                return self._function(obj)
            return self._data(obj) or self._wrapped(obj) or self._object(obj, whole)
        except Exception:  # an object that resists inspection must not stop a run
            return type(obj).__name__

    def _data(self, obj: Any) -> Any:
        if isinstance(obj, Mapping):
            return ["dict", *(self.describe(item) for item in obj.items())]
        if isinstance(obj, list | collections.deque):
            return ["list", *map(self.describe, obj)]
        if isinstance(obj, gymnasium.Space):
            bounds = getattr(obj, "low", None), getattr(obj, "high", None)
            parts = getattr(obj, "spaces", None)
            return [type(obj).__name__, self.describe(parts or bounds), self._attributes(obj)]
        if isinstance(obj, Tensor | np.ndarray) and obj.dtype != object:
            if id(obj) not in self.names.hashed:
                self.names.hashed[id(obj)] = obj, _hashed(obj)
            return self.names.hashed[id(obj)][1]
        if hasattr(type(obj), "to_numpy"):  # a data frame
            return self._data(obj.to_numpy())
        return ["array", self.describe(obj.tolist())] if isinstance(obj, np.ndarray) else None

    def _attributes(self, space: gymnasium.Space[Any]) -> Any:
        return self.describe(tuple(getattr(space, name, None) for name in ("n", "nvec", "start")))

    def _wrapped(self, obj: Any) -> Any:
        if isinstance(obj, functools.partial | functools.partialmethod):
            keywords = [self._variable(*item) for item in sorted(obj.keywords.items())]
            return ["partial", self.describe((obj.func, obj.args)), keywords]
        if isinstance(obj, types.MethodType):
            return ["method", self.describe((obj.__func__, obj.__self__))]
        if isinstance(obj, property):
            return ["property", self.describe((obj.fget, obj.fset))]
        if isinstance(obj, functools.cached_property):
            return ["property", self.describe(obj.func)]
        if isinstance(obj, classmethod | staticmethod):
            return self.describe(obj.__func__)
        if isinstance(obj, types.BuiltinFunctionType | np.ufunc):
            return obj.__name__
        if isinstance(obj, types.ModuleType):
            if not is_users_module(obj):
                return obj.__name__
            file, space = getattr(obj, "__file__", None), vars(obj)
            named = sorted(name for name in space.keys() & self.names.used if name[:2] != "__")
            return ["module", *(self._variable(name, space[name], file) for name in named)]
        inner = getattr(obj, "__dict__", {}).get("__wrapped__")  # a cache, or numba's jit
        return inner and ["decorated", self.describe(inner)]

    def _variable(self, name: str, value: Any, file: str | None = None, owner: str = "") -> Any:
        """A variable's value; or the expression that it starts from, if the code changes it."""
        start = code_facts.initializer(file, owner, name) if file else ""
        changes = name in self.names.rebound or name in self.names.mutated
        is_definition = start in ("", "[]") and _is_code(value)
        if (changes or code_facts.is_volatile(start)) and not is_definition:
            return [name, start]
        return [name, self.describe(value)]

    def _function(self, function: types.FunctionType) -> Any:
        code, space, cells = function.__code__, function.__globals__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # an empty cell
                cells[name] = cell.cell_contents
        if is_library_file(code.co_filename):
            inner = [value for value in cells.values() if isinstance(value, types.FunctionType)]
            return [function.__qualname__, *map(self.describe, inner)]
        self.names.add(facts := code_facts.facts_of(code))
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        bound = cells | defaults | (function.__kwdefaults__ or {})
        named = sorted(name for name in facts.globals & space.keys() if name[:2] != "__")
        modules = [_imported(name, space.get("__package__")) for name in sorted(facts.imports)]
        return [
            code_facts.body_of(code),
            [self._variable(name, value) for name, value in sorted(bound.items())],
            [self._variable(name, space[name], code.co_filename) for name in named],
            [self.describe(module) for module in modules],
        ]

    def _counts(self, cls: type, name: str, value: Any) -> bool:
        """Whether a member of a class can bear on what the environment does."""
        code = getattr(getattr(value, "__wrapped__", value), "__code__", None)
        if name.startswith("__") and name.endswith("__"):
            generated = dataclasses.is_dataclass(cls) and code and code.co_filename == "<string>"
            return code is not None and not generated and not is_library_file(code.co_filename)
        if name in _DISPLAY or name in _BOOKKEEPING:
            return False
        drawing = name.lstrip("_").startswith(("draw", "render"))
        private = name.startswith("_") and "getattr" not in self.names.used
        return name in self.names.used or not (drawing or private)

    def _class(self, cls: type) -> Any:
        if not is_users_class(cls):
            return f"{cls.__module__.partition('.')[0]}.{cls.__qualname__}"
        file, members = getattr(sys.modules.get(cls.__module__), "__file__", None), []
        for name, value in sorted(vars(cls).items()):
            if self._counts(cls, name, value):
                members.append(self._variable(name, value, file, cls.__name__))
            elif isinstance(value, types.FunctionType) and not name.startswith("__"):
                self.names.add(code_facts.facts_of(value.__code__), counted=False)
        # An attribute that the code adds to its class at run time is absent from a fresh one.
        members = [member for member in members if member[1] not in ("", "[]")]
        fields = vars(cls).get("__dataclass_fields__", {}).values()
        factories = tuple(field.default_factory for field in fields)
        defaults = vars(cls).get("_field_defaults")
        return ["class", self.describe((cls.__bases__, factories, defaults)), members]

    def _object(self, obj: Any, whole: bool) -> Any:
        kind = type(obj)
        if is_loaded() and isinstance(obj, torch.nn.Module):
            return [self.describe(kind), self.describe(dict(obj.state_dict()))]
        described = self.describe(kind)
        if not is_users_class(kind) and not kind.__name__.endswith("Namespace"):
            return [described]
        slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
        values = {name: getattr(obj, name, None) for name in slots if name[:2] != "__"}
        values |= getattr(obj, "__dict__", {})
        changing = self.names.rebound | self.names.rebound_on_self | self.names.mutated
        names = (values.keys() if whole else values.keys() & self.names.used) - changing
        names -= _DISPLAY | _BOOKKEEPING
        cached = {n for n in names if isinstance(getattr(kind, n, None), functools.cached_property)}
        return [described, [[name, self.describe(values[name])] for name in sorted(names - cached)]]


def source_digest(*objects: Any) -> str:
    """A hex digest of the user's code and data that these classes, functions or objects reach.

    Comments, docstrings, formatting, the file's place, drawing methods and code that is not reached
    do not count. Installed libraries and fastdqn count by name. A variable that the code itself
    changes counts by the expression that it starts from, so running it leaves the digest alone.
    """
    names, size = _Names(), -1
    while names.size() != size:  # what counts depends on the names in what counts
        size, walk = names.size(), _Walk(names)
        described = [walk.describe(obj, whole=True) for obj in objects]
    return hashlib.sha256(repr(described).encode()).hexdigest()
