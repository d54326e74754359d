"""fastdqn's environments in Gymnasium. Torch and numba are only imported once one is made."""

from typing import Any

import gymnasium

from fastdqn.envs import ENTRY_POINT
from fastdqn.errors import ConfigError

_LIMITS = {
    "MountainCar-v0": (200, -110.0),
    "Flyer-v0": (1000, 0.99),
    "CartPole-v1": (500, 475.0),
    "Acrobot-v1": (500, -100.0),
}
"""Each built-in's `max_steps` and `threshold`, so that its class need not be imported."""


def _register(identifier: str, env: Any, max_steps: int | None, threshold: float | None) -> None:
    gymnasium.register(
        identifier,
        ENTRY_POINT,
        vector_entry_point=f"{__name__}.vector:VectorEnv",
        max_episode_steps=max_steps,
        reward_threshold=threshold,
        kwargs={"env": env},
        # The environment refuses a step before a reset itself, and each wrapper costs time.
        order_enforce=False,
        disable_env_checker=True,
    )


def register(identifier: str, env: Any) -> None:
    """Give an `Env` (a class, an object or "file.py:Name") an id for `make` and `make_vec`."""
    from fastdqn.envs.user.user_code import absolute
    from fastdqn.gym.common import traced_task

    env = absolute(env) if isinstance(env, str) else env
    task = traced_task(env, {}, None)
    try:
        _register(identifier, env, task.max_steps, task.threshold)
    except gymnasium.error.Error as error:
        raise ConfigError(f"cannot register {identifier}: {error}") from None


for _name, _limits in _LIMITS.items():
    _register(f"fastdqn/{_name}", _name, *_limits)
