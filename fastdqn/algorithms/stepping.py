"""One step of an episode as training and evaluation take it: with network inputs, and faults."""

import dataclasses
from collections.abc import Sequence

from fastdqn.algorithms.action_values import NO_ACTION
from fastdqn.envs import episode
from fastdqn.envs.faults import NO_LEGAL_ACTION, NON_FINITE
from fastdqn.envs.packing import Packing
from fastdqn.envs.random import Random, Stream
from fastdqn.envs.shaping import Shaping
from fastdqn.envs.task import StepResult, Task
from fastdqn.kernels.dtypes import FLOAT32
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.tracing import checks
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.kernels.tracing.symbol import Value, cast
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
    if fault == NO_LEGAL_ACTION:
        return f"{task.name} had no legal action before its episode's end {when}"
    if fault < 0 and shaping:
        return f"shaping {shaping.name}, {when}: {shaping.faults.message(fault)}"
    return f"{task.name}, {when}: {task.faults.message(fault)}"


@dataclasses.dataclass(frozen=True)
class Stepper:
    """The episodes of `task`, for a network or, with a `grid` of cells, for a Q-table.

    Their fields are those of `envs.episode`, with the task's `statistics` and the observation as it
    is `encoded` for the replay: the network's inputs and the packed mask, or a hosted task's number
    of a frame. With a `history`, `earlier` holds the observations before it, encoded likewise, and
    then the actions that followed them. A fault is a number from `envs.faults`, or 0.
    """

    task: Task
    grid: tuple[int, ...] = ()
    history: int = 1

    @property
    def encoded(self) -> int:
        """The length of that field."""
        inputs = 1 if self.grid else self.task.observations
        return 1 if self.task.hosted else inputs + self._mask.words

    @property
    def fields(self) -> dict[str, int | None]:
        """Those to keep between steps."""
        earlier = {"earlier": (self.history - 1) * (self.encoded + 1)} if self.history > 1 else {}
        return {"encoded": self.encoded, **episode.layout(self.task), **earlier}

    @property
    def _mask(self) -> Packing:
        """That which formulas compute. A simulator on the host checks and stores its own."""
        return Packing(self.task.actions if self.task.masked and not self.task.hosted else 0)

    def inputs(self, _counters: Fields, settings: Fields, obs: Sequence[Value]) -> list[Value]:
        """The network's inputs for a flat observation."""
        values = list(map(encoding.scaled, obs, settings.center, settings.scale))
        return [encoding.cell(values, self.grid)] if self.grid else values

    def _complete(
        self, settings: Fields, now: Fields, result: StepResult | None, with_statistics: bool
    ) -> Value:
        """Add the fields that follow from the state, and return any fault of its mask."""
        now.statistics = self.task.measure(now.state) if with_statistics else []
        now.encoded = now.state if self.task.hosted else self.inputs(Fields(), settings, now.obs)
        if not self._mask.count:
            return 0.0
        with checks.recording() as made:
            legal = [cast(allowed, FLOAT32) for allowed in self.task.legal(now.state)]
        checks.pass_on(made, result and ~result.terminated)
        now.encoded += (mask := self._mask.pack(legal))
        has_any: Value = sum(mask) > 0
        return torch.where(
            has_any | (result.ended if result else False), 0.0, float(NO_LEGAL_ACTION)
        )

    def begin(
        self, counters: Fields, settings: Fields, lane: Value, step: Value, host_step: Fields
    ) -> Fields:
        """A new episode at this `step`. A fault is kept as minus its `elapsed_steps`."""
        with checks.recording() as made:
            new = episode.begin(
                self.task, Random(counters.seed, Stream.RESET, step, lane), host_step
            )
            fault = self._complete(settings, new, None, with_statistics=True)
        new.elapsed_steps = 0.0 - self.task.faults.first(made, fault)
        new.earlier = [*new.encoded] * (self.history - 1) + [NO_ACTION] * (self.history - 1)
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
            fault = self._complete(settings, after, result, with_statistics)
        if self.history > 1:
            seen, taken = before.earlier[: 1 - self.history], before.earlier[1 - self.history :]
            after.earlier = [*seen[self.encoded :], *before.encoded, *taken[1:], action]
        if not self.task.faults and not self._mask.count:
            return after, result, None
        began_with, fault = -before.elapsed_steps, self.task.faults.first(made, fault)
        return after, result, torch.where(began_with > 0, began_with, fault)
