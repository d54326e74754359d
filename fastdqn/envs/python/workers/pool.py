"""A task's workers. They start when a simulator wants them, and serve all until the last closes."""

import contextlib
import functools
import math
import mmap
import warnings
from collections.abc import Iterator
from typing import Any

from fastdqn.envs.python.env_group import StepBuffers
from fastdqn.envs.python.factory import EnvFactory
from fastdqn.envs.python.hosted_task import HostedTask
from fastdqn.envs.python.workers import host, planning, process
from fastdqn.envs.python.workers.mirror import Mirror
from fastdqn.envs.python.workers.process import Worker, WorkerLost
from fastdqn.errors import ConfigError, TrainingError

LEAST_PATIENCE = 30.0
"""Seconds before any worker counts as hung; four times that if the user did not ask for workers."""
SLOTS = 2  # simulators that may use the workers at once: one trains, and one evaluates
SCALING_STEPS = 500  # about what each environment of a lone simulator will be asked for
IN_PROCESS = "--workers 0 steps all environments in one process"


class Shares:
    """Who steps which environments of one simulator: workers the first, this process `own`."""

    def __init__(
        self, pool: "Pool", slot: int, theirs: list[tuple[Worker, range]], own: range
    ) -> None:
        self._pool, self._slot, self._theirs, self.own = pool, slot, theirs, own
        self._workers = [worker for worker, _ in theirs]
        self.memory = pool.memories[slot] if theirs else None
        self._error: Exception | None = None

    def _claim(self) -> None:
        """Free the workers of another simulator's step, whose error is kept for it."""
        if (other := self._pool.waiting) and self._workers:
            other._collect()
        self._pool.waiting = self if self._workers else other

    def open(self, count: int, seed: int, training: bool) -> None:
        """Begin to make the environments."""
        self._claim()
        for worker, numbers in self._theirs:
            worker.post(("open", self._slot, count, numbers, seed, training))

    def call(self, method: str) -> None:
        """Begin a method of `Host` that takes only the slot."""
        self._claim()
        for worker in self._workers:
            worker.post((method, self._slot))

    def step(self) -> None:
        """Begin a step."""
        if self._workers:
            self._claim()
            for worker in self._workers:
                worker.post(self._slot)

    def _collect(self) -> None:
        for worker in self._workers:
            if worker.busy:
                error = self._pool.reply_of(worker)
                self._error = self._error or error
        self._pool.waiting = None

    def wait(self) -> None:
        """Wait for what was begun, and raise the first error."""
        if self._pool.waiting is self:
            self._collect()
        if self._error:
            error, self._error = self._error, None
            raise error

    def close(self) -> None:
        """Close the environments, as far as the workers still can."""
        if self._pool.waiting is self:  # after a second Ctrl-C, or another worker's end
            for worker in self._workers:
                worker.patience = 1
                with contextlib.suppress(WorkerLost):
                    if worker.busy:
                        worker.reply()
            self._pool.waiting = None
        for worker in self._workers:
            if not worker.busy:
                worker.post(("close", self._slot))
        errors = []
        for worker in self._workers:
            with contextlib.suppress(WorkerLost):
                errors.append(worker.reply())
        for error in filter(None, errors):
            raise error


