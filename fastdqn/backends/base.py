"""What the trainer asks of a backend."""

from typing import NamedTuple, Protocol

import numpy as np

from fastdqn.kernels.buffers import Sizes
from fastdqn.kernels.devices import Device
from fastdqn.kernels.program import Program
from fastdqn.kernels.state import TrainState

NEVER = 2**63 - 1


class Loop(Protocol):
    """Trains all the seeds of a state in place, in step with each other."""

    def prepare(self, counts: set[int]) -> None:
        """Get ready for iterations with these counts of updates, without running any."""

    def start(self) -> None:
        """Begin an episode in every environment."""

    def run(self, updates: np.ndarray, until_episodes: int = NEVER) -> int:
        """Run iteration `i` with `updates[i]` updates, for a moment; return how many ran.

        It returns once the work is done, and right after the iteration in which the first seed's
        episode count reaches `until_episodes`.
        """

    def close(self) -> None:
        """Free threads and whatever else the loop holds."""


class BackendLoop(Loop, Protocol):
    """A backend's own loop. It can run single phases, between a simulator's steps on the host."""

    def step(self) -> None:
        """Run the phase `step`."""

    def update(self, count: int) -> None:
        """Run the phase `before_updates`, and then `update` one or more times."""


class Footprint(NamedTuple):
    """The bytes that a loop takes beside the state: for each of its seeds, and once for all."""

    each: int = 0
    shared: int = 0


class Backend(Protocol):
    """A module that can train and play."""

    def footprint(self, program: Program, sizes: Sizes, device: Device) -> Footprint:
        """The memory that `build` and its loop will take on `device`."""

    def build(self, program: Program, sizes: Sizes, state: TrainState, threads: int) -> BackendLoop:
        """Compile a loop. `state` holds a new run, and is left as it was or zeroed."""

    def run_start(self, program: Program, sizes: Sizes, state: TrainState, threads: int) -> None:
        """Run a program that has only a `start` phase, such as the one that plays episodes."""
