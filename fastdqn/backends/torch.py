"""The `torch` backend: eager on any device; on CUDA, compiled and replayed as graphs."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from fastdqn.backends.base import BackendLoop, Footprint
from fastdqn.backends.launching import LAUNCHES_IN_A_GRAPH, LaunchingLoop, Phases
from fastdqn.kernels.buffers import Sizes
from fastdqn.kernels.layers import Lookup, Pool, Table
from fastdqn.kernels.program import Program
from fastdqn.kernels.state import TrainState
from fastdqn.kernels.torch.lowering import Phase, lower
from fastdqn.kernels.torch.memory import temporary_bytes
from fastdqn.kernels.torch_defaults import exact_convolutions, pinned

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


def compile_phase(phase: Phase, backend: str | Callable[..., object] = "inductor") -> Phase:
    """`phase` as one unbroken graph."""
    from torch._inductor import list_options

    options = {name: INDUCTOR_OPTIONS[name] for name in list_options() if name in INDUCTOR_OPTIONS}
    compiled = torch.compile(phase, fullgraph=True, dynamic=False, backend=backend, options=options)
    # Every program shares these functions' code, so each counts as a recompilation.
    return torch._dynamo.config.patch(recompile_limit=256)(compiled)


def _updates_eagerly(program: Program) -> bool:
    """Inductor would sum the gradients of these layers by atomics, in no fixed order."""
    return any(isinstance(layer, Table | Lookup | Pool) for layer in program.network.layers)


@pinned()
def phases(
    program: Program, sizes: Sizes, state: TrainState, threads: int, compiled: bool
) -> Phases:
    """The phases for every seed of `state`, one seed after the other."""
    seeds = [state[i].tensors() for i in range(len(state.counters))]
    hot = {"step"} if _updates_eagerly(program) else {"step", "update"}
    convolving = exact_convolutions if program.network.picture else contextlib.nullcontext

    def for_all(name: str) -> Callable[[], None]:
        if not program.phases[name]:
            return lambda: None
        phase = lower(program, program.phases[name], sizes, state.counters.device)
        phase = compile_phase(phase) if compiled and name in hot else phase

        def run() -> None:
            with pinned(), _threads(threads), convolving():
                for tensors in seeds:
                    phase(tensors)

        return run

    return Phases(*map(for_all, Phases._fields))


def footprint(program: Program, sizes: Sizes, device: torch.device) -> Footprint:
    """Seeds take turns, so they share their temporaries. Compiled phases have fewer."""
    return Footprint(shared=temporary_bytes(program, sizes))


def build(
    program: Program, sizes: Sizes, state: TrainState, threads: int, eager: bool = False
) -> BackendLoop:
    """The loop for all seeds."""
    compiled = state.counters.is_cuda and not eager
    each = phases(program, sizes, state, threads, compiled)
    launches = 1 if _updates_eagerly(program) else LAUNCHES_IN_A_GRAPH  # eager updates are long
    return LaunchingLoop(each, sizes, state, graphs=compiled, launches=launches)


def run_start(program: Program, sizes: Sizes, state: TrainState, threads: int) -> None:
    """Eagerly."""
    phases(program, sizes, state, threads, compiled=False).start()
