"""Reward shaping: a user's function of the transition, whose result only the learner sees."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fastdqn.config.validators import parse_parameters
from fastdqn.envs.faults import Faults
from fastdqn.envs.traced import purity
from fastdqn.envs.traced.calling import as_value, call
from fastdqn.envs.traced.constants import Constants
from fastdqn.envs.user import trusted_code, user_code, user_errors
from fastdqn.errors import ConfigError, TrainingError, unknown
from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.kernels.tracing import checks
from fastdqn.kernels.tracing.formula import Argument, Formula, trace
from fastdqn.kernels.tracing.source import to_torch
from fastdqn.kernels.tracing.symbol import Symbol, Value

LANES_AT_ONCE = 2**13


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
    faults: Faults = dataclasses.field(default_factory=lambda: Faults(-1), compare=False)
    _pure_at: set[int] = dataclasses.field(default_factory=set, compare=False)  # observation sizes

    def reward(
        self,
        before: Sequence[Value],
        action: Value,
        after: Sequence[Value],
        outcome: Any,
        elapsed_steps: Value,
    ) -> Value:
        """The shaped reward of a step whose `outcome` has a reward and a termination.

        The values are symbols, or CPU tensors of one shape.
        """
        step = Transition(
            tuple(before),
            action.long(),
            outcome.reward,
            tuple(after),
            outcome.terminated,
            elapsed_steps,
        )
        with user_errors.reported(f"shaping {self.name}"):
            if (size := len(before)) not in self._pure_at and self.name not in BUILT_IN:
                purity.check(self.function, self.name, functools.partial(self._formula, size))
                self._pure_at.add(size)
            return self._traced(step) if type(action) is Symbol else self._computed(step)

    def _traced(self, step: Transition, through: purity.Call = call) -> Value:
        with self._constants.in_use():
            return as_value(through(self.function, step), "the shaped reward")

    @functools.cached_property
    def _constants(self) -> Constants:
        return Constants(self.function)

    def _formula(self, size: int, through: purity.Call = call) -> Formula:
        """From a transition's fields, in float32, to its reward and its fault."""

        def shaped(*groups: list[Value]) -> list[list[Value]]:
            before, (action,), (reward,), after, (terminated,), (steps,) = groups
            step = Transition(
                tuple(before), action.long(), reward, tuple(after), terminated > 0, steps
            )
            with checks.recording() as made:
                reward = self._traced(step, through)
            return [[reward, self.faults.first(made)]]

        return trace("shaped", shaped, [Argument(size), Argument(), Argument()] * 2, [Argument(2)])

    def _computed(self, step: Transition) -> Tensor:
        """Through the formula, so that it means what it does in training."""
        groups = [field if isinstance(field, tuple) else (field,) for field in step]
        rows = [torch.stack(group).flatten(1).float() for group in groups]
        formula = to_torch(self._formula(len(step.observation)), torch.device("cpu"))
        pieces = zip(*(row.split(LANES_AT_ONCE, 1) for row in rows), strict=True)
        parts = [[v.expand(piece[0].shape[1]) for v in formula(*piece)[0]] for piece in pieces]
        reward, fault = map(torch.cat, zip(*parts, strict=True))
        if fault.any():
            message = self.faults.message(float(fault[fault != 0][0]))
            raise TrainingError(f"shaping {self.name}: {message}")

        def run(observation: Any, next_observation: Any, **singles: Any) -> dict[str, Any]:
            seen = {"observation": observation, "next_observation": next_observation}
            fields = singles | {name: values.unbind() for name, values in seen.items()}
            return {"the shaped reward": self.function(Transition(**fields))}

        if self.name not in BUILT_IN:
            from fastdqn.envs.traced import eager  # it imports torch

            inputs = {
                name: (field.flatten() if isinstance(field, Tensor) else row).numpy()
                for name, field, row in zip(step._fields, step, rows, strict=True)
            }
            eager.compare({"the shaped reward": reward.numpy()}, inputs, run)
        return reward.view(step.action.shape)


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
    trusted_code.remember(name)
    values = parse_parameters(parameters)
    with user_errors.reported(f"shaping {name}"):
        known = list(inspect.signature(function).parameters)[1:]
    for key in values.keys() - known:
        raise unknown("shaping parameter", key, known)
    return Shaping(name, functools.partial(function, **values))
