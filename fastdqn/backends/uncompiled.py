"""The `torch` backend without `torch.compile`, which needs Triton, a C compiler and a new GPU."""

from fastdqn.backends.base import BackendLoop
from fastdqn.backends.launching import LaunchingLoop
from fastdqn.backends.torch import can_replay, footprint, phases, run_start
from fastdqn.kernels.buffers import Sizes
from fastdqn.kernels.program import Program
from fastdqn.kernels.state import TrainState

__all__ = ["build", "footprint", "run_start"]


def build(program: Program, sizes: Sizes, state: TrainState, threads: int) -> BackendLoop:
    """The loop for all seeds: eager phases in CUDA graphs."""
    eager = phases(program, sizes, state, threads, compiled=False)
    # One iteration is hundreds of kernels already, so a graph holds no more than that.
    graphs = state.counters.is_cuda and can_replay(program)
    return LaunchingLoop(eager, sizes, state, graphs, launches=1)
