"""An `Env` as a task: its methods are traced into the fused loops."""

import copy
import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..errors import ConfigError, unknown
from ..kernels.tracing.formula import INDEX, NUMBER, Formula, Group, symbols, trace
from ..kernels.tracing.symbol import TraceError, Value, cast
from ..rules.layout import Fields
from ..rules.random import Random, Stream
from .env import Env
from .simulator import CompiledSimulator
from .source_digest import source_digest
from .task import MOST_STEPS, Outcome, Simulator, Task
from .user_errors import reported

Range = tuple[float, float]


def _floats(values: Any, what: str) -> list[Value]:
    if not isinstance(values, tuple | list) or not values:
        raise TraceError(f"{what} must be a tuple of values, such as (x, v) or (x,)")
    return [_value(value, f"each value in {what}") for value in values]


def _value(value: Any, what: str, dtype: torch.dtype = torch.float32) -> Value:
    try:
        return cast(value, dtype)
    except TraceError as error:
        raise TraceError(f"{what}: {error}") from None


def _call(env: Env, method: str, *args: Any) -> Any:
    """The method's result. It runs only while it is traced, so what it stored would be lost."""
    before = dict(vars(env))
    result = getattr(env, method)(*args)
    for name, value in vars(env).items():
        cached = isinstance(getattr(type(env), name, None), functools.cached_property)
        if not cached and (name not in before or before[name] is not value):
            raise TraceError(f"{method} sets self.{name}; keep what changes in the state")
    return result


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and 0 < int(value) <= MOST_STEPS


class TracedTask(Task):
    """Parameters that are given a range are drawn for each episode, and kept after the state."""

    def __init__(
        self, name: str, env: Env, parameters: Mapping[str, float | Range], max_steps: int | None
    ) -> None:
        self.name, self.env = name, copy.copy(env)
        self.ranges: dict[str, Range] = {}
        known = env.parameters()
        for key, value in parameters.items():
            if key not in known:
                raise unknown(f"{name} parameter", key, known)
            if isinstance(value, tuple):
                self.ranges[key] = value
            elif isinstance(value, int | float):
                setattr(self.env, key, value)
            else:
                raise ConfigError(f"{name} parameter {key} must be a number, not {value!r}")
        self.parameters = self.env.parameters() | self.ranges
        with reported(name):
            self._read_declarations(max_steps)
            if repr(self._probe()) != repr(self._probe()):
                raise TraceError(
                    "reset or step differs from call to call; draw noise from `rng`, not from "
                    "torch.rand or random, and keep what changes in the state, not on self"
                )
            self.bounds = self._widest_bounds()
            for kind, size in (("observation", self.observations), ("action", self.actions)):
                if len(getattr(self.env, f"{kind}_names") or range(size)) != size:
                    raise TraceError(f"{kind}_names needs one name for each of {size} {kind}s")

    def _read_declarations(self, max_steps: int | None) -> None:
        env = self.env
        if not _is_count(getattr(env, "actions", None)):
            raise TraceError("it needs `actions`, the number of its actions")
        if not _is_count(max_steps or env.max_steps):
            raise TraceError(f"max_steps must be a whole number from 1 to {MOST_STEPS}")
        if not isinstance(env.threshold, numbers.Real | None):
            raise TraceError("threshold must be a number")
        self.actions = int(env.actions)
        usual = int(env.max_steps) if _is_count(env.max_steps) else None
        self.set_limits(max_steps, usual, env.threshold)

    def _probe(self) -> Formula:
        """Trace one reset and one step, which finds the sizes and any fault in the user's code."""
        (seed,), (index,), (action,) = map(symbols, range(3), (NUMBER, INDEX, Group()))
        rng = Random(seed, Stream.RESET, seed, index)
        state = self.reset(rng, Fields())
        self.state_size, self.observations = len(state), len(self.observe(state))
        env, own = self.split(state)
        self.statistics = tuple(env.statistics(own))
        outcome = self.step(Fields(state=state, age=action, score=action), action, rng, Fields())
        values = [*outcome.state, *outcome[1:], *self.observe(outcome.state)]
        values += self.measure(outcome.state)
        return trace("probe", lambda *_: [values], [NUMBER, INDEX, Group()], [Group(len(values))])

    def _widest_bounds(self) -> np.ndarray:
        if self.env.bounds is None:
            return np.tile([-np.inf, np.inf], (self.observations, 1))
        ends = [[limits[end] for limits in self.ranges.values()] for end in (0, 1)]
        bounds = np.array([self.split(values)[0].bounds for values in ends], float)
        if bounds.shape[1:] != (self.observations, 2):
            raise TraceError(f"bounds needs a (low, high) for each of {self.observations} values")
        if not (bounds[..., 0] <= bounds[..., 1]).all():
            raise TraceError("each of bounds must go from low to high")
        return np.stack([bounds[..., 0].min(0), bounds[..., 1].max(0)], 1)

    def split(self, state: Sequence[Value]) -> tuple[Env, tuple[Value, ...]]:
        """The environment with this episode's parameters, and its own part of the state."""
        env, own = copy.copy(self.env), len(state) - len(self.ranges)
        vars(env).update(zip(self.ranges, state[own:], strict=True))
        return env, tuple(state[:own])

    def reset(self, rng: Random, inbox: Fields) -> Sequence[Value]:
        drawn = [rng.uniform(*limits) for limits in self.ranges.values()]
        return [*_floats(_call(self.split(drawn)[0], "reset", rng), "what reset returns"), *drawn]

    def step(self, episode: Fields, action: Value, rng: Random, inbox: Fields) -> Outcome:
        env, own = self.split(episode.state)
        result = _call(env, "step", own, action.int(), rng)
        if not isinstance(result, tuple | list) or len(result) != 3:
            raise TraceError("step must return (state, reward, terminated)")
        state = _floats(result[0], "the state that step returns")
        if len(state) != len(own):
            raise TraceError(f"reset returns {len(own)} state values, but step {len(state)}")
        reward = _value(result[1], "the reward")
        terminated = _value(result[2], "terminated", torch.bool)
        success = env.success(tuple(state), reward, terminated)
        self.has_success = success is not None or self.threshold is not None
        if success is None:
            success = self.meets_threshold(episode.score + reward)
        truncated = episode.age + 1 >= self.max_steps
        state += episode.state[len(own) :]
        return Outcome(state, reward, terminated, truncated, cast(success, torch.bool))

    def observe(self, state: Sequence[Value]) -> Sequence[Value]:
        env, own = self.split(state)
        return _floats(_call(env, "observe", own), "what observe returns")

    def measure(self, state: Sequence[Value]) -> Sequence[Value]:
        env, own = self.split(state)
        return [_value(value, f"statistic {name}") for name, value in env.statistics(own).items()]

    def source_digest(self) -> str:
        return source_digest(type(self.env))

    def simulator(self, count: int, seed: int) -> Simulator:
        return CompiledSimulator(self, count, seed)
