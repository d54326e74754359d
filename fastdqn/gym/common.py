"""What the single and the vector environment share."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from fastdqn.config.settings import Config
from fastdqn.envs.registry import make_task
from fastdqn.envs.task import Task
from fastdqn.errors import ConfigError, unknown

METADATA = {"render_modes": ["rgb_array"], "render_fps": 30}


def traced_task(env: Any, parameters: Mapping[str, Any], max_steps: int | None) -> Task:
    """The task of an `Env`. A parameter is a number, or a (low, high) to draw from."""
    checked = Config(env_params=parameters, max_steps=max_steps)
    task = make_task(env, checked.env_params or (), checked.max_steps)
    if task.is_gymnasium:
        raise ConfigError(
            f"{task.name} is not a fastdqn.Env; it is a Gymnasium environment already"
        )
    return task


def spaces_of(task: Task) -> tuple[gymnasium.spaces.Box, gymnasium.spaces.Discrete]:
    """The observation space and the action space of one environment."""
    low, high = task.bounds.astype(np.float32).T
    return gymnasium.spaces.Box(low, high), gymnasium.spaces.Discrete(task.actions)


def checked_render_mode(mode: str | None) -> str | None:
    """`mode`, if it is None or one that can be drawn."""
    if mode not in (None, "rgb_array"):
        raise unknown("render mode", str(mode), ["rgb_array"])
    return mode


def draw_seed(rng: np.random.Generator, options: Mapping[str, Any] | None) -> int:
    """The simulator's seed for a reset, from the generator that Gymnasium has seeded."""
    if options:
        raise ConfigError(f"reset takes no options, but got {', '.join(map(str, options))}")
    return rng.bit_generator.random_raw() >> 1


def not_reset() -> Exception:
    """The error for a call that needs an episode."""
    return gymnasium.error.ResetNeeded("call reset() first")


def bad_action(task: Task, action: Any) -> ConfigError:
    """The error for something that is not an action."""
    return ConfigError(
        f"{task.name} takes whole numbers from 0 to {task.actions - 1} as actions, not {action!r}"
    )


def frames(task: Task, states: np.ndarray) -> tuple[np.ndarray, ...]:
    """An RGB picture of each of `states`, which are `[state_size, count]`."""
    return tuple(task.draw(states[:, [index]]) for index in range(states.shape[1]))
