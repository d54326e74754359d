"""A Gymnasium environment as a task that machine code steps. The original class is its oracle."""

import contextlib
import copy
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastdqn.envs.compiled import driver
from fastdqn.envs.compiled.building import Build
from fastdqn.envs.compiled.compiler.link import NotCompilable
from fastdqn.envs.compiled.lanes import Lanes
from fastdqn.envs.compiled.oracle import Disagreement, Twins
from fastdqn.envs.compiled.simulator import CompiledSimulator
from fastdqn.envs.python import generators
from fastdqn.envs.python.hosted_task import HostedTask
from fastdqn.envs.python.task import PythonTask
from fastdqn.envs.task import Simulator, Task
from fastdqn.envs.user.user_errors import located
from fastdqn.errors import ConfigError, TrainingError

IN_PYTHON = "--simulator python steps it uncompiled"


class CompiledTask(HostedTask):
    """It has the spaces and the limits of its `original`. Making one raises `NotCompilable`."""

    kind, thread_safe = "compiled", True
    eval_batch = 4096
    original: PythonTask

    def __init__(self, original: PythonTask) -> None:
        own = ("pool", "factory", "scaling_batches")
        vars(self).update({k: v for k, v in vars(original).items() if k not in own and k[0] != "_"})
        self.original, factory = original, original.factory
        if np.lib.NumpyVersion(np.__version__) < "2.0.0":
            raise NotCompilable("compiled code follows the rules of numpy 2; upgrade numpy")
        if factory.removals.when_scoring:
            raise NotCompilable("a wrapper's rewards depend on earlier episodes; use --shaping")
        if factory.shared_state.again().holds_envs():
            raise NotCompilable(
                "your program keeps its environments; let their maker only return them"
            )
        with generators.LOCK:
            began = time.perf_counter()
            self.build, self._variables = Build(original), factory.shared_state.again()
            self.compile_seconds = time.perf_counter() - began
        self.notes += ("its class is compiled, and is compared with Python as it trains",)

    def lanes(self, count: int, seed: int) -> Lanes:
        """`count` environments that need a reset."""
        return Lanes(self, self.build.executable, count, seed)

    def check(self, lanes: Lanes, when: str = "") -> None:
        """Raise a `TrainingError` if an environment has raised. Note if they report success."""
        if fault := lanes.fault():
            advice = "" if fault.is_pythons else f"\nOnly compiled code stops here; {IN_PYTHON}."
            raise TrainingError(
                f"{self.name} (environment {fault.lane}) failed{when}: {fault}{advice}"
            )
        self.has_success = self.has_success or bool(lanes.table[:, driver.REPORTS_SUCCESS].any())

    def _advance(self, lanes: Lanes) -> None:
        lanes.advance()
        self.check(lanes)

    def simulator(self, count: int, seed: int) -> Simulator:
        return CompiledSimulator(self.lanes(count, seed), self._advance)

    @contextlib.contextmanager
    def in_python(self) -> Iterator[Task]:
        with generators.LOCK:
            yield self.original

    @contextlib.contextmanager
    def audited(self, env_steps: int | None) -> Iterator[Task | None]:
        with generators.LOCK, generators.PrivateStates(self.original.factory.shared_rngs, 0):
            try:
                yield _Audited.of(self, self.build.next_twins())
            except Disagreement as error:
                if error.both_raised:
                    raise TrainingError(f"{self.name} failed {error}") from error
                when = "" if env_steps is None else f"after {env_steps:,} steps, "
                raise TrainingError(
                    f"{when}compiled {self.name} and its Python class were found to differ "
                    f"{error}\n{IN_PYTHON}."
                ) from error

    def starts_afresh(self) -> bool:
        """Whether every episode is independent of its object and of the episodes before it."""
        with generators.LOCK, generators.PrivateStates(self.original.factory.shared_rngs, 0):
            return self.build.starts_afresh()

    def follow_variables(self) -> list[str]:
        with generators.LOCK:
            now = self._variables.again()
            if changed := now.changed_since(self._variables):
                try:
                    self.build = Build(self.original)
                except NotCompilable as error:
                    raise TrainingError(
                        f"{changed[0]} has changed, and {refusal(self, error)}"
                    ) from error
                self._variables = now.again()
            return changed

    def reserve(self, num_envs: int, workers: int | None = None) -> None:
        self.original.reserve(num_envs, workers)

    def renderable(self) -> Task:
        return self.original.renderable()

    def grid_width(self) -> int | None:
        return self.original.grid_width()

    def source_digest(self) -> str:
        return self.original.source_digest()


class _Audited(CompiledTask):
    """Its simulator has one environment, whose every step is compared with the original's."""

    twins: Twins

    @classmethod
    def of(cls, task: CompiledTask, twins: Twins) -> "_Audited":
        audited: Any = copy.copy(task)
        audited.__class__, audited.twins = cls, twins
        return audited

    def simulator(self, count: int, seed: int) -> Simulator:
        assert count == 1
        return CompiledSimulator(self.twins.lanes, self.twins.advance)


def refusal(task: Task, error: NotCompilable) -> str:
    """One line: the file, the line, the reason, and what to write."""
    text = located(error.reason, error.places, any_file=True).partition("\n")[0]
    return f"{task.name} cannot be compiled: {text}"


def compiled_or_python(task: PythonTask, required: bool) -> Task:
    """The compiled task; or `task` itself with a note on why not, unless it is `required`."""
    try:
        return CompiledTask(task)
    except NotCompilable as error:
        if required:
            raise ConfigError(refusal(task, error)) from error
        task.add_note(f"Python steps it, which is far slower, since {refusal(task, error)}")
        return task
