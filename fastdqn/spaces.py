"""Gymnasium observation spaces as JSON, so that a stored policy can flatten raw observations."""

from typing import Any

import numpy as np
from gymnasium import spaces

from .errors import ConfigError

Description = dict[str, Any]


def describe(space: spaces.Space[Any]) -> Description:
    """As much of `space` as flattening needs."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return {"shape": list(space.shape)}
    if isinstance(space, spaces.Discrete):
        return {"n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [describe(part) for part in space.spaces]}
    if isinstance(space, spaces.Dict):
        return {"dict": [[key, describe(part)] for key, part in space.spaces.items()]}
    raise ConfigError(f"{type(space).__name__} observations cannot be flattened into a vector")


def rebuild(description: Description) -> spaces.Space[Any]:
    """A space that flattens observations as the described one does."""
    if "shape" in description:
        return spaces.Box(-np.inf, np.inf, tuple(description["shape"]))
    if "tuple" in description:
        return spaces.Tuple([rebuild(part) for part in description["tuple"]])
    if "dict" in description:
        return spaces.Dict([(key, rebuild(part)) for key, part in description["dict"]])
    return (spaces.Discrete if "n" in description else spaces.MultiDiscrete)(**description)


def is_batch(description: Description, observation: Any) -> bool:
    """Whether this is a sequence of observations, and not a single one."""
    if "tuple" in description:
        parts = description["tuple"]
        return not isinstance(observation, tuple) or len(observation) != len(parts)
    if "dict" in description:
        return not isinstance(observation, dict)
    axes = len(description["shape"]) if "shape" in description else np.ndim(description["start"])
    return np.ndim(observation) > axes
