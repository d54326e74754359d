"""Repeats in a worker what the user's program has done to the variables that environments read."""

import collections
import io
import os
import pickle
from typing import Any

import cloudpickle
import numpy as np

from fastdqn.envs.python.shared_state import UNREAD, SharedState, fields, parts
from fastdqn.kernels.lazy_torch import Tensor

_CONTAINERS = (dict, list, set, collections.deque, np.ndarray, Tensor)


def _shallow(value: Any) -> Any:
    """What `_refill` needs to make another object hold the same things."""
    if isinstance(value, Tensor):
        return value.detach()
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, _CONTAINERS):
        return list(value.items() if isinstance(value, dict) else value)
    return fields(value)


def _refill(value: Any, contents: Any) -> None:
    if isinstance(value, Tensor):
        value.data = contents
    elif isinstance(value, np.ndarray):
        if value.flags.writeable:
            value[...] = contents
    elif isinstance(value, dict):
        value.clear()
        for key, item in contents:
            value[key] = item
    elif isinstance(value, list | set | collections.deque):
        value.clear()
        (value.update if isinstance(value, set) else value.extend)(contents)
    else:
        for name, item in contents.items():
            object.__setattr__(value, name, item)


class Mirror:
    """Make it just before forking, so that its objects have the same ids in every process.

    Those are changed in place, since environments may hold them. Newer ones are sent as copies.
    """

    def __init__(self, state: SharedState) -> None:
        self._environ = dict(os.environ)
        self._known = {
            id(part): part
            for variable in state.variables.values()
            for part in parts(variable)
            if isinstance(part, (*_CONTAINERS, *UNREAD)) or fields(part)
        }

    def environ_changes(self) -> dict[str, str | None]:
        """The environment variables that were set, or deleted (None), since the last call."""
        before, self._environ = self._environ, dict(os.environ)
        return {key: self._environ.get(key) for key, _ in before.items() ^ self._environ.items()}

    def pack(self, value: Any) -> bytes:
        """`value`, and then the contents of each known object in it."""
        known, met, file = self._known, dict[int, Any](), io.BytesIO()
        queue: list[Any] = []

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, one: Any) -> int | None:
                if id(one) in known and id(one) not in met and not isinstance(one, UNREAD):
                    queue.append(met.setdefault(id(one), one))
                return id(one) if id(one) in known else None

        pickler = Pickler(file)
        pickler.dump(value)
        for one in queue:  # it grows meanwhile
            pickler.dump((one, _shallow(one)))
        pickler.dump(None)
        return file.getvalue()

    def unpack(self, packed: bytes) -> Any:
        """The value that `pack` was given, with the known objects in it brought up to date."""
        known = self._known

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: int) -> Any:
                return known[key]

        unpickler = Unpickler(io.BytesIO(packed))
        value = unpickler.load()
        while change := unpickler.load():
            _refill(*change)
        return value
