"""What a user might write, for the part `features`. Only the networks import torch."""

from typing import Any

import gymnasium
import numpy as np


def cart_poles(num_envs: int) -> Any:
    """Gymnasium's CartPole on arrays."""
    return gymnasium.make_vec("CartPole-v1", num_envs, "vector_entry_point")


def swing(observations: np.ndarray) -> np.ndarray:
    """Push the mountain car the way that it moves."""
    return 2 * (observations[:, 1] > 0)


def sequential(shape: tuple[int, ...], outputs: int) -> Any:
    """A module that the fused loop can train."""
    from torch import nn

    return nn.Sequential(nn.Linear(shape[0], 64), nn.Tanh(), nn.Linear(64, outputs))


def residual(shape: tuple[int, ...], outputs: int) -> Any:
    """One that needs autograd."""
    from torch import nn

    class Block(nn.Linear):
        def forward(self, x: Any) -> Any:
            return x + super().forward(x).relu()

    return nn.Sequential(nn.Linear(shape[0], 64), Block(64, 64), nn.Linear(64, outputs))
