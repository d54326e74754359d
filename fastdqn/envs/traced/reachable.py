"""Finds everything changeable that a user's code can reach."""

import contextlib
import functools
import gc
import io
import logging
import math
import operator
import random
import sys
import types
import warnings
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastdqn.envs.user.code_facts import nested_code
from fastdqn.envs.user.ownership import is_users_module
from fastdqn.envs.user.rng_state import handle_of, has_state
from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.kernels.tracing.symbol import Traced
from fastdqn.kernels.tracing.tables import LARGE

_ATOMS = {int, float, complex, bool, str, bytes, type(None)}
_LEAVES = (Traced, np.generic, logging.Logger, logging.Handler, io.IOBase, types.CodeType)
_LRU_CACHE = type(functools.cache(len))
_OWN_PACKAGE = __name__.partition(".")[0]


class Mutable(NamedTuple):
    """Something changeable: its name in the user's code, and a function that fingerprints it."""

    name: str
    read: Callable[[], Any]
    restore: Callable[[], Any] | None = None  # for a generator: back to its state when found
    verb: str = "changes"
    costly: bool = False  # whether it takes long to read


class Variable(NamedTuple):
    """A place that holds an object."""

    get: Callable[[], Any]
    set: Callable[[Any], None]

    @classmethod
    def item(cls, holder: Any, key: Any) -> "Variable":
        """`holder[key]`, for a dict or a list."""

        def get() -> Any:
            with contextlib.suppress(LookupError):
                return holder[key]

        return cls(get, functools.partial(operator.setitem, holder, key))


