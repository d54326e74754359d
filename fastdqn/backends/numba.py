"""The `numba` backend: the fused CPU loop of `kernels.cpu`. Only compiling imports LLVM."""

import contextlib

import numpy as np

from fastdqn.backends.base import NEVER, BackendLoop, Footprint
from fastdqn.kernels.buffers import Sizes
from fastdqn.kernels.cpu.job import split_batch
from fastdqn.kernels.devices import Device
from fastdqn.kernels.program import Program
from fastdqn.kernels.state import TrainState, allocated_bytes


class _Loop:
    def __init__(self, program: Program, sizes: Sizes, state: TrainState, threads: int) -> None:
        from fastdqn.kernels.cpu.assemble import Executable

        assert len(state.read("counters")) == 1, (
            "on a CPU, several seeds are faster on a thread each"
        )
        self._executable = Executable(program, sizes, state[0], threads)
        self.team = self._executable.team

    def prepare(self, counts: set[int]) -> None:
        pass

    def start(self) -> None:
        self.team.once("start")

    def step(self) -> None:
        self.team.step()

    def update(self, count: int) -> None:
        self.team.update(count)

    def run(self, updates: np.ndarray, until_episodes: int = NEVER) -> int:
        return self.team.iterate(updates, until_episodes)

    def close(self) -> None:
        self.team.close()


def footprint(program: Program, sizes: Sizes, device: Device) -> Footprint:
    """Scratch memory, shards of the gradient, and up to three 16-bit copies of the weights."""
    shards = split_batch(sizes.batch_size, program.network)[1]
    each_parameter = 4 * shards + 6 * program.may_round
    scratch = allocated_bytes(program, sizes, "phase")
    return Footprint(scratch + each_parameter * program.network.size)


def build(program: Program, sizes: Sizes, state: TrainState, threads: int) -> BackendLoop:
    """The loop for one seed."""
    return _Loop(program, sizes, state, threads)


def run_start(program: Program, sizes: Sizes, state: TrainState, threads: int) -> None:
    """On all the threads."""
    with contextlib.closing(_Loop(program, sizes, state, threads)) as loop:
        loop.team.once("start", alone=False)
