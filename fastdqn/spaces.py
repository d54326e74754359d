"""Gymnasium observation spaces as JSON, so that a stored policy can flatten raw observations."""

from collections.abc import Iterable, Mapping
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
    """Whether these are several observations: in a list, or as a vector environment gives them."""
    if "tuple" in description:
        parts = description["tuple"]
        whole = isinstance(observation, tuple) and len(observation) == len(parts)
        return not whole or is_batch(parts[0], observation[0])
    if "dict" in description:
        key, part = description["dict"][0]
        return not isinstance(observation, Mapping) or is_batch(part, observation[key])
    axes = len(description["shape"]) if "shape" in description else np.ndim(description["start"])
    return np.ndim(observation) > axes


def each(description: Description, batch: Any) -> Iterable[Any]:
    """The single observations in a batch."""
    if "tuple" in description and type(batch) is tuple and len(batch) == len(description["tuple"]):
        return zip(*map(each, description["tuple"], batch), strict=True)
    if "dict" in description and isinstance(batch, Mapping):
        keys, parts = zip(*description["dict"], strict=True)
        rows = each({"tuple": parts}, tuple(batch[key] for key in keys))
        return (dict(zip(keys, row, strict=True)) for row in rows)
    return batch
