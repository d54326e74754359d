"""Finds what the copies of an environment have in common: class attributes, globals, closures.

A worker process has its own copy of all that. So environments that write there must stay in one
process, and what the user's program writes there must be passed on.
"""

import collections
import enum
import functools
import io
import itertools
import logging
import socket
import sys
import types
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gymnasium
import numpy as np

from fastdqn.envs.python.bytecode import cells, codes
from fastdqn.envs.user.ownership import is_users_class, is_users_module
from fastdqn.envs.user.rng_state import GENERATORS
from fastdqn.kernels.lazy_torch import Tensor, torch

MOST_VALUES = 2000  # that are read of one variable
_SCALARS = (type(None), int, float, str, bytes, np.generic)
_SEQUENCES = (list, tuple, set, collections.deque)
UNREAD = (*GENERATORS, gymnasium.Space, logging.Logger, type, types.ModuleType)
_STREAMS = (io.IOBase, socket.socket, Iterator)  # reading or writing moves them, unseen


Rebind = Callable[[Any], None]


def fields(value: Any) -> dict[str, Any]:
    """An object's attributes, slots included. Code and constants have none."""
    if isinstance(value, (enum.Enum, types.FunctionType, Tensor, *UNREAD)):
        return {}
    slots = {
        name: getattr(value, name)
        for cls in type(value).__mro__
        if "__slots__" in vars(cls)
        for name, member in vars(cls).items()
        if isinstance(member, types.MemberDescriptorType) and hasattr(value, name)
    }
    own = getattr(value, "__dict__", {})  # a proxy may answer any name, as llvmlite's do
    return {**(own if hasattr(type(own), "keys") else {}), **slots}


def parts(value: Any) -> list[Any]:
    """A value and what is in it, breadth first, up to `MOST_VALUES`."""
    found, seen = [value], set()
    for part in found:
        if not isinstance(part, _SCALARS) and id(part) not in seen:
            seen.add(id(part))
            if isinstance(part, dict):
                inside: Iterable[Any] = itertools.chain(part.values(), part)
            else:
                inside = part if isinstance(part, _SEQUENCES) else fields(part).values()
            found.extend(itertools.islice(inside, MOST_VALUES - len(found)))
    return found


def _summary(part: Any) -> Any:
    """One of `parts`, in a form that `==` can compare."""
    if isinstance(part, Tensor) and part.layout == torch.strided:
        part = np.array(part.detach().flatten()[:: 1 + part.numel() // 256].tolist())
    if isinstance(part, np.ndarray):
        return zlib.crc32(part.flat[:: 1 + part.size // 2**16].tobytes())
    if isinstance(part, _SCALARS):
        return repr(part)
    if isinstance(part, types.FunctionType | enum.Enum):
        return id(part)
    if isinstance(part, UNREAD):
        return None
    if isinstance(part, (dict, *_SEQUENCES)):
        return len(part)
    return _STREAMS if isinstance(part, _STREAMS) else type(part)


class SharedState:
    """The variables that an environment's code names, as they are now.

    `roots` are its maker and classes. Libraries are not read, apart from the environment's own.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self._roots = list(roots)
        modules = [one.__module__ for one in self._roots if isinstance(one, type)]
        self._packages = {name.partition(".")[0] for name in modules} - {"gymnasium", "fastdqn"}
        self.variables: dict[str, Any] = {}
        self._rebinds: dict[str, Rebind | None] = {}
        self._namespaces: dict[str, Callable[[str, Any], None]] = {}
        self.functions: list[types.FunctionType] = []
        self._seen: set[int] = set()
        for root in self._roots:
            self._visit("the environment's maker", root, None)
        self._contents = {
            name: list(map(_summary, parts(value))) for name, value in self.variables.items()
        }

    def again(self) -> "SharedState":
        """The same variables, read anew."""
        return SharedState(self._roots)

    def changed_since(self, earlier: "SharedState") -> list[str]:
        """The names of the variables whose values differ."""
        return [name for name, now in self._contents.items() if earlier._contents.get(name) != now]

    def assign(self, name: str, value: Any) -> None:
        """Bind a variable to `value`. It may be a new one, in a class or a module that is known."""
        namespace, _, key = name.rpartition(".")
        if rebind := self._rebinds.get(name):
            rebind(value)
        elif namespace in self._namespaces:
            self._namespaces[namespace](key, value)

    def _is_read(self, module: str) -> bool:
        return module.partition(".")[0] in self._packages or is_users_module(
            sys.modules.get(module)
        )

    def _visit(self, name: str, value: Any, rebind: Rebind | None) -> None:
        if isinstance(value, staticmethod | classmethod | types.MethodType):
            self._visit(name, value.__func__, None)
            self._visit(name, getattr(value, "__self__", type), None)
        elif isinstance(value, property):
            self._visit(name, value.fget or type, None)
        elif isinstance(value, functools.partial):
            for key, part in (*enumerate((value.func, *value.args)), *value.keywords.items()):
                self._visit(f"argument {key} of {name}", part, None)
        elif not isinstance(value, type | types.FunctionType | types.ModuleType):
            self.variables[name], self._rebinds[name] = value, rebind
            self._visit(name, type(value), None)
        elif id(value) not in self._seen:
            if rebind and isinstance(value, types.FunctionType):
                self.variables[name], self._rebinds[name] = value, rebind
            self._seen.add(id(value))
            if isinstance(value, type):
                self._visit_class(value)
            elif isinstance(value, types.FunctionType):
                self._visit_function(value)

    def _visit_class(self, cls: type) -> None:
        if is_users_class(cls) or self._is_read(cls.__module__):
            self._namespaces[cls.__qualname__] = functools.partial(setattr, cls)
            for key, value in list(vars(cls).items()):
                if callable(value) or not key.startswith(("__", "_abc_")):
                    rebind = functools.partial(setattr, cls, key)
                    self._visit(f"{cls.__qualname__}.{key}", value, rebind)
            for base in cls.__bases__:
                self._visit("", base, None)

    def _visit_function(self, function: types.FunctionType) -> None:
        if not self._is_read(function.__globals__.get("__name__", "__main__")):
            self._visit("", getattr(function, "__wrapped__", type), None)
            return
        self.functions.append(function)
        where, names = function.__qualname__, set[str]()
        for code in codes(function.__code__):
            names.update(code.co_names)
        spaces = [function.__globals__]
        for space in spaces:
            self._namespaces[str(space.get("__name__"))] = space.__setitem__
            for key in sorted(names & space.keys()):
                if not isinstance(value := space[key], types.ModuleType):
                    rebind = functools.partial(space.__setitem__, key)
                    self._visit(f"{space.get('__name__')}.{key}", value, rebind)
                elif self._is_read(value.__name__) and all(vars(value) is not s for s in spaces):
                    spaces.append(vars(value))
        for key, cell in cells(function).items():
            rebind = functools.partial(setattr, cell, "cell_contents")
            self._visit(f"{key} in {where}", cell.cell_contents, rebind)
        for number, value in enumerate(function.__defaults__ or ()):
            self._visit(f"default {number} of {where}", value, None)

    def holds_envs(self) -> bool:
        """Whether the user's program can reach environments through a variable."""
        kinds = (kind for contents in self._contents.values() for kind in contents)
        return any(isinstance(kind, type) and issubclass(kind, gymnasium.Env) for kind in kinds)

    def streams(self) -> list[str]:
        """The variables that hold a file, a socket or an iterator."""
        return [name for name, contents in self._contents.items() if _STREAMS in contents]
