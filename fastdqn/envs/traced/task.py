"""An `Env` as a task: its methods are traced into the fused loops."""

import copy
import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fastdqn.envs.env import Env
from fastdqn.envs.faults import Faults
from fastdqn.envs.random import Random, Stream
from fastdqn.envs.task import MOST_STEPS, Simulator, StepResult, Task
from fastdqn.envs.traced import legal, purity
from fastdqn.envs.traced.calling import as_floats, as_value, call
from fastdqn.envs.traced.constants import LOCK, Constants
from fastdqn.envs.traced.simulator import CompiledSimulator
from fastdqn.envs.traced.state import FROM_RESET, FROM_STEP, StateFormat, find_format
from fastdqn.envs.user.source_digest import source_digest
from fastdqn.envs.user.user_errors import LocatedError, located, reported
from fastdqn.errors import ConfigError, unknown
from fastdqn.kernels.dtypes import BOOL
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
    """A traced `Env`. Parameters with a range are drawn for each episode.

    The rows of its state are the `Env`'s own, the drawn parameters, and the `residuals`.
    """

    _format: StateFormat | None = None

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
        self._constants = Constants(self.env)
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
            return self._ask("legal", self._any_state(self._find_format()[0]))

        self._call = lambda env, name, *args: call(getattr(env, name), *args)
        found, self._format = legal.is_mask(self.env, call_it), None  # `legal` may have a say in it
        if not found:
            self.notes += ("no action mask: `legal` is not from a state to a bool for each action",)
        return found

    def _run(self, env: Env, method: str, *args: Any) -> Any:
        with self._constants.in_use():
            return self._call(env, method, *args)

    @property
    def format(self) -> StateFormat:
        """That of the `Env`'s own state. It is found during the first round of the purity check."""
        if self._format is None:
            self._format, note = self._find_format()
            self.notes += (note,) if note else ()
        return self._format

    def _any_state(self, format: StateFormat) -> Sequence[Value]:
        """Take on `format`, and give the rows of a state that nothing is known of."""
        self._format = format
        return symbols(4, Argument(format.size + len(self.ranges) + format.residuals))

    def _find_format(self) -> tuple[StateFormat, str]:
        (seed,), (index,), (action,) = map(symbols, range(3), _PROBED)
        rng, drawn = Random(seed, Stream.RESET, seed, index), symbols(3, Argument(len(self.ranges)))
        with checks.recording():
            first = self._run(self._with_drawn(drawn), "reset", rng)
        if _is_built_in(self.env):
            return StateFormat.of(first).with_floats(range(len(first))), ""

        def run(format: StateFormat) -> Any:
            rows = self._any_state(format)
            for method in ("observe", "statistics", *["legal"] * self.masked):
                self._ask(method, rows)
            self._ask("success", rows, action, action.bool())
            return self._step(rows, action, rng)[0]

        return find_format(first, run)

    def _check_purity(self) -> None:
        """Raise if the methods keep state in Python, on one object or on the copies traced."""
        env = self._with_drawn(symbols(3, Argument(len(self.ranges))))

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
        obs, self.statistics = self.observe(state), tuple(self._ask("statistics", state))
        self.state_size, self.observations = len(first), len(obs)
        self.residuals = self.format.residuals
        result = self.step(
            Fields(state=state, elapsed_steps=action, score=action), action, rng, Fields()
        )
        mask = self.legal(state) if self.masked else ()
        return first, result, [*obs, *self.measure(state), *mask]

    def _widest_bounds(self) -> np.ndarray:
        if self.env.bounds is None:
            return np.tile([-np.inf, np.inf], (self.observations, 1))
        ends = [[limits[end] for limits in self.ranges.values()] for end in (0, 1)]
        bounds = np.array([self._with_drawn(values).bounds for values in ends], float)
        if bounds.shape[1:] != (self.observations, 2):
            raise TraceError(f"bounds needs a (low, high) for each of {self.observations} values")
        if not (bounds[..., 0] <= bounds[..., 1]).all():
            raise TraceError("each of bounds must go from low to high")
        return np.stack([bounds[..., 0].min(0), bounds[..., 1].max(0)], 1)

    def _with_drawn(self, values: Any) -> Env:
        """A copy of the `Env`, whose drawn parameters have the first of `values`."""
        env = copy.copy(self.env)
        vars(env).update(zip(self.ranges, values, strict=False))
        return env

    def _split(self, rows: Sequence[Value]) -> tuple[Env, Any]:
        """A copy of the `Env` with this episode's drawn parameters, and its state."""
        own, rest = list(rows[: self.format.size]), list(rows[self.format.size :])
        return self._with_drawn(rest), self.format.unpack(own, rest[len(self.ranges) :])

    def _ask(self, method: str, rows: Sequence[Value], *args: Any) -> Any:
        env, state = self._split(rows)
        return self._run(env, method, state, *args)

    def reset(self, rng: Random, host_step: Fields) -> Sequence[Value]:
        drawn = [rng.uniform(*limits) for limits in self.ranges.values()]
        first = self._run(self._with_drawn(drawn), "reset", rng)
        own, residuals = self.format.pack(first, FROM_RESET, self.env.reset)
        return [*own, *drawn, *residuals]

    def _step(self, rows: Sequence[Value], action: Value, rng: Random) -> Sequence[Any]:
        result = self._ask("step", rows, within(action, 0, self.actions - 1), rng)
        if not isinstance(result, tuple | list) or len(result) != 3:
            raise TraceError("step must return (state, reward, terminated)")
        return result

    def step(self, episode: Fields, action: Value, rng: Random, host_step: Fields) -> StepResult:
        state, reward, terminated = self._step(episode.state, action, rng)
        own, residuals = self.format.pack(state, FROM_STEP, self.env.step)
        rows = [*own, *episode.state[len(own) : len(own) + len(self.ranges)], *residuals]
        reward = as_value(reward, "the reward")
        terminated = as_value(terminated, "terminated", BOOL)
        truncated = episode.elapsed_steps + 1 >= self.max_steps
        with checks.recording() as made:
            success = self._ask("success", rows, reward, terminated)
        checks.pass_on(made, terminated | truncated)
        self.has_success = success is not None or self.threshold is not None
        if success is None:
            success = self.meets_threshold(episode.score + reward)
        success = as_value(success, "what success returns", BOOL)
        return StepResult(rows, reward, terminated, truncated, success)

    def observe(self, state: Sequence[Value]) -> Sequence[Value]:
        if type(self.env).observe is Env.observe and "observe" not in vars(self.env):
            return list(state[: self.format.size])
        return as_floats(self._ask("observe", state), "what observe returns")

    def legal(self, state: Sequence[Value]) -> Sequence[Value]:
        return legal.conditions(self._ask("legal", state), self.actions)

    def measure(self, state: Sequence[Value]) -> Sequence[Value]:
        measured = self._ask("statistics", state)
        return [as_value(value, f"statistic {name}") for name, value in measured.items()]

    def draw(self, states: np.ndarray) -> np.ndarray:
        from fastdqn.envs.canvas import Canvas  # an optional extra
        from fastdqn.envs.traced.drawing import draw_observations

        canvas, states = Canvas(), np.array(states[:, :MOST_DRAWN], np.float32)
        if type(self.env).draw is Env.draw:
            draw_observations(canvas, self, states)
        else:
            env = self._with_drawn(states[self.format.size :])
            with reported(f"cannot draw {self.name}"):
                env.draw(canvas, self.format.for_drawing(states))
        return canvas.pixels()

    def verify(self) -> None:
        if not self._verified:
            from fastdqn.envs.traced import eager  # it imports torch

            with reported(self.name), self._constants.in_use():
                eager.check(self, self.env, self.format, self.ranges)
            self._verified = True

    def source_digest(self) -> str:
        with LOCK:
            return source_digest(type(self.env))

    def simulator(self, count: int, seed: int) -> Simulator:
        self.verify()
        return CompiledSimulator(self, count, seed)
