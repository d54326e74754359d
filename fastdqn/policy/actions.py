"""Gymnasium action spaces as a list of joint actions, and masks over that list."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from fastdqn.errors import ConfigError
from fastdqn.policy.spaces import Description, as_array

MOST_ACTIONS = 2**16


class MaskError(ConfigError):
    """An action mask does not fit the action space."""


def describe(space: spaces.Space[Any]) -> Description | None:
    """A `MultiDiscrete` or a `MultiBinary` as JSON; None for a `Discrete`."""
    if isinstance(space, spaces.MultiBinary):
        nvec, start = np.full(space.shape, 2), np.zeros(space.shape, int)
    elif isinstance(space, spaces.MultiDiscrete):
        nvec, start = space.nvec, space.start
    else:
        return None
    return {"nvec": nvec.tolist(), "start": start.tolist(), "dtype": str(space.dtype)}


def count(description: Description) -> int:
    """How many joint actions there are."""
    return math.prod(np.ravel(description["nvec"]).tolist())


def elements(description: Description) -> np.ndarray:
    """Each joint action as an element of the space, `[count, *shape]`. The last part is fastest."""
    nvec = np.array(description["nvec"])
    digits = np.indices(nvec.ravel().tolist()).reshape(nvec.size, -1).T
    return (digits.reshape(-1, *nvec.shape) + description["start"]).astype(description["dtype"])


def joint_mask(mask: Any, actions: int, description: Description | None) -> np.ndarray:
    """A user's mask as booleans: `[actions]` for one, `[batch, actions]` for a batch."""
    array = as_array(mask)
    if array.ndim not in (1, 2) or array.shape[-1] != actions:
        raise MaskError(f"mask has shape {array.shape}, but there are {actions} actions")
    return array != 0
