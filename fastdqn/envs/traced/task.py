"""An `Env` as a task: its methods are traced into the fused loops."""

import copy
import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fastdqn.envs.env import Env
from fastdqn.envs.faults import Faults
from fastdqn.envs.random import Random, Stream
from fastdqn.envs.task import MOST_STEPS, Simulator, StepResult, Task
from fastdqn.envs.traced import eager, legal, purity
from fastdqn.envs.traced.calling import as_floats, as_state, as_value, call
from fastdqn.envs.traced.simulator import CompiledSimulator
from fastdqn.envs.user.source_digest import source_digest
from fastdqn.envs.user.user_errors import LocatedError, located, reported
from fastdqn.errors import ConfigError, unknown
from fastdqn.kernels.tracing import checks
from fastdqn.kernels.tracing.formula import INDEX, NUMBER, Argument, Formula, symbols, trace
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.kernels.tracing.symbol import TraceError, Value, within

Range = tuple[float, float]

MOST_DRAWN = 256

_PROBED = (NUMBER, INDEX, Argument(), Argument(), Argument())
"""The kinds of a probe's inputs: seed, index, action, drawn parameters and state."""


def _is_built_in(env: Env) -> bool:
    return type(env).__module__.startswith("fastdqn.envs.built_in.")


def _call(env: Env, method: str, *args: Any) -> Any:
    """Call a method of `env`. Raises if it sets an attribute, which this copy would lose."""
    if _is_built_in(env):  # it keeps within all limits
        with checks.recording(on=False):
            return getattr(env, method)(*args)
    before, untouched = dict(vars(env)), copy.copy(env)
    result = call(getattr(env, method), *args)
    for name, value in vars(env).items():
        cached = isinstance(getattr(type(env), name, None), functools.cached_property)
        if not cached and (name not in before or before[name] is not value):
            stack = purity.where_it_changes(
                lambda name=name: (name in vars(untouched), id(vars(untouched).get(name))),  # type: ignore[misc]
                lambda: call(getattr(untouched, method), *args),
            )
            raise LocatedError(located(f"{method} sets self.{name}; {purity.STATE_ADVICE}", stack))
    return result


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and 0 < int(value) <= MOST_STEPS


