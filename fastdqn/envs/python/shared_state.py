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
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch

from fastdqn.envs.python.bytecode import cells, codes
from fastdqn.envs.user.ownership import is_users_class, is_users_module
from fastdqn.envs.user.rng_state import GENERATORS

MOST_VALUES = 2000  # that are read of one variable
_UNREAD = (*GENERATORS, gymnasium.Space, logging.Logger, type, types.ModuleType)
_STREAMS = (io.IOBase, socket.socket, Iterator)  # reading or writing moves them, unseen


class Variable(NamedTuple):
    """A value, and the function that rebinds it, if it has a name."""

    value: Any
    rebind: Callable[[Any], None] | None

    def update(self, new: Any) -> None:
        """Take the value `new`; in place if possible, since environments may hold the old one."""
        old = self.value
        if type(old) is type(new) and isinstance(old, dict | set):
            old.clear()
            old.update(new)
        elif type(old) is type(new) and isinstance(old, list):
            old[:] = new
        elif isinstance(old, np.ndarray) and old.shape == np.shape(new) and old.flags.writeable:
            old[...] = new
        elif type(old) is type(new) and _has_fields(old):
            vars(old).update(vars(new))
        elif self.rebind:
            self.rebind(new)


def _has_fields(value: Any) -> bool:
    is_a_name = isinstance(value, enum.Enum | types.FunctionType | torch.Tensor)
    return not is_a_name and bool(getattr(value, "__dict__", None))


def _contents(value: Any) -> Iterator[Any]:
    """What is in a value, breadth first, in a form that `==` can compare."""
    queue, seen = collections.deque([value]), set()
    while queue:
        value = queue.popleft()
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            value = np.array(value.detach().flatten()[:: 1 + value.numel() // 256].tolist())
        if isinstance(value, np.ndarray):
            yield zlib.crc32(value.flat[:: 1 + value.size // 2**16].tobytes())
        elif value is None or isinstance(value, int | float | str | bytes | np.generic):
            yield repr(value)
        elif isinstance(value, types.FunctionType):
            yield id(value)
        elif not isinstance(value, _UNREAD) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, dict | list | tuple | set | collections.deque):
                parts = value.values() if isinstance(value, dict) else value
                yield len(value)
                queue.extend(itertools.islice(parts, MOST_VALUES))
            else:
                yield _STREAMS if isinstance(value, _STREAMS) else type(value)
                queue.extend(getattr(value, "__dict__", {}).values())


class SharedState:
    """The variables that an environment's code names, as they are now.

    `roots` are its maker and classes. Libraries are not read, apart from the environment's own.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self._roots = list(roots)
        modules = [one.__module__ for one in self._roots if isinstance(one, type)]
        self._packages = {name.partition(".")[0] for name in modules} - {"gymnasium", "fastdqn"}
        self.variables: dict[str, Variable] = {}
        self.functions: list[types.FunctionType] = []
        self._seen: set[int] = set()
        for root in self._roots:
            self._visit("the environment's maker", root, None)
        self._contents = {
            name: list(itertools.islice(_contents(variable.value), MOST_VALUES))
            for name, variable in self.variables.items()
        }

    def again(self) -> "SharedState":
        """The same variables, read anew."""
        return SharedState(self._roots)

    def changed_since(self, earlier: "SharedState") -> list[str]:
        """The names of the variables whose values differ."""
        return [name for name, now in self._contents.items() if earlier._contents.get(name) != now]

    def _is_read(self, module: str) -> bool:
        return module.partition(".")[0] in self._packages or is_users_module(
            sys.modules.get(module)
        )

    def _visit(self, name: str, value: Any, rebind: Callable[[Any], None] | None) -> None:
        if isinstance(value, staticmethod | classmethod | types.MethodType):
            self._visit(name, value.__func__, None)
            self._visit(name, getattr(value, "__self__", type), None)
        elif isinstance(value, property):
            self._visit(name, value.fget or type, None)
        elif isinstance(value, functools.partial):
            for key, part in (*enumerate((value.func, *value.args)), *value.keywords.items()):
                self._visit(f"argument {key} of {name}", part, None)
        elif not isinstance(value, type | types.FunctionType | types.ModuleType):
            self.variables[name] = Variable(value, rebind)
            self._visit(name, type(value), None)
        elif id(value) not in self._seen:
            if rebind and isinstance(value, types.FunctionType):
                self.variables[name] = Variable(value, rebind)
            self._seen.add(id(value))
            if isinstance(value, type):
                self._visit_class(value)
            elif isinstance(value, types.FunctionType):
                self._visit_function(value)

    def _visit_class(self, cls: type) -> None:
        if is_users_class(cls) or self._is_read(cls.__module__):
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

    def streams(self) -> list[str]:
        """The variables that hold a file, a socket or an iterator."""
        return [name for name, contents in self._contents.items() if _STREAMS in contents]
