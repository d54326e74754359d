"""Steps a traced task from Python, one call for the whole batch."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from fastdqn.envs import compensated
from fastdqn.envs.random import Random, Stream
from fastdqn.envs.task import BatchStep, Task
from fastdqn.errors import TrainingError
from fastdqn.kernels import VECTOR, round_up
from fastdqn.kernels.torch_defaults import pinned
from fastdqn.kernels.tracing import checks
from fastdqn.kernels.tracing.formula import INDEX, Argument, Formula, trace
from fastdqn.kernels.tracing.layout import Fields, Layout, changed
from fastdqn.kernels.tracing.source import to_torch
from fastdqn.kernels.tracing.symbol import Value

STARTING = -1
"""The number of the step that only starts the episodes."""


def _layouts(task: Task, mode: AutoresetMode) -> tuple[Layout, Layout]:
    """What a simulator keeps for each environment, and what a step reports."""
    kept = Layout("elapsed_steps", "score", "score_error", "over", state=task.state_size)
    size = task.observations
    names = ("reward", "terminated", "truncated", *["fault"] * bool(task.faults))
    if mode != AutoresetMode.SAME_STEP:
        return kept, Layout(*names, following=size)
    return kept, Layout(*names, "success", following=size, observation=size)


@functools.lru_cache(maxsize=32)
def _formula(task: Task, mode: AutoresetMode, pitch: int) -> Formula:
    """From the clock (seed, step), the actions and the kept rows to the next ones and a report."""
    kept, reported = _layouts(task, mode)

    def simulate(*groups: list[Value]) -> list[Value]:
        (seed, steps), (index,), (action,), rows = groups
        episode = kept.unpack(rows)
        with checks.recording() as stepping:
            rng = Random(seed, Stream.NOISE, steps, index)
            outcome = task.step(episode, action.int().clamp(min=0), rng, Fields())
            observation = task.observe(outcome.state)
        with checks.recording() as resetting:
            fresh = task.reset(Random(seed, Stream.RESET, steps + 1, index), Fields())
        ended, restart = outcome.terminated | outcome.truncated, steps == STARTING
        report = changed(Fields(**outcome._asdict()), success=ended & outcome.success)
        used, over = action >= 0, ended
        stepped = used & ~restart & ((episode.over == 0) | (mode == AutoresetMode.SAME_STEP))
        if mode == AutoresetMode.DISABLED:
            over = outcome.terminated | (episode.over > 0)
        elif mode == AutoresetMode.SAME_STEP:
            restart = restart | ended
        elif mode == AutoresetMode.NEXT_STEP:
            restart = restart | (episode.over > 0)
            for name in ("reward", "terminated", "truncated"):
                setattr(report, name, torch.where(restart, 0.0, getattr(report, name)))
        score = compensated.add(episode.score, episode.score_error, outcome.reward)
        going = [episode.elapsed_steps + 1, *score, over, *outcome.state]
        first = [0.0, 0.0, 0.0, 0.0, *fresh]
        rows = [torch.where(restart, a, b) for a, b in zip(first, going, strict=True)]
        report.observation = observation
        with checks.recording() as observing:
            report.following = task.observe(kept.unpack(rows).state)
        with checks.recording() as made:
            checks.pass_on(stepping, stepped)
            checks.pass_on(resetting + observing, used & restart)
        report.fault = task.faults.first(made)
        return [[seed, steps + 1], rows, reported.pack(report)]

    clock, rows = Argument(2, torch.int64, "uniform"), kept.argument(pitch=pitch)
    inputs = [clock, INDEX, Argument(dtype=torch.int64), rows]
    return trace("simulate", simulate, inputs, [clock, rows, reported.argument(pitch=pitch)])


def _raise_fault(task: Task, report: Fields) -> None:
    if task.faults and report.fault.any():
        number = float(report.fault[report.fault != 0][0])
        raise TrainingError(f"{task.name}: {task.faults.message(number)}")


def _bind(formula: Formula, count: int, arrays: tuple[np.ndarray, ...]) -> Callable[[], Any]:
    """One step on (clock, actions, rows, report): machine code, or torch's if LLVM cannot run."""
    clock, actions, rows, report = arrays
    try:
        from fastdqn.kernels.llvm.elementwise import compile_formula

        function = ctypes.CFUNCTYPE(None)(compile_formula(formula))
    except Exception:
        return functools.partial(_step_in_torch, formula, *map(torch.from_numpy, arrays))
    # All arguments are converted once: that is most of the cost of a call through ctypes.
    buffers = (actions, rows, clock, rows, report)
    numbers = (count, clock.ctypes.data, 0, *(array.ctypes.data for array in buffers))
    return functools.partial(function, *map(ctypes.c_int64, numbers))


