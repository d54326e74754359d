"""The one interface to every kind of environment: a `Task`, and the `Simulator`s that it makes."""

import abc
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastdqn.envs.faults import Faults
from fastdqn.envs.frames import FrameFormat
from fastdqn.envs.random import Random, derive_seed
from fastdqn.kernels.pictures import Picture
from fastdqn.kernels.tracing.layout import Fields, Layout
from fastdqn.kernels.tracing.symbol import Value

MOST_STEPS = 2**24  # `elapsed_steps` is a float32


class StepResult(NamedTuple):
    """The result of `Task.step`, as symbols. `success` only counts if the episode ends here."""

    state: Sequence[Value]
    reward: Value
    terminated: Value
    truncated: Value
    success: Value
    idle: Value = None  # see `BatchStep`

    @property
    def ended(self) -> Value:
        """Whether the episode terminated or was truncated."""
        return self.terminated | self.truncated


class BatchStep(NamedTuple):
    """The result of `Simulator.step`. Observations are `[count, size]`, the rest `[count]`."""

    next_obs: np.ndarray  # the episode's own, also at its end
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray
    autoreset_obs: np.ndarray  # to act on next: `next_obs`, or a new episode's first after an end
    episode_return: np.ndarray  # float64: the episode's rewards so far, this step's included
    next_mask: np.ndarray | None = None  # the legal actions at `next_obs`; may be empty at an end
    idle: np.ndarray | None = None  # where no step was taken, and `autoreset_obs` begins an episode


class Simulator(abc.ABC):
    """A batch of environments, stepped from Python. An episode that ends restarts at once.

    Or it restarts in the next step, which is then `idle`: no reward, no end, its action unused.
    """

    mask: np.ndarray | None = None
    """If the task is `masked`: the legal actions to take next, as `[count, actions]` booleans."""

    @abc.abstractmethod
    def reset(self) -> np.ndarray:
        """Start every environment, and return the observations, `[count, size]`."""

    @abc.abstractmethod
    def step(self, actions: np.ndarray) -> BatchStep:
        """Take one action, counted from 0, in each environment; -1 where the step is not used."""

    def send(self, actions: np.ndarray) -> None:
        """Begin a `step`, which may go on in the background until `receive`."""
        self._sent = actions

    def receive(self) -> BatchStep:
        """Finish the step that `send` began."""
        return self.step(self._sent)

    @abc.abstractmethod
    def render(self, envs: range) -> list[np.ndarray]:
        """RGB pictures of `envs` after their last used step, before any autoreset.

        There is one for each, or one of them all. The task must come from `Task.renderable`.
        """

    def use_for_training(self) -> None:  # noqa: B027
        """Switch from evaluation to training. Call it before the first `reset`."""

    @contextlib.contextmanager
    def running(self) -> Iterator[bool]:
        """Surrounds `reset` and `step` in training. Yields True if the episodes need a `reset`."""
        yield False

    def close(self) -> None:  # noqa: B027
        """Free whatever the environments hold."""


