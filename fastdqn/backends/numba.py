"""The `numba` backend: the fused CPU loop of `kernels.cpu`. Only compiling imports LLVM."""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch

from fastdqn.backends.base import NEVER, Footprint, Loop, Match
from fastdqn.kernels import TILE, count_of
from fastdqn.kernels.cpu import job
from fastdqn.kernels.program import Game, Program
from fastdqn.kernels.state import Sizes, TrainState, zeros

if TYPE_CHECKING:
    from fastdqn.kernels.cpu.assemble import Assembly


class _Loop:
    def __init__(self, assembly: "Assembly") -> None:
        self._assembly, self._team = assembly, assembly.team

    def prepare(self, counts: set[int]) -> None:
        pass

    def start(self) -> None:
        self._team.once(job.START, threads=1)

    def choose(self) -> None:
        self._team.once(job.CHOOSE, threads=1)

    def run(self, updates: np.ndarray, until_episodes: int = NEVER, chosen: bool = False) -> int:
        return self._team.slice(job.ADVANCE if chosen else job.ACT, updates, until_episodes)

    def close(self) -> None:
        self._team.close()


def footprint(program: Program, sizes: Sizes, device: torch.device) -> Footprint:
    """Each agent has scratch memory of its own."""
    shapes = job.scratch_shapes(program, sizes.batch_size)
    return Footprint(each=4 * sum(map(math.prod, shapes.values())))


def build(program: Program, sizes: Sizes, state: TrainState, threads: int) -> Loop:
    """The loop for one agent. On a CPU, several agents are faster on a thread each."""
    from fastdqn.kernels.cpu import assemble

    (agent,) = (state[i] for i in range(len(state.clock)))
    return _Loop(assemble.for_training(program, sizes, agent, threads))


def play(game: Game, match: Match, episodes: int, threads: int) -> torch.Tensor:
    """Play each tile of episodes to its end in one go."""
    from fastdqn.kernels.cpu import assemble

    players = zeros((count_of(episodes, TILE), game.start.outputs[0].size, TILE))
    threads = min(threads, len(players))
    assembly = assemble.for_playing(game, match._asdict() | {"actors": players}, episodes, threads)
    assembly.team.once(job.PLAY, threads)
    assembly.team.close()
    return players
