"""Compares a user's compiled code with the same code run by torch itself.

Compiled functions such as `sin` round differently from torch's, which a threshold or chaos can
blow up. So where the two differ, the eager code is run many times more with such results
perturbed by a few ulps. Only a difference that this cannot explain is refused.
"""

import contextlib
import contextvars
import copy
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fastdqn.envs.env import Env
from fastdqn.envs.random import Random, Stream
from fastdqn.envs.task import Task
from fastdqn.envs.traced.constants import check_rows, swapped
from fastdqn.envs.traced.simulator import CompiledSimulator
from fastdqn.envs.traced.state import StateFormat
from fastdqn.errors import TrainingError
from fastdqn.kernels.torch_defaults import pinned
from fastdqn.kernels.tracing.formula import Argument, trace
from fastdqn.kernels.tracing.source import to_torch
from fastdqn.kernels.tracing.symbol import TraceError
from fastdqn.policy.actions import legal_or_redrawn

ENVS, STEPS, LONGEST_HOLD = 128, 300, 20  # as many as scales are measured with, to share code
MOST_COMPARED, MOST_SINGLY, MOST_SUSPECTS, RETRIES = 4096, 16, 16, 256
TOLERANCE, PERTURBATION = 1e-4, 1e-5

_EXACT = frozenset(
    "add radd sub rsub mul rmul neg abs where clamp clip minimum maximum min max floor ceil trunc "
    "getitem float to zeros_like ones_like full_like sign relu masked_fill clone get "
    "setitem stack cat unbind unflatten reshape view roll flip gather scatter amin amax".split()
)
_perturbing_rng: contextvars.ContextVar[np.random.Generator | None] = contextvars.ContextVar(
    "noise", default=None
)


class EagerTensor(torch.Tensor):
    """A tensor for which `x += 1` makes a new value, as it does in traced code."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        key = args[1] if func is torch.Tensor.__getitem__ else ()
        indexes = key if isinstance(key, tuple) else (key,)
        if picks := any(isinstance(index, EagerTensor) for index in indexes):
            check_rows(args[0], indexes)
        result = super().__torch_function__(func, types, args, kwargs)
        result = result.clone() if picks else result  # for one environment too, as in a batch
        if (noise := _perturbing_rng.get()) is None or not isinstance(result, EagerTensor):
            return result
        with torch._C.DisableTorchFunctionSubclass():
            exact = func.__name__.strip("_") in _EXACT and result.dtype != torch.float64
            if exact or not result.is_floating_point():
                return result
            factors = torch.from_numpy(1 + PERTURBATION * noise.uniform(-1, 1, (*result.shape, 1)))
            return (result * factors[..., 0]).to(result.dtype).as_subclass(EagerTensor)

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        return getattr(torch, function.__name__)(*args, **kwargs)


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():
    setattr(EagerTensor, f"__i{_name}__", getattr(torch.Tensor, f"__{_name}__"))

Arrays = Mapping[str, np.ndarray]
"""Arrays by name, whose last axis is the lanes."""


def _column(value: Any, like: torch.Tensor, dtype: torch.dtype = torch.float32) -> Any:
    """A returned value in its stored `dtype`, broadcast to the shape of `like`."""
    value = torch.as_tensor(value, device="cpu").to(dtype)
    value = value.squeeze(-1) if value.dim() > like.dim() else value
    return value.expand(like.shape).as_subclass(EagerTensor)


def _flat(values: Any, like: torch.Tensor) -> list[Any]:
    """Every entry of a returned tuple or vector, for a batch or one environment `like` that."""
    entries = list[Any]()
    for value in values if isinstance(values, tuple | list) else [values]:
        if isinstance(value, EagerTensor) and value.dim() > like.dim():
            entries += value.reshape(*value.shape[: like.dim()], -1).unbind(-1)
        else:
            entries += [value] if isinstance(value, EagerTensor) else np.ravel(value).tolist()
    return entries


Eager = Callable[[np.ndarray], Arrays]
"""From the numbers of lanes to the user's results in them."""


