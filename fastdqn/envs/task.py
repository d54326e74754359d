"""What training needs to know about an environment, wherever it runs."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastdqn.envs.faults import Faults
from fastdqn.envs.random import Random
from fastdqn.kernels.tracing.layout import Fields, Layout
from fastdqn.kernels.tracing.symbol import Value

MOST_STEPS = 2**24  # an episode's age is a float32


class StepResult(NamedTuple):
    """One step inside a formula. `success` only counts if the episode ends here."""

    state: Sequence[Value]
    reward: Value
    terminated: Value
    truncated: Value
    success: Value

    @property
    def ended(self) -> Value:
        """Whether the episode is over, either way."""
        return self.terminated | self.truncated


class BatchStep(NamedTuple):
    """One step of a batch of environments in Python. Observations are `[count, size]`."""

    observation: np.ndarray  # the episode's own, also at its end
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray
    following: np.ndarray  # the observation to act on next: a new episode's after an end


class Simulator(Protocol):
    """Environments that Python steps. Each starts a new episode as soon as one ends."""

    def reset(self) -> np.ndarray:
        """Start every environment, and return the observations."""

    def step(self, actions: np.ndarray) -> BatchStep:
        """Take one action, counted from 0, in each environment; -1 where the step is not used."""

    def close(self) -> None:
        """Free whatever the environments hold."""


class Task(abc.ABC):
    """An environment as the rules see it. Its methods, but for `simulator`, are traced."""

    name: str
    actions: int
    first_action = 0
    observations: int
    state_size: int
    max_steps: int | None
    threshold: float | None
    has_success: bool
    bounds: np.ndarray  # [observations, 2], infinite where unknown
    space: dict[str, Any] | None = None  # see `spaces`; None for a flat vector
    statistics: tuple[str, ...] = ()
    parameters: Mapping[str, Any] = {}  # all of them, given or not; a range is a (low, high)
    notes: tuple[str, ...] = ()  # lines for the user, on how the environment was adapted
    faults = Faults()  # the checks in a user's traced code
    kind = "traced"  # the name of its way of being stepped, by which presets are looked up
    thread_safe = True  # whether several runs may step it at once, in one process
    cpu_only = ""  # words for it, if a GPU is no use to it
    hosted = False  # whether Python must step it, and report through the inbox
    host_step = Layout()

    @abc.abstractmethod
    def reset(self, rng: Random, host_step: Fields) -> Sequence[Value]:
        """The first state of an episode."""

    @abc.abstractmethod
    def step(self, episode: Fields, action: Value, rng: Random, host_step: Fields) -> StepResult:
        """One step on from `episode.state`, which is `episode.age` steps and `episode.score` in."""

    @abc.abstractmethod
    def simulator(self, count: int, seed: int) -> Simulator:
        """`count` environments to step from Python."""

    def reserve(self, num_envs: int) -> None:  # noqa: B027
        """Get ready to train `num_envs` copies, or raise a `ConfigError`."""

    def verify(self) -> None:  # noqa: B027
        """Raise a `ConfigError` if compiled steps differ from the user's code. It runs once."""

    def source_digest(self) -> str:
        """A digest of the user's code, by which resuming notices an edit."""
        return ""

    def observe(self, state: Sequence[Value]) -> Sequence[Value]:
        """What the agent sees."""
        return state

    def measure(self, state: Sequence[Value]) -> Sequence[Value]:
        """The value of each of `statistics`."""
        return []

    def set_limits(self, max_steps: int | None, usual: int | None, threshold: float | None) -> None:
        """`threshold` is for episodes of `usual` length. Shorter ones might meet it by ending."""
        self.max_steps = max_steps or usual
        cut_short = max_steps is not None and usual is not None and max_steps < usual
        self.threshold = None if cut_short or threshold is None else float(threshold)

    def meets_threshold(self, score: Value) -> Value:
        """The measure of success for environments that have none of their own."""
        return False if self.threshold is None else score >= self.threshold
