"""Reward shaping: a user's function of the transition, whose result only the learner sees."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ..errors import ConfigError, unknown
from ..kernels.tracing.symbol import Value
from ..kinds import parse_parameters
from . import consent, user_code, user_errors


class Transition(NamedTuple):
    """One step. Observations are tuples of raw values; `steps` were taken before this one."""

    observation: Sequence[Value]
    action: Value
    reward: Value
    next_observation: Sequence[Value]
    terminated: Value
    steps: Value


def mountaincar_tutorial(
    step: Transition,
    position: float = 40.0,
    speed: float = 15.0,
    time: float = 1 / 400,
    goal: float = 20.0,
) -> Value:
    """Pay for distance from the valley floor and for speed to the right; charge for time."""
    x, velocity = step.next_observation
    on_the_way = position * (x + 0.5) ** 2 + speed * velocity.clamp(min=0) - time * step.steps
    return torch.where(step.terminated, goal, on_the_way)


BUILT_IN = {"mountaincar-tutorial": mountaincar_tutorial}


@dataclasses.dataclass(frozen=True)
class Shaping:
    """A shaping function with its coefficients bound."""

    name: str
    function: Callable[[Transition], Value]

    def reward(
        self,
        before: Sequence[Value],
        action: Value,
        after: Sequence[Value],
        outcome: Any,
        age: Value,
    ) -> Value:
        """The shaped reward of a step whose `outcome` has a reward and a termination."""
        step = Transition(
            tuple(before), action.int(), outcome.reward, tuple(after), outcome.terminated, age
        )
        with user_errors.reported(f"shaping {self.name}"):
            return self.function(step) + 0 * age


def make_shaping(shaping: Any, parameters: Sequence[str]) -> Shaping:
    """The shaping for a built-in name, `file.py:function`, or a function."""
    if not isinstance(shaping, str):
        name, function = user_code.reference_to(shaping), shaping
    elif shaping.endswith(".py"):
        raise ConfigError(f"name the function as well: --shaping {shaping}:name")
    elif ":" in shaping:
        name, function = user_code.absolute(shaping), user_code.load(shaping)
    elif shaping in BUILT_IN:
        name, function = shaping, BUILT_IN[shaping]
    else:
        raise unknown("shaping", shaping, BUILT_IN)
    consent.remember(name)
    values = parse_parameters(parameters)
    with user_errors.reported(f"shaping {name}"):
        known = list(inspect.signature(function).parameters)[1:]
    for key in values.keys() - known:
        raise unknown("shaping parameter", key, known)
    return Shaping(name, functools.partial(function, **values))
