"""The `torch` backend without `torch.compile`, which needs Triton, a C compiler and a new GPU."""

from ..kernels.program import Program
from ..kernels.state import Sizes, State
from .base import Loop
from .launching import LaunchingLoop
from .torch import footprint, phases, play

__all__ = ["build", "footprint", "play"]


def build(program: Program, sizes: Sizes, state: State, threads: int) -> Loop:
    """The loop for all agents: eager phases in CUDA graphs."""
    eager = phases(program, sizes, state, threads, compiled=False)
    # One iteration is hundreds of kernels already, so a graph holds no more than that.
    return LaunchingLoop(eager, sizes, state, graphs=state.clock.is_cuda, launches=1)
