"""Steps a traced task from Python, one call for the whole batch."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from fastdqn.envs import episode
from fastdqn.envs.random import Random, Stream
from fastdqn.envs.task import BatchStep, Simulator, Task
from fastdqn.errors import TrainingError
from fastdqn.kernels import VECTOR, round_up
from fastdqn.kernels.dtypes import FLOAT32, INT64
from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.kernels.torch_defaults import pinned
from fastdqn.kernels.tracing import checks
from fastdqn.kernels.tracing.formula import INDEX, Argument, Formula, trace
from fastdqn.kernels.tracing.layout import Fields, Layout, select
from fastdqn.kernels.tracing.source import to_torch
from fastdqn.kernels.tracing.symbol import Value, cast

STARTING = -1
"""The number of the step that only starts the episodes."""

Mode = AutoresetMode | None
"""One of Gymnasium's modes; or None, for same-step autoreset with all that a `Simulator` needs."""


def _layouts(task: Task, mode: Mode) -> tuple[Layout, Layout]:
    """The fields that are kept for each environment, and those that a step reports."""
    size = task.observations
    reported: dict[str, int | None] = dict.fromkeys(("reward", "terminated", "truncated"))
    reported["autoreset_obs"] = size
    if task.faults:
        reported["fault"] = None
    if mode in (None, AutoresetMode.SAME_STEP):
        reported["next_obs"] = size
    if task.masked:
        reported["mask"] = task.actions
        if "next_obs" in reported:
            reported["next_mask"] = task.actions
    if mode is None:
        reported |= {"success": None, "score": None, "score_error": None, "state": task.state_size}
    return Layout("over", **episode.layout(task)), Layout(**reported)


def _mask(task: Task, state: Sequence[Value], checked: Value) -> list[Value]:
    """1.0 for each legal action. The user's checks count only where `checked`."""
    with checks.recording() as made:
        mask = [cast(value, FLOAT32) for value in task.legal(state)]
    checks.pass_on(made, checked)
    return mask


@pinned()
def legal_in(task: Task, states: np.ndarray) -> np.ndarray:
    """The legal actions in `[state_size, count]` states, as `[count, actions]`.

    Their residuals may be left out.
    """
    states = np.pad(states, ((0, task.state_size - len(states)), (0, 0)))
    with checks.recording():
        groups = [Argument(task.state_size)], [Argument(task.actions)]
        formula = trace("legal", lambda state: [_mask(task, state, False)], *groups)
    (mask,) = to_torch(formula, torch.device("cpu"))(torch.tensor(states, dtype=torch.float32))
    return torch.stack([row.expand(states.shape[1]) for row in mask], 1).numpy() > 0


@functools.lru_cache(maxsize=32)
def _formula(task: Task, mode: Mode, pitch: int) -> Formula:
    """Maps (counters, index, actions, kept rows) to (counters, kept rows, report), a step later.

    The counters are the seed and the number of the step.
    """
    kept, reported = _layouts(task, mode)
    same_step = mode in (None, AutoresetMode.SAME_STEP)

    def simulate(*groups: list[Value]) -> list[Value]:
        (seed, steps), (index,), (action,), rows = groups
        before = kept.unpack(rows)
        with checks.recording() as stepping:
            rng = Random(seed, Stream.NOISE, steps, index)
            after, result = episode.advance(task, before, action.int().clamp(min=0), rng, Fields())
        with checks.recording() as resetting:
            first = episode.begin(task, Random(seed, Stream.RESET, steps + 1, index), Fields())
        report = Fields(**vars(after) | result._asdict(), next_obs=after.obs)
        report.success = result.ended & result.success
        used, restart, was_over = action >= 0, steps == STARTING, before.over > 0
        stepped = used & ~restart & (~was_over | same_step)
        first.over, after.over = 0.0, result.ended
        if same_step:
            restart = restart | result.ended
        elif mode == AutoresetMode.DISABLED:
            after.over = result.terminated | was_over
        else:
            restart = restart | was_over
            for name in ("reward", "terminated", "truncated"):
                setattr(report, name, torch.where(restart, 0.0, getattr(report, name)))
        rows = select(restart, kept.pack(first), kept.pack(after))
        with checks.recording():  # one `observe` is cheaper than two; both were checked above
            report.autoreset_obs = task.observe(kept.unpack(rows).state)
        with checks.recording() as made:
            checks.pass_on(stepping, stepped)
            if task.masked:
                report.next_mask = _mask(task, after.state, stepped & ~result.terminated)
                fresh = _mask(task, first.state, used & restart)
                report.mask = select(restart, fresh, report.next_mask)
            checks.pass_on(resetting, used & restart)
        report.fault = task.faults.first(made)
        return [[seed, steps + 1], rows, reported.pack(report)]

    counters, rows = Argument(2, INT64, "uniform"), kept.argument(pitch=pitch)
    inputs = [counters, INDEX, Argument(dtype=INT64), rows]
    return trace("simulate", simulate, inputs, [counters, rows, reported.argument(pitch=pitch)])


def _raise_fault(task: Task, report: Fields) -> None:
    if task.faults and report.fault.any():
        number = float(report.fault[report.fault != 0][0])
        raise TrainingError(f"{task.name}: {task.faults.message(number)}")