class _Same:
    """Equal to another if it holds the very same object."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: Any) -> bool:
        return type(other) is _Same and other.value is self.value


def _marks(values: Any) -> list[Any]:
    return [v if type(v) in _ATOMS and v == v else _Same(v) for v in values]


def _numbers(value: Any) -> Any:
    if isinstance(value, Tensor):
        if value.layout != torch.strided or value.is_meta:
            return value._version
        value = value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
    if isinstance(value, np.ndarray):
        plain = value.dtype.kind in "biuf"  # which need no copy
        return zlib.crc32(np.ascontiguousarray(value).data if plain else value.tobytes())
    return zlib.crc32(bytes(value))


def _position(saved: Any) -> list[Any]:
    """The numbers in what pickle would save of an iterator, whose position is no object."""
    if isinstance(saved, Iterator):
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            return _position(saved.__reduce__())
        return [repr(saved)]
    if type(saved) is tuple:
        return [number for part in saved for number in _position(part)]
    return [saved] if type(saved) in _ATOMS else []


def _contents(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*value.keys(), *value.values()]
    attributes = getattr(value, "__dict__", None) if type(value).__dictoffset__ else None
    parts = [part for part in gc.get_referents(value) if part is not attributes]
    if isinstance(attributes, dict):
        parts += _contents(attributes)
    if isinstance(value, Iterator):
        parts += _position(value)
    if isinstance(value, types.GeneratorType) and value.gi_frame:
        parts = [part for part in parts if not isinstance(part, types.FrameType)]
        parts.append(value.gi_frame.f_lasti)
    return parts


class _Walk:
    """Goes through a user's objects, classes, modules and functions, but not into libraries'."""

    def __init__(self, package: str) -> None:
        self.found: list[Mutable] = []
        self.variables: list[tuple[Variable, Any]] = []  # each with what it holds
        self._package = package
        self._pending: list[tuple[Any, str]] = []

    def run(self, roots: dict[str, Any]) -> list[Mutable]:
        seen: dict[int, Any] = {}
        self._pending = [(value, name) for name, value in reversed(roots.items())]
        while self._pending:
            value, name = self._pending.pop()
            if id(value) not in seen and not isinstance(value, _LEAVES):
                seen[id(value)] = value
                self._visit(value, name)
        return self.found

    def _is_users(self, module: str | None) -> bool:
        """Whether a module is the user's, or part of the installed package that is checked."""
        package = str(module).partition(".")[0]
        if package in (_OWN_PACKAGE, "torch", "numpy") or package in sys.stdlib_module_names:
            return False
        return package == self._package or is_users_module(sys.modules.get(str(module)))

    def _follow(self, values: Any, name: str) -> None:
        self._pending += [(value, name) for value in values if type(value) not in _ATOMS]

    def _namespace(self, space: Any, names: Any, prefix: str, owner: Any = None) -> None:
        """Watch `names` one by one, so that the one that changes can be named."""
        for key in names:
            name = f"{prefix}{key}"
            read = functools.partial(lambda key: _marks([space.get(key)]), key)
            self.found.append(Mutable(name, read, verb="sets"))
            self._follow([space.get(key)], name)
            variable = Variable.item(space, key)
            if isinstance(owner, type):  # whose dict cannot be written
                variable = variable._replace(set=functools.partial(setattr, owner, key))
            self.variables.append((variable, space.get(key)))

    def _note_variables(self, value: Any) -> None:
        """Those of a container, a closure's cell or a plain object."""
        if isinstance(value, types.CellType):
            get = lambda: next(iter(gc.get_referents(value)), None)  # noqa: E731 - it may be empty
            self.variables.append(
                (Variable(get, functools.partial(setattr, value, "cell_contents")), get())
            )
        holder = vars(value) if isinstance(value, types.SimpleNamespace) else value
        if isinstance(holder, dict | list):
            items = holder.items() if isinstance(holder, dict) else enumerate(holder)
            self.variables += [
                (Variable.item(holder, k), v) for k, v in items if type(v) not in _ATOMS
            ]

    def _attributes(self, owner: Any, name: str) -> None:
        def names() -> list[str]:
            return [key for key in vars(owner) if key not in ("__builtins__", "__slotnames__")]

        self._namespace(vars(owner), names(), f"{name}.", owner)
        self.found.append(Mutable(f"an attribute of {name}", names))

    def _function(self, function: types.FunctionType, name: str) -> None:
        code, cells = function.__code__, function.__closure__ or ()
        if not self._is_users(function.__globals__.get("__name__")):
            held = [part for cell in cells for part in gc.get_referents(cell)]
            self._follow(filter(callable, held), name)  # what a decorator wraps
            return
        self._pending += zip(cells, code.co_freevars, strict=True)
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        self._follow(defaults, f"a default argument of {function.__name__}")
        self._attributes(function, function.__name__)
        names = dict.fromkeys(key for inner in nested_code(code) for key in inner.co_names)
        self._namespace(function.__globals__, names, "")
        self._pending += [(sys.modules[key], key) for key in names if key in sys.modules]

    def _visit(self, value: Any, name: str) -> None:
        module = type(value).__module__
        if has_state(value) or isinstance(value, np.random.BitGenerator):
            rng = handle_of(value)
            restore = functools.partial(rng.set, rng.get())
            self.found.append(Mutable(name, rng.fingerprint, restore))
        elif isinstance(value, Tensor | np.ndarray | bytearray) or module == "array":
            costly = math.prod(getattr(value, "shape", ())) > LARGE
            self.found.append(Mutable(name, functools.partial(_numbers, value), costly=costly))
            if isinstance(value, np.ndarray) and value.dtype == object:
                self._follow(value.flat, name)
        elif isinstance(value, types.FunctionType):
            self._function(value, name)
        elif isinstance(value, types.ModuleType):
            if self._is_users(value.__name__):
                self._attributes(value, value.__name__)
        elif isinstance(value, type):
            if self._is_users(value.__module__):
                self._attributes(value, value.__name__)
                self._follow(value.__bases__, name)
        elif isinstance(value, _LRU_CACHE):  # the cache may change, but not what it hands out
            for part in gc.get_referents(value):
                self._follow(part.values() if type(part) is dict else [part], name)
                self._note_variables(part)
        elif self._is_users(module) or module.partition(".")[0] in sys.stdlib_module_names:
            self._follow(_contents(value), name)
            self._note_variables(value)
            if self._is_users(module) and type(value).__dictoffset__:
                self._attributes(value, name)
            self.found.append(Mutable(name, lambda: _marks(_contents(value))))
        else:  # a library's object has private state; only its numbers and generators count
            attributes = vars(value) if type(value).__dictoffset__ else {}
            self._follow([v for k, v in attributes.items() if "cache" not in k], name)


def _walk_for(root: Any) -> _Walk:
    function = root.func if isinstance(root, functools.partial) else root
    return _Walk(str(getattr(function, "__module__", "")).partition(".")[0])


def variables(root: Any, wanted: Callable[[Any], bool]) -> list[Variable]:
    """The variables that the code of `root` can reach, and whose values are `wanted`."""
    (walk := _walk_for(root)).run({"": root})
    return [variable for variable, value in walk.variables if wanted(value)]


def reachable(root: Any, name: str) -> list[Mutable]:
    """What the code of `root`, an object or a function, can change; and the global generators."""
    roots = {
        "`random`": random.random.__self__,  # type: ignore[attr-defined]
        "`np.random`": np.random.random.__self__,  # type: ignore[attr-defined]
        "torch's generator": torch.default_generator,
        name: root,
    }
    return _walk_for(root).run(roots)
