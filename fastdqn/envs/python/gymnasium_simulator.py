"""A batch of Gymnasium environments, shared out between workers and this process."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastdqn.envs.python.env_group import EnvGroup, StepBuffers
from fastdqn.envs.python.sole_env import SoleEnv
from fastdqn.envs.python.workers.pool import Pool, Shares
from fastdqn.envs.task import BatchStep, Simulator
from fastdqn.envs.user.user_errors import reported
from fastdqn.errors import FastDQNError


class GymnasiumSimulator(Simulator):
    """Its environments are made by the first `reset`. Rewards are float64.

    In training, what it returns is overwritten by the next `send`.
    """

    def __init__(self, pool: Pool, count: int, seed: int) -> None:
        self._pool, self._task, self._count, self._seed = pool, pool.task, count, seed
        self._training, self._is_open = False, False
        self._until_closed = contextlib.ExitStack()

    def use_for_training(self) -> None:
        self._training, self._pool.factory.one_at_a_time = True, self._count == 1

    @functools.cached_property
    def _shares(self) -> Shares:
        return self._until_closed.enter_context(self._pool.shares(self._count, self._training))

    @functools.cached_property
    def _buffers(self) -> StepBuffers:
        return StepBuffers(self._task, self._count, self._shares.memory)

    @functools.cached_property
    def _own(self) -> EnvGroup:
        """The last of the environments, which this process steps: maybe all, or none."""
        kind = SoleEnv if self._training and self._count == 1 else EnvGroup
        where = self._task, self._pool.factory, self._buffers, self._shares.own
        return kind(*where, self._seed, self._training)

    @contextlib.contextmanager
    def running(self) -> Iterator[bool]:
        self._pool.pass_on_changes()
        with self._own.running() as lost:
            yield lost

    def _finish(self, own_part: Callable[[], None]) -> None:
        """Do this process's part, wait for the workers', and raise the first error in order."""
        try:
            if self._shares.own:
                own_part()
        except FastDQNError:
            self._shares.wait()
            raise
        self._shares.wait()

    def open(self) -> None:
        """Make the environments. Otherwise the first `reset` does."""
        own, self._is_open = self._own, True
        self._until_closed.callback(self._close_envs)
        self._shares.open(self._count, self._seed, self._training)
        self._finish(own.open)

    def reset(self) -> np.ndarray:
        if not self._is_open:
            self.open()
        self._shares.call("reset")
        self._finish(self._own.reset)
        self._show_mask()
        return self._buffers.autoreset_obs.copy()

    def _show_mask(self) -> None:
        if self._task.masked:
            self.mask = self._buffers.mask if self._training else self._buffers.mask.copy()

    def send(self, actions: np.ndarray) -> None:
        self._buffers.actions[...] = actions
        self._shares.step()

    def receive(self) -> BatchStep:
        self._finish(self._own.step)
        buffers = self._buffers
        if buffers.reports_success[0]:
            self._task.has_success = True
        self._show_mask()
        if self._training:
            return buffers.step
        return BatchStep._make(one if one is None else one.copy() for one in buffers.step)

    def step(self, actions: np.ndarray) -> BatchStep:
        """An environment whose action is negative rests, and reports zeros."""
        self.send(actions)
        return self.receive()

    def render(self, envs: range) -> list[Any]:
        with reported(f"cannot film {self._task.name}"):
            return [self._own.envs[index].render() for index in envs]

    def _close_envs(self) -> None:
        try:
            self._own.close()
        finally:
            self._shares.close()

    def close(self) -> None:
        self._until_closed.close()
