"""What the trainer asks of a backend."""

from typing import NamedTuple, Protocol

import numpy as np
import torch

from fastdqn.kernels.program import Game, Program
from fastdqn.kernels.state import Sizes, TrainState

NEVER = 2**63 - 1


class Loop(Protocol):
    """Trains all the agents of a state in place, in step with each other."""

    def prepare(self, counts: set[int]) -> None:
        """Get ready for iterations with these counts of updates, without running any."""

    def start(self) -> None:
        """Begin an episode in every environment."""

    def choose(self) -> None:
        """Fill in `choices`, so that a simulator on the host can take the step."""

    def run(self, updates: np.ndarray, until_episodes: int = NEVER, chosen: bool = False) -> int:
        """Run iteration `i` with `updates[i]` updates, for a moment; return how many ran.

        It returns once the work is done, and right after the iteration in which the first agent's
        episode count reaches `until_episodes`. `chosen` says that `choose` has been called.
        """

    def close(self) -> None:
        """Free threads and whatever else the loop holds."""


class Match(NamedTuple):
    """The inputs of a game: one agent's clock and settings, and its flat weights."""

    clock: torch.Tensor
    settings: torch.Tensor
    parameters: torch.Tensor


class Footprint(NamedTuple):
    """The bytes that a loop takes beside the state: for each of its agents, and once for all."""

    each: int = 0
    shared: int = 0


class Backend(Protocol):
    """A module that can train and play."""

    def footprint(self, program: Program, sizes: Sizes, device: torch.device) -> Footprint:
        """The memory that `build` and its loop will take on `device`."""

    def build(self, program: Program, sizes: Sizes, state: TrainState, threads: int) -> Loop:
        """Compile a loop. `state` holds a new run, and is left as it was or zeroed."""

    def play(self, game: Game, match: Match, episodes: int, threads: int) -> torch.Tensor:
        """Play to the end, and return the players as `[tiles, rows, TILE]`."""
