"""What all tasks that Python steps have in common: Gymnasium's spaces, and the host's step."""

import contextlib
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from fastdqn.envs import pictures
from fastdqn.envs.frames import FrameFormat, Part, parts_of
from fastdqn.envs.random import Random
from fastdqn.envs.task import StepResult, Task
from fastdqn.errors import ConfigError
from fastdqn.kernels.tracing.layout import Fields, Layout
from fastdqn.kernels.tracing.symbol import Value
from fastdqn.policy import actions, columns, spaces

Space = gymnasium.spaces.Space[Any]


def check_action_space(name: str, space: Space) -> None:
    """Raise a `ConfigError` unless a network can have one output for each action."""
    description = actions.describe(space)
    if not description and not isinstance(space, gymnasium.spaces.Discrete):
        kind = "continuous" if isinstance(space, gymnasium.spaces.Box) else "compound"
        raise ConfigError(
            f"{name} has {kind} actions, {space}; "
            "DQN needs Discrete, MultiDiscrete or MultiBinary ones"
        )
    if description and (count := actions.count(description)) > actions.MOST_ACTIONS:
        raise ConfigError(
            f"{name} has {count:,} joint actions, {space}; the limit is {actions.MOST_ACTIONS:,}"
        )


class HostedTask(Task):
    """A task whose `Simulator` steps it in training too. Formulas read what that reports."""

    is_gymnasium, hosted, thread_safe = True, True, False
    cpu_only = "a Gymnasium environment"
    state_size = 1  # the number of the observation's frame
    host_step = Layout(
        "reward", "terminated", "truncated", "success", "idle", "next_frame", "autoreset_frame"
    )

    observation_space: Space  # of one environment
    description: spaces.Description  # of that space
    parts: tuple[Part, ...]  # of the flat observation
    action_elements: np.ndarray  # each action as the environment takes it, `[actions, *shape]`

    def read_spaces(self, observed: Space, acted: Any, examples: Sequence[Any]) -> None:
        """Take the sizes from one environment's spaces.

        `examples` are raw observations, or batches of them. They show how compactly each part can
        be stored.
        """
        self.action_space = actions.describe(acted)
        if self.action_space:
            self.action_elements = actions.elements(self.action_space)
        else:
            self.first_action = int(acted.start)
            self.action_elements = self.first_action + np.arange(int(acted.n))
        self.actions = len(self.action_elements)

        self.observation_space = observed
        self.description = description = spaces.describe(observed)
        left_out = [
            (n, leaf["left_out"]) for n, leaf in spaces.leaves(description) if "left_out" in leaf
        ]
        if not spaces.flat_size(description):
            kinds = " and ".join(sorted({kind for _, kind in left_out})) or "empty"
            raise ConfigError(
                f"{self.name}: {kinds} observations cannot be flattened into a vector"
            )
        if left_out:
            parts = ", ".join(f"observation.{name} ({kind})" for name, kind in left_out)
            self.notes += (f"left out {parts}: a network reads only arrays of a fixed size",)
        self.space = None if len(description.get("shape", ())) == 1 else description
        self.bounds = spaces.flat_bounds(observed)
        self.bounds[abs(self.bounds) > 1e30] *= np.inf
        self.observations = len(self.bounds)
        self.parts = tuple(parts_of(observed, examples))
        self.picture, self.looks_like_picture = pictures.find(description, self.bounds, examples)

    def read_names(self, layers: Sequence[Any]) -> None:
        """Take each list of names from the outermost of these wrappers that has one which fits."""
        counts = len(columns.columns(self.space, self.observations)), self.actions
        for key, count in zip(("observation_names", "action_names"), counts, strict=True):
            for layer in layers:
                with contextlib.suppress(Exception):  # the attribute may be anything
                    names = getattr(layer, key)
                    if isinstance(names, list | tuple | np.ndarray) and len(names) == count:
                        setattr(self, key, tuple(map(str, names)))

    @property
    def frame_format(self) -> FrameFormat:
        return FrameFormat(self.parts, self.actions * self.masked)

    def reset(self, rng: Random, host_step: Fields) -> Sequence[Value]:
        return [host_step.autoreset_frame]

    def step(self, episode: Fields, action: Value, rng: Random, host_step: Fields) -> StepResult:
        flags = host_step.terminated > 0, host_step.truncated > 0, host_step.success > 0
        return StepResult([host_step.next_frame], host_step.reward, *flags, host_step.idle > 0)
