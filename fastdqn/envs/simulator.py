"""Steps a traced task from Python, one call for the whole batch."""

import ctypes
import functools
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from ..kernels import VECTOR, round_up
from ..kernels.llvm.elementwise import compile_formula
from ..kernels.tracing.formula import INDEX, Formula, Group, trace
from ..kernels.tracing.source import to_torch
from ..kernels.tracing.symbol import Value
from ..rules import compensated
from ..rules.layout import Fields, Layout, changed
from ..rules.random import Random, Stream
from .task import Step, Task

STARTING = -1
"""The number of the step that only starts the episodes."""


def _layouts(task: Task, mode: AutoresetMode) -> tuple[Layout, Layout]:
    """What a simulator keeps for each environment, and what a step reports."""
    kept = Layout("age", "score", "score_error", "over", state=task.state_size)
    size = task.observations
    if mode != AutoresetMode.SAME_STEP:
        return kept, Layout("reward", "terminated", "truncated", following=size)
    flags = ("terminated", "truncated", "success")
    return kept, Layout("reward", *flags, following=size, observation=size)


@functools.lru_cache(maxsize=32)
def _formula(task: Task, mode: AutoresetMode, pitch: int) -> Formula:
    """From the clock (seed, step), the actions and the kept rows to the next ones and a report."""
    kept, reported = _layouts(task, mode)

    def simulate(*groups: list[Value]) -> list[Value]:
        (seed, steps), (index,), (action,), rows = groups
        episode = kept.unpack(rows)
        outcome = task.step(episode, action, Random(seed, Stream.NOISE, steps, index), Fields())
        fresh = task.reset(Random(seed, Stream.RESET, steps + 1, index), Fields())
        ended, restart = outcome.terminated | outcome.truncated, steps == STARTING
        report = changed(Fields(**outcome._asdict()), success=ended & outcome.success)
        if mode == AutoresetMode.SAME_STEP:
            restart = restart | ended
        elif mode == AutoresetMode.NEXT_STEP:
            restart = restart | (episode.over > 0)
            for name in ("reward", "terminated", "truncated"):
                setattr(report, name, torch.where(restart, 0.0, getattr(report, name)))
        score = compensated.add(episode.score, episode.score_error, outcome.reward)
        going = [episode.age + 1, *score, ended, *outcome.state]
        first = [0.0, 0.0, 0.0, 0.0, *fresh]
        rows = [torch.where(restart, a, b) for a, b in zip(first, going, strict=True)]
        report.observation = task.observe(outcome.state)
        report.following = task.observe(kept.unpack(rows).state)
        return [[seed, steps + 1], rows, reported.pack(report)]

    clock, rows = Group(2, torch.int64, "uniform"), kept.group(pitch=pitch)
    inputs = [clock, INDEX, Group(dtype=torch.int64), rows]
    return trace("simulate", simulate, inputs, [clock, rows, reported.group(pitch=pitch)])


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

        # All arguments are converted once: that is most of the cost of a call through ctypes.
        buffers = (actions, rows, self._clock, rows, report)
        numbers = (count, self._clock.ctypes.data, 0, *(array.ctypes.data for array in buffers))
        function = ctypes.CFUNCTYPE(None)(compile_formula(_formula(task, mode, pitch)))
        self.advance = functools.partial(function, *map(ctypes.c_int64, numbers))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy gets buffers of its own, since `advance` holds their addresses."""
        return type(self), self._made_with, (self.seed, self._clock, self._rows)

    def __setstate__(self, saved: tuple[int, np.ndarray, np.ndarray]) -> None:
        self.seed, self._clock[:], self._rows[:] = saved

    def reset(self) -> np.ndarray:
        self._clock[:] = self.seed, STARTING
        self.advance()
        return self.report.following.copy().T

    def step(self, actions: np.ndarray) -> Step:
        self.actions[:] = actions
        self.advance()
        out = self.report
        flags = out.terminated > 0, out.truncated > 0, out.success > 0
        return Step(out.observation.copy().T, out.reward.copy(), *flags, out.following.copy().T)

    def close(self) -> None:
        pass


class TensorSimulator:
    """The same steps in torch operations, for a device that is not the CPU."""

    def __init__(self, task: Task, count: int, mode: AutoresetMode, device: torch.device) -> None:
        self._kept, self._reported = _layouts(task, mode)
        self._formula, self._device = _formula(task, mode, count), device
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
        return self._reported.unpack(torch.stack([row.expand_as(actions) for row in report]))
