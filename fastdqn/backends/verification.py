"""One small iteration of a backend, held against eager torch on the same device.

Rounding may tip a near tie between two actions either way. So each phase starts from the same
state on both sides, a few environments may differ, and an update is judged by its length. Where
all environments are alike, a tie tips many at once; so a failure is tried again with other weights.
"""

from collections.abc import Callable, Iterator

import torch

from fastdqn.algorithms.counters import COUNTERS, set_sizes, settings_layout
from fastdqn.backends import torch as torch_backend
from fastdqn.backends.launching import Phases
from fastdqn.kernels.buffers import Sizes
from fastdqn.kernels.program import Program
from fastdqn.kernels.state import TrainState, allocate, allocated_bytes, by_lane
from fastdqn.kernels.torch.memory import temporary_bytes
from fastdqn.kernels.torch_defaults import pinned

SIZES = Sizes(num_envs=150, batch_size=150, replay_rows=3, window=2, history_rows=1)
SETTINGS = {
    "epsilon_start": 0.5,
    "epsilon_end": 0.5,
    # These two make a step large, and smooth in the gradient.
    "learning_rate": 1.0,
    "optimizer_epsilon": 1.0,
}
TOLERANCE = 0.05
"""The share of lanes that may differ, and of an update's length by which it may."""
ATTEMPTS = 3

Build = Callable[[Sizes, TrainState], Phases]


def _small_state(program: Program, like: TrainState, seed: int) -> TrainState:
    """The first seed of `like` at `SIZES`, with its weights and target shaken apart."""
    state = allocate(program, SIZES, 1, like.counters.device)
    for name in ("counters", "settings", "parameters"):
        getattr(state, name).copy_(getattr(like, name)[:1])
    set_sizes(state[0], SIZES)
    for name, value in SETTINGS.items():
        state.settings[0, settings_layout(program.network.inputs).places[name]] = value
    noise = torch.rand(state.parameters.shape, generator=torch.Generator().manual_seed(seed))
    state.parameters.mul_(0.5 + noise.to(like.counters.device))
    if hasattr(state, "priority_tree"):
        state.priority_tree[:, 0] = 1
    return state


def _lanes(program: Program, state: TrainState) -> Iterator[tuple[str, torch.Tensor]]:
    """One seed's tensors as `[rows, lanes]`, each lane of which stands or falls alone."""
    for buffer in program.buffers:
        if (tensor := state.tensors().get(buffer.name)) is None:
            continue
        if buffer.over in ("num_envs", "batch_size"):
            yield buffer.name, by_lane(tensor.flatten(1, -2), getattr(SIZES, buffer.over))
        elif buffer.over in ("replay", "tree"):
            yield buffer.name, tensor.view(len(tensor), -1).T


def _faults(
    program: Program, ours: TrainState, theirs: TrainState, before: torch.Tensor
) -> Iterator[str]:
    pairs = zip(_lanes(program, ours), _lanes(program, theirs), strict=True)
    for (name, one), (_, other) in pairs:
        size = other.nan_to_num(0, 0, 0).square().sum(1, keepdim=True).div(other.shape[1]).sqrt()
        close = torch.isclose(one, other, 1e-2, equal_nan=True) | ((one - other).abs() < size / 100)
        differ = ~close.all(0)
        if differ.sum() > TOLERANCE * len(differ):
            yield f"{name} values"
    slack = torch.zeros_like(ours.counters)
    for name in ("episodes", "successes", "first_success"):
        slack[COUNTERS.places[name]] = int(TOLERANCE * SIZES.num_envs)
    if ((ours.counters - theirs.counters).abs() > slack).any():
        yield "counters"
    for layer in program.network.layers:
        part = slice(layer.offset, layer.end)
        step = (theirs.parameters - before)[:, part].norm(dim=1)
        error = (ours.parameters - theirs.parameters)[:, part].norm(dim=1)
        allowed = TOLERANCE * step + 1e-6 * before[:, part].norm(dim=1)
        if (step.isfinite() & ~(error <= allowed)).any():
            yield "weights"


def _attempt(program: Program, start: TrainState, build: Build) -> str:
    state = allocate(program, SIZES, 1, start.counters.device)
    phases, eager = build(SIZES, state), torch_backend.phases(program, SIZES, start, 1, False)
    reference = start[0]
    for phase in ("start", *["step"] * SIZES.window, "before_updates", "update"):
        for name, tensor in start.tensors().items():
            getattr(state, name).copy_(tensor)
        before = reference.parameters.clone()
        getattr(phases, phase)()
        getattr(eager, phase)()
        if fault := next(_faults(program, state[0], reference, before), ""):
            return fault
    return ""


def needed_bytes(program: Program) -> int:
    """What a check takes beside the phases that it checks: two states, a copy, and torch's work."""
    return 3 * allocated_bytes(program, SIZES) + temporary_bytes(program, SIZES)


@pinned()
def disagreement(program: Program, like: TrainState, build: Build) -> str:
    """What the phases from `build` get wrong, or nothing. `like` holds a new run, and is kept."""
    for seed in range(ATTEMPTS):
        if not (fault := _attempt(program, _small_state(program, like, seed), build)):
            break
    return fault
