"""The `torch` backend: eager on any device; on CUDA, compiled and replayed as graphs."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from fastdqn.algorithms.counters import COUNTERS
from fastdqn.backends.base import BackendLoop, Footprint
from fastdqn.backends.launching import LAUNCHES_IN_A_GRAPH, LaunchingLoop, Phases
from fastdqn.envs.random import derive_seed
from fastdqn.errors import TrainingError
from fastdqn.kernels.buffers import Sizes
from fastdqn.kernels.devices import Device
from fastdqn.kernels.layers import Lookup, Module, Pool, Table
from fastdqn.kernels.program import Program
from fastdqn.kernels.state import TrainState
from fastdqn.kernels.torch.graph import ModuleError, needs_host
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
    kinds = Table | Lookup | Pool | Module
    return any(isinstance(layer, kinds) for layer in program.network.layers)


def can_replay(program: Program) -> bool:
    """Whether its phases can be CUDA graphs, in which the host takes no part."""
    return not (program.network.module and needs_host(program.network.module))


def _seeded(phase: Phase, number: int, device: torch.device) -> Phase:
    """`phase`, with torch's generator seeded by the counters, and left as it was."""
    rng: Any = torch.get_device_module(device) if device.type != "cpu" else torch
    reseed = torch.default_generator.manual_seed if rng is torch else rng.manual_seed

    def run(tensors: Mapping[str, torch.Tensor]) -> None:
        now, before = COUNTERS.unpack(tensors["counters"].tolist()), rng.get_rng_state()
        reseed(derive_seed(now.seed, number, now.iteration, now.updates))
        try:
            phase(tensors)
        finally:
            rng.set_rng_state(before)

    return run


@pinned()
def phases(
    program: Program, sizes: Sizes, state: TrainState, threads: int, compiled: bool
) -> Phases:
    """The phases for every seed of `state`, one seed after the other."""
    seeds = [state[i].tensors() for i in range(len(state.counters))]
    hot = {"step"} if _updates_eagerly(program) else {"step", "update"}
    module = program.network.module
    convolving = exact_convolutions if program.network.picture or module else contextlib.nullcontext

    pools = any(isinstance(layer, Pool) for layer in program.network.layers)  # by `torch.func`
    quick = (
        contextlib.nullcontext
        if compiled or pools or state.counters.is_cuda
        else torch.inference_mode
    )

    def for_all(name: str) -> Callable[[], None]:
        if not program.phases[name]:
            return lambda: None
        phase = lower(program, program.phases[name], sizes, state.counters.device, not compiled)
        phase = compile_phase(phase) if compiled and name in hot else phase
        if module and module.random and not module.head:
            phase = _seeded(phase, Phases._fields.index(name), state.counters.device)

        def run() -> None:
            try:
                with pinned(), _threads(threads), convolving(), quick():
                    for tensors in seeds:
                        phase(tensors)
            except ModuleError as error:
                if compiled:  # it may be the compiler's fault, and the next backend is tried
                    raise
                raise TrainingError(f"the --network module has failed: {error}") from error

        return run

    return Phases(*map(for_all, Phases._fields))


def footprint(program: Program, sizes: Sizes, device: Device) -> Footprint:
    """Seeds take turns, so they share their temporaries. Compiled phases have fewer."""
    return Footprint(shared=temporary_bytes(program, sizes))


def build(
    program: Program, sizes: Sizes, state: TrainState, threads: int, eager: bool = False
) -> BackendLoop:
    """The loop for all seeds."""
    compiled = state.counters.is_cuda and not eager and can_replay(program)
    each = phases(program, sizes, state, threads, compiled)
    launches = 1 if _updates_eagerly(program) else LAUNCHES_IN_A_GRAPH  # eager updates are long
    return LaunchingLoop(each, sizes, state, graphs=compiled, launches=launches)


def run_start(program: Program, sizes: Sizes, state: TrainState, threads: int) -> None:
    """Eagerly."""
    phases(program, sizes, state, threads, compiled=False).start()