@pinned()
def _step_in_torch(formula: Formula, *tensors: torch.Tensor) -> None:
    clock, actions, rows, report = tensors
    index = torch.arange(len(actions), dtype=torch.int32, device=clock.device)
    results = to_torch(formula, clock.device)(clock, [index], [actions], rows)
    targets = (clock, rows, report)
    stacked = [
        torch.stack([value.expand_as(target[0]) for value in group])
        for group, target in zip(results, targets, strict=True)
    ]
    for target, values in zip(targets, stacked, strict=True):
        target.copy_(values)


class CompiledSimulator:
    """Its first episodes are the very ones that evaluation plays with the same seed.

    The quickest use is to fill `actions`, call `advance()` and read `report`, whose fields are
    `[count]` or `[size, count]` and are overwritten by the next step. `step` returns copies.
    """

    def __init__(
        self, task: Task, count: int, seed: int, mode: AutoresetMode = AutoresetMode.SAME_STEP
    ) -> None:
        self.seed, self._made_with = seed, (task, count, seed, mode)
        kept, reported = _layouts(task, mode)
        pitch = round_up(count, VECTOR)
        self._clock, actions = np.zeros(2, np.int64), np.zeros(pitch, np.int64)
        rows, report = (np.zeros((layout.size, pitch), np.float32) for layout in (kept, reported))
        self.actions, self._rows = actions[:count], rows[:, :count]
        self.state: np.ndarray = kept.unpack(self._rows).state
        """A writable view of the states, `[state_size, count]`."""
        self.report = reported.unpack(report[:, :count])
        step = _bind(_formula(task, mode, pitch), count, (self._clock, actions, rows, report))
        fields = self.report

        def checked() -> None:
            step()
            _raise_fault(task, fields)

        self.advance = checked if task.faults else step

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy gets buffers of its own, since `advance` holds their addresses."""
        return type(self), self._made_with, (self.seed, self._clock, self._rows)

    def __setstate__(self, saved: tuple[int, np.ndarray, np.ndarray]) -> None:
        self.seed, self._clock[:], self._rows[:] = saved

    def reset(self) -> np.ndarray:
        self._clock[:], self.actions[:] = (self.seed, STARTING), 0
        self.advance()
        return self.report.following.copy().T

    def step(self, actions: np.ndarray) -> BatchStep:
        self.actions[:] = actions
        self.advance()
        out = self.report
        flags = out.terminated > 0, out.truncated > 0, out.success > 0
        return BatchStep(
            out.observation.copy().T, out.reward.copy(), *flags, out.following.copy().T
        )

    def close(self) -> None:
        pass


class TensorSimulator:
    """The same steps in torch operations, for a device that is not the CPU."""

    def __init__(self, task: Task, count: int, mode: AutoresetMode, device: torch.device) -> None:
        self._kept, self._reported = _layouts(task, mode)
        self._task, self._formula, self._device = task, _formula(task, mode, count), device
        self._index = torch.arange(count, dtype=torch.int32, device=device)
        self._rows = [torch.zeros(count, device=device)] * self._kept.size
        self._clock: Any = None

    @property
    def state(self) -> np.ndarray:
        """A copy of the states on the host, `[state_size, count]`."""
        rows = torch.broadcast_tensors(*self._kept.unpack(self._rows).state, self._index)[:-1]
        return torch.stack(rows).cpu().numpy()

    def start(self, seed: int) -> Fields:
        """Begin an episode in every environment."""
        self._clock = [torch.full((), value, device=self._device) for value in (seed, STARTING)]
        return self.advance(torch.zeros_like(self._index, dtype=torch.int64))

    def advance(self, actions: torch.Tensor) -> Fields:
        """Take the int64 `actions`. The report's tensors are new ones."""
        simulate = to_torch(self._formula, self._device)
        self._clock, rows, report = simulate(self._clock, [self._index], [actions], self._rows)
        self._rows = list(rows)
        fields = self._reported.unpack(torch.stack([row.expand_as(actions) for row in report]))
        _raise_fault(self._task, fields)
        return fields
