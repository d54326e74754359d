"""When a run's updates fall due."""

import math
from fractions import Fraction

import numpy as np

from fastdqn.config.settings import ResolvedConfig
from fastdqn.errors import ConfigError
from fastdqn.kernels import count_of


class Timetable:
    """In iterations, of which the first `window` give no transition. Refuses one with no update.

    Updates come in rounds: one after each iteration for DQN, and after each rollout for PQN.
    """

    def __init__(self, config: ResolvedConfig, window: int) -> None:
        self._num_envs = config.num_envs
        self.iterations = self.iteration_at(config.total_steps)
        self.schedule_end = self.iteration_at(config.schedule_steps or config.total_steps)
        self.first_update = max(self.iteration_at(config.learning_starts), window)
        """The count of finished iterations at which updates may begin."""
        self.samples_per_update: float = config.batch_size
        if config.algorithm == "pqn":
            minibatches = count_of(window * config.num_envs, config.batch_size)
            self._period, self._rate = window, Fraction(config.epochs * minibatches)
            self.samples_per_update = window * config.num_envs / minibatches
            lower = "--rollout-steps or --num-envs"
        else:
            self._period, self._rate = 1, Fraction(config.updates_per_step).limit_denominator(10**7)
            lower = "--learning-starts, --num-envs or --n-step"
        if not self.updates_by(self.iterations):
            rounds = math.ceil(1 / (self._rate or config.updates_per_step))
            due = (self.first_update - 1 + rounds) * config.num_envs
            others = "" if config.resume else f", or lower {lower}"
            raise ConfigError(
                f"no update would happen: the first is due at step {due:,}, but "
                f"--total-steps is {config.total_steps:,}; raise it{others}"
            )

    @property
    def updates_per_step(self) -> float:
        """The mean count of updates after an iteration, once they have begun."""
        return float(self._rate / self._period)

    @property
    def update_counts(self) -> set[int]:
        """Every count of updates that may follow an iteration."""
        return {0, math.floor(self._rate), math.ceil(self._rate)}

    def iteration_at(self, steps: int) -> int:
        """The iterations needed for `steps` environment steps."""
        return count_of(steps, self._num_envs)

    def updates_by(self, iteration: int) -> int:
        """The updates done once `iteration` iterations are complete."""
        return math.floor(max(0, (iteration - self.first_update) // self._period + 1) * self._rate)

    def updates_in(self, start: int, stop: int) -> np.ndarray:
        """How many updates follow each of iterations `start` to `stop - 1`."""
        begun, period = start + self._period - self.first_update, self._period
        if begun > 0:  # the pattern repeats
            begun %= period * self._rate.denominator
        rounds = np.arange(begun, begun + stop - start + 1).clip(0) // period
        return np.diff(rounds * self._rate.numerator // self._rate.denominator)
