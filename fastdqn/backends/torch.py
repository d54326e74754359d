"""The `torch` backend: eager on any device; on CUDA, compiled and replayed as graphs."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import torch

from ..kernels import TILE
from ..kernels.program import Game, Program
from ..kernels.state import Sizes, State, by_lane, by_tile
from ..kernels.tensors import Iteration, forward, lane_numbers, stacked
from ..kernels.tracing.source import to_torch
from .base import Loop, Match
from .launching import LaunchingLoop, Phases

STEPS_BETWEEN_CHECKS = 16


@contextlib.contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def compile_phase(phase: Callable[[State], None], **options: object) -> Callable[[State], None]:
    """`phase` as one unbroken graph."""
    compiled = torch.compile(phase, fullgraph=True, dynamic=False, **options)  # type: ignore[call-overload]
    # Every program shares these functions' code, so each counts as a recompilation.
    return torch._dynamo.config.patch(recompile_limit=256)(compiled)


def phases(program: Program, sizes: Sizes, state: State, threads: int, compiled: bool) -> Phases:
    """The phases for every agent of `state`, one agent after the other."""
    iteration = Iteration(program, sizes, state.clock.device)
    agents = [state[i] for i in range(len(state.clock))]

    def for_all(phase: Callable[[State], None]) -> None:
        with _threads(threads):
            for agent in agents:
                phase(agent)

    hot = [compile_phase(p) if compiled else p for p in (iteration.act, iteration.update)]
    each = (iteration.start, *hot, iteration.choose, iteration.advance)
    return Phases(*(functools.partial(for_all, phase) for phase in each))


def build(program: Program, sizes: Sizes, state: State, threads: int, eager: bool = False) -> Loop:
    """The loop for all agents."""
    compiled = state.clock.is_cuda and not eager
    return LaunchingLoop(phases(program, sizes, state, threads, compiled), sizes, state, compiled)


def play(game: Game, match: Match, episodes: int, threads: int) -> torch.Tensor:
    """Step all episodes together until the last has ended."""
    clock, settings, weights = match
    start, step = (to_torch(formula, clock.device) for formula in (game.start, game.step))
    index, features = lane_numbers(episodes, clock.device), game.model.features
    players = stacked(start(clock, settings, [index])[0], index.shape, 1)
    steps = torch.zeros((), dtype=torch.int64, device=clock.device)
    with _threads(threads):
        while by_lane(players, episodes)[features].any():
            for _ in range(STEPS_BETWEEN_CHECKS):
                seen = by_lane(players[:, :features], len(index) * TILE)
                q = by_tile(forward(game.model, weights, seen)[-1]).unbind(1)
                (rows,) = step(clock, settings, [index], [steps], q, players.unbind(1))
                players, steps = stacked(rows, index.shape, 1), steps + 1
    return players