class Pool:
    """`asked` workers; if that is None, as many as pay, and this process takes a share too."""

    def __init__(self, task: HostedTask, factory: EnvFactory, asked: int | None = None) -> None:
        self.task, self.factory, self.asked = task, factory, asked
        self.training_steps, self.learner_seconds = math.inf, 0.0
        """What the run will take, and what this process does in each step beside its share."""
        self.workers: list[Worker] = []
        self.memories: list[mmap.mmap] = []
        self.waiting: Shares | None = None
        """The simulator for which the workers are busy."""
        self._holders, self._capacity, self._planned_steps = 0, 0, 0.0
        self._free: list[int] = []
        self.may_have_changed = False
        """Whether the user's code has run since the workers last got its variables."""

    @contextlib.contextmanager
    def held(self, steps: float = 0) -> Iterator[None]:
        """Keep workers and idle environments between the simulators that will take `steps`."""
        self._holders += 1
        self._planned_steps = self._planned_steps or steps
        try:
            yield
        finally:
            self._holders -= 1
            if not self._holders:
                self._planned_steps = 0
                try:
                    self._stop()
                finally:
                    self.factory.close_spares()

    def remarks(self, count: int) -> tuple[str, ...]:
        """A line for the user, if training on `count` environments gets fewer workers than due."""
        if self.asked and not process.AVAILABLE:
            return ("workers need Linux, so this process steps the environments",)
        if self.asked and count == 1:
            return ("a single environment is stepped by this process, and not by a worker",)
        if self.asked is None:
            due = process.AVAILABLE and planning.worth_having(self.factory, count, math.inf)
        else:
            due = self.asked > 1
            if due and not self.factory.shared_writes:
                _ = self._passes_trial  # it may find some that the probe was too short for
        if due and self.factory.shared_writes:
            shared = self.factory.shared_writes[0]
            return (f"one process steps all environments, since they share and change {shared}",)
        return ()

    @functools.cached_property
    def _passes_trial(self) -> bool:
        return planning.passes_trial(self.factory)

    def _wanted(self, count: int, training: bool) -> int:
        factory = self.factory
        if not process.AVAILABLE or self.asked == 0 or count == 1:
            return 0
        if factory.render_options is not None:
            return 0
        if self.asked and factory.shared_writes:  # one process must see all of a run's steps
            reachable = factory.shared_state.again().holds_envs()
            return int(not reachable and (training or self._planned_steps > 0))
        if self.asked:
            return min(self.asked, count)
        steps = self.training_steps if training else self._planned_steps or count * SCALING_STEPS
        if factory.shared_writes or not planning.worth_having(factory, count, steps):
            return 0
        return planning.worth_having(factory, count, steps) if self._passes_trial else 0

    def _start(self, count: int, training: bool) -> None:
        factory, self._capacity = self.factory, max(count, self.task.eval_batch)
        slowest = process.PATIENCE * factory.slowest_call
        patience = max(slowest, LEAST_PATIENCE * (1 if self.asked else 4))
        try:
            if wanted := self._wanted(count, training):
                size = StepBuffers(self.task, self._capacity).size
                self.memories = [mmap.mmap(-1, size) for _ in range(SLOTS)]
                self._free, self._state = list(range(SLOTS)), factory.shared_state.again()
                self._mirror = Mirror(self._state)
                begin = functools.partial(
                    host.Host, self.task, factory, self.memories, self._mirror
                )
                for _ in range(wanted):
                    self.workers.append(Worker(begin, patience))
        except OSError as error:  # no more processes, or no semaphores
            self._stop()
            if self.asked:
                raise ConfigError(f"cannot start workers: {error} ({IN_PROCESS})") from error

    def _stop(self) -> None:
        workers, self.workers, self.waiting, changed = self.workers, [], None, []
        with contextlib.ExitStack() as stack:
            for worker in workers:
                stack.callback(worker.stop)
            for worker in workers:
                if not worker.busy:
                    worker.post(("finish",))
                    with contextlib.suppress(WorkerLost):
                        changed += worker.reply()
        if changed and not self.factory.shared_writes:
            self.factory.shared_writes = changed
            warnings.warn(
                f"{self.task.name} changed {changed[0]}, of which each worker had its own copy; "
                f"{IN_PROCESS}",
                stacklevel=1,
            )

    def reply_of(self, worker: Worker) -> Any:
        """The worker's reply. Raises a `TrainingError` if there will be none."""
        try:
            return worker.reply()
        except WorkerLost as lost:
            raise TrainingError(
                f"{self.task.name} (environment {worker.at_work[0]}): worker "
                f"{self.workers.index(worker)} (process {worker.pid}) {lost}"
            ) from None

    def pass_on_changes(self) -> None:
        """Give the workers what a callback has written to the environment's class or globals."""
        if not self.may_have_changed or not self.workers:
            return
        self.may_have_changed, before, self._state = False, self._state, self._state.again()
        values, environ = {}, self._mirror.environ_changes()
        for name in self._state.changed_since(before):
            try:
                values[name] = self._mirror.pack(self._state.variables[name])
            except Exception as error:
                problem = f"{name} has changed, and cannot be sent to the workers: {error}"
                raise TrainingError(f"{problem} ({IN_PROCESS})") from error
        if (values or environ) and self.waiting:
            self.waiting._collect()
        for worker in self.workers if values or environ else ():
            worker.post(("update", values, environ))
            self.reply_of(worker)

    @contextlib.contextmanager
    def shares(self, count: int, training: bool) -> Iterator[Shares]:
        """Share out a new simulator's environments, for as long as it is open."""
        with self.held(), contextlib.ExitStack() as stack:
            if not self.workers:
                self._start(count, training)
            self.pass_on_changes()
            self.may_have_changed = True  # callbacks run after evaluations
            helpers = len(self.workers) if self._free and count <= self._capacity else 0
            if not self.asked and helpers:
                helpers = min(helpers, planning.worth_having(self.factory, count, math.inf))
            if not helpers or (training and count == 1):
                yield Shares(self, 0, [], range(count))
                return
            stack.callback(self._free.append, slot := self._free.pop())
            learning = self.learner_seconds / self.factory.step_seconds if training else 0
            own = 0 if self.asked else (count + learning) / (helpers + 1) - learning
            *theirs, mine = planning.split(count, helpers, own)
            pairs = [pair for pair in zip(self.workers, theirs, strict=False) if pair[1]]
            yield Shares(self, slot, pairs, mine)
