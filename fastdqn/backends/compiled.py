"""Trains with compiled Gymnasium environments.

On `numba` their step is one more stage of the fused loop, on all its threads. Any other backend's
learner is fed from the host. Frames get the same numbers either way, so a run can change backend.
"""

import time
from typing import Any

import numpy as np

from fastdqn.algorithms.counters import COUNTERS
from fastdqn.algorithms.learner import Learner
from fastdqn.algorithms.observations import FIRST_FRAME
from fastdqn.backends.base import NEVER, BackendLoop
from fastdqn.backends.hosted import SLICE_SECONDS
from fastdqn.envs.compiled import driver
from fastdqn.envs.compiled.lanes import Lanes
from fastdqn.envs.compiled.task import CompiledTask
from fastdqn.kernels.buffers import SPARE_FRAMES, Sizes
from fastdqn.kernels.program import EPISODES
from fastdqn.kernels.state import TrainState

ITERATION = COUNTERS.places["iteration"]


def ring_of(sizes: Sizes) -> int:
    """The iterations after which a frame is used again. Two such rings fill the buffer."""
    return sizes.remembered + SPARE_FRAMES // 2


def fuse(lanes: Lanes, loop: Any, state: TrainState, sizes: Sizes) -> None:
    """Have the `numba` backend's `loop` step the lanes, on one seed's `state`, before each step."""
    actions, iteration = state.read("actions"), state.read("counters")[ITERATION:]
    lanes.set(ACTIONS=actions, ACTION_ROWS=actions.shape[1], HOST_STEP=state.read("host_step"))
    lanes.set(FRAMES=state.read("frames"), TWO_ROWS=0, ITERATION=iteration)
    lanes.set(RING=ring_of(sizes), FIRST_NUMBER=FIRST_FRAME)
    loop.team.precede_step(lanes.heaps.executable.address, lanes.job.ctypes.data, lanes.tiles)


class CompiledLoop:
    """The loop of one seed, whose `state` has no axis over seeds."""

    def __init__(
        self,
        loop: BackendLoop,
        algorithm: Learner,
        task: CompiledTask,
        state: TrainState,
        sizes: Sizes,
        seed: int,
    ) -> None:
        self._loop, self._task, self._state, self._sizes = loop, task, state, sizes
        self._seed, self._keeps_last, self._is_fused = seed, algorithm.shaped, hasattr(loop, "team")
        self._new_lanes()

    def _new_lanes(self) -> None:
        self._lanes = lanes = self._task.lanes(self._sizes.num_envs, self._seed)
        lanes.set(RING=ring_of(self._sizes), FIRST_NUMBER=FIRST_FRAME)
        lanes.set(KEEPS_LAST=self._keeps_last, AHEAD=1)
        if self._is_fused:
            fuse(lanes, self._loop, self._state, self._sizes)

    def prepare(self, counts: set[int]) -> None:
        pass

    def saved(self) -> dict[str, np.ndarray]:
        """The state of the environments."""
        return self._lanes.saved()

    def restore(self, saved: dict[str, np.ndarray]) -> bool:
        """Go on from `saved`, with its episodes if it fits this code. Returns whether it does."""
        if not (fits := self._lanes.restore(saved)):
            self._loop.start()  # the next step is idle, and joins no episode
        return fits

    def _step_from_the_host(self) -> None:
        lanes, state = self._lanes, self._state
        lanes.iteration[0] = state.read("counters")[ITERATION]
        lanes.actions[:] = state.read("actions", np.s_[:, 0]).ravel()
        lanes.advance()
        state.write("host_step", lanes.host_step)
        reported = lanes.reported()
        first, last = (
            numbers.view(np.int32).astype(np.int64) - FIRST_FRAME
            for numbers in (reported.autoreset_frame, reported.next_frame)
        )
        own = np.flatnonzero(first != last)
        frames = np.concatenate([lanes.frames[0], lanes.frames[1, own]])
        state.write("frames", frames, np.concatenate([first, last[own]]))

    def start(self) -> None:
        self._lanes.set(AHEAD=0)
        (self._lanes.advance if self._is_fused else self._step_from_the_host)()
        self._lanes.set(AHEAD=1)
        self._task.check(self._lanes, " in reset")
        self._loop.start()

    def _follow_the_task(self) -> None:
        """Take new environments if the task has been compiled again."""
        if self._lanes.heaps.executable is not self._task.build.executable:
            before = self._lanes.table[:, [driver.COUNTER, driver.LAST_ROW]]
            self._new_lanes()
            self._lanes.table[:, [driver.COUNTER, driver.LAST_ROW]] = before
            self._loop.start()

    def run(self, updates: np.ndarray, until_episodes: int = NEVER) -> int:
        self._follow_the_task()
        done = (self._loop.run if self._is_fused else self._feed)(updates, until_episodes)
        self._task.check(self._lanes)
        return done

    def _feed(self, updates: np.ndarray, until_episodes: int) -> int:
        deadline, done = time.perf_counter() + SLICE_SECONDS, 0
        for done, due in enumerate(updates.tolist(), 1):  # noqa: B007
            self._step_from_the_host()
            self._loop.step()
            if due:
                self._loop.update(due)
            episodes = self._state.read("counters")[EPISODES] if until_episodes < NEVER else 0
            if episodes >= until_episodes or time.perf_counter() > deadline:
                break
        return done

    def close(self) -> None:
        self._loop.close()
