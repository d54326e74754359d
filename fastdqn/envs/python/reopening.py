"""Carries an episode over from an environment that had to be closed to a new copy of it."""

import copy
import pickle
from typing import Any

import gymnasium

from fastdqn.envs.python.attributes import Path, attributes, is_plain
from fastdqn.envs.python.generators import generators_in
from fastdqn.envs.user.rng_state import GENERATORS, handle_of


def _fingerprint(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):  # such as a defaultdict of a lambda
        return None


def initial_data(env: gymnasium.Env[Any, Any]) -> dict[Path, bytes | None]:
    """A fingerprint of the data that the constructor left in each attribute."""
    return {path: _fingerprint(value) for path, _, value in attributes(env) if is_plain(value)}


class SavedAttributes:
    """The data that has changed in an environment since it was made, and its generators' states.

    What the constructor set, such as a port's number, belongs to each copy, and is not saved.
    `complete` is false if the environment holds more than data, such as a connection.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], initial: dict[Path, bytes | None]) -> None:
        self._data: dict[Path, tuple[Any, Any]] = {}
        self._generators: dict[Path, list[Any]] = {}
        self.complete = True
        for path, _, value in attributes(env):
            if isinstance(value, (*GENERATORS, gymnasium.Space)):
                self._generators[path] = [handle_of(one).get() for one in generators_in(value)]
            elif not is_plain(value):
                self.complete &= path[-1] == "_saved_kwargs"
            elif initial.get(path) is None or _fingerprint(value) != initial[path]:
                self._data[path] = value, copy.copy(value)  # closing may empty the original

    def restore(self, env: gymnasium.Env[Any, Any]) -> None:
        """Write the saved data and generator states into `env`, a new copy."""
        owners = {}
        for path, owner, value in attributes(env):
            owners[path[:-1]] = owner
            states = self._generators.get(path, ())
            for generator, state in zip(generators_in(value), states, strict=False):
                handle_of(generator).set(state)
        for path, (original, value) in self._data.items():
            if (owner := owners.get(path[:-1])) is None:
                self.complete = False
            elif vars(owner).get(path[-1], self) is not original:  # or both copies share it
                vars(owner)[path[-1]] = value
