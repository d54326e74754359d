"""Gymnasium's spaces, which are constants to compiled code."""

from typing import Any

import numpy as np
from gymnasium import spaces

from fastdqn.envs.compiled.compiler.registry import overload
from fastdqn.envs.compiled.library.randomness import STAND_INS, between


@overload(spaces.Discrete.contains)
def discrete_contains(space: Any, x: Any) -> bool:
    whole = isinstance(x, np.ndarray) and x.shape == () and x.dtype.kind in "iu"
    return (whole or isinstance(x, int | np.integer)) and bool(
        space.start <= x < space.start + space.n
    )


def sampler(cls: Any) -> Any:
    """Declare the stand-in for the `sample` of a class of spaces. It also runs uncompiled."""
    return lambda function: STAND_INS.setdefault(cls.sample, overload(cls.sample)(function))


@sampler(spaces.Discrete)
def discrete_sample(space: Any) -> Any:
    return np.int64(between(space.start, space.start + space.n))
