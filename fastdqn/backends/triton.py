"""The `triton` backend: the fused kernels of `kernels.gpu`, replayed as CUDA graphs."""

import functools
from collections.abc import Sequence
from pathlib import Path

import torch
import triton

from fastdqn.backends import verification
from fastdqn.backends.base import BackendLoop, Footprint
from fastdqn.backends.launching import LaunchingLoop, Phases, selected
from fastdqn.kernels import cache, gpu
from fastdqn.kernels.buffers import Sizes
from fastdqn.kernels.devices import Device
from fastdqn.kernels.gpu.launch import Build, Launch, launches
from fastdqn.kernels.gpu.spec import DeviceProperties
from fastdqn.kernels.program import Program
from fastdqn.kernels.state import TrainState


def _run(each: Sequence[Launch]) -> None:
    for launch in each:
        launch()


def phases(build: Build, sizes: Sizes, state: TrainState) -> Phases:
    """The phases for all the seeds of `state` at once."""
    found = launches(build, sizes, state)
    return Phases(**{name: functools.partial(_run, each) for name, each in found.items()})


def _verify(build: Build, state: TrainState) -> None:
    """Raise if this build disagrees with torch on this GPU. The answer is remembered."""
    versions = Path(gpu.__file__).parent, triton.__version__, torch.__version__
    name = f"triton-verdict-{cache.digest(build, *versions)}"
    if (fault := cache.read(name)) is None:
        checked = functools.partial(phases, build)
        fault = verification.disagreement(build.program, state, checked).encode()
        cache.write(name, fault)
    if fault:
        raise RuntimeError(
            f"its {fault.decode()} differ from torch's on {build.gpu.name}; "
            f"delete {cache.folder() / name} to try again"
        )


def footprint(program: Program, sizes: Sizes, device: Device) -> Footprint:
    """Each seed's scratch memory, and room for the check at the first use."""
    scratch = Build.of(program, sizes, DeviceProperties.of(device.in_torch)).scratch_bytes(sizes)
    return Footprint(scratch, verification.needed_bytes(program))


def build(program: Program, sizes: Sizes, state: TrainState, threads: int) -> BackendLoop:
    """The loop for all seeds."""
    device = state.counters.device
    chosen = Build.of(program, sizes, DeviceProperties.of(device))
    with selected(device):
        _verify(chosen, state)
    return LaunchingLoop(phases(chosen, sizes, state), sizes, state, graphs=device.type == "cuda")


def run_start(program: Program, sizes: Sizes, state: TrainState, threads: int) -> None:
    """In one launch."""
    device = state.counters.device
    with selected(device):
        phases(Build.of(program, sizes, DeviceProperties.of(device)), sizes, state).start()
