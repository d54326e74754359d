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

from fastdqn.envs.python.attributes import attributes, is_stock, wrapper_stack
from fastdqn.envs.python.wrapper_probe import PROBE_STEPS, SIGNALS, Reset, WrapperIO, drifts, record
from fastdqn.errors import ConfigError

LINEAR = 0.97
"""A wrapper whose outputs correlate with its inputs by more than this only standardizes them."""


class UnremovableError(ConfigError):
    """A stack depends on learned statistics in a way that leaving wrappers out cannot mend."""


class Removals(NamedTuple):
    """The wrappers to leave out, by their depths in `wrapper_stack`."""

    always: frozenset[int] = frozenset()
    when_scoring: frozenset[int] = frozenset()


def without(env: gymnasium.Env[Any, Any], depths: Collection[int]) -> gymnasium.Env[Any, Any]:
    """`env` less the wrappers at `depths`. The others are relinked in place."""
    if not depths:
        return env
    env, *wrappers = (
        wrapper for depth, wrapper in enumerate(wrapper_stack(env)) if depth not in depths
    )
    for wrapper in wrappers:
        wrapper.env, env = env, wrapper
    return env


def _refusal(name: str, wrapper: Any, problem: str) -> ConfigError:
    return UnremovableError(
        f"{name}: the wrapper {type(wrapper).__name__} {problem}, so a saved policy and its score "
        "would not hold for a fresh copy. Leave out the normalizing, since fastdqn scales "
        "observations and rewards itself; or normalize with fixed numbers"
    )


def _is_learning(wrapper: Any) -> bool:
    """Whether this is one of Gymnasium's normalizers, and has not been frozen."""
    return (
        isinstance(wrapper, NormalizeObservation | NormalizeReward) and wrapper.update_running_mean
    )


class _Search:
    """Finds what to take out of one stack, by stepping it."""

    def __init__(self, name: str, env: gymnasium.Env[Any, Any], reset: Reset) -> None:
        self._name, self._stack = name, wrapper_stack(env)
        self._record = functools.partial(record, env, reset, [])
        self.bonuses: set[int] = set()
        self.normalizers = {  # the signals that each normalizes
            depth: {"reward" if isinstance(wrapper, NormalizeReward) else "observation"}
            for depth, wrapper in enumerate(self._stack)
            if _is_learning(wrapper)
        }

    def _normalized(self, depth: int) -> list[str]:
        """The signals that have been normalized by the time that they leave this depth."""
        below = [signals for at, signals in self.normalizers.items() if at <= depth]
        return [signal for signal in SIGNALS if any(signal in one for one in below)]

    def find_custom_normalizers(self) -> None:
        """Add to `normalizers` and `bonuses` the user's wrappers whose outputs drift."""
        suspects = [
            depth
            for depth, wrapper in enumerate(self._stack)
            if depth and depth not in self.normalizers
            if not is_stock(wrapper) or type(wrapper) in (TransformObservation, TransformReward)
        ]
        if not suspects:
            return
        # Rewards may be rare, so wrappers get made-up ones.
        runs = [self._record(lambda n: ["reward", *self._normalized(n)], 0) for _ in range(3)]
        for depth in suspects:
            for signal, other in (SIGNALS, SIGNALS[::-1]):
                if drifts(recordings := [run[depth, signal].head() for run in runs]):
                    self._classify(depth, signal, recordings, runs[-1][depth, other])

    def _classify(self, depth: int, signal: str, runs: list[WrapperIO], other: WrapperIO) -> None:
        first, last, half = runs[0], runs[-1], PROBE_STEPS // 2
        alone = other.is_unchanged() or other.correlation() > LINEAR
        rescales = signal == "observation" or abs(last.outputs.std() / last.inputs.std() - 1) > 0.3
        if alone and rescales and last.correlation() > LINEAR and not last.keeps_values(signal):
            self.normalizers.setdefault(depth, set()).add(signal)
        elif np.allclose(first.outputs[half:], last.outputs[half:], 1e-3, 1e-6):
            return  # a short memory, such as frames from the last episode
        elif signal == "reward" and last.correlation() < 0.5:
            return  # it defines the reward
        elif signal == "reward" and (other.is_unchanged() or depth in self.normalizers):
            self.bonuses.add(depth)
        elif not last.keeps_values(signal):
            problem = f"carries statistics of {signal}s between episodes"
            raise _refusal(self._name, self._stack[depth], problem)

    def clippers(self) -> set[int]:
        """The wrappers that clip or rescale normalized values, and so go with the normalizers."""
        above = [
            n for n in range(len(self._stack)) if n not in self.normalizers and self._normalized(n)
        ]
        recordings, found = self._record(self._normalized, 4) if above else {}, set()
        for depth in above:
            changed = [
                c for c in self._normalized(depth) if not recordings[depth, c].keeps_values(c)
            ]
            if changed and not all(
                recordings[depth, c].squashes()
                if c in changed
                else recordings[depth, c].is_unchanged()
                for c in SIGNALS
            ):
                normalizer = next(
                    n for n in sorted(self.normalizers) if changed[0] in self.normalizers[n]
                )
                problem = (
                    f"transforms the {changed[0]}s of {type(self._stack[normalizer]).__name__}"
                )
                raise _refusal(self._name, self._stack[depth], problem)
            found.update([depth] if changed else [])
        return found


@contextlib.contextmanager
def _probing() -> Iterator[None]:
    """Ignore the environment's errors: test values cause some, and a simulator reports the rest."""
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
        search.find_custom_normalizers()
    with _probing():
        clippers = search.clippers()
    always = frozenset(search.normalizers) | clippers
    return Removals(always, frozenset(search.bonuses) - always)
