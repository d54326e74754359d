"""Training on one environment, which gives way whenever another copy is needed."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastdqn.envs.python import generators, reopening
from fastdqn.envs.python.env_group import EnvGroup, nth_seed
from fastdqn.envs.python.masks import Walker
from fastdqn.errors import ConfigError, TrainingError


class SoleEnv(EnvGroup):
    """One training environment. It is closed whenever its factory makes another.

    A new copy then takes over: it replays the episode so far, for the sake of state that lives
    outside Python, and gets the old copy's attributes. For that, every episode has a seed.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._rngs = []  # one environment needs no more than the group's one stream
        self._episodes = 0
        self._taken: list[int] = []
        self._saved: reopening.SavedAttributes | None = None

    def open(self) -> None:
        super().open()
        self._initial = reopening.initial_data(self.envs[0])
        self._factory.before_make.append(self.suspend)

    def _begin(self) -> Any:
        """Reset to the start of the current episode, which is the same at every call."""
        seed = nth_seed(self._seed, self._episodes)
        generators.seed_all(self._factory.used_rngs, seed)
        return self._factory.seeded_reset(self.envs[0], seed)

    def _next_reset(self, index: int) -> Any:
        self._episodes, self._taken = self._episodes + 1, []
        return self._begin()

    _first_reset = _next_reset

    def step(self) -> None:
        self._taken.append(int(self._actions[0]))
        super().step()

    def suspend(self) -> None:
        """Close the environment until the next `running`."""
        self._saved = reopening.SavedAttributes(self.envs[0], self._initial)
        self.close()

    def _replay(self) -> bool:
        """Take the episode's actions again, and return whether they lead to the same place."""
        walker = Walker(self.envs[0], self._factory.masks, self._begin())
        for action in self._taken:
            if not walker.legal()[action] or walker.take(action):
                return False
        self._write(walker.observation, row := np.zeros(self._task.observations, np.float32))
        return np.array_equal(row, self._autoreset_obs[0]) and (
            not self._task.masked or np.array_equal(walker.legal(), self._mask[0])
        )

    def _resume(self, saved: reopening.SavedAttributes) -> bool:
        """Open a new copy, and return whether it stands where the old one did."""
        with generators.PrivateStates(self._factory.shared_rngs, 0):
            try:
                self.open()
            except ConfigError as error:  # there is a run to save
                raise TrainingError(str(error)) from error
            try:
                same = self._replay()
            except Exception as error:
                raise self._explained(0, error, "failed") from error
        saved.restore(self.envs[0])
        return saved.complete or same

    @contextlib.contextmanager
    def running(self) -> Iterator[bool]:
        saved, self._saved = self._saved, None
        lost = saved is not None and not self._resume(saved)
        with self._private:
            yield lost

    def close(self) -> None:
        if self.suspend in self._factory.before_make:
            self._factory.before_make.remove(self.suspend)
        super().close()
