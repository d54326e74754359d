"""Finds the wrappers that learn statistics, which a saved policy could not take along.

Each copy of such a wrapper learns its own, so evaluation would see other numbers than training.
fastdqn scales observations and rewards itself, so it takes them out of the stack.
"""

import contextlib
import functools
import warnings
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import (
    NormalizeObservation,
    NormalizeReward,
    TransformObservation,
    TransformReward,
)

from fastdqn.envs.python.attributes import attributes, layers
from fastdqn.envs.python.wrapper_probe import CHANNELS, PROBE_STEPS, Passage, Reset, drifts, record
from fastdqn.errors import ConfigError

LINEAR = 0.97
"""A wrapper whose outputs correlate with its inputs by more than this only standardizes them."""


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


def _refusal(name: str, wrapper: Any, problem: str) -> ConfigError:
    return UnremovableError(
        f"{name}: the wrapper {type(wrapper).__name__} {problem}, so a saved policy and its score "
        "would not hold for a fresh copy. Leave out the normalizing, since fastdqn scales "
        "observations and rewards itself; or normalize with fixed numbers"
    )


def is_stock(layer: Any) -> bool:
    """Whether a wrapper is one of Gymnasium's own."""
    return type(layer).__module__.startswith("gymnasium.")


def _is_learning(layer: Any) -> bool:
    """Whether this is one of Gymnasium's normalizers, and has not been frozen."""
    return isinstance(layer, NormalizeObservation | NormalizeReward) and layer.update_running_mean


class _Search:
    """Finds what to take out of one stack, by stepping it."""

    def __init__(self, name: str, env: gymnasium.Env[Any, Any], reset: Reset) -> None:
        self._name, self._stack = name, layers(env)
        self._record = functools.partial(record, env, reset, [])
        self.bonuses: set[int] = set()
        self.learners = {  # the channels that each normalizes
            depth: {"reward" if isinstance(layer, NormalizeReward) else "observation"}
            for depth, layer in enumerate(self._stack)
            if _is_learning(layer)
        }

    def _normalized(self, depth: int) -> list[str]:
        """The channels that have been normalized by the time that they leave this depth."""
        below = [channels for at, channels in self.learners.items() if at <= depth]
        return [channel for channel in CHANNELS if any(channel in one for one in below)]

    def find_custom_learners(self) -> None:
        """Add to `learners` and `bonuses` the user's wrappers whose outputs drift."""
        suspects = [
            depth
            for depth, layer in enumerate(self._stack)
            if depth and depth not in self.learners
            if not is_stock(layer) or type(layer) in (TransformObservation, TransformReward)
        ]
        if not suspects:
            return
        # Rewards may be rare, so wrappers get made-up ones.
        runs = [self._record(lambda n: ["reward", *self._normalized(n)], 0) for _ in range(3)]
        for depth in suspects:
            for channel, other in (CHANNELS, CHANNELS[::-1]):
                if drifts(passages := [run[depth, channel].head() for run in runs]):
                    self._classify(depth, channel, passages, runs[-1][depth, other])

    def _classify(self, depth: int, channel: str, runs: list[Passage], other: Passage) -> None:
        first, last, half = runs[0], runs[-1], PROBE_STEPS // 2
        alone = other.is_unchanged() or other.correlation() > LINEAR
        rescales = channel == "observation" or abs(last.outputs.std() / last.inputs.std() - 1) > 0.3
        if alone and rescales and last.correlation() > LINEAR and not last.keeps_values(channel):
            self.learners.setdefault(depth, set()).add(channel)
        elif np.allclose(first.outputs[half:], last.outputs[half:], 1e-3, 1e-6):
            return  # a short memory, such as frames from the last episode
        elif channel == "reward" and last.correlation() < 0.5:
            return  # it defines the reward
        elif channel == "reward" and (other.is_unchanged() or depth in self.learners):
            self.bonuses.add(depth)
        elif not last.keeps_values(channel):
            problem = f"carries statistics of {channel}s between episodes"
            raise _refusal(self._name, self._stack[depth], problem)

    def clippers(self) -> set[int]:
        """The wrappers that clip or rescale normalized values, and so go with the normalizers."""
        above = [
            n for n in range(len(self._stack)) if n not in self.learners and self._normalized(n)
        ]
        passages, found = self._record(self._normalized, 4) if above else {}, set()
        for depth in above:
            changed = [c for c in self._normalized(depth) if not passages[depth, c].keeps_values(c)]
            if changed and not all(
                passages[depth, c].squashes() if c in changed else passages[depth, c].is_unchanged()
                for c in CHANNELS
            ):
                learner = next(n for n in sorted(self.learners) if changed[0] in self.learners[n])
                problem = f"transforms the {changed[0]}s of {type(self._stack[learner]).__name__}"
                raise _refusal(self._name, self._stack[depth], problem)
            found.update([depth] if changed else [])
        return found


@contextlib.contextmanager
def _probing() -> Iterator[None]:
    """An environment's own errors are for a simulator to report; and test values may cause some."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except UnremovableError:
        raise
    except Exception:
        return


def find(name: str, env: gymnasium.Env[Any, Any], reset: Reset) -> Removals:
    """The wrappers to take out, found by stepping `env`. Raises if that would not be enough."""
    for path, owner, _ in attributes(env):
        if len(path) > 2 and _is_learning(owner):
            raise _refusal(name, owner, f"learns statistics inside the attribute `{path[1]}`")
    search, clippers = _Search(name, env, reset), set()
    with _probing():
        search.find_custom_learners()
    with _probing():
        clippers = search.clippers()
    always = frozenset(search.learners) | clippers
    return Removals(always, frozenset(search.bonuses) - always)
