"""A loop for backends that launch work on a device: directly, or replayed as CUDA graphs."""

import functools
import itertools
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import torch

from fastdqn.backends.base import NEVER
from fastdqn.kernels import count_of
from fastdqn.kernels.buffers import Sizes
from fastdqn.kernels.program import EPISODES
from fastdqn.kernels.state import TrainState

SLICE_SECONDS = 0.05
LAUNCHES_IN_A_GRAPH = 128
"""Iterations and updates that one graph holds: enough to hide the cost of launching it."""


class Phases(NamedTuple):
    """Functions that each launch one phase of a program for all seeds, and read nothing back."""

    start: Callable[[], None]
    step: Callable[[], None]
    update: Callable[[], None]
    before_updates: Callable[[], None] = lambda: None


def selected(device: torch.device) -> AbstractContextManager[object]:
    """Makes `device` the current one, which is where Triton launches and graphs are captured."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


class Graphs:
    """Captures launches on one device, on a stream of its own and into one pool of memory.

    Nothing that a graph allocates outlives it, so the graphs may be replayed in any order.
    """

    def __init__(self, device: torch.device) -> None:
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def warm_up(self, launch: Callable[[], None]) -> None:
        """Run `launch` on that stream: nothing may compile or set up cuBLAS during a capture."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            launch()
        torch.cuda.synchronize()

    def capture(self, launch: Callable[[], None]) -> Callable[[], None]:
        """A function that replays what `launch` launches."""
        graph = torch.cuda.CUDAGraph()
        # The default mode would fail if any other thread used CUDA meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            launch()
        return graph.replay


class LaunchingLoop:
    """Warms up on `state`, which compiles the phases, and leaves it zeroed.

    With `graphs`, each holds about `launches` phases, and at least one iteration.
    """

    def __init__(
        self,
        phases: Phases,
        sizes: Sizes,
        state: TrainState,
        graphs: bool,
        launches: int = LAUNCHES_IN_A_GRAPH,
    ) -> None:
        self._phases, self._state, self._device = phases, state, state.counters.device
        self._slice, self._num_envs, self._launches = 1, sizes.num_envs, launches
        self._replays: dict[tuple[int, int], Callable[[], None]] = {}

        def rehearse() -> None:
            phases.start()
            self._launch(0, sizes.window)
            self._launch(1, 0)

        with selected(self._device):
            self._graphs = Graphs(self._device) if graphs else None
            if self._graphs:
                self._graphs.warm_up(rehearse)
            else:
                rehearse()
        for tensor in state.tensors().values():
            tensor.zero_()

    def start(self) -> None:
        with selected(self._device):
            self._phases.start()

    def step(self) -> None:
        with selected(self._device):
            self._replay(0, 1)()

    def update(self, count: int) -> None:
        with selected(self._device):
            self._replay(count, 0)()

    def _launch(self, updates: int, iterations: int) -> None:
        """With no iterations, only the updates of one."""
        for _ in range(iterations or 1):
            if iterations:
                self._phases.step()
            if updates:
                self._phases.before_updates()
            for _ in range(updates):
                self._phases.update()

    def _replay(self, updates: int, iterations: int) -> Callable[[], None]:
        """The function that launches this much: a graph's, if there are graphs."""
        if (updates, iterations) not in self._replays:
            launch = functools.partial(self._launch, updates, iterations)
            replay = self._graphs.capture(launch) if self._graphs else launch
            self._replays[updates, iterations] = replay
        return self._replays[updates, iterations]

    def _blocks(self, updates: int) -> tuple[int, int]:
        """The counts of iterations that have a graph."""
        return max(1, self._launches // (1 + updates)), 1

    def prepare(self, counts: set[int]) -> None:
        with selected(self._device):
            for updates in counts:
                for iterations in self._blocks(updates):
                    self._replay(updates, iterations)

    def _iterate(self, updates: int, iterations: int) -> None:
        for block in self._blocks(updates):
            repeats, iterations = divmod(iterations, block)
            for _ in range(repeats):
                self._replay(updates, block)()

    def run(self, updates: np.ndarray, until_episodes: int = NEVER) -> int:
        count = min(len(updates), self._slice)
        if until_episodes != NEVER:  # no more iterations than cannot pass it
            left = until_episodes - int(self._state.counters[0, EPISODES])
            count = min(count, max(1, count_of(left, self._num_envs)))
        began = time.perf_counter()
        with selected(self._device):
            for number, alike in itertools.groupby(updates[:count].tolist()):
                self._iterate(number, len(list(alike)))
        if self._device.type != "cpu":
            torch.accelerator.synchronize(self._device)
        self._slice = max(1, int(count * SLICE_SECONDS / (time.perf_counter() - began)))
        return count

    def close(self) -> None:
        self._replays.clear()
        if self._graphs:  # a pool ends with its last graph
            self._graphs = Graphs(self._device)
