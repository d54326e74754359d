"""What a policy that was trained with `--history N` takes, and a way to keep it up to date.

A *window* is one flat float32 vector: the last N flat observations, oldest first, and then the
N - 1 actions between them, oldest first, each as a one-hot. Where the episode is not that old, its
first observation is repeated, and the one-hot is all zeros. With N = 1 it is the raw observation.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastdqn.errors import ConfigError
from fastdqn.policy import spaces


def window_size(length: int, observations: int, actions: int) -> int:
    """The values in a window of `length` observations, which have `observations` values each."""
    return length * observations + (length - 1) * actions


def newest(length: int, observations: int) -> slice:
    """Where the current observation lies in a window."""
    return slice((length - 1) * observations, length * observations)


def for_window(values: np.ndarray, length: int, actions: int, fill: float) -> np.ndarray:
    """One observation's centers or scales as those of a window, with `fill` for the actions."""
    return np.append(np.tile(values, length), np.full((length - 1) * actions, fill, values.dtype))


class History:
    """The window of one environment, or of each in a batch.

    `actions` lists every action as the environment takes it, and `flatten` makes flat vectors of
    raw observations.
    """

    def __init__(
        self,
        length: int,
        actions: np.ndarray,
        flatten: Callable[[Any], np.ndarray] = spaces.as_vectors,
    ) -> None:
        self._length, self._actions, self._flatten = length, actions, flatten
        self._window: np.ndarray | None = None

    def _first(self, flat: np.ndarray) -> np.ndarray:
        none = np.zeros((*flat.shape[:-1], (self._length - 1) * len(self._actions)), np.float32)
        return np.concatenate([*[flat] * self._length, none], -1, dtype=np.float32)

    def _one_hot(self, action: Any, batch: tuple[int, ...]) -> np.ndarray:
        given, shape = np.asarray(action), (*batch, *self._actions.shape[1:])
        if given.shape != shape:
            raise ConfigError(f"these observations need actions of shape {shape}: {given.shape}")
        each = self._actions.reshape(len(self._actions), -1)
        return (given.reshape(*batch, 1, -1) == each).all(-1)

    def reset(self, observation: Any) -> Any:
        """Begin an episode. Returns the window, `[size]` or `[batch, size]`."""
        self._window = self._first(self._flatten(observation))
        return self._window if self._length > 1 else observation

    def step(self, action: Any, observation: Any, restarted: Any = False) -> Any:
        """The window after `action` has led to `observation`.

        `restarted` has a bool for each environment: whether `observation` is an episode's first.
        """
        if (old := self._window) is None:
            raise ConfigError("a history begins with reset(observation)")
        flat, restarted = self._flatten(observation), np.asarray(restarted, bool)
        batch, size, count = flat.shape[:-1], flat.shape[-1], len(self._actions)
        if old.shape != (*batch, window_size(self._length, size, count)):
            raise ConfigError(f"observations of shape {flat.shape} differ from those of reset()")
        if restarted.shape not in ((), batch):
            raise ConfigError(f"restarted needs the shape {batch}, not {restarted.shape}")
        taken, end = self._one_hot(action, batch), self._length * size
        if not (taken.any(-1) | restarted).all():
            raise ConfigError(f"the environment has no such action: {action}")
        actions = np.concatenate([old[..., end:], taken], -1)[..., count:]
        new = np.concatenate([old[..., size:end], flat, actions], -1, dtype=np.float32)
        if restarted.any():
            new = np.where(restarted[..., None], self._first(flat), new)
        self._window = new
        return new if self._length > 1 else observation
