"""Trains one rank's share of a group of seeds, and reports on the whole group."""

import functools
import importlib.util
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastdqn.backends.choice import BackendChoice, first_that_works
from fastdqn.errors import ConfigError, FastDQNError, TrainingError, missing_extra
from fastdqn.evaluation import episodes
from fastdqn.evaluation.episodes import Purpose
from fastdqn.experiments.ranks import Rank
from fastdqn.experiments.seeds import pool, report
from fastdqn.experiments.seeds.folder import GroupFolder, locked
from fastdqn.runs import run_folder
from fastdqn.terminal.interrupts import Interrupts
from fastdqn.training.console import Aside, Console, counted
from fastdqn.training.monitor import Evaluation
from fastdqn.training.plan import Plan
from fastdqn.training.seed_batch import OnEvaluation, SeedBatch

PLOT = "curves.png"
UNNAMED = Path("runs", "new-run")
"""Stands in checks for the folder that a run without --run-dir will get."""


class SeedGroup:
    """Checks its folder at once, and trains on `run`.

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
        self._on_evaluation, self._turn = on_evaluation, threading.Lock()
        self._given = plan.config.resume or plan.config.run_dir
        if rank.size > 1 and not self._given:
            raise ConfigError("under torchrun, give --run-dir a folder that all ranks can see")
        self.folder = GroupFolder(Path(self._given or UNNAMED), plan, joinable)
        self.folder.check()
        self._mine = rank.share(self.folder.seeds)
        self._waiting()
        self._ready: dict[int, SeedBatch] = {}
        self._ended = 0

    def _waiting(self) -> dict[int, int]:
        """The iteration of each of this rank's seeds that has training left."""
        found = {seed: self.folder.iteration_of(seed) for seed in self._mine}
        return {seed: iteration for seed, iteration in found.items() if iteration is not None}

    def run(self, console: Console) -> dict[str, Any]:
        """Train, and return the group's summary."""
        if not self._given:
            self.folder.path = UNNAMED
        self.folder.check()
        draws = _can_draw(console)
        waiting = self._waiting()
        self._ended = len(self._mine) - len(waiting)
        seed_batches = pool.seed_batches_of(self._plan, self._choices[0], waiting)
        workers = self._prepare(seed_batches, waiting, console)
        if not self._given:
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
                console.say(f"{counted(len(waiting), 'seed')} in {seconds:.2f} s")
            return self._conclude(console, draws, interrupts.stopping)

    def _prepare(
        self, seed_batches: list[list[int]], waiting: dict[int, int], console: Console
    ) -> int:
        """Say what will happen, compile, and return how many cohorts will run at once."""
        plan, rank, seeds = self._plan, self._rank, self.folder.seeds
        line = f"{counted(len(seeds), 'seed')} from seed {seeds[0]}"
        line += f"; rank {rank.number} takes {len(self._mine)}" if rank.size > 1 else ""
        line += f"; {self._ended} ended before, and are left as they are" if self._ended else ""
        if not seed_batches:
            console.say(line)
            return 1
        workers = pool.workers_for(plan, self._choices[0], len(seed_batches))
        console.announce(plan, self._choices[0], at_once=workers * max(map(len, seed_batches)))
        console.say(line)
        threads = max(1, pool.threads_allowed(plan) // workers)
        choices = [
            choice._replace(threads=min(threads, choice.threads)) for choice in self._choices
        ]
        if choices[0].device != choices[-1].device:
            # One seed finds the backend that works, and `cohorts` are then made anew to suit it.
            choice = SeedBatch.announced(plan, choices, 1, console).choice
            seed_batches[:] = pool.seed_batches_of(plan, choice, waiting)
            workers = pool.workers_for(plan, choice, len(seed_batches))
            threads = min(choice.threads, max(1, pool.threads_allowed(plan) // workers))
            self._choice = choice._replace(threads=threads)
            return workers
        first = SeedBatch.announced(plan, choices, len(seed_batches[0]), console)
        self._ready, self._choice = {seed_batches[0][0]: first}, first.choice
        return pool.workers_for(plan, self._choice, workers)

    def _train(self, seeds: list[int], console: Console, interrupts: Interrupts) -> None:
        ready = self._ready.pop(seeds[0], None)  # so that no state outlives its job
        seed_batch = ready or SeedBatch(self._plan, [self._choice], len(seeds), console)
        aside = Aside(
            console, lambda: f"{self._ended}/{len(self._mine)} seeds done; seed {seeds[0]}: "
        )
        folders = {seed: self.folder.of(seed) for seed in seeds}
        for agent in seed_batch.train(folders, interrupts, self._tell, aside, new=False):
            with self._turn:
                self._ended += 1
                console.say(report.seed_line(agent.summary))

    def _tell(self, evaluation: Evaluation) -> object:
        with self._turn:  # so the user's function need not be safe on threads
            return self._on_evaluation(evaluation) if self._on_evaluation else None

    def _random_return(self) -> float | None:
        """The mean return of random actions, unless the environment fails under them too."""
        seed, count = episodes.derive_seed(0, Purpose.REPORT), self._plan.config.eval_episodes
        play = functools.partial(episodes.play, None, self._plan.task, count, seed)
        try:
            return float(first_that_works(self._choices, play, lambda _: None).returns.mean())
        except FastDQNError:
            return None

    def _conclude(self, console: Console, draws: bool, interrupted: bool) -> dict[str, Any]:
        path = self.folder.path
        with locked(path):  # so the last rank to end writes the whole report
            summary = report.summarize(self.folder, self._plan, self._random_return)
            report.write(path, summary)
            if summary["status"] == "failed":
                first = self.folder.summary(self.folder.seeds[0]) or {}
                raise TrainingError(f"every seed failed; the first: {first['error']}")
            for line in report.lines(summary):
                console.say(line)
            if draws and summary["status"] == "finished" and not interrupted:
                from fastdqn.plotting.curves import plot_curves

                plot_curves([path], path / PLOT)
        left = f"; {counted(summary['unfinished'], 'seed')} unfinished"
        left += "; continue with --resume" if interrupted else " on other ranks"
        console.say(f"saved in {path}{left if summary['unfinished'] else ''}")
        return summary


def _can_draw(console: Console) -> bool:
    if importlib.util.find_spec("matplotlib"):
        return True
    console.say(f"no {PLOT}: {missing_extra('plot', ImportError(name='matplotlib'))}")
    return False
