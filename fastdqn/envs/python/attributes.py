"""Finds what a Gymnasium environment keeps in its attributes, and in its helper objects'."""

import collections
import contextlib
import enum
import numbers
import types
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from fastdqn.envs.user.rng_state import GENERATORS
from fastdqn.kernels.lazy_torch import Tensor

DEEPEST = 4

Path = tuple[Any, ...]
"""Where a value is kept: a depth in `wrapper_stack`, and then the names of attributes."""

_SIMPLE = (numbers.Number, str, bytes, enum.Enum, range, np.generic, np.ndarray, Tensor)
_FIXED = (type, types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType)


def wrapper_stack(env: gymnasium.Env[Any, Any]) -> list[Any]:
    """The unwrapped environment, and then each wrapper from the inside out."""
    return [*wrapper_stack(env.env), env] if isinstance(env, gymnasium.Wrapper) else [env]


def is_stock(wrapper: Any) -> bool:
    """Whether a wrapper is one of Gymnasium's own."""
    return type(wrapper).__module__.startswith("gymnasium.")


@contextlib.contextmanager
def replaced(layer: Any, name: str, method: Any) -> Iterator[None]:
    """Give an environment or a wrapper another method for a while."""
    before = vars(layer).get(name)
    vars(layer)[name] = method
    try:
        yield
    finally:
        del vars(layer)[name]
        vars(layer).update({name: before} if before else {})


def is_plain(value: Any) -> bool:
    """Whether a value is only data, and so means the same to another copy of the environment."""
    if isinstance(value, dict):
        return all(map(is_plain, value.values()))
    if isinstance(value, list | tuple | set | frozenset | collections.deque):
        return all(map(is_plain, value))
    return value is None or isinstance(value, _SIMPLE)


def attributes(env: gymnasium.Env[Any, Any]) -> Iterator[tuple[Path, Any, Any]]:
    """The (path, owner, value) of each attribute that is not code, a spec or a helper object."""
    stack = wrapper_stack(env)
    seen = {id(wrapper) for wrapper in stack}
    queue: collections.deque[Any] = collections.deque(((n,), one) for n, one in enumerate(stack))
    while queue:
        path, owner = queue.popleft()
        for name, value in list(vars(owner).items()):
            if id(value) in seen or isinstance(value, _FIXED) or name in ("spec", "_cached_spec"):
                continue
            is_leaf = isinstance(value, (*GENERATORS, *_SIMPLE, gymnasium.Space))
            if is_leaf or len(path) > DEEPEST or not getattr(value, "__dict__", None):
                yield (*path, name), owner, value
            else:
                seen.add(id(value))
                queue.append(((*path, name), value))
