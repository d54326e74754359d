"""Gymnasium's own version of a built-in environment, to score a policy on the original."""

import functools
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from fastdqn.envs import BUILT_IN
from fastdqn.envs.env import Env
from fastdqn.envs.python.task import PythonTask
from fastdqn.envs.task import Task
from fastdqn.envs.traced.task import TracedTask
from fastdqn.errors import ConfigError


class _Stock(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gymnasium's own environment, with success judged as in our port of it."""

    def __init__(self, name: str, port: Env, **options: Any) -> None:
        super().__init__(gymnasium.make(name, disable_env_checker=True, **options))
        self._port = port

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        success = self._port.success(obs, reward, np.bool_(terminated))
        return obs, reward, terminated, truncated, info | {"is_success": success}


def gymnasium_version(task: Task, env_params: Sequence[str], max_steps: int | None) -> Task:
    """The original of a built-in `task`. Raises a `ConfigError` for others, or for parameters."""
    if task.name not in BUILT_IN or task.name not in gymnasium.registry:
        raise ConfigError(f"Gymnasium has no {task.name} of its own; leave out --gymnasium")
    if env_params:
        raise ConfigError(f"--gymnasium plays {task.name} unchanged, so it takes no --env-params")
    assert isinstance(task, TracedTask)
    make = functools.partial(_Stock, task.name, task.env, max_episode_steps=max_steps)
    return PythonTask(task.name, make, max_steps)
