"""Finds the wrappers that learn statistics, which a saved policy could not take along.

Each copy of such a wrapper learns its own, so evaluation would see other numbers than training.
fastdqn scales observations and rewards itself, so it takes them out of the stack.
"""

import contextlib
import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from .. import spaces
from ..errors import ConfigError
from .attributes import layers

PROBE_STEPS = 100
CHANNELS = ("observation", "reward")

Reset = Callable[[gymnasium.Env[Any, Any]], Any]
"""Resets an environment with the same seed, in all its generators, at every call."""


class UnremovableError(ConfigError):
    """A stack depends on learned statistics in a way that leaving wrappers out cannot mend."""


class Removals(NamedTuple):
    """Wrappers by their depth in `layers`."""

    always: frozenset[int] = frozenset()
    when_scoring: frozenset[int] = frozenset()


def without(env: gymnasium.Env[Any, Any], depths: Collection[int]) -> gymnasium.Env[Any, Any]:
    """The same stack, joined up around the wrappers at `depths`."""
    if not depths:
        return env
    env, *wrappers = (layer for depth, layer in enumerate(layers(env)) if depth not in depths)
    for wrapper in wrappers:
        wrapper.env, env = env, wrapper
    return env


class _Tap:
    """Records what one layer gives, and hands the next one test values in `replaced` channels."""

    def __init__(self, layer: Any, replaced: Collection[str], decades: int) -> None:
        self._replaced, self._decades, self._rng = replaced, decades, np.random.default_rng(0)
        description = spaces.describe(layer.observation_space)
        self._write, self._size = spaces.writer(description), spaces.flat_size(description)
        self.given: dict[str, list[Any]] = {channel: [] for channel in CHANNELS}
        self.handed: dict[str, list[Any]] = {channel: [] for channel in CHANNELS}
        self._step, self._reset = layer.step, layer.reset

    def _noise(self, shape: tuple[int, ...]) -> np.ndarray:
        sizes = 5 * 10 ** self._rng.uniform(-self._decades, self._decades, shape)
        return np.asarray(self._rng.normal(size=shape) * sizes, np.float32)

    def _observation(self, observation: Any) -> Any:
        self._write(observation, row := np.zeros(self._size))
        self.given["observation"].append(row)
        if "observation" in self._replaced and isinstance(observation, np.ndarray):
            observation = self._noise(observation.shape)
            row = observation.ravel().astype(float)
        self.handed["observation"].append(row)
        return observation

    def reset(self, **options: Any) -> Any:
        observation, info = self._reset(**options)
        return self._observation(observation), info

    def step(self, action: Any) -> Any:
        observation, reward, *rest = self._step(action)
        self.given["reward"].append(spaces.as_array(reward).reshape(1))
        reward = float(self._noise(())) if "reward" in self._replaced else reward
        self.handed["reward"].append(spaces.as_array(reward).reshape(1))
        return self._observation(observation), reward, *rest


class _Passage(NamedTuple):
    """What went into a wrapper and what came out, in one channel: each `[steps, values]`."""

    inputs: np.ndarray
    outputs: np.ndarray

    def is_unchanged(self) -> bool:
        return self.inputs.shape == self.outputs.shape and np.allclose(*self)

    def keeps_values(self, channel: str) -> bool:
        """Whether it only sums rewards; or only stacks, picks or extends observations."""
        if channel == "reward":
            return bool(np.isclose(self.inputs.sum(), self.outputs.sum(), 1e-5, 1e-3))
        inputs, outputs = (np.append(values, 0).astype(np.float32) for values in self)
        return bool(np.isin(outputs, inputs).all() or np.isin(inputs, outputs).all())

    def squashes(self) -> bool:
        """Whether it clips or rescales each value, keeping its sign and the order of sizes."""
        if self.inputs.shape != self.outputs.shape:
            return False
        rising = np.diff(np.take_along_axis(self.outputs, self.inputs.argsort(0), 0), axis=0) >= 0
        return bool(rising.all() and (np.sign(self.inputs) == np.sign(self.outputs)).all())

    def standardizes(self) -> bool:
        """Whether each output is close to a rising linear function of its own input."""
        if self.inputs.shape != self.outputs.shape:
            return False
        varying = np.ptp(self.inputs, axis=0) > 0
        x, y = (values[:, varying] - values[:, varying].mean(0) for values in self)
        fit = (x * y).sum(0) / np.sqrt((x * x).sum(0) * (y * y).sum(0) + 1e-300)
        return bool(fit.size and np.median(fit) > 0.97)


