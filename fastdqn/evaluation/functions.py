"""Plays a user's function, from a batch of observations to a batch of actions, as a policy."""

import inspect
import math
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from fastdqn.envs.python import generators
from fastdqn.envs.task import Task
from fastdqn.envs.user.user_errors import reported
from fastdqn.errors import ConfigError
from fastdqn.kernels import lazy_torch
from fastdqn.policy.spaces import as_array, describe, flat_size

MASK_NAMES = ("mask", "masks", "action_mask", "action_masks")

Reader = Callable[[np.ndarray], Any]


class Function(NamedTuple):
    """A user's function, and what reports call it."""

    name: str
    call: Callable[..., Any]


def _reader(space: Any) -> Reader:
    """A function from flat observations to the batch that a vector environment would give."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts, end = {}, 0
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            start, end = end, end + flat_size(describe(part))
            parts[key] = _reader(part), slice(start, end)

        def read_parts(flat: np.ndarray) -> Any:
            found = {key: read(flat[:, place]) for key, (read, place) in parts.items()}
            return found if isinstance(space, spaces.Dict) else tuple(found.values())

        return read_parts
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        firsts = (np.cumsum(counts) - counts).reshape(np.shape(space.start))
        return lambda flat: flat.nonzero()[1].reshape(-1, *firsts.shape) - firsts + space.start
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        return lambda _: None  # a network does not see it either

    def read_array(flat: np.ndarray) -> np.ndarray:
        declared = flat.astype(space.dtype)
        values = declared if np.array_equal(declared, flat) else flat.copy()
        return values.reshape(len(flat), *space.shape)

    return read_array


def _with_mask(function: Callable[..., Any]) -> Callable[[Any, np.ndarray], Any] | None:
    """`function` of (observations, mask), if it names the mask or needs a second argument."""
    try:
        _, *others = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):  # compiled code
        return None
    if (
        others
        and others[0].kind < others[0].VAR_POSITIONAL
        and others[0].default is others[0].empty
    ):
        return function
    name = next((other.name for other in others if other.name in MASK_NAMES), None)
    return None if name is None else lambda seen, mask: function(seen, **{name: mask})


class FunctionPolicy:
    """Wraps a user's function in the part of `Policy`'s interface that plays episodes.

    The function has its own streams of the global generators, begun from `seed`. So its draws
    repeat, and do not shift the environment's noise.
    """

    info = types.SimpleNamespace(history=1)

    def __init__(self, function: Function, task: Task, seed: int) -> None:
        self.name, self._call, self._task = function.name, function.call, task
        self._call_with_mask = _with_mask(function.call)
        space = getattr(task, "observation_space", None)
        self._read: Reader = np.array if space is None else _reader(space)
        joint = task.action_space or {"nvec": task.actions, "start": task.first_action}
        self._counts, self._first = np.array(joint["nvec"]), np.array(joint["start"])
        lazy_torch.load()  # or a function that imports it itself would find it unseeded
        self._generators = generators.PrivateStates(generators.GLOBAL_RNGS, seed)

    def flat_act(self, flat: np.ndarray, legal: np.ndarray | None = None) -> np.ndarray:
        """As `Policy.flat_act`. Raises a `ConfigError` unless each action is legal."""
        observations, count = self._read(flat), len(flat)
        failed = f"{self.name} failed on a batch of observations of {self._task.name}"
        with reported(failed), self._generators:
            if self._call_with_mask:
                mask = np.ones((count, self._task.actions), bool) if legal is None else legal.copy()
                given = self._call_with_mask(observations, mask.reshape(-1, *self._counts.flat))
            else:
                given = self._call(observations)
        actions = self._checked(given, count)
        digits = (actions - self._first).reshape(count, -1).astype(int)
        numbers = np.ravel_multi_index(tuple(digits.T), self._counts.ravel())
        if legal is not None and not (allowed := legal[np.arange(count), numbers]).all():
            advice = "" if self._call_with_mask else "; give it an argument named `mask`"
            action = actions[allowed.argmin()].astype(int)
            raise ConfigError(
                f"{self.name} chose action {action}, which is illegal there: the action mask of "
                f"{self._task.name} forbids it{advice}"
            )
        return numbers

    def _checked(self, given: Any, count: int) -> np.ndarray:
        """What the function returned as `[count, *the space's shape]` elements of the space."""
        shape = (count, *self._counts.shape)
        try:
            actions = None if given is None else as_array(given)
        except (TypeError, ValueError):
            actions = None
        is_batch = actions is not None and (count == 1 or actions.shape[:1] == (count,))
        if actions is None or not is_batch or actions.size != math.prod(shape):
            found = f"{given!r:.100}" if actions is None else f"shape {actions.shape}"
            raise ConfigError(
                f"{self.name} must return an action for each observation in its batch, as an "
                f"array of shape {shape}; it returned {found}"
            )
        actions, last = actions.reshape(shape), self._first + self._counts - 1
        valid = (actions >= self._first) & (actions <= last) & (actions == actions.round())
        if not valid.all():
            wrong = actions[valid.reshape(count, -1).all(1).argmin()]
            text = np.array2string(np.array(wrong), formatter={"all": "{:g}".format})
            raise ConfigError(
                f"{self.name} chose action {text}, but the actions of {self._task.name} are whole "
                f"numbers from {self._first} to {last}"
            )
        return actions
