"""Trains one rank's share of a group of seeds, and reports on the whole group."""

import functools
import importlib.util
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastdqn.backends.choice import BackendChoice, first_that_works
from fastdqn.envs.random import derive_seed
from fastdqn.errors import ConfigError, FastDQNError, TrainingError, missing_extra
from fastdqn.evaluation import episodes
from fastdqn.evaluation.episodes import Purpose
from fastdqn.experiments.ranks import Rank
from fastdqn.experiments.seeds import pool, report
from fastdqn.experiments.seeds.folder import GroupFolder, locked
from fastdqn.runs import run_folder
from fastdqn.terminal.console import Console, Progress, ProgressOnlyConsole, counted
from fastdqn.terminal.interrupts import Interrupts
from fastdqn.training import messages
from fastdqn.training.callbacks import Evaluation
from fastdqn.training.plan import Plan
from fastdqn.training.seed_batch import OnEvaluation, SeedBatch

PLOT = "curves.png"
UNNAMED = Path("runs", "new-run")
"""Stands in checks for the folder that a run without --run-dir will get."""


class SeedGroup:
    """A group of seeds. Making one checks its folder, and `run` trains this rank's share.

    With `joinable`, a folder that holds a group of the same settings is continued, not refused.
    """

    def __init__(
        self,
        plan: Plan,
        choices: Sequence[BackendChoice],
        rank: Rank,
        joinable: bool,
        on_evaluation: OnEvaluation | None = None,
    ) -> None:
        self._plan, self._choices, self._rank = plan, choices, rank
        self._on_evaluation, self._lock = on_evaluation, threading.Lock()
        self._given_folder = plan.config.resume or plan.config.run_dir
        if rank.size > 1 and not self._given_folder:
            raise ConfigError("under torchrun, give --run-dir a folder that all ranks can see")
        self.folder = GroupFolder(Path(self._given_folder or UNNAMED), plan, joinable)
        self.folder.check()
        self._own_seeds = rank.share(self.folder.seeds)
        self._waiting()
        self._compiled: dict[int, SeedBatch] = {}
        self._ended = 0

    def _waiting(self) -> dict[int, int]:
        """The iteration of each of this rank's seeds that has training left."""
        found = {seed: self.folder.iteration_of(seed) for seed in self._own_seeds}
        return {seed: iteration for seed, iteration in found.items() if iteration is not None}

    def run(self, console: Console) -> dict[str, Any]:
        """Train, and return the group's summary."""
        if not self._given_folder:
            self.folder.path = UNNAMED
        self.folder.check()
        can_plot = _can_plot(console)
        waiting = self._waiting()
        self._ended = len(self._own_seeds) - len(waiting)
        self._announce(waiting, console)
        seed_batches, workers = self._compile(waiting, console) if waiting else ([], 1)
        if not self._given_folder:
            self.folder.path = run_folder.fresh_path(self._plan.config.env)
        self.folder.claim()

        interrupts, began = Interrupts(), time.perf_counter()
        with interrupts.held():
            jobs = [
                functools.partial(self._train, seeds, console, interrupts) for seeds in seed_batches
            ]
            pool.run(jobs, workers, interrupts)
            if waiting and not interrupts.stopping:
                seconds = time.perf_counter() - began
                line = f"{counted(len(waiting), 'seed')} in {seconds:.2f} s"
                console.end_progress(Progress(1, line))
                console.say(line)
            return self._report(console, can_plot, interrupts.stopping)

    def _batches(
        self, choice: BackendChoice, waiting: dict[int, int]
    ) -> tuple[list[list[int]], int]:
        """The `waiting` seeds in batches for the backend `choice`, and how many run at once."""
        seed_batches = pool.seed_batches_of(self._plan, choice, waiting)
        return seed_batches, pool.workers_for(self._plan, choice, len(seed_batches))

    def _announce(self, waiting: dict[int, int], console: Console) -> None:
        """Print what this rank will train."""
        if waiting:
            seed_batches, workers = self._batches(self._choices[0], waiting)
            at_once = workers * max(map(len, seed_batches))
            for line in messages.opening_lines(self._plan, self._choices[0], at_once):
                console.say(line)
        rank, seeds = self._rank, self.folder.seeds
        line = f"{counted(len(seeds), 'seed')} from seed {seeds[0]}"
        line += f"; rank {rank.number} takes {len(self._own_seeds)}" if rank.size > 1 else ""
        line += f"; {self._ended} ended before, and are left as they are" if self._ended else ""
        console.say(line)

    def _compile(self, waiting: dict[int, int], console: Console) -> tuple[list[list[int]], int]:
        """Set `_choice` to the first backend that compiles, and return `_batches` for it."""
        plan = self._plan
        seed_batches, workers = self._batches(self._choices[0], waiting)
        choices = [pool.with_thread_share(plan, choice, workers) for choice in self._choices]
        if choices[0].device != choices[-1].device:
            # The batches depend on the device, so one seed first finds the backend that works.
            choice = SeedBatch.announced(plan, choices, 1, console).choice
            seed_batches, workers = self._batches(choice, waiting)
            self._choice = pool.with_thread_share(plan, choice, workers)
            return seed_batches, workers
        first = SeedBatch.announced(plan, choices, len(seed_batches[0]), console)
        self._compiled, self._choice = {seed_batches[0][0]: first}, first.choice
        return seed_batches, pool.workers_for(plan, self._choice, workers)

    def _train(self, seeds: list[int], console: Console, interrupts: Interrupts) -> None:
        compiled = self._compiled.pop(seeds[0], None)  # so that no state outlives its job
        seed_batch = compiled or SeedBatch(self._plan, [self._choice], len(seeds), console)
        progress = ProgressOnlyConsole(
            console,
            lambda: f"{self._ended}/{len(self._own_seeds)} seeds done; seed {seeds[0]}: ",
            lambda share: (self._ended + share * len(seeds)) / len(self._own_seeds),
        )
        folders = {seed: self.folder.seed_path(seed) for seed in seeds}
        for monitor in seed_batch.train(folders, interrupts, self._call_back, progress, new=False):
            with self._lock:
                self._ended += 1
                console.say(report.seed_line(monitor.summary))

    def _call_back(self, evaluation: Evaluation) -> object:
        with self._lock:  # so the user's function need not be safe on threads
            return self._on_evaluation(evaluation) if self._on_evaluation else None

    def _random_return(self) -> float | None:
        """The mean return of random actions, unless the environment fails under them too."""
        seed, count = derive_seed(0, Purpose.REPORT), self._plan.config.eval_episodes
        first = self.folder.summary(self.folder.seeds[0]) or {}
        count = min(count, first.get("eval_episodes") or count)  # a budget may have cut those
        play = functools.partial(episodes.play, None, self._plan.eval_task, count, seed)
        try:
            return float(first_that_works(self._choices, play, lambda _: None).returns.mean())
        except FastDQNError:
            return None

    def _report(self, console: Console, can_plot: bool, interrupted: bool) -> dict[str, Any]:
        """Write and print the group's report, and return its summary."""
        path = self.folder.path
        with locked(path):  # so the last rank to end writes the whole report
            summary = report.summarize(self.folder, self._plan, self._random_return)
            report.write(path, summary)
            if summary["status"] == "failed":
                first = self.folder.summary(self.folder.seeds[0]) or {}
                raise TrainingError(f"every seed failed; the first: {first['error']}")
            for line in report.lines(summary):
                console.say(line)
            if can_plot and summary["status"] == "finished" and not interrupted:
                from fastdqn.plotting.curves import plot_curves

                plot_curves([path], path / PLOT)
        left = f"; {counted(summary['unfinished'], 'seed')} unfinished"
        left += "; continue with --resume" if interrupted else " on other ranks"
        console.say(f"saved in {path}{left if summary['unfinished'] else ''}")
        return summary


def _can_plot(console: Console) -> bool:
    if importlib.util.find_spec("matplotlib"):
        return True
    console.say(f"no {PLOT}: {missing_extra('plot', ImportError(name='matplotlib'))}")
    return False
