"""When a run's updates fall due."""

import math
from fractions import Fraction

import numpy as np

from fastdqn.config.settings import ResolvedConfig
from fastdqn.errors import ConfigError
from fastdqn.kernels import count_of


class Timetable:
    """In iterations, of which the first `window` give no transition. Refuses one with no update."""

    def __init__(self, config: ResolvedConfig, window: int) -> None:
        self._num_envs = config.num_envs
        self.iterations = self.iteration_at(config.total_steps)
        self.schedule_end = self.iteration_at(config.schedule_steps or config.total_steps)
        self.first_update = max(self.iteration_at(config.learning_starts), window)
        """The count of finished iterations at which updates may begin."""
        self._rate = Fraction(config.updates_per_step).limit_denominator(10**7)
        if not self.updates_by(self.iterations):
            due = (self.first_update - 1 + math.ceil(1 / config.updates_per_step)) * config.num_envs
            others = "" if config.resume else ", or lower --learning-starts, --num-envs or --n-step"
            raise ConfigError(
                f"no update would happen: the first is due at step {due:,}, but "
                f"--total-steps is {config.total_steps:,}; raise it{others}"
            )

    def iteration_at(self, steps: int) -> int:
        """The iterations needed for `steps` environment steps."""
        return count_of(steps, self._num_envs)

    def updates_by(self, iteration: int) -> int:
        """The updates done once `iteration` iterations are complete."""
        return math.floor(max(0, iteration + 1 - self.first_update) * self._rate)

    def updates_in(self, start: int, stop: int) -> np.ndarray:
        """How many updates follow each of iterations `start` to `stop - 1`."""
        begun = start + 1 - self.first_update
        begun = begun % self._rate.denominator if begun > 0 else begun  # the pattern repeats
        elapsed = np.arange(begun, begun + stop - start + 1).clip(0)
        return np.diff(elapsed * self._rate.numerator // self._rate.denominator)
