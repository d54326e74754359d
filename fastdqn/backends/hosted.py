"""Trains with a simulator that Python steps, on any backend.

Each step's actions are chosen and sent before the updates that follow the step before it. So a
simulator with processes or threads of its own steps during the updates, and that lag is fixed.
"""

import time

import numpy as np

from fastdqn.algorithms.learner import Learner
from fastdqn.backends.base import NEVER, BackendLoop
from fastdqn.backends.frame_pool import FramePool
from fastdqn.envs.task import BatchStep, Simulator, Task
from fastdqn.errors import TrainingError
from fastdqn.kernels import TILE
from fastdqn.kernels.program import EPISODES
from fastdqn.kernels.state import TrainState

SLICE_SECONDS = 0.1
"""Nothing overlaps at the end of a slice, so these are longer than a backend's own."""

_ACTION_ROW = np.s_[:, 0]


class HostedLoop:
    """The loop of one seed, whose `state` has no axis over seeds."""

    def __init__(
        self,
        loop: BackendLoop,
        algorithm: Learner,
        task: Task,
        simulator: Simulator,
        state: TrainState,
        count: int,
    ) -> None:
        assert task.frame_format
        simulator.use_for_training()
        self._loop, self._simulator, self._state, self._count = loop, simulator, state, count
        self._name, self._reads_last_obs = task.name, algorithm.shaped
        self._frames = FramePool(algorithm, task.frame_format, state, count)
        rows = np.zeros((task.host_step.size, len(state.memory["host_step"]) * TILE), np.float32)
        self._rows = rows.reshape(len(rows), -1, TILE).swapaxes(0, 1)
        self._posted = task.host_step.unpack(rows[:, :count])

    def _store(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        try:
            return self._frames.store(observations, masks)
        except ValueError as error:
            raise TrainingError(f"{self._name} gave {error}") from error

    def _post(self) -> None:
        self._state.write("host_step", self._rows)

    def _send(self) -> None:
        actions = self._state.read("actions", _ACTION_ROW)
        self._simulator.send(actions.astype(np.int64).ravel()[: self._count])

    def _take_in(self, step: BatchStep) -> int:
        """Run the phase `step` on what the simulator gave; returns how many episodes ended."""
        posted, ended = self._posted, step.terminated | step.truncated
        self._frames.reserve()
        frames = self._store(step.autoreset_obs, self._simulator.mask)
        posted.autoreset_frame[:] = posted.next_frame[:] = frames
        # Nothing is backed up from where an episode terminated, so any frame will do there.
        own = (ended if self._reads_last_obs else ended > step.terminated).nonzero()[0]
        if len(own):
            masks = None if step.next_mask is None else step.next_mask[own]
            posted.next_frame[own] = self._store(step.next_obs[own], masks)
        posted.reward[:], posted.success[:] = step.reward, step.success
        posted.terminated[:], posted.truncated[:] = step.terminated, step.truncated
        posted.idle[:] = 0 if step.idle is None else step.idle
        self._post()
        self._loop.step()
        return int(np.count_nonzero(ended))

    def prepare(self, counts: set[int]) -> None:
        pass

    def start(self) -> None:
        with self._simulator.running():
            self._start()

    def _start(self) -> None:
        self._frames.reserve()
        self._posted.autoreset_frame[:] = self._store(self._simulator.reset(), self._simulator.mask)
        self._post()
        self._loop.start()

    def run(self, updates: np.ndarray, until_episodes: int = NEVER) -> int:
        with self._simulator.running() as episodes_lost:
            if episodes_lost:
                self._start()
            return self._run(updates.tolist(), until_episodes)

    def _run(self, updates: list[int], until_episodes: int) -> int:
        deadline, done = time.perf_counter() + SLICE_SECONDS, 0
        episodes, going = int(self._state.read("counters")[EPISODES]), True
        self._send()
        while going:
            episodes += self._take_in(self._simulator.receive())
            due, done = updates[done], done + 1
            in_time = time.perf_counter() < deadline
            going = in_time and done < len(updates) and episodes < until_episodes
            try:
                if going:
                    self._send()
            finally:  # so that a failure leaves a whole iteration
                if due:
                    self._loop.update(due)
        return done

    def close(self) -> None:
        try:
            self._simulator.close()
        finally:
            self._loop.close()
