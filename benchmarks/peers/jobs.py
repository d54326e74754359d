"""What each job asks of a peer, and how it is timed. Imports only the standard library."""

import dataclasses
import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

Result = dict[str, Any]

STARTED = time.perf_counter()  # before any peer is imported
STEP_SECONDS = 0.3
THRESHOLDS = {
    "MountainCar-v0": -110.0,
    "CartPole-v1": 475.0,
    "Acrobot-v1": -100.0,
    "LunarLander-v3": 200.0,
    "fastdqn/Flyer-v0": 0.99,
}


class UnsupportedError(Exception):
    """The peer is installed, but cannot do what was asked."""


@dataclasses.dataclass(frozen=True)
class Shape:
    """The sizes that decide what a step of training costs."""

    num_envs: int = 4096
    batch_size: int = 256
    updates_per_step: float = 8  # per step of all environments: n, or 1/n
    hidden: Sequence[int] = (64, 64)
    buffer_size: int = 1 << 20

    @property
    def cycle(self) -> tuple[int, int]:
        """Steps of all environments, and the updates that follow them."""
        steps = max(1, round(1 / self.updates_per_step))
        updates = round(steps * self.updates_per_step)
        if not math.isclose(updates / steps, self.updates_per_step, rel_tol=1e-3):
            raise UnsupportedError(f"updates_per_step {self.updates_per_step} is not n or 1/n")
        return steps, updates

    @property
    def cycle_steps(self) -> int:
        """Environment steps in one cycle."""
        return self.cycle[0] * self.num_envs


@dataclasses.dataclass(frozen=True)
class Work(Shape):
    """Equal work for `throughput`: Double DQN on MountainCar with one-step returns."""

    seconds: float = 1.5


@dataclasses.dataclass(frozen=True)
class Goal:
    """What `solve` trains for. A run also ends where its settings say that it does."""

    env: str = "MountainCar-v0"
    seed: int = 0
    limit: float = 300.0  # training seconds
    threshold: float | None = None  # default: THRESHOLDS[env]
    eval_episodes: int = 20  # of each check against the threshold
    final_episodes: int = 100
    stop: bool = True  # at the threshold; if false, train on for the final return


def thread_counts() -> list[int]:
    """Return the thread counts to try for a peer that has that setting."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return sorted({min(count, cores or 1) for count in (1, 2, 4, 16)})


def rate(advance: Callable[[int], object], seconds: float) -> float:
    """Return iterations per second, where `advance(n)` runs n of them and waits for the last.

    The first call, which may compile, is not timed. The figure comes from one call that lasts at
    least two thirds of `seconds`; shorter ones only find its length.
    """
    advance(1)
    count = 1
    while True:
        began = time.perf_counter()
        advance(count)
        elapsed = time.perf_counter() - began
        if elapsed >= seconds * 2 / 3:
            return count / elapsed
        count = math.ceil(count * (seconds / elapsed if elapsed > seconds / 20 else 4))


class Race:
    """The clock of a `solve` run. It starts when made, and stands still during evaluations."""

    def __init__(
        self, goal: Goal, evaluate: Callable[[int, int], float], compile_seconds: float = 0.0
    ) -> None:
        """`evaluate(episodes, seed)` is the current greedy policy's mean return."""
        self.goal, self.evaluate, self.compile_seconds = goal, evaluate, compile_seconds
        self.threshold = THRESHOLDS[goal.env] if goal.threshold is None else goal.threshold
        self.curve: list[tuple[float, int, float]] = []  # training seconds, steps, return
        self.eval_seconds = 0.0
        self.began = time.perf_counter()

    def check(self, steps: int) -> bool:
        """Evaluate after `steps` environment steps, and return whether the run is over."""
        paused = time.perf_counter()
        seconds = paused - self.began - self.eval_seconds
        score = self._score(self.goal.eval_episodes)
        self.curve.append((seconds, steps, score))
        self.eval_seconds += time.perf_counter() - paused
        return seconds >= self.goal.limit or (self.goal.stop and score >= self.threshold)

    def result(self) -> Result:
        """Score the final policy on fresh episodes. An unsolved run has null `solve_*` fields."""
        passed = [
            (seconds, steps)
            for seconds, steps, score in self.curve
            if score >= self.threshold and seconds <= self.goal.limit
        ]
        solve_seconds, solve_steps = passed[0] if passed else (None, None)
        return {
            "env": self.goal.env,
            "seed": self.goal.seed,
            "threshold": self.threshold,
            "solve_seconds": solve_seconds,
            "solve_steps": solve_steps,
            "train_seconds": self.curve[-1][0],
            "env_steps": self.curve[-1][1],
            "final_return": self._score(self.goal.final_episodes),
            "startup_seconds": self.began - STARTED - self.compile_seconds,
            "compile_seconds": self.compile_seconds,
            "eval_seconds": self.eval_seconds,
            "curve": self.curve,
        }

    def _score(self, episodes: int) -> float:
        # Gymnasium seeds its i-th environment with seed + i, so leave room between evaluations.
        return self.evaluate(episodes, self.goal.seed + 10_000 * (len(self.curve) + 1))
