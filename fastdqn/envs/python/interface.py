"""Checks that an environment has Gymnasium's interface, and says what to change if it has not."""

import inspect
import numbers
import re
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from fastdqn.envs.python.attributes import wrapper_stack
from fastdqn.envs.python.hosted_task import check_action_space
from fastdqn.errors import ConfigError

OLD_GYM = (
    "That is the old Gym interface, from before 0.26. Subclass gymnasium.Env; "
    "write `def reset(self, *, seed=None, options=None)`, which calls `super().reset(seed=seed)` "
    "and returns `observation, info`; and have step return "
    "`observation, reward, terminated, truncated, info`. "
    "Or wrap it in shimmy.GymV21CompatibilityV0(env=...)"
)


def _takes(method: Any, name: str) -> bool:
    try:
        parameters = inspect.signature(method).parameters
    except ValueError:  # compiled code
        return True
    return name in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values())


def _from_gym(obj: Any) -> bool:
    return any(cls.__module__.partition(".")[0] == "gym" for cls in type(obj).__mro__)


def check(name: str, env: Any) -> None:
    """Raise a `ConfigError` unless `env` is one Gymnasium environment with discrete actions."""
    kind = type(env).__name__
    if not isinstance(env, gymnasium.Env):
        if _from_gym(env):
            newer = ", or in GymV26CompatibilityV0 if its step returns five values"
            raise ConfigError(f"{name} gave a {kind}, which is a gym.Env. {OLD_GYM}{newer}")
        raise ConfigError(
            f"{name} gave a {kind}, which is not one gymnasium.Env; "
            "a simulator for the fast path is a subclass of fastdqn.Env"
        )
    for wrapper in wrapper_stack(env):
        if not _takes(wrapper.reset, "seed"):
            raise ConfigError(f"{name}: {type(wrapper).__name__}.reset takes no seed. {OLD_GYM}")
    actions = env.action_space
    if _from_gym(actions) or _from_gym(env.observation_space):
        raise ConfigError(f"{name} has spaces from the old gym package; use gymnasium.spaces")
    check_action_space(name, actions)


def lacking_options(env: gymnasium.Env[Any, Any]) -> list[int]:
    """The depths of the wrappers whose `reset` does not take the `options` passed down."""
    return [
        n
        for n, wrapper in enumerate(wrapper_stack(env)[:-1])
        if not _takes(wrapper.reset, "options")
    ]


def ignore_options(wrapper: Any) -> None:
    """Let this wrapper's `reset` take `options`."""
    reset = wrapper.reset
    wrapper.reset = lambda *, seed=None, options=None: reset(seed=seed)


class BareObservationError(Exception):
    """`reset` returned no `(observation, info)` pair."""


def observation_of(result: Any) -> Any:
    """The observation in what `reset` returned."""
    if isinstance(result, tuple | list) and len(result) == 2:
        info = result[1]
        if isinstance(info, Mapping) or not isinstance(info, numbers.Number | np.ndarray):
            return result[0]
    raise BareObservationError


def diagnosis(error: Exception) -> str | None:
    """What was wrong, if an error from `reset` or `step` comes from the old interface."""
    if isinstance(error, BareObservationError):
        return f"returned no (observation, info) pair from reset. {OLD_GYM}"
    if isinstance(error, ValueError) and re.search(r"unpack \(expected 5, got 4\)", str(error)):
        return f"returned four values from step. {OLD_GYM}"
    return None
