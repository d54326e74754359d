"""A traced game with a picture, and two networks, for `benchmarks.gpu`."""

from typing import Any

import torch
from torch import nn

import fastdqn

SIDE = 10


class Chase(fastdqn.Env):
    """Reach a target on a grid. One channel shows the player, and the other the target."""

    actions, max_steps = 4, 100

    def reset(self, rng: Any) -> Any:
        """The row and column of each."""
        return tuple(torch.floor(rng.uniform() * SIDE) for _ in range(4))

    def step(self, state: Any, action: Any, rng: Any) -> Any:
        """Move by one cell."""
        row, column, *target = state
        row = (row + (action == 0).float() - (action == 1).float()).clamp(0, SIDE - 1)
        column = (column + (action == 2).float() - (action == 3).float()).clamp(0, SIDE - 1)
        there = (row == target[0]) & (column == target[1])
        return (row, column, *target), there.float(), there

    def observe(self, state: Any) -> Any:
        """Both channels, flat."""
        places = state[0] * SIDE + state[1], state[2] * SIDE + state[3]
        return tuple((place == cell).float() for place in places for cell in range(SIDE * SIDE))


def convolutional(shape: Any, outputs: int) -> nn.Module:
    """The usual network for MinAtar."""
    picture = nn.Unflatten(1, (2, SIDE, SIDE)), nn.Conv2d(2, 16, 3), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*picture, nn.LazyLinear(128), nn.ReLU(), nn.Linear(128, outputs))


class Residual(nn.Module):
    """Two layers of 64 units, with a connection around the second."""

    def __init__(self, shape: Any, outputs: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(shape[0], 64), nn.Linear(64, 64)
        self.head = nn.Linear(64, outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Each action's value."""
        x = self.first(x).relu()
        return self.head(x + self.second(x).relu())