class Task(abc.ABC):
    """An environment with its parameters fixed. The defaults are those of a traced one.

    `reset`, `step`, `observe` and `measure` are traced into formulas; the rest is plain Python.
    """

    name: str
    actions: int
    first_action = 0  # the environment's own number for action 0
    action_space: dict[str, Any] | None = None  # see `policy.actions`; None for `Discrete`
    masked = False  # whether only some actions are legal
    mask_start: int | None = None  # where the mask lies in the flat observation, if it is there
    observations: int  # the size of a flattened observation
    state_size: int
    residuals = 0  # how many of the state's last rows only keep its whole numbers exact
    max_steps: int | None
    threshold: float | None
    has_success: bool
    bounds: np.ndarray  # [observations, 2], infinite where unknown
    space: dict[str, Any] | None = None  # see `spaces`; None for a flat vector
    picture: Picture | None = None  # the part of the flat observation that can be convolved
    looks_like_picture = False  # whether it is by default
    observation_names: Sequence[str] = ()  # empty if the environment gives none
    action_names: Sequence[str] = ()
    statistics: tuple[str, ...] = ()  # the names of what `measure` returns
    parameters: Mapping[str, Any] = {}  # all of them, given or not; a range is a (low, high)
    notes: tuple[str, ...] = ()  # lines for the user, on how the environment was adapted
    data_digests: Sequence[str] = ()  # of a held-out task; all change if its data does
    faults = Faults()  # the checks in a user's traced code

    kind = "traced"  # how it is stepped; presets are looked up by this name
    is_gymnasium = False  # whether the user wrote it for Gymnasium, however it is stepped
    thread_safe = True  # whether several runs may step it at once, in one process
    cpu_only = ""  # what to call it in a message, if a GPU is no use to it
    compile_seconds = 0.0  # that making the task has spent on its own code
    hosted = False  # whether a `Simulator` steps it in training, and not the backend
    device = "cpu"  # where that simulator keeps its observations
    host_step = Layout()  # what the traced methods then read of its `BatchStep`

    eval_episodes = 1000  # how many `evaluate` plays by default
    eval_batch = 16384  # the most episodes that are played together
    lockstep = False  # whether all of a batch step on until its last episode has ended
    smallest_batch = 1  # a simulator of fewer environments steps this many all the same
    holds_singles = True  # whether each environment of a batch is an object that has to be made
    scaling_batches: tuple[int, ...] = (128,)  # the sizes of the simulators that measure scales
    most_rendered = 64  # environments in one frame of a video

    @property
    def is_compiled(self) -> bool:
        """Whether it is a Gymnasium class that machine code steps."""
        return self.kind == "compiled"

    @property
    def frame_format(self) -> FrameFormat | None:
        """How a hosted task's observations are stored. Its `state` is the number of a frame."""
        return None

    @abc.abstractmethod
    def reset(self, rng: Random, host_step: Fields) -> Sequence[Value]:
        """The first state of an episode."""

    @abc.abstractmethod
    def step(self, episode: Fields, action: Value, rng: Random, host_step: Fields) -> StepResult:
        """One step from `episode`, which has the fields of `episode.layout`."""

    def observe(self, state: Sequence[Value]) -> Sequence[Value]:
        """The flat observation of a state."""
        return state

    def measure(self, state: Sequence[Value]) -> Sequence[Value]:
        """The value of each of `statistics` in a state."""
        return []

    def legal(self, state: Sequence[Value]) -> Sequence[Value]:
        """For each action, whether it is legal in a state. Only for a traced, `masked` task."""
        raise NotImplementedError

    @abc.abstractmethod
    def simulator(self, count: int, seed: int) -> Simulator:
        """`count` environments to step from Python."""

    def reserve(self, num_envs: int, workers: int | None = None) -> None:  # noqa: B027
        """Get ready to train `num_envs` copies in `workers` processes, or raise a `ConfigError`."""

    def expect_training(self, steps: int, learner_seconds: float) -> None:  # noqa: B027
        """Say how long the run is, and about what its updates take for one step of all copies."""

    def most_at_once(self, wanted: int) -> int:
        """How many environments may be open together, up to `wanted`."""
        return wanted

    def batches(self, episodes: int, seed: int) -> Iterator[tuple[int, int]]:
        """The (count, seed) of each batch in which `episodes` episodes are played."""
        for first in range(0, episodes, self.eval_batch):
            yield min(self.eval_batch, episodes - first), derive_seed(seed, first)

    def renderable(self) -> "Task":
        """The same task, with simulators that can `render`. Raises a `ConfigError` if none can."""
        return self

    def draw(self, states: np.ndarray) -> np.ndarray:
        """One RGB picture of `[state_size, count]` states, for a task that a backend steps."""
        raise NotImplementedError(f"only a simulator can render {self.name}")

    def grid_width(self) -> int | None:
        """The number of columns, if the environment is a grid world that declares it."""
        return None

    @contextlib.contextmanager
    def in_python(self) -> Iterator["Task"]:
        """The task that gives the final score: the user's own class, if this one is compiled."""
        yield self

    @contextlib.contextmanager
    def audited(self, env_steps: int) -> Iterator["Task | None"]:
        """A task for one episode that is compared with the user's own class, if one is due.

        A difference raises a `TrainingError`, which says that training was at `env_steps`.
        """
        yield None

    def follow_variables(self) -> list[str]:
        """Compile again if the user's program has changed variables; returns their names."""
        return []

    def verify(self) -> None:  # noqa: B027
        """Raise a `ConfigError` if compiled steps differ from the user's code. It runs once."""

    def source_digest(self) -> str:
        """A digest of the user's code, by which resuming notices an edit."""
        return ""

    def set_limits(self, max_steps: int | None, usual: int | None, threshold: float | None) -> None:
        """Set the time limit to `max_steps`, or else to the environment's `usual` one.

        A shorter limit drops `threshold`, since an episode might meet it merely by being cut off.
        """
        self.max_steps = max_steps or usual
        cut_short = max_steps is not None and usual is not None and max_steps < usual
        self.threshold = None if cut_short or threshold is None else float(threshold)

    def meets_threshold(self, score: Value) -> Value:
        """Whether a return counts as a success, for an environment with no test of its own."""
        return False if self.threshold is None else score >= self.threshold
