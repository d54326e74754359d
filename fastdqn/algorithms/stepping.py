"""One step of an episode as training and evaluation take it: with network inputs, and faults."""

import dataclasses
from collections.abc import Sequence

import torch

from fastdqn.envs import episode
from fastdqn.envs.faults import NON_FINITE
from fastdqn.envs.random import Random, Stream
from fastdqn.envs.shaping import Shaping
from fastdqn.envs.task import StepResult, Task
from fastdqn.kernels.tracing import checks
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.kernels.tracing.symbol import Value
from fastdqn.policy import encoding


def non_finite(values: Sequence[Value]) -> Value:
    """The fault number `NON_FINITE` if any of `values` is, and otherwise 0."""
    finite: Value = sum(value * 0.0 for value in values) == 0  # NaN if any is infinite or NaN
    return torch.where(finite, 0.0, float(NON_FINITE))


def first_fault(fault: Value, later: Value) -> Value:
    """`fault`, unless it is 0."""
    return torch.where(fault == 0, later, fault)


def describe_fault(fault: float, when: str, task: Task, shaping: Shaping | None = None) -> str:
    """The message for a fault's number."""
    if fault == NON_FINITE:
        return f"{task.name} reached a non-finite state or reward {when}"
    if fault < 0 and shaping:
        return f"shaping {shaping.name}, {when}: {shaping.faults.message(fault)}"
    return f"{task.name}, {when}: {task.faults.message(fault)}"


@dataclasses.dataclass(frozen=True)
class Stepper:
    """The episodes of `task`, for a network or, with a `grid` of cells, for a Q-table.

    Their fields are those of `envs.episode`, with the network's `inputs` and the task's
    `statistics`. A fault is a number from `envs.faults`, or 0.
    """

    task: Task
    grid: tuple[int, ...] = ()

    @property
    def fields(self) -> dict[str, int | None]:
        """Those to keep between steps."""
        return {"inputs": 1 if self.grid else self.task.observations, **episode.layout(self.task)}

    def _complete(self, settings: Fields, now: Fields, with_statistics: bool) -> None:
        values = list(map(encoding.scaled, now.obs, settings.center, settings.scale))
        now.inputs = [encoding.cell(values, self.grid)] if self.grid else values
        now.statistics = self.task.measure(now.state) if with_statistics else []

    def begin(
        self, counters: Fields, settings: Fields, lane: Value, step: Value, host_step: Fields
    ) -> Fields:
        """A new episode at this `step`. A fault is kept as minus its `elapsed_steps`."""
        with checks.recording() as made:
            new = episode.begin(
                self.task, Random(counters.seed, Stream.RESET, step, lane), host_step
            )
            self._complete(settings, new, with_statistics=True)
        new.elapsed_steps = 0.0 - self.task.faults.first(made)
        return new

    def advance(
        self,
        settings: Fields,
        before: Fields,
        action: Value,
        rng: Random,
        host_step: Fields,
        with_statistics: bool,
    ) -> tuple[Fields, StepResult, Value]:
        """The episode after `action`, what the step gave, and the first check that failed."""
        with checks.recording() as made:
            after, result = episode.advance(self.task, before, action, rng, host_step)
            self._complete(settings, after, with_statistics)
        if not self.task.faults:
            return after, result, None
        began_with = -before.elapsed_steps
        return after, result, torch.where(began_with > 0, began_with, self.task.faults.first(made))
