"""Starts the compiled loop on several threads."""

import concurrent.futures
import contextlib
import functools
import time
from pathlib import Path
from typing import Any

import numba
import numpy as np

from .. import cache
from ..llvm import jit
from . import loop
from .intrinsics import Record, entry_point
from .job import DESK, JOB
from .thread_tuner import ThreadTuner

SHORTEST_TIMED = 0.002
"""In less time than this, waking a thread outweighs any sign of competition for its core."""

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
def compiled_loop() -> Any:
    """`loop.run`, from numba's disk cache if it is there."""
    # numba only checks the file that defines the function, so the name vouches for the others.
    kernels = Path(__file__).resolve().parents[1]
    loop.run.__qualname__ = f"run_{cache.digest(kernels, kernels / 'cpu', jit.cpu())}"
    dispatcher = entry_point(loop.run)
    with contextlib.suppress(RuntimeError):  # no folder can be written
        dispatcher.enable_caching()
    return dispatcher.compile((numba.from_dtype(JOB), numba.from_dtype(DESK)))


class Team:
    """The threads that work on one job, each at its own desk."""

    def __init__(self, job: Record, desks: list[Record], board: np.ndarray) -> None:
        self._job, self._desks, self._board = job, desks, board
        self._run = compiled_loop()
        self._tuner = ThreadTuner(len(desks))
        self._pool = concurrent.futures.ThreadPoolExecutor(max(1, len(desks) - 1), "fastdqn")
        self._rate = 0.0  # work a second in the last slice
        self._on_a_core = [0.0]  # each thread's seconds in the last request

    def _work(self, desk: Record) -> int:
        began = time.thread_time()
        done = self._run(self._job, desk)
        self._on_a_core[desk["thread"]] = time.thread_time() - began
        return done

    def request(self, phase: int, updates: np.ndarray, until_episodes: int, threads: int) -> int:
        """Run `phase` and `updates[i]` updates for each `i`; returns how many iterations ran."""
        job = self._job
        job["first_phase"], job["until_episodes"], job["threads"] = phase, until_episodes, threads
        job["iterations"], job["updates"] = len(updates), updates.ctypes.data
        self._board[:] = 0
        helpers, self._on_a_core = [], [0.0] * threads
        try:
            for desk in self._desks[1:threads]:
                helpers.append(self._pool.submit(self._work, desk))
            return self._work(self._desks[0])
        finally:
            self._board[0] = loop.STOP  # in case the leader never started
            for helper in helpers:
                if not helper.cancel():
                    helper.result()

    def once(self, phase: int, threads: int) -> None:
        """Run a phase that no update follows."""
        self.request(phase, np.zeros(1, np.int64), 0, threads)

    def slice(self, phase: int, updates: np.ndarray, until_episodes: int) -> int:
        """Run as many of these iterations as fit in one slice of time; returns how many."""
        job, tuner = self._job, self._tuner
        work = np.cumsum(job["num_envs"] + 5 * job["batch_size"] * updates)
        count = 1 + int(np.searchsorted(work[:-1], self._rate * tuner.seconds))
        began = time.perf_counter()
        count = self.request(phase, updates[:count], until_episodes, tuner.threads)
        taken = time.perf_counter() - began
        self._rate = work[count - 1] / taken
        share = (min(self._on_a_core) + clock_error()) / taken if taken > SHORTEST_TIMED else 1
        tuner.record(self._rate, share)
        return count

    def close(self) -> None:
        """End the helper threads."""
        self._pool.shutdown()
