"""Plays one episode in each of some compiled environments, inside the `numba` backend's loop."""

import contextlib
from collections.abc import Callable

import numpy as np

from fastdqn.algorithms.playing import GreedyProgram
from fastdqn.backends import compiled, numba
from fastdqn.envs.compiled import driver
from fastdqn.envs.compiled.task import CompiledTask
from fastdqn.kernels.buffers import Sizes
from fastdqn.kernels.state import TrainState

STEPS_AT_ONCE = 64


def play(
    evaluation: GreedyProgram,
    state: TrainState,
    sizes: Sizes,
    task: CompiledTask,
    seed: int,
    longest: int,
    threads: int,
    check: Callable[[], None],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The returns, lengths and successes. `state` holds the policy."""
    lanes = task.lanes(sizes.num_envs, seed)
    status, no_updates = lanes.table[:, driver.STATUS], np.zeros(STEPS_AT_ONCE, np.int64)
    with contextlib.closing(numba.build(evaluation.program, sizes, state, threads)) as loop:
        compiled.fuse(lanes, loop, state[0], sizes)
        lanes.set(PLAYS_ONCE=1, KEEPS_LAST=0, MAX_STEPS=longest)
        lanes.advance()
        lanes.set(AHEAD=1)
        loop.start()
        while (status != driver.FINISHED).any():
            check()
            loop.run(no_updates)
    task.check(lanes, " during evaluation")
    lengths, successes = lanes.table[:, [driver.ELAPSED, driver.SUCCEEDED]].T
    return lanes.floats(driver.SCORE), lengths, successes > 0