def _bind(formula: Formula, count: int, arrays: tuple[np.ndarray, ...]) -> Callable[[], Any]:
    """A function that steps `arrays` in place, as machine code or, if LLVM fails, in torch."""
    counters, actions, rows, report = arrays
    try:
        from fastdqn.kernels.llvm.elementwise import compile_formula

        function = ctypes.CFUNCTYPE(None)(compile_formula(formula))
    except Exception:
        return functools.partial(_step_in_torch, formula, *map(torch.from_numpy, arrays))
    # All arguments are converted once: that is most of the cost of a call through ctypes.
    buffers = (actions, rows, counters, rows, report)
    numbers = (count, counters.ctypes.data, 0, *(array.ctypes.data for array in buffers))
    tables = [table.entries.data_ptr() for table in formula.tables]
    bound = functools.partial(function, *map(ctypes.c_int64, (*numbers, *tables)))
    vars(bound)["tables"] = formula.tables  # which must live as long as their addresses
    return bound


@pinned()
def _step_in_torch(formula: Formula, *tensors: Tensor) -> None:
    counters, actions, rows, report = tensors
    index = torch.arange(len(actions), dtype=torch.int32, device=counters.device)
    results = to_torch(formula, counters.device)(counters, [index], [actions], rows)
    targets = (counters, rows, report)
    stacked = [
        torch.stack([value.expand_as(target[0]) for value in group])
        for group, target in zip(results, targets, strict=True)
    ]
    for target, values in zip(targets, stacked, strict=True):
        target.copy_(values)


class CompiledSimulator(Simulator):
    """Steps on the CPU. Its first episodes are the ones that evaluation plays with the same seed.

    With one of Gymnasium's modes, fill `actions`, call `advance()` and read `report` in place of
    `step`. Its fields are `[count]` or `[size, count]`, and are overwritten by the next step.
    """

    def __init__(self, task: Task, count: int, seed: int, mode: Mode = None) -> None:
        self._task, self.seed, self._made_with = task, seed, (task, count, seed, mode)
        kept, reported = _layouts(task, mode)
        pitch = round_up(count, VECTOR)
        self._counters, actions = np.zeros(2, np.int64), np.zeros(pitch, np.int64)
        rows, report = (np.zeros((layout.size, pitch), np.float32) for layout in (kept, reported))
        self.actions, self._rows = actions[:count], rows[:, :count]
        self.state: np.ndarray = kept.unpack(self._rows).state
        """A writable view of the states, `[state_size, count]`."""
        self._rendered_state = self.state.copy()
        self.report = reported.unpack(report[:, :count])
        step = _bind(_formula(task, mode, pitch), count, (self._counters, actions, rows, report))
        fields = self.report

        def checked() -> None:
            step()
            _raise_fault(task, fields)

        self.advance = checked if task.faults else step

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy gets buffers of its own, since `advance` holds their addresses."""
        return type(self), self._made_with, (self.seed, self._counters, self._rows)

    def __setstate__(self, saved: tuple[int, np.ndarray, np.ndarray]) -> None:
        self.seed, self._counters[:], self._rows[:] = saved

    def reset(self) -> np.ndarray:
        self._counters[:], self.actions[:] = (self.seed, STARTING), 0
        self.advance()
        self._rendered_state[:] = self.state
        if self._task.masked:
            self._read_mask()
        return self.report.autoreset_obs.copy().T

    def _read_mask(self) -> None:
        self.mask = (self.report.mask > 0).T
        if (stuck := ~self.mask.any(1) & (self.actions >= 0)).any():
            state = self.state[: len(self.state) - self._task.residuals, stuck.argmax()]
            raise TrainingError(
                f"{self._task.name}: no action is legal in state {state}, "
                "but the episode has not ended"
            )

    def step(self, actions: np.ndarray) -> BatchStep:
        self.actions[:] = actions
        self.advance()
        out = self.report
        np.copyto(self._rendered_state, out.state, where=self.actions >= 0)
        if masked := self._task.masked:
            self._read_mask()
        return BatchStep(
            next_obs=out.next_obs.copy().T,
            reward=out.reward.copy(),
            terminated=out.terminated > 0,
            truncated=out.truncated > 0,
            success=out.success > 0,
            autoreset_obs=out.autoreset_obs.copy().T,
            episode_return=out.score.astype(float) + out.score_error,
            next_mask=(out.next_mask > 0).T if masked else None,
        )

    def render(self, envs: range) -> list[np.ndarray]:
        return [self._task.draw(self._rendered_state[:, envs])]


class TensorSimulator:
    """The same steps as `CompiledSimulator`'s, in torch operations, for a GPU."""

    def __init__(self, task: Task, count: int, mode: AutoresetMode, device: "torch.device") -> None:
        self._kept, self._reported = _layouts(task, mode)
        self._task, self._formula, self._device = task, _formula(task, mode, count), device
        self._index = torch.arange(count, dtype=torch.int32, device=device)
        self._rows = [torch.zeros(count, device=device)] * self._kept.size
        self._counters: Any = None

    @property
    def state(self) -> np.ndarray:
        """A copy of the states on the host, `[state_size, count]`."""
        rows = torch.broadcast_tensors(*self._kept.unpack(self._rows).state, self._index)[:-1]
        return torch.stack(rows).cpu().numpy()

    def start(self, seed: int) -> Fields:
        """Begin an episode in every environment."""
        self._counters = [torch.full((), value, device=self._device) for value in (seed, STARTING)]
        return self.advance(torch.zeros_like(self._index, dtype=torch.int64))

    def advance(self, actions: Tensor) -> Fields:
        """Take the int64 `actions`. The report's tensors are new ones."""
        simulate = to_torch(self._formula, self._device)
        self._counters, rows, report = simulate(
            self._counters, [self._index], [actions], self._rows
        )
        self._rows = list(rows)
        fields = self._reported.unpack(torch.stack([row.expand_as(actions) for row in report]))
        _raise_fault(self._task, fields)
        return fields
