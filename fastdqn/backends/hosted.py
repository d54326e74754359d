"""Puts a simulator that Python steps between any backend's choosing and learning."""

import time
from collections.abc import Sequence

import numpy as np
import torch

from fastdqn.backends.base import NEVER, Loop
from fastdqn.envs.task import Simulator, Task
from fastdqn.kernels import TILE
from fastdqn.kernels.program import EPISODES
from fastdqn.kernels.state import TrainState

SLICE_SECONDS = 0.02


class HostedLoop:
    """The loop of one seed, whose `state` has no axis over seeds."""

    def __init__(
        self, loop: Loop, task: Task, simulator: Simulator, state: TrainState, count: int
    ) -> None:
        simulator.use_for_training()
        self._loop, self._simulator, self._state, self._count = loop, simulator, state, count
        self._places = task.host_step.places
        self._rows = np.zeros((task.host_step.size, len(state.host_step) * TILE), np.float32)
        self._tiles = torch.from_numpy(self._rows).unflatten(1, (-1, TILE)).transpose(0, 1)
        self._actions = state.actions[:, 0]

    def _post(self, names: Sequence[str], values: Sequence[np.ndarray]) -> None:
        for name, value in zip(names, values, strict=True):
            self._rows[self._places[name], : self._count] = value.T
        self._state.host_step.copy_(self._tiles)

    def prepare(self, counts: set[int]) -> None:
        pass

    def start(self) -> None:
        with self._simulator.running():
            self._start()

    def _start(self) -> None:
        self._post(["autoreset_obs"], [self._simulator.reset()])
        self._loop.start()

    def choose(self) -> None:
        self._loop.choose()

    def run(self, updates: np.ndarray, until_episodes: int = NEVER) -> int:
        with self._simulator.running() as episodes_lost:
            if episodes_lost:
                self._start()
            return self._run(updates, until_episodes)

    def _run(self, updates: np.ndarray, until_episodes: int) -> int:
        deadline, done = time.perf_counter() + SLICE_SECONDS, 0
        episodes = int(self._state.counters[EPISODES])
        while done < len(updates) and episodes < until_episodes:
            self.choose()
            step = self._simulator.step(self._actions.cpu().numpy().ravel()[: self._count])
            self._post(step._fields[:6], step[:6])
            done += self._loop.run(updates[done : done + 1])
            episodes += int(np.count_nonzero(step.terminated | step.truncated))
            if time.perf_counter() > deadline:
                break
        return done

    def close(self) -> None:
        try:
            self._simulator.close()
        finally:
            self._loop.close()
