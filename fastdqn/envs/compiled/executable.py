"""Compiled functions in this process, and the heaps of the objects that they work on."""

import contextlib
import ctypes
import functools
import gc
import hashlib
import sys
import types
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from fastdqn.envs.compiled.compiler import memory
from fastdqn.envs.compiled.compiler.images import Misfit, Reader, Writer
from fastdqn.envs.compiled.compiler.link import Module, NotCompilable
from fastdqn.envs.compiled.compiler.registry import reason_for
from fastdqn.envs.compiled.compiler.types import Const, Ref
from fastdqn.envs.compiled.library import collector, convolutions, tables
from fastdqn.kernels import cache
from fastdqn.kernels.llvm import jit

LANE_WORDS = 16
RECURSION_LIMIT = 20_000  # each call in the compiled code takes the compiler some tens of frames


def _function(address: int, parameters: int) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * parameters)(address)


def _addresses(text: str, count: int) -> list[int]:
    return list(map(_function(jit.load(text, optimize=True), 1), range(count)))


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Allow deep calls, pause Python's collector, and refuse the code if anything is raised."""
    limit, collects = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(limit, RECURSION_LIMIT))
    gc.disable()
    try:
        yield
    except NotCompilable:
        raise
    except Exception as error:
        raise NotCompilable(
            str(error) if isinstance(error, Misfit) else reason_for(error)
        ) from error
    finally:
        sys.setrecursionlimit(limit)
        if collects:
            gc.enable()


@functools.cache
def runtime() -> types.SimpleNamespace:
    """The collector's functions, by name."""
    names = "allocate remember collect relocate load compact save release".split()
    functions, module = [getattr(collector, name) for name in names], Module()
    for function in functions:
        module.add_entry(function)
    module.check()
    addresses = dict(zip(names, _addresses(module.text(), len(names)), strict=True))
    for symbol in (memory.ALLOCATE, memory.REMEMBER, collector.COLLECT):
        llvm.add_symbol(symbol, addresses[symbol.removeprefix("fastdqn_")])
    counts = (function.__code__.co_argcount for function in functions)
    return types.SimpleNamespace(
        **dict(zip(names, map(_function, addresses.values(), counts), strict=True))
    )


class Executable:
    """The function `entry`, compiled for objects like `roots`. Raises `NotCompilable`.

    `entry` takes int64s, then the `Ref` of the roots, and then `constants`.
    """

    def __init__(self, entry: Any, roots: Sequence[Any], *constants: Any) -> None:
        tables.declare()
        convolutions.declare()
        self.module = Module()
        self._parameters = entry.__code__.co_argcount - 1 - len(constants)
        with _compiling():
            self._compile(entry, roots, constants)
            self.writer = Writer(self.module)
            self.images = [self.writer.image(root, self.kind) for root in roots]
            self.writer.is_closed, self._text = True, self.module.text()
        self._shared = self.writer.shared.words()
        self.reader = Reader(self.module, self._shared)

    def _compile(self, entry: Any, roots: Sequence[Any], constants: Sequence[Any]) -> None:
        kind = self.module.world.type_of_all(roots)
        if not isinstance(kind, Ref):
            raise NotCompilable(
                "it is not one plain Python class throughout; subclass gymnasium.Env"
            )
        self.kind = kind
        self.module.add_entry(entry, *map(Const.of, (kind, *constants)))
        self.module.check()

    @functools.cached_property
    def digest(self) -> str:
        """Images mean the same to every executable that has this one."""
        return cache.digest(self._text, hashlib.sha256(self._shared.data).hexdigest())

    @functools.cached_property
    def address(self) -> int:
        """That of the entry's machine code. The first use runs LLVM, unless the cache has it."""
        runtime()
        with _compiling():
            return _addresses(self._text, 1)[0]

    @functools.cached_property
    def call(self) -> Any:
        """The entry."""
        return _function(self.address, self._parameters)

    @functools.cached_property
    def shared(self) -> np.ndarray:
        """The shared objects, with pointers that are addresses."""
        words = self._shared.copy()
        runtime().relocate(words.ctypes.data, words.nbytes, 0, words.ctypes.data, 0)
        return words


def _release(lanes: np.ndarray, contexts: np.ndarray) -> None:
    for number, lane in enumerate(lanes):
        runtime().release(lane.ctypes.data, contexts[min(number, len(contexts) - 1)].ctypes.data)


class Heaps:
    """A lane for each of `count` objects, and some contexts. See `library.collector`."""

    def __init__(self, executable: Executable, count: int, contexts: int) -> None:
        self.executable, self._shared = executable, executable.shared.ctypes.data
        self.lanes = np.zeros((count, LANE_WORDS), np.int64)
        self.contexts = np.zeros((contexts, collector.CONTEXT_WORDS), np.int64)
        self.contexts[:, collector.SHARED_OBJECTS] = self._shared
        self._first = self.lanes.ctypes.data
        self.close = weakref.finalize(self, _release, self.lanes, self.contexts)
        self.close.atexit = False

    def _lane(self, number: int) -> int:
        return self._first + number * self.lanes.strides[0]

    def load(self, number: int, image: np.ndarray) -> None:
        """Replace one heap."""
        runtime().load(self._lane(number), image.ctypes.data, image.nbytes, self._shared)

    def image(self, number: int) -> np.ndarray:
        """The image of one heap."""
        image = np.empty(runtime().compact(self._lane(number)) // memory.WORD, np.int64)
        runtime().save(self._lane(number), image.ctypes.data, self._shared)
        return image

    def read(self, number: int, with_shared: bool = True) -> Any:
        """The root of one heap, as `images.Attributes`."""
        return self.executable.reader.read(self.image(number), self.executable.kind, with_shared)