class TracedTask(Task):
    """A traced `Env`. Parameters with a range are drawn for each episode, and join the state."""

    _call: Callable[..., Any]
    """Makes every call `(env, method, *args)`. The purity check puts its own here."""

    def __init__(
        self,
        name: str,
        env: Env,
        parameters: Mapping[str, float | Range],
        max_steps: int | None,
        masks: bool = True,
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
        self.faults, self._verified = Faults(), _is_built_in(env)
        with reported(name):
            self._read_declarations(max_steps)
            self.masked = masks and legal.is_defined(self.env) and self._has_mask()
            if not _is_built_in(env):
                self._check_purity()
            self._probe()
            self.bounds = self._widest_bounds()
            for kind, size in (("observation", self.observations), ("action", self.actions)):
                if len(getattr(self.env, f"{kind}_names") or range(size)) != size:
                    raise TraceError(f"{kind}_names needs one name for each of {size} {kind}s")
        self.observation_names = self.env.observation_names or ()
        self.action_names = self.env.action_names or ()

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

    def _has_mask(self) -> bool:
        """Whether the `legal` that the `Env` defines is an action mask."""

        def call_it() -> Any:
            (seed,), (index,) = map(symbols, range(2), _PROBED)
            size = len(self.reset(Random(seed, Stream.RESET, seed, index), Fields()))
            env, own = self.split(symbols(4, Argument(size)))
            return call(env.legal, own)

        self._call = lambda env, name, *args: call(getattr(env, name), *args)
        if not (found := legal.is_mask(self.env, call_it)):
            self.notes += ("no action mask: `legal` is not from a state to a bool for each action",)
        return found

    def _check_purity(self) -> None:
        """Raise if the methods keep state in Python, on one object or on the copies traced."""
        env = copy.copy(self.env)
        vars(env).update(zip(self.ranges, symbols(3, Argument(len(self.ranges))), strict=True))

        def run_all(one: Env | None, through: purity.Call) -> Formula:
            def call_method(own: Env, name: str, *args: Any) -> Any:
                return through(getattr(own if one is None else one, name), *args)

            self._call = call_method
            first, result, shown = self._run_methods()
            values = [*first, *result.state, *result[1:5], *shown]
            return trace("probe", lambda *_: [values], _PROBED, [Argument(len(values))])

        known = set(vars(env))
        purity.check(env, "self", functools.partial(run_all, env))
        if vars(env).keys() != known:  # a cached property, which each copy works out afresh
            purity.check(self.env, "self", functools.partial(run_all, None))

    def _probe(self) -> None:
        """Find the sizes and any fault in the user's code, and number its checks."""
        self._call = _call
        with checks.recording() as made:
            first, result, _ = self._run_methods()
            for state in (first, result.state):
                if any(value.op == "constant" for value in state):  # which may be out of range
                    self.observe(state)
                    self.measure(state)
                    if self.masked:
                        self.legal(state)
        self.faults.first(made)

    def _run_methods(self) -> tuple[Sequence[Value], StepResult, list[Value]]:
        """Call every method on symbols: gives a first state, a step, and all else."""
        (seed,), (index,), (action,) = map(symbols, range(3), _PROBED)
        rng = Random(seed, Stream.RESET, seed, index)
        first = self.reset(rng, Fields())
        state = symbols(4, Argument(len(first)))
        obs, self.statistics = self.observe(state), tuple(self._statistics(state))
        self.state_size, self.observations = len(first), len(obs)
        result = self.step(
            Fields(state=state, elapsed_steps=action, score=action), action, rng, Fields()
        )
        mask = self.legal(state) if self.masked else ()
        return first, result, [*obs, *self.measure(state), *mask]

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
        """A copy of the `Env` with this episode's drawn parameters, and the state without them."""
        env, own = copy.copy(self.env), len(state) - len(self.ranges)
        vars(env).update(zip(self.ranges, state[own:], strict=True))
        return env, tuple(state[:own])

    def reset(self, rng: Random, host_step: Fields) -> Sequence[Value]:
        drawn = [rng.uniform(*limits) for limits in self.ranges.values()]
        env = self.split(drawn)[0]
        return [*as_state(self._call(env, "reset", rng), "what reset returns", env.reset), *drawn]

    def step(self, episode: Fields, action: Value, rng: Random, host_step: Fields) -> StepResult:
        env, own = self.split(episode.state)
        result = self._call(env, "step", own, within(action, 0, self.actions - 1), rng)
        if not isinstance(result, tuple | list) or len(result) != 3:
            raise TraceError("step must return (state, reward, terminated)")
        state = as_state(result[0], "the state that step returns", env.step)
        if len(state) != len(own):
            raise TraceError(f"reset returns {len(own)} state values, but step {len(state)}")
        reward = as_value(result[1], "the reward")
        terminated = as_value(result[2], "terminated", torch.bool)
        truncated = episode.elapsed_steps + 1 >= self.max_steps
        with checks.recording() as made:
            success = self._call(env, "success", tuple(state), reward, terminated)
        checks.pass_on(made, terminated | truncated)
        self.has_success = success is not None or self.threshold is not None
        if success is None:
            success = self.meets_threshold(episode.score + reward)
        success = as_value(success, "what success returns", torch.bool)
        state += episode.state[len(own) :]
        return StepResult(state, reward, terminated, truncated, success)

    def observe(self, state: Sequence[Value]) -> Sequence[Value]:
        env, own = self.split(state)
        return as_floats(self._call(env, "observe", own), "what observe returns")

    def legal(self, state: Sequence[Value]) -> Sequence[Value]:
        env, own = self.split(state)
        return legal.conditions(self._call(env, "legal", own), self.actions)

    def _statistics(self, state: Sequence[Value]) -> Mapping[str, Value]:
        env, own = self.split(state)
        return self._call(env, "statistics", own)

    def measure(self, state: Sequence[Value]) -> Sequence[Value]:
        return [as_value(v, f"statistic {name}") for name, v in self._statistics(state).items()]

    def draw(self, states: np.ndarray) -> np.ndarray:
        from fastdqn.envs.canvas import Canvas  # an optional extra
        from fastdqn.envs.traced.drawing import draw_observations

        canvas, states = Canvas(), np.array(states[:, :MOST_DRAWN], np.float32)
        if type(self.env).draw is Env.draw:
            draw_observations(canvas, self, states)
        else:
            env, own = self.split(list(states))
            with reported(f"cannot draw {self.name}"):
                env.draw(canvas, own)
        return canvas.pixels()

    def verify(self) -> None:
        if not self._verified:
            with reported(self.name):
                eager.check(self, self.env, self.ranges)
            self._verified = True

    def source_digest(self) -> str:
        return source_digest(type(self.env))

    def simulator(self, count: int, seed: int) -> Simulator:
        self.verify()
        return CompiledSimulator(self, count, seed)
