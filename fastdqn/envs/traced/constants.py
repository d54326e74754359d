"""The arrays that a user's code can reach, and how numpy's come to take a traced index.

numpy gives an index no say in `array[index]`. So while the user's code runs, each variable that
holds an array holds a view of it instead, whose class does the look-up.
"""

import contextlib
import contextvars
import functools
import operator
import threading
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastdqn.envs.traced.reachable import Variable, variables
from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.kernels.tracing import indexing, tables
from fastdqn.kernels.tracing.symbol import Traced

LOCK = threading.RLock()
"""Held while variables are swapped, and by whoever must not see that."""

LONGEST_ROW = 1024

_CONSTRUCTORS = (
    "array asarray arange linspace zeros ones full eye stack concatenate cumsum tile repeat "
    "load loadtxt genfromtxt"
)


def check_rows(table: Any, indexes: tuple[Any, ...]) -> None:
    """Raise if eager `table[indexes]` might copy a long row for each environment of a batch."""
    tensors = [index for index in indexes if isinstance(index, Tensor)]
    single = tuple(0 if isinstance(index, Tensor) else index for index in indexes)
    row = np.broadcast_to(0, tuple(table.shape))[single]
    if any(index.dim() for index in tensors) and row.size > LONGEST_ROW:
        raise MemoryError("these rows are too long for a batch")


class Table(np.ndarray):
    """An array that symbols and tensors can index."""

    def __getitem__(self, key: Any) -> Any:
        indexes = key if isinstance(key, tuple) else (key,)
        if any(isinstance(index, Traced) for index in indexes):
            return indexing.getitem(self, key)
        kinds = [type(i) for i in indexes if isinstance(i, Tensor) and type(i) is not torch.Tensor]
        if not kinds:
            return super().__getitem__(key)
        check_rows(self, indexes)  # the rest is for the comparison with eager torch
        entries, dtype = tables.as_numpy(self)
        found = entries[tuple(i.numpy() if isinstance(i, Tensor) else i for i in indexes)]
        found = np.array(found, dtype.name)
        return torch.from_numpy(found).as_subclass(kinds[0])

    def __array_wrap__(self, array: Any, *_context: Any) -> Any:
        return array.view(Table) if array.ndim else np.asarray(array)[()]


class _Numpy(types.ModuleType):
    """numpy, but the arrays that it makes are `Table`s."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(np, name)
        if name not in _CONSTRUCTORS.split():
            return found
        return lambda *args, **kwargs: _viewed(found(*args, **kwargs))


_NUMPY = _Numpy("numpy")


def _viewed(value: Any) -> Any:
    """What stands in for `value`, which for most things is itself."""
    if type(value) in (np.ndarray, np.memmap) and value.ndim:
        return value.view(Table)
    if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_make")):
        same = all(map(operator.is_, views := list(map(_viewed, value)), value))
        return value if same else getattr(value, "_make", tuple)(views)
    return _NUMPY if value is np else value


class Constants:
    """The tables of `root`, an object or a function. A large one is copied when first read."""

    def __init__(self, root: Any) -> None:
        self._root, self._snapshots = root, tables.Snapshots()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._root,)

    @functools.cached_property
    def _variables(self) -> list[Variable]:
        return variables(self._root, lambda value: _viewed(value) is not value)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Inside, `swapped` stands for these."""
        token = _in_use.set(self)
        try:
            with tables.remembered_in(self._snapshots):
                yield
        finally:
            _in_use.reset(token)


_in_use = contextvars.ContextVar[Constants | None]("constants", default=None)


@contextlib.contextmanager
def swapped(owner: Any = None) -> Iterator[None]:
    """Inside, the arrays of the `Constants` in use, and the attributes of `owner`, are `Table`s."""
    own = getattr(owner, "__dict__", None)
    with LOCK, contextlib.ExitStack() as stack:
        found = constants._variables if (constants := _in_use.get()) else []
        attributes = [Variable.item(own, name) for name in own] if type(own) is dict else []
        for variable in (*found, *attributes):
            if (view := _viewed(value := variable.get())) is not value:
                variable.set(view)
                stack.callback(_put_back, variable, view, value)
        yield


def _put_back(variable: Variable, view: Any, value: Any) -> None:
    if variable.get() is view:  # or else the user's code has set it, which is refused elsewhere
        variable.set(value)
