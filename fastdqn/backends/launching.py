"""A loop for backends that launch work on a device: directly, or replayed as CUDA graphs."""

import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from ..kernels.program import EPISODES
from ..kernels.state import Sizes, State
from .base import NEVER

SLICE_SECONDS = 0.05
LAUNCHES_IN_A_GRAPH = 128
"""Iterations and updates that one graph holds: enough to hide the cost of launching it."""


class Phases(NamedTuple):
    """Functions that each launch one phase for all agents, and read nothing back."""

    start: Callable[[], None]
    choose: Callable[[], None]
    advance: Callable[[], None]
    act: Callable[[], None]  # choose, then advance
    update: Callable[[], None]


class LaunchingLoop:
    """Warms up on `state`, which compiles the phases, and leaves it zeroed."""

    def __init__(self, phases: Phases, sizes: Sizes, state: State, graphs: bool) -> None:
        self._phases, self._state, self._device = phases, state, state.clock.device
        self._graphs: dict[tuple[int, int], torch.cuda.CUDAGraph] | None = {} if graphs else None
        self._pool = torch.cuda.graph_pool_handle() if graphs else None
        self._slice, self._num_envs = 1, sizes.num_envs
        phases.start()
        for _ in range(sizes.window):
            phases.act()
        phases.update()
        for tensor in state.tensors().values():
            tensor.zero_()

    def start(self) -> None:
        self._phases.start()

    def choose(self) -> None:
        self._phases.choose()

    def _launch(self, updates: int, iterations: int) -> None:
        for _ in range(iterations):
            self._phases.act()
            for _ in range(updates):
                self._phases.update()

    def _graph(self, updates: int, iterations: int) -> torch.cuda.CUDAGraph:
        assert self._graphs is not None
        if (updates, iterations) not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=self._pool):
                self._launch(updates, iterations)
            self._graphs[updates, iterations] = graph
        return self._graphs[updates, iterations]

    def _block(self, updates: int) -> int:
        return max(1, LAUNCHES_IN_A_GRAPH // (1 + updates))

    def prepare(self, counts: set[int]) -> None:
        for updates in counts if self._graphs is not None else ():
            self._graph(updates, 1)
            self._graph(updates, self._block(updates))

    def _iterate(self, updates: int, iterations: int) -> None:
        if self._graphs is None:
            self._launch(updates, iterations)
            return
        blocks, rest = divmod(iterations, self._block(updates))
        for size, repeats in ((self._block(updates), blocks), (1, rest)):
            for _ in range(repeats):
                self._graph(updates, size).replay()

    def run(self, updates: np.ndarray, until_episodes: int = NEVER, chosen: bool = False) -> int:
        if chosen:
            self._phases.advance()
            for _ in range(updates[0]):
                self._phases.update()
            return 1
        count = min(len(updates), self._slice)
        if until_episodes != NEVER:  # no more iterations than cannot pass it
            left = until_episodes - int(self._state.clock[0, EPISODES])
            count = min(count, max(1, -(-left // self._num_envs)))
        began = time.perf_counter()
        for number, alike in itertools.groupby(updates[:count].tolist()):
            self._iterate(number, len(list(alike)))
        if self._device.type != "cpu":
            torch.accelerator.synchronize(self._device)
        self._slice = max(1, int(count * SLICE_SECONDS / (time.perf_counter() - began)))
        return count

    def close(self) -> None:
        self._graphs = None
