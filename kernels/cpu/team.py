"""Starts the compiled loop on several threads, and finds how many of them pay."""

import concurrent.futures
import contextlib
import functools
import hashlib
import time
from pathlib import Path
from typing import Any

import numba
import numpy as np

from ..llvm import jit
from . import loop
from .job import DESK, JOB
from .memory import Record, entry_point

PROBE_SECONDS = 0.004
SLICE_SECONDS = 0.02
"""A slice ends in Python, where signals are handled and the thread count may change."""

LONGEST_WAIT = 64
"""The most slices between two trials of another thread count."""


@functools.cache
def compiled_loop() -> Any:
    """`loop.run`, from numba's disk cache if it is there."""
    # numba only checks the file that defines the function, so the name vouches for the others.
    kernels = Path(__file__).resolve().parents[1]
    sources = [path.read_bytes() for path in sorted(kernels.glob("cpu/*.py"))]
    sources += [(kernels / name).read_bytes() for name in ("__init__.py", "program.py")]
    digest = hashlib.sha256(repr((sources, jit.cpu())).encode()).hexdigest()
    loop.run.__qualname__ = f"run_{digest[:16]}"
    dispatcher = entry_point(loop.run)
    with contextlib.suppress(RuntimeError):  # no folder can be written
        dispatcher.enable_caching()
    return dispatcher.compile((numba.from_dtype(JOB), numba.from_dtype(DESK)))


class Governor:
    """Chooses the thread count by measuring: on a busy machine, fewer can be faster.

    It stays with the best count so far and tries a neighbouring one now and then, at growing
    intervals while the trials lose, and at once when the speed drops.
    """

    def __init__(self, most: int) -> None:
        self._counts = sorted({-(-most >> shift) for shift in range(most.bit_length() + 1)})
        self._best = self._current = len(self._counts) - 1
        self._rate = self._peak = 0.0
        self._wait = self._interval = 2
        self._direction = -1

    @property
    def threads(self) -> int:
        """The count for the next slice."""
        return self._counts[self._current]

    @property
    def seconds(self) -> float:
        """How long the next slice should take."""
        return SLICE_SECONDS if self._current == self._best else PROBE_SECONDS

    def record(self, rate: float) -> None:
        """Take in the speed of the slice that just ran."""
        if self._current == self._best:
            self._rate = max(rate, (self._rate + rate) / 2)  # a slow slice may be chance
            self._peak = max(self._peak, self._rate)
            self._wait = 0 if self._rate < 0.6 * self._peak else self._wait - 1
            if self._wait <= 0 and len(self._counts) > 1:
                if not 0 <= self._best + self._direction < len(self._counts):
                    self._direction *= -1
                self._current += self._direction
            return
        if rate > self._rate:
            self._best, self._rate, self._interval = self._current, rate, 2
        else:
            self._direction *= -1
            self._interval = min(2 * self._interval, LONGEST_WAIT)
        self._current, self._wait, self._peak = self._best, self._interval, self._rate


class Team:
    """The threads that work on one job, each at its own desk."""

    def __init__(self, job: Record, desks: list[Record], board: np.ndarray) -> None:
        self._job, self._desks, self._board = job, desks, board
        self._run = compiled_loop()
        self._governor = Governor(len(desks))
        self._pool = concurrent.futures.ThreadPoolExecutor(max(1, len(desks) - 1), "fastdqn")
        self._rate = 0.0  # work a second in the last slice

    def request(self, phase: int, updates: np.ndarray, until_episodes: int, threads: int) -> int:
        """Run `phase` and `updates[i]` updates for each `i`; returns how many iterations ran."""
        job = self._job
        job["first_phase"], job["until_episodes"], job["threads"] = phase, until_episodes, threads
        job["iterations"], job["updates"] = len(updates), updates.ctypes.data
        self._board[:] = 0
        helpers = []
        try:
            for desk in self._desks[1:threads]:
                helpers.append(self._pool.submit(self._run, job, desk))
            return self._run(job, self._desks[0])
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
        job, governor = self._job, self._governor
        work = np.cumsum(job["num_envs"] + 5 * job["batch_size"] * updates)
        count = 1 + int(np.searchsorted(work[:-1], self._rate * governor.seconds))
        began = time.perf_counter()
        count = self.request(phase, updates[:count], until_episodes, governor.threads)
        self._rate = work[count - 1] / (time.perf_counter() - began)
        governor.record(self._rate)
        return count

    def close(self) -> None:
        """End the helper threads."""
        self._pool.shutdown()
