"""Steps a stack of Gymnasium wrappers, and records what each does to observations and rewards."""

import contextlib
import copy
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from fastdqn.envs.python.attributes import replaced as replacing
from fastdqn.envs.python.attributes import wrapper_stack
from fastdqn.envs.python.masks import KEY, Walker, in_mapping
from fastdqn.policy import spaces

PROBE_STEPS = 100
SIGNALS = ("observation", "reward")

Reset = Callable[[gymnasium.Env[Any, Any]], Walker]
"""Resets an environment with the same seed, in all its generators, at every call."""


def numbers_in(value: Any) -> np.ndarray:
    """A copy of all the numbers in an observation. An inner wrapper's space may not describe it."""
    if isinstance(value, Mapping | tuple):
        parts = value.values() if isinstance(value, Mapping) else value
        return np.concatenate([[], *map(numbers_in, parts)])
    try:
        return np.zeros(0) if isinstance(value, str) else spaces.as_array(value).flatten()
    except (TypeError, ValueError):
        return np.zeros(0)


class _Recorder:
    """Records a wrapper's outputs, and passes on test values instead in the `replaced` signals."""

    def __init__(self, wrapper: Any, replaced: Collection[str], decades: int) -> None:
        self._replaced, self._decades, self._rng = replaced, decades, np.random.default_rng(0)
        self.given: dict[str, list[Any]] = {signal: [] for signal in SIGNALS}
        self.handed: dict[str, list[Any]] = {signal: [] for signal in SIGNALS}
        self._step, self._reset = wrapper.step, wrapper.reset
        self.script: list[Any] | None = None

    def _noise(self, shape: tuple[int, ...]) -> np.ndarray:
        sizes = 5 * 10 ** self._rng.uniform(-self._decades, self._decades, shape)
        return np.asarray(self._rng.normal(size=shape) * sizes, np.float32)

    def _observation(self, observation: Any) -> Any:
        if self.script is not None:
            if len(self.script) == (count := len(self.given["observation"])):
                self.script.append(copy.deepcopy(observation))
            mask, observation = in_mapping(observation), copy.deepcopy(self.script[count])
            if mask is not None:  # the true one, should this run have gone another way
                observation = {**observation, KEY: mask}
        self.given["observation"].append(row := numbers_in(observation))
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


class WrapperIO(NamedTuple):
    """What went into a wrapper and what came out, in one signal: each `[steps, values]`."""

    inputs: np.ndarray
    outputs: np.ndarray

    def head(self) -> "WrapperIO":
        """The first `PROBE_STEPS` steps, which every recording has."""
        return WrapperIO(self.inputs[:PROBE_STEPS], self.outputs[:PROBE_STEPS])

    def is_unchanged(self) -> bool:
        return self.inputs.shape == self.outputs.shape and np.allclose(*self)

    def keeps_values(self, signal: str) -> bool:
        """Whether it only sums rewards; or only stacks, picks or extends observations."""
        if signal == "reward":
            return bool(np.isclose(self.inputs.sum(), self.outputs.sum(), 1e-5, 1e-3))
        inputs, outputs = (np.append(values, 0).astype(np.float32) for values in self)
        return bool(np.isin(outputs, inputs).all() or np.isin(inputs, outputs).all())

    def squashes(self) -> bool:
        """Whether it clips or rescales each value, keeping its sign and the order of sizes."""
        if self.inputs.shape != self.outputs.shape:
            return False
        rising = np.diff(np.take_along_axis(self.outputs, self.inputs.argsort(0), 0), axis=0) >= 0
        return bool(rising.all() and (np.sign(self.inputs) == np.sign(self.outputs)).all())

    def correlation(self) -> float:
        """How closely a typical output is a rising linear function of its own input."""
        if self.inputs.shape != self.outputs.shape:
            return 0
        varying = np.ptp(self.inputs, axis=0) > 0
        x, y = (values[:, varying] - values[:, varying].mean(0) for values in self)
        fit = (x * y).sum(0) / np.sqrt((x * x).sum(0) * (y * y).sum(0) + 1e-300)
        return float(np.median(fit)) if fit.size else 0


def record(
    env: gymnasium.Env[Any, Any],
    reset: Reset,
    script: list[Any],
    replaced: Callable[[int], Any],
    decades: int,
) -> dict[tuple[int, str], WrapperIO]:
    """Each wrapper's inputs and outputs by (depth, signal), always for one seed and actions.

    The first call fills `script` with the unwrapped environment's observations, and later ones
    repeat those. The wrapper at each depth hands on test values in the signals `replaced(depth)`.
    Their sizes spread over `decades` powers of ten either way.
    """
    stack = wrapper_stack(env)
    recorders = [
        _Recorder(wrapper, replaced(depth), decades) for depth, wrapper in enumerate(stack)
    ]
    recorders[0].script = script
    with contextlib.ExitStack() as undo:
        for wrapper, recorder in zip(stack, recorders, strict=True):
            for name in ("step", "reset"):
                undo.enter_context(replacing(wrapper, name, getattr(recorder, name)))
        walker = reset(env)
        for number in np.random.default_rng(0).integers(walker.actions.count, size=PROBE_STEPS):
            walker.step(int(number))
    return {
        (depth, signal): WrapperIO(
            np.array(recorders[depth - 1].handed[signal]),
            np.array(recorders[depth].given[signal]),
        )
        for depth in range(1, len(stack))
        for signal in SIGNALS
    }


def drifts(runs: list[WrapperIO]) -> bool:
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