def _record(
    env: gymnasium.Env[Any, Any], reset: Reset, replaced: Callable[[int], Any], decades: int
) -> dict[tuple[int, str], _Passage]:
    """Each wrapper's passages, by depth and channel, over the same seed and actions every time."""
    stack, actions = layers(env), env.action_space
    assert isinstance(actions, gymnasium.spaces.Discrete)
    taps = [_Tap(layer, replaced(depth), decades) for depth, layer in enumerate(stack)]
    with contextlib.ExitStack() as undo:
        for layer, tap in zip(stack, taps, strict=True):
            for name in ("step", "reset"):
                undo.callback(setattr, layer, name, getattr(layer, name))
                setattr(layer, name, getattr(tap, name))
        reset(env)
        for action in np.random.default_rng(0).integers(actions.n, size=PROBE_STEPS):
            if any(env.step(int(action + actions.start))[2:4]):
                env.reset()
    return {
        (depth, channel): _Passage(
            np.array(taps[depth - 1].handed[channel]), np.array(taps[depth].given[channel])
        )
        for depth in range(1, len(stack))
        for channel in CHANNELS
    }


def _drifts(runs: list[_Passage]) -> bool:
    """Whether the same inputs gave other outputs each time, and not because of fresh noise."""
    first = runs[0]
    if not all(
        np.array_equal(run.inputs, first.inputs) and run.outputs.shape == first.outputs.shape
        for run in runs
    ):
        return False
    early, late = np.diff([run.outputs.ravel() for run in runs], axis=0)
    if np.allclose(early, 0, atol=1e-6):
        return False
    return bool(early @ late >= -0.25 * np.linalg.norm(early) * np.linalg.norm(late))  # noise: -0.5


def _refusal(name: str, wrapper: Any, problem: str) -> ConfigError:
    return UnremovableError(
        f"{name}: the wrapper {type(wrapper).__name__} {problem}, so a saved policy and its score "
        "would not hold for a fresh copy. Leave out the normalizing, since fastdqn scales "
        "observations and rewards itself; or normalize with fixed numbers"
    )


def is_stock(layer: Any) -> bool:
    """Whether a wrapper is one of Gymnasium's own."""
    return type(layer).__module__.startswith("gymnasium.")


def known(stack: list[Any]) -> dict[int, set[str]]:
    """The channels that Gymnasium's normalizers change, by depth. Frozen ones learn nothing."""
    return {
        depth: {"reward" if isinstance(layer, NormalizeReward) else "observation"}
        for depth, layer in enumerate(stack)
        if isinstance(layer, NormalizeObservation | NormalizeReward) and layer.update_running_mean
    }


def find(name: str, env: gymnasium.Env[Any, Any], reset: Reset) -> Removals:
    """The wrappers to take out, found by stepping `env`. Raises if that would not be enough."""
    learners = known(stack := layers(env))
    unknown = [n for n in range(1, len(stack)) if n not in learners and not is_stock(stack[n])]
    transforms = gymnasium.wrappers.TransformObservation, gymnasium.wrappers.TransformReward
    unknown += [n for n, layer in enumerate(stack) if type(layer) in transforms]
    bonuses = set()

    def lowest(channel: str) -> int:
        return min((n for n, changed in learners.items() if channel in changed), default=len(stack))

    def test_values(depth: int) -> list[str]:
        return [channel for channel in CHANNELS if depth >= lowest(channel)]

    record = functools.partial(_record, env, reset)
    # Rewards may be rare, so each wrapper gets made-up ones.
    runs = [record(lambda n: {"reward", *test_values(n)}, 0) for _ in range(3 * bool(unknown))]
    for depth in unknown:
        for channel in CHANNELS:
            first, *_, last = passages = [run[depth, channel] for run in runs]
            if not _drifts(passages):
                continue
            other = runs[-1][depth, CHANNELS[channel == "observation"]]
            alone = other.is_unchanged() or other.standardizes()
            half = len(first.outputs) // 2
            lasts = not np.allclose(first.outputs[half:], last.outputs[half:], 1e-3, 1e-6)
            rescales = (
                channel == "observation" or abs(last.outputs.std() / last.inputs.std() - 1) > 0.3
            )
            if alone and last.standardizes() and rescales:
                learners.setdefault(depth, set()).add(channel)
            elif lasts and channel == "reward" and (other.is_unchanged() or depth in learners):
                bonuses.add(depth)
            elif lasts:
                raise _refusal(
                    name, stack[depth], f"carries statistics of {channel}s between episodes"
                )

    removed = set(learners)
    above = [n for n in range(min(learners, default=len(stack)), len(stack)) if n not in learners]
    tested = record(test_values, 4) if above else {}
    for depth in above:
        passages_of = {channel: tested[depth, channel] for channel in CHANNELS}
        changed = [c for c in test_values(depth) if not passages_of[c].keeps_values(c)]
        if not changed:
            continue
        if not all(
            p.squashes() if c in changed else p.is_unchanged() for c, p in passages_of.items()
        ):
            learner = type(stack[lowest(changed[0])]).__name__
            raise _refusal(name, stack[depth], f"transforms the {changed[0]}s of {learner}")
        removed.add(depth)
    return Removals(frozenset(removed), frozenset(bonuses - removed))
