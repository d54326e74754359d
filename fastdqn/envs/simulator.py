"""Steps a traced task from Python, one call for the whole batch."""

import ctypes
import functools

import numpy as np
import torch

from ..kernels import VECTOR, round_up
from ..kernels.llvm.elementwise import compile_formula
from ..kernels.tracing.formula import INDEX, NUMBER, Formula, Group, trace
from ..kernels.tracing.symbol import Value
from ..rules.layout import Fields, Layout
from ..rules.random import Random, Stream
from .task import Step, Task


def _layouts(task: Task) -> tuple[Layout, Layout]:
    """What a simulator keeps for each environment, and what a step reports."""
    size = task.observations
    flags = ("reward", "terminated", "truncated", "success")
    return Layout("age", "score", state=task.state_size), Layout(
        *flags, observation=size, following=size
    )


@functools.lru_cache(maxsize=32)
def _formula(task: Task, pitch: int) -> Formula:
    """Step number `steps`. Step -1 only starts the episodes."""
    kept, reported = _layouts(task)

    def simulate(*groups: list[Value]) -> list[Value]:
        (seed,), (steps,), (index,), (action,), rows = groups
        episode = kept.unpack(rows)
        outcome = task.step(episode, action, Random(seed, Stream.NOISE, steps, index), Fields())
        fresh = task.reset(Random(seed, Stream.RESET, steps + 1, index), Fields())
        ended = outcome.terminated | outcome.truncated | (steps < 0)
        going = [episode.age + 1, episode.score + outcome.reward, *outcome.state]
        rows = [torch.where(ended, a, b) for a, b in zip([0.0, 0.0, *fresh], going, strict=True)]
        report = Fields(
            **outcome._asdict() | {"success": ended & outcome.success},
            observation=task.observe(outcome.state),
            following=task.observe(kept.unpack(rows).state),
        )
        return [rows, reported.pack(report)]

    inputs = [NUMBER, NUMBER, INDEX, Group(), kept.group(pitch=pitch)]
    return trace("simulate", simulate, inputs, [inputs[-1], reported.group(pitch=pitch)])


class CompiledSimulator:
    """Its first episodes are the very ones that evaluation plays with the same seed."""

    def __init__(self, task: Task, count: int, seed: int) -> None:
        self._kept, self._reported = _layouts(task)
        self._count, self._seed, self._steps = count, seed, -1
        self._pitch = round_up(count, VECTOR)
        self._rows = np.zeros((self._kept.size, self._pitch), np.float32)
        self._actions = np.zeros(self._pitch, np.float32)
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 8)
        self._simulate = signature(compile_formula(_formula(task, self._pitch)))

    @property
    def state(self) -> np.ndarray:
        """A writable view of the states, `[state_size, count]`."""
        return self._kept.unpack(self._rows[:, : self._count]).state

    def reset(self) -> np.ndarray:
        self._steps = -1
        return self.step(np.zeros(self._count)).following

    def step(self, actions: np.ndarray) -> Step:
        self._actions[: self._count] = actions
        report = np.empty((self._reported.size, self._pitch), np.float32)
        rows = self._rows.ctypes.data
        inputs = self._seed, self._steps, 0, self._actions.ctypes.data, rows
        self._simulate(self._count, *inputs, rows, report.ctypes.data)
        self._steps += 1
        out = self._reported.unpack(report[:, : self._count])
        flags = out.terminated > 0, out.truncated > 0, out.success > 0
        return Step(out.observation.T, out.reward, *flags, out.following.T)

    def close(self) -> None:
        pass
