"""The training loop: one backend trains some seeds in chunks, and monitors each in between."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from fastdqn.backends.base import NEVER, BackendLoop, Loop
from fastdqn.backends.choice import BackendChoice, first_that_works
from fastdqn.backends.hosted import HostedLoop
from fastdqn.envs.random import derive_seed
from fastdqn.envs.task import Simulator
from fastdqn.errors import TrainingError
from fastdqn.evaluation import episodes
from fastdqn.evaluation.episodes import Purpose
from fastdqn.kernels.devices import Device
from fastdqn.kernels.state import TrainState, allocate
from fastdqn.runs.run_folder import RunFolder
from fastdqn.terminal import waiting
from fastdqn.terminal.console import Console
from fastdqn.terminal.interrupts import Interrupted, Interrupts
from fastdqn.training import initial_state, memory, snapshot
from fastdqn.training.callbacks import Evaluation
from fastdqn.training.context import RunContext
from fastdqn.training.monitor import RunMonitor
from fastdqn.training.plan import Plan

LONGEST_CHUNK = 4096

OnEvaluation = Callable[[Evaluation], object]

_COMPILING = threading.Lock()  # so that threads find each other's code, and do not make it twice


class SeedBatch:
    """Seeds that share one compiled loop, and so must all be at the same iteration.

    There may be several only on a backend that launches work on a device, and only if nothing
    depends on single episodes. Making one compiles it, with the first of `choices` that works.
    """

    def __init__(
        self, plan: Plan, choices: Sequence[BackendChoice], size: int, console: Console
    ) -> None:
        self.plan, self._console = plan, console
        with _COMPILING:
            began = time.perf_counter()
            build = functools.partial(self._build, size, choices[0].device)
            self.choice, self.state, loop = first_that_works(choices, build, console.say)
            self._backend_loop = loop
            self.loop: Loop = loop
            self.compile_seconds = time.perf_counter() - began + plan.task.compile_seconds

    @classmethod
    def announced(
        cls, plan: Plan, choices: Sequence[BackendChoice], size: int, console: Console
    ) -> "SeedBatch":
        """A batch, made while the user is told what they are waiting for."""
        console.say("compiling (slow only the first time)")
        with waiting.explained(console.say, "still compiling"):
            seed_batch = cls(plan, choices, size, console)
        console.say(f"ready in {seed_batch.compile_seconds:.1f} s")
        return seed_batch

    def _build(
        self, size: int, checked: Device, choice: BackendChoice
    ) -> tuple[BackendChoice, TrainState, BackendLoop]:
        if choice.device != checked:  # the run was only known to fit on the GPU
            memory.check(self.plan, choice.device)
        plan = self.plan
        state = allocate(plan.program, plan.sizes, size, choice.device)
        for number in range(size):
            initial_state.make_valid(plan, state[number], plan.config.seed)
        loop = choice.module.build(plan.program, plan.sizes, state, choice.threads)
        loop.prepare(plan.timetable.update_counts)
        with contextlib.suppress(TrainingError):  # training will say where
            episodes.play_fused(plan.blank_policy(), plan.eval_task, 1, 0, choice)  # compiles it
        return choice, state, loop

    def train(
        self,
        folders: Mapping[int, Path],
        interrupts: Interrupts,
        on_evaluation: OnEvaluation | None = None,
        console: Console | None = None,
        new: bool = True,
    ) -> list[RunMonitor]:
        """Train the seed of each folder to its end. One that fails does not stop the rest.

        Folders must be empty if they are `new`; otherwise each goes on from what it holds.
        """
        self._console = console or self._console
        shared = self.plan, self.choice, self._console, interrupts, on_evaluation
        context = RunContext(*shared, simulator_state=lambda: getattr(self.loop, "saved", dict)())
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.choice.device.current())
            stack.callback(lambda: self.loop.close())
            monitors = []
            for number, (seed, path) in enumerate(folders.items()):
                folder = RunFolder(path, new)
                stack.callback(folder.close)
                monitors.append(RunMonitor(context, seed, folder, self.state[number]))
                stack.callback(monitors[-1].metrics.events.close)
                monitors[-1].history.compile_seconds += self.compile_seconds
            try:
                self.start(monitors[0].seed, monitors[0].iteration, monitors[0].folder.state)
                context.stopwatch.restart()
                self._drive(monitors, interrupts)
            except (TrainingError, Interrupted) as error:  # the loop stopped between iterations
                for monitor in monitors:
                    if not monitor.summary:
                        monitor.abort(error if isinstance(error, TrainingError) else None, True)
        return monitors

    def start(self, seed: int, iteration: int, saved: Path | None = None) -> Simulator | None:
        """Begin the episodes, unless they go on from the state `saved`, at a later `iteration`.

        Returns the simulator, if Python steps it. That cannot be saved, so it always begins anew.
        """
        task, count, simulator = self.plan.task, self.plan.sizes.num_envs, None
        algorithm, state = self.plan.algorithm, self.state[0]
        seed = derive_seed(seed, Purpose.TRAINING, iteration)
        if task.is_compiled:
            from fastdqn.backends.compiled import CompiledLoop  # it imports LLVM

            made = self._backend_loop, algorithm, cast(Any, task), state, self.plan.sizes, seed
            self.loop = loop = CompiledLoop(*made)
            if iteration and saved and not loop.restore(snapshot.simulator_state(saved)):
                self._console.say("the class compiles differently now, so new episodes begin")
        elif task.hosted:
            simulator = task.simulator(count, seed)
            self.loop = HostedLoop(self._backend_loop, algorithm, task, simulator, state, count)
        if simulator or not iteration:
            self.loop.start()
        return simulator

    def advance(self, iteration: int, stop: int, until_episodes: int | None = None) -> None:
        """Train for a moment from `iteration` on, up to iteration `stop` or that many episodes."""
        updates = self.plan.timetable.updates_in(iteration, min(stop, iteration + LONGEST_CHUNK))
        self.loop.run(updates, until_episodes or NEVER)

    def _drive(self, monitors: list[RunMonitor], interrupts: Interrupts) -> None:
        while True:
            for monitor in monitors:
                try:
                    monitor.after_chunk()
                    if monitor.status:
                        monitor.finish()
                except TrainingError as error:
                    monitor.abort(error, state_is_valid=False)
            monitors = [monitor for monitor in monitors if not monitor.status]
            if not monitors:
                return
            interrupts.check()
            first = monitors[0]
            self._console.progress(first.progress)
            self.advance(first.iteration, first.next_stop(), first.next_episode_stop())
