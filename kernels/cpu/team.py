"""Starts the compiled loop on several threads."""

import concurrent.futures
import ctypes
import functools
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..buffers import Sizes
from ..dtypes import INT64
from ..llvm import jit
from ..llvm.stages import ARGUMENT
from ..state import aligned_zeros
from . import loop
from .job import ITEMS, JOB, MOST_TASKS, RUN, SPACING, STOP
from .thread_tuner import ThreadTuner

SHORTEST_TIMED = 0.002
"""In less time than this, waking a thread outweighs any sign of competition for its core."""

WORTH_SHARING = 3e-4
"""Updates that take fewer seconds than this in one request are not worth waking a thread for."""

COARSE_TICK = 1 / 64
"""Windows counts a thread's time in steps of this many seconds, and some sandboxes in 0.01."""


@functools.cache
def clock_error() -> float:
    """The seconds by which `time.thread_time` may fall short, whatever resolution it states."""
    readings = set()
    for _ in range(200):
        readings.add(time.thread_time())
        if len(readings) > 3:
            return 0.0
    return COARSE_TICK


@functools.cache
def compiled_loop() -> Callable[[int, int, int], None]:
    """`loop.module` as a function. It runs without the GIL."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(jit.generate(loop.module))


class Team:
    """The threads that run one program.

    `stages` has a row of `job.STAGE_FIELDS` for each stage, and `phases` each phase's first stage
    and the one after its last. There is a thread for each of `bindings`. `episodes` is the address
    of the count of finished episodes.
    """

    def __init__(
        self,
        stages: np.ndarray,
        phases: Mapping[str, tuple[int, int]],
        bindings: Sequence[np.ndarray],
        episodes: int,
        sizes: Sizes,
    ) -> None:
        self._stages, self._phases, self._sizes = stages, phases, sizes
        self._bindings = [np.insert(table, 0, [0, 0]) for table in bindings]
        self._addresses = [table[2:].ctypes.data for table in self._bindings]
        self._board = aligned_zeros(((2 + MOST_TASKS) * SPACING // 8,), INT64)
        self._jobs = np.zeros(3, JOB)  # for any request, for `step` and for `update`
        self._job, job = self._jobs[0], self._jobs
        job["stages"], job["board"] = stages.ctypes.data, self._board.ctypes.data
        job["episodes"], (job["update_first"], job["update_stop"]) = episodes, phases["update"]
        job["before_first"], job["before_stop"] = phases["before_updates"]
        self._run = compiled_loop()
        self._updates = np.zeros(1, np.int64)
        job["threads"], job["iterations"], job["updates"] = 1, 1, self._updates.ctypes.data
        job[1]["first"], job[1]["stop"] = phases["step"]
        self._any_job, self._step_job, self._update_job = (job[i:].ctypes.data for i in range(3))
        self._update_seconds = 0.0
        self._tuner = ThreadTuner(len(bindings))
        self._pool = concurrent.futures.ThreadPoolExecutor(max(1, len(bindings) - 1), "fastdqn")
        self._rate = 0.0  # work a second in the last slice
        self._on_a_core = [0.0]  # each thread's seconds in the last request

    def precede_step(self, function: int, argument: int, items: int) -> None:
        """Fill the empty stage that begins the phase "step".

        `function` is the address of a stage's `run`, which finds `argument` before its bindings.
        """
        self._stages[self._phases["step"][0], [RUN, ITEMS]] = function, items
        for table in self._bindings:
            table[2 + ARGUMENT] = argument

    def _work(self, thread: int) -> int:
        began = time.thread_time()
        self._run(self._any_job, thread, self._addresses[thread])
        self._on_a_core[thread] = time.thread_time() - began
        return int(self._job["done"])

    def _request(
        self, phase: str | None, updates: np.ndarray, until_episodes: int, threads: int
    ) -> int:
        """Run `phase` and `updates[i]` updates for each `i`; returns how many iterations ran."""
        job = self._job
        job["first"], job["stop"] = self._phases[phase] if phase else (0, 0)
        job["until_episodes"], job["threads"] = until_episodes, threads
        job["iterations"], job["updates"] = len(updates), updates.ctypes.data
        self._board[:] = 0
        helpers, self._on_a_core = [], [0.0] * threads
        try:
            for thread in range(1, threads):
                helpers.append(self._pool.submit(self._work, thread))
            return self._work(0)
        finally:
            self._board[0] = STOP  # in case the leader never started
            for helper in helpers:
                if not helper.cancel():
                    helper.result()

    def once(self, phase: str, alone: bool = True) -> None:
        """Run a phase that no update follows, on this thread or on all."""
        self._request(phase, np.zeros(1, np.int64), 0, 1 if alone else len(self._bindings))

    def step(self) -> None:
        """Run the phase "step" once, with the least overhead."""
        self._updates[0] = 0
        self._run(self._step_job, 0, self._addresses[0])

    def update(self, count: int) -> None:
        """Run `count` updates, and no step."""
        self._updates[0], began = count, time.perf_counter()
        if self._update_seconds * count < WORTH_SHARING:
            self._run(self._update_job, 0, self._addresses[0])
        else:
            self.iterate(self._updates, 0, None)
        self._update_seconds = (time.perf_counter() - began) / count

    def iterate(self, updates: np.ndarray, until_episodes: int, phase: str | None = "step") -> int:
        """Run as many of these iterations as fit in one slice of time; returns how many."""
        sizes, tuner = self._sizes, self._tuner
        work = np.cumsum(sizes.num_envs + 5 * sizes.batch_size * updates)
        count = 1 + int(np.searchsorted(work[:-1], self._rate * tuner.seconds))
        began = time.perf_counter()
        count = self._request(phase, updates[:count], until_episodes, tuner.threads)
        taken = time.perf_counter() - began
        self._rate = work[count - 1] / taken
        share = (min(self._on_a_core) + clock_error()) / taken if taken > SHORTEST_TIMED else 1
        tuner.record(self._rate, share)
        return count

    def close(self) -> None:
        """End the helper threads."""
        self._pool.shutdown()