def compare(compiled: Arrays, inputs: Arrays, run: Callable[..., Mapping[str, Any]]) -> None:
    """Raise if `run(**inputs)`, on tensors, differs from `compiled` where that is not NaN.

    It runs on a batch. Code that does not work on one, such as `vector.sum()`, runs on a few
    environments singly. Traced code may do a little that torch refuses either way, such as
    `1 - (x > 0)`. Then nothing is compared.
    """

    def together(lanes: Any) -> Arrays:
        given = {k: torch.tensor(v[..., lanes]).as_subclass(EagerTensor) for k, v in inputs.items()}
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            results, like = run(**given), torch.as_tensor(lanes)
        return {name: _column(value, like).numpy() for name, value in results.items()}

    def singly(lanes: np.ndarray) -> Arrays:
        each = [together(lane) for lane in lanes]
        return {name: np.stack([results[name] for results in each]) for name in each[0]}

    count, rng = len(next(iter(compiled.values()))), np.random.default_rng(0)
    lanes, found = rng.permutation(count)[:MOST_COMPARED], None
    with contextlib.suppress(Exception):
        if not (found := _difference(compiled, together, lanes, MOST_SUSPECTS, RETRIES)):
            return
    with contextlib.suppress(Exception):
        few = np.append(lanes[:MOST_SINGLY], [found[0]] if found else []).astype(int)
        found = _difference(compiled, singly, few, 1, RETRIES // 8)
    if found:
        raise TraceError(
            f"{found[1]}, {_inputs_text(inputs, found[0])}; the code must not depend on the type "
            "of a value, catch errors, keep anything between calls, or use an entry of a vector "
            "that it has since assigned to (.clone() it)"
        )


def _difference(
    compiled: Arrays, eager: Eager, lanes: np.ndarray, most_suspects: int, retries: int
) -> tuple[int, str] | None:
    """A lane with a difference that rounding does not explain, and words for it."""
    rng = np.random.default_rng(0)
    for name, theirs in eager(lanes).items():
        everywhere = compiled[name].astype(float)
        if not (known := np.isfinite(everywhere)).any():
            continue
        ours = everywhere[lanes]
        slack = TOLERANCE * (abs(ours) + np.median(abs(everywhere[known])))
        with np.errstate(invalid="ignore"):
            differing = np.flatnonzero(known[lanes] & ~(abs(ours - theirs) <= slack))
        if not len(suspects := differing[-most_suspects:]):
            continue
        token = _perturbing_rng.set(rng)
        try:
            perturbed = eager(np.tile(lanes[suspects], retries))[name].reshape(retries, -1)
        except Exception:
            continue
        finally:
            _perturbing_rng.reset(token)
        for lane, tries in zip(suspects, perturbed.T, strict=True):
            with np.errstate(invalid="ignore"):
                spread = np.ptp(np.append(tries, theirs[lane]).astype(float))
            if abs(ours[lane] - theirs[lane]) > slack[lane] + 4 * spread:
                text = f"{ours[lane]:.7g} when compiled, but {theirs[lane]:.7g} on plain tensors"
                return lanes[lane], f"{name} is {text}"
    return None


def _inputs_text(inputs: Arrays, lane: int) -> str:
    shown = [name for name in ("state", "observation", "action") if name in inputs]
    shown = shown or [name for name, values in inputs.items() if values.size]
    return "at " + " and ".join(f"{name} {inputs[name][..., lane]}" for name in shown)


def _rollout(task: Task) -> dict[str, np.ndarray] | None:
    """Transitions under random held actions, as `[..., samples]` arrays. A fault ends them."""
    simulator, rng = CompiledSimulator(task, ENVS, seed=0), np.random.default_rng(0)
    holds, action = rng.integers(1, LONGEST_HOLD + 1, ENVS), np.zeros(ENVS, np.int64)
    steps = []
    with contextlib.suppress(TrainingError):  # whoever takes that step will be told
        simulator.reset()
        for number in range(STEPS):
            action = np.where(number % holds, action, rng.integers(task.actions, size=ENVS))
            if simulator.mask is not None:
                action = legal_or_redrawn(action, simulator.mask, rng)
            state, step = simulator.state.copy(), simulator.step(action)
            steps.append(
                {"state": state, "action": action, "after": simulator.state.copy()}
                | {"number": np.full(ENVS, number), "index": np.arange(ENVS, dtype=np.int32)}
                | {name: values.T for name, values in step._asdict().items() if values is not None}
            )
    if not steps:
        return None
    return {name: np.concatenate([step[name] for step in steps], -1) for name in steps[0]}


def _numbered(what: str, values: Sequence[Any]) -> dict[str, Any]:
    return {f"value {place} of {what}": value for place, value in enumerate(values)}


@pinned()
def check(
    task: Task, original: Env, format: StateFormat, ranges: Mapping[str, tuple[float, float]]
) -> None:
    """Raise a `TraceError` if the compiled `task` differs from the `original` that it traced.

    They are compared on states that random actions reach. `ranges` are the drawn parameters.
    """
    own, drawn = format.size, format.size + len(ranges)

    def named(first: Any, state: Any, obs: Any, measured: Any) -> dict[str, Any]:
        return (
            _numbered("what reset returns", first[:own])
            | _numbered("the next state", state[:own])
            | _numbered("the next observation", obs)
            | {f"statistic {name}": v for name, v in zip(task.statistics, measured, strict=True)}
        )

    if (visited := _rollout(task)) is None:
        return
    finite = np.flatnonzero(np.isfinite(visited["state"]).all(0))
    lanes = np.random.default_rng(0).permutation(finite)[:MOST_COMPARED]
    visited = {name: values[..., lanes] for name, values in visited.items()}
    ended = visited["terminated"] | visited["truncated"]
    groups = [Argument(task.state_size)], [Argument(len(task.statistics))]
    measure = trace("measure", lambda state: [task.measure(state)], *groups)
    (measured,) = to_torch(measure, torch.device("cpu"))(torch.from_numpy(visited["state"]))
    compiled = named(
        np.where(ended, visited["after"], np.nan),
        np.where(ended, np.nan, visited["after"]),
        visited["next_obs"],
        [value.expand(len(lanes)).numpy() for value in measured],
    )
    compiled |= {"the reward": visited["reward"], "terminated": visited["terminated"]}
    if task.masked:
        mask = np.where(visited["terminated"], np.nan, visited["next_mask"])
        compiled |= _numbered("what legal returns", list(mask))
    compiled["success"] = np.where(ended, visited["success"], np.nan)

    def run(state: Any, action: Any, number: Any, index: Any) -> dict[str, Any]:
        env, seed, rows = copy.copy(original), torch.zeros_like(number), state.unbind()
        rng = Random(seed, Stream.RESET, number + 1, index)
        vars(env).update({name: rng.uniform(*limits) for name, limits in ranges.items()})
        fresh = _flat(env.reset(rng), action)
        if ranges:
            env = copy.copy(original)
            vars(env).update(zip(ranges, rows[own:drawn], strict=True))
        before = functools.partial(format.unpack, rows[:own], rows[drawn:])
        state, reward, terminated = env.step(
            before(), action, Random(seed, Stream.NOISE, number, index)
        )
        entries = _flat(state, action)
        stored = [
            _column(entry, action, dtype.in_torch)
            for entry, dtype in zip(entries, format.dtypes, strict=True)
        ]
        after = functools.partial(
            format.assembled, stored
        )  # afresh, since a method may write to it
        reward, terminated = _column(reward, action), _column(terminated, action, torch.bool)
        results = {"the reward": reward, "terminated": terminated}
        if (success := env.success(after(), reward, terminated)) is not None:
            results["success"] = _column(success, action, torch.bool)
        if task.masked:
            mask = [_column(v, action, torch.bool) for v in _flat(env.legal(after()), action)]
            results |= _numbered("what legal returns", mask)
        seen, measured = _flat(env.observe(after()), action), [*env.statistics(before()).values()]
        return named(fresh, stored, seen, measured) | results

    with swapped():
        compare(compiled, {n: visited[n] for n in ("state", "action", "number", "index")}, run)
