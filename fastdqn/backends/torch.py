"""The `torch` backend: eager on any device; on CUDA, compiled and replayed as graphs."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from fastdqn.backends.base import Footprint, Loop, Match
from fastdqn.backends.launching import LAUNCHES_IN_A_GRAPH, LaunchingLoop, Phases
from fastdqn.kernels import TILE
from fastdqn.kernels.program import Game, Program
from fastdqn.kernels.state import Sizes, TrainState, by_lane, by_tile
from fastdqn.kernels.torch.lowering import (
    Iteration,
    forward,
    lane_numbers,
    stacked,
    temporary_bytes,
)
from fastdqn.kernels.torch_defaults import pinned
from fastdqn.kernels.tracing.source import to_torch

STEPS_BETWEEN_CHECKS = 16

INDUCTOR_OPTIONS: dict[str, Any] = {
    "deterministic": True,  # no timing decides the order of a sum
    "emulate_precision_casts": True,  # no product is contracted into a multiply-add
    "eager_numerics.division_rounding": True,
}
"""What makes compiled phases repeat their bits, and round the dynamics as eager ones do."""


@contextlib.contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def compile_phase(
    phase: Callable[[TrainState], None], backend: str | Callable[..., object] = "inductor"
) -> Callable[[TrainState], None]:
    """`phase` as one unbroken graph."""
    from torch._inductor import list_options

    options = {name: INDUCTOR_OPTIONS[name] for name in list_options() if name in INDUCTOR_OPTIONS}
    compiled = torch.compile(phase, fullgraph=True, dynamic=False, backend=backend, options=options)
    # Every program shares these functions' code, so each counts as a recompilation.
    return torch._dynamo.config.patch(recompile_limit=256)(compiled)


@pinned()
def phases(
    program: Program, sizes: Sizes, state: TrainState, threads: int, compiled: bool
) -> Phases:
    """The phases for every agent of `state`, one agent after the other."""
    iteration = Iteration(program, sizes, state.clock.device)
    agents = [state[i] for i in range(len(state.clock))]

    def for_all(phase: Callable[[TrainState], None]) -> None:
        with pinned(), _threads(threads):
            for agent in agents:
                phase(agent)

    act = compile_phase(iteration.act) if compiled else iteration.act
    # Inductor would sum a table's gradient by atomics, in no fixed order.
    fused = compiled and not program.model.table
    update = compile_phase(iteration.update) if fused else iteration.update
    each = (iteration.start, act, update, iteration.choose, iteration.advance)
    return Phases(*(functools.partial(for_all, phase) for phase in each))


def footprint(program: Program, sizes: Sizes, device: torch.device) -> Footprint:
    """Agents take turns, so they share their temporaries. Compiled phases have fewer."""
    return Footprint(shared=temporary_bytes(program, sizes))


def build(
    program: Program, sizes: Sizes, state: TrainState, threads: int, eager: bool = False
) -> Loop:
    """The loop for all agents."""
    compiled = state.clock.is_cuda and not eager
    each = phases(program, sizes, state, threads, compiled)
    launches = 1 if program.model.table else LAUNCHES_IN_A_GRAPH  # eager updates are long
    return LaunchingLoop(each, sizes, state, graphs=compiled, launches=launches)


@pinned()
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
