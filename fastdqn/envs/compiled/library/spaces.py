"""Gymnasium's spaces, which are constants to compiled code, and the functions that take one.

Most of Gymnasium's own code is compiled as it is. Only that of `Tuple` and `Dict` is rewritten, so
that each part is compiled for its own space.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate
from gymnasium.wrappers.utils import create_zero_array

from fastdqn.envs.compiled.compiler.emitter import Value
from fastdqn.envs.compiled.compiler.registry import (
    OVERLOADS,
    Unsupported,
    constant,
    overload,
    staged,
)
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.library.numpy_random import Generator
from fastdqn.envs.compiled.library.randomness import STAND_INS, reseed

_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)

OVERLOADS[spaces.Space.np_random.fget] = lambda _space: Generator()
for _cls in (spaces.Space, spaces.Tuple, spaces.Dict):
    OVERLOADS[_cls.seed] = lambda _space, seed=None: reseed(seed)


def _drawing_from_the_stream(sample: Any) -> Any:
    def uncompiled(space: Any, *args: Any, **keywords: Any) -> Any:
        own, space._np_random = space._np_random, Generator()
        try:
            return sample(space, *args, **keywords)
        finally:
            space._np_random = own

    return uncompiled


STAND_INS.update({cls.sample: _drawing_from_the_stream(cls.sample) for cls in _LEAVES})


@constant
def _keys(space: Any) -> Any:
    return tuple(space.spaces if isinstance(space, spaces.Dict) else range(len(space)))


@overload(spaces.Dict.__getitem__)
@constant
def _part(space: Any, key: Any) -> Any:
    if key not in _keys(space):
        raise Unsupported(f"the space has no part {key!r}")
    return space.spaces[key]


@staged
def _as_dict(frame: Frame, pairs: Value) -> Value:
    return frame.library("dict display", *pairs.items)


def _by_part(space: Any, function: Any) -> Any:
    """A dict or a tuple of `function(key, part)`."""
    if isinstance(space, spaces.Dict):
        return _as_dict(tuple((key, function(key, _part(space, key))) for key in _keys(space)))
    return tuple(function(key, _part(space, key)) for key in _keys(space))


@overload(spaces.Tuple.sample, spaces.Dict.sample)
def sample(space: Any, mask: Any = None) -> Any:
    return _by_part(space, lambda key, part: part.sample(None if mask is None else mask[key]))


@overload(spaces.Tuple.contains, spaces.Dict.contains)
def contains(space: Any, x: Any) -> bool:
    is_dict, keys = isinstance(space, spaces.Dict), _keys(space)
    if not isinstance(x, dict if is_dict else tuple | list | np.ndarray) or len(x) != len(keys):
        return False
    return all((not is_dict or key in x) and _part(space, key).contains(x[key]) for key in keys)


@constant
def _registered(function: Any, space: Any) -> Any:
    """The function for a space's class, among those that are chosen by it."""
    return function.dispatch(type(space))


@overload(spaces.flatten)
def flatten(space: Any, x: Any) -> Any:
    if not isinstance(space, spaces.Tuple | spaces.Dict):
        return _registered(spaces.flatten, space)(space, x)
    return np.concatenate(tuple(flatten(_part(space, key), x[key]) for key in _keys(space)))


@overload(spaces.flatdim)
@constant
def flatdim(space: Any) -> int:
    return spaces.flatdim(space)


@overload(concatenate)
def stacked(space: Any, items: Any, out: Any) -> Any:
    if not isinstance(space, spaces.Tuple | spaces.Dict):
        return _registered(concatenate, space)(space, items, out)
    return _by_part(space, lambda key, part: stacked(part, [one[key] for one in items], out[key]))


@overload(create_zero_array)
def zero_of(space: Any) -> Any:
    if not isinstance(space, spaces.Tuple | spaces.Dict):
        return _registered(create_zero_array, space)(space)
    return _by_part(space, lambda _key, part: zero_of(part))
