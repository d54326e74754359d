"""The `triton` backend: the fused kernels of `kernels.gpu`, replayed as CUDA graphs."""

import functools
from collections.abc import Sequence
from pathlib import Path

import torch
import triton

from fastdqn.backends import verification
from fastdqn.backends.base import Footprint, Loop, Match
from fastdqn.backends.launching import LaunchingLoop, Phases, selected
from fastdqn.kernels import cache, gpu
from fastdqn.kernels.gpu.launch import Launch, Schedule, Scratch, Specs, playing
from fastdqn.kernels.gpu.spec import DeviceProperties
from fastdqn.kernels.program import Game, Program
from fastdqn.kernels.state import Sizes, TrainState


def _run(launches: Sequence[Launch]) -> None:
    for launch in launches:
        launch()


def phases(specs: Specs, sizes: Sizes, state: TrainState) -> Phases:
    """The phases for all the agents of `state` at once."""
    schedule = Schedule(specs, sizes, state)
    each = (schedule.start, schedule.act, schedule.update)
    return Phases(*(functools.partial(_run, launches) for launches in each))


def _verify(program: Program, specs: Specs, state: TrainState) -> None:
    """Raise if this build disagrees with torch on this card. The answer is remembered."""
    build = specs, Path(gpu.__file__).parent, triton.__version__, torch.__version__
    name = f"triton-verdict-{cache.digest(*build)}"
    if (fault := cache.read(name)) is None:
        checked = functools.partial(phases, specs)
        fault = verification.disagreement(program, state, checked).encode()
        cache.write(name, fault)
    if fault:
        raise RuntimeError(
            f"its {fault.decode()} differ from torch's on {specs.card.name}; "
            f"delete {cache.folder() / name} to try again"
        )


def footprint(program: Program, sizes: Sizes, device: torch.device) -> Footprint:
    """Each agent's scratch memory, and room for the check at the first use."""
    scratch = Scratch.of(Specs.of(program, sizes, DeviceProperties.of(device)), sizes)
    return Footprint(scratch.bytes, verification.needed_bytes(program))


def build(program: Program, sizes: Sizes, state: TrainState, threads: int) -> Loop:
    """The loop for all agents."""
    device = state.clock.device
    specs = Specs.of(program, sizes, DeviceProperties.of(device))
    with selected(device):
        _verify(program, specs, state)
    return LaunchingLoop(phases(specs, sizes, state), sizes, state, graphs=state.clock.is_cuda)


def play(game: Game, match: Match, episodes: int, threads: int) -> torch.Tensor:
    """Play all episodes to their ends in one launch."""
    device = match.clock.device
    launch, players = playing(game, match, episodes, DeviceProperties.of(device))
    with selected(device):
        launch()
    return players
