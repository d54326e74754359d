"""The loop over trials, and the winner's second scoring."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial

from fastdqn.config import config_file
from fastdqn.config.settings import Config
from fastdqn.errors import ConfigError, TrainingError
from fastdqn.experiments.ranks import Rank
from fastdqn.experiments.seeds import pool, report
from fastdqn.experiments.seeds.folder import defining, locked
from fastdqn.experiments.seeds.group import SeedGroup
from fastdqn.experiments.sweeps import space, tables
from fastdqn.experiments.sweeps.aim import Aim
from fastdqn.experiments.sweeps.options import SEEDS_A_TRIAL, Sweep
from fastdqn.experiments.sweeps.study import ENDED, Study
from fastdqn.experiments.sweeps.trials import BARE, TrialResult, TrialRunner, Trials
from fastdqn.experiments.trainer import choices_for
from fastdqn.files import storage
from fastdqn.runs import run_folder
from fastdqn.terminal.interrupts import Interrupted, Interrupts
from fastdqn.training import memory
from fastdqn.training.console import Aside, Console, counted
from fastdqn.training.plan import Plan
from fastdqn.training.resolve import gather, resolve
from fastdqn.training.seed_batch import SeedBatch


def _aim(sweep: Sweep, plan: Plan) -> Aim:
    if sweep.aim == "return":
        return Aim(sweep.aim)
    threshold = plan.task.threshold if sweep.threshold is None else sweep.threshold
    if threshold is None:
        raise ConfigError(f"{plan.task.name} has no threshold at this time limit; give --threshold")
    return Aim(sweep.aim, float(threshold))


def _text(point: dict[str, Any]) -> str:
    return " ".join(
        f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in point.items()
    )


class Search:
    """Checks a sweep at once, and works on it in `run`, beside any other process that does."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep, base = sweep, Config(**gather(sweep.training))
        self._recipe = recipe = Plan(*resolve(base))
        c, self._aim = recipe.config, _aim(sweep, recipe)
        self._space = space.read(sweep.space) or space.default(c, sweep.training.given())
        self._trials = Trials(base, recipe, self._aim)
        # Any run's config.toml says one seed, so only the flag can ask for that.
        count = c.num_seeds if sweep.training.num_seeds or c.num_seeds > 1 else SEEDS_A_TRIAL
        self._seeds = range(c.seed, c.seed + count)
        self._choices = choices_for(recipe, Rank.of_this_process())
        memory.check(recipe, self._choices[0].device)
        recipe.scales  # noqa: B018 - steps the environment, so its errors come before any file
        self._console = Console(c.quiet)

        unused = (*self._space, *BARE, "log_every", "episode_table")
        definition = {
            "search space": " ".join(f"{name}={within}" for name, within in self._space.items()),
            "aim": str(self._aim),
            **{name: value for name, value in defining(c).items() if name not in unused},
            "num_seeds": len(self._seeds),
        }
        self.path = Path(c.run_dir or Path("runs", f"sweep-{run_folder.name_for(c.env)}"))
        self._study = Study(self.path, sweep.storage, sweep.study, definition, self._space)

    def run(self) -> dict[str, Any]:
        """Run trials until the study has enough. The last process to end scores the winner."""
        sweep, study, say = self._sweep, self._study, self._console.say
        say(f"{self._recipe.config.env}: searching for the best {self._aim}")
        for name, within in self._space.items():
            say(f"  {name}={within}")
        choice = SeedBatch.announced(self._recipe, self._choices, 1, self._console).choice
        self._choices = [choice]
        first = space.point_of(self._recipe.config, self._space)
        interrupts = Interrupts()
        with interrupts.held(), study.joined(self._aim.direction, sweep.prune, first):
            workers = pool.workers_for(self._recipe, choice, sweep.trials)
            say(
                f"{counted(sweep.trials, 'trial')} of {counted(len(self._seeds), 'seed')}, "
                f"{workers} at a time, with {choice.name} on {choice.device}; "
                f"{len(study.trials(*ENDED))} so far in {study.storage}"
            )
            threads = min(choice.threads, max(1, pool.threads_allowed(self._recipe) // workers))
            runner = TrialRunner(
                self._trials,
                self._aim,
                self._seeds,
                choice._replace(threads=threads),
                memory.available(choice.device) // workers,
                study.scratch,
                Aside(self._console, lambda: "a trial's seed: "),
                interrupts,
            )
            pool.run([lambda: self._work(runner)] * workers, workers, interrupts)
            if interrupts.stopping:
                say("interrupted; the same command goes on from here")
        with study.storage.reported(), locked(self.path):
            return self._conclude()

    def _work(self, runner: TrialRunner) -> None:
        study = self._study
        with contextlib.suppress(Interrupted):
            while not runner.interrupts.stopping:
                if (trial := study.ask(self._sweep.trials, self._seeds[0])) is None:
                    return
                outcome = runner.run(trial, space.settings_at(trial.params, self._space))
                with locked(self.path):
                    ended = study.tell(trial, outcome)
                    tables.write_hparams(self.path, ended, self._aim)
                    self._console.say(self._line(ended, outcome))

    def _line(self, trial: FrozenTrial, outcome: TrialResult) -> str:
        best, ended = self._study.best(), len(self._study.trials(*ENDED))
        news = f"{outcome.name} ({outcome.cause})"
        if outcome.score is not None:
            news = self._aim.text(outcome.score)
            news += ", pruned" if outcome.name == "pruned" else ""
            news += ", the best so far" if best and best.number == trial.number else ""
        return f"[{ended}/{self._sweep.trials}] trial {trial.number}: {news}; {_text(trial.params)}"

    def _conclude(self) -> dict[str, Any]:
        study, say = self._study, self._console.say
        trials, running, best = study.trials(*ENDED), study.running(), study.best()
        tables.write_table(self.path, trials, self._aim, self._space)
        for trial in trials:  # those of a process that was killed, or works in another folder
            tables.write_hparams(self.path, trial, self._aim)
        summary: dict[str, Any] = {"run_dir": str(self.path), "aim": str(self._aim)}
        summary |= {"trials": len(trials), "running": len(running)}
        if running:
            say(f"{counted(len(running), 'trial')} still running in other processes")
            if best is None or any(map(study.is_near, running)):
                say("the last of those to end scores the winner")
                return summary
            say("run this again when they have ended, for the final winner")
        if best is None:
            causes = filter(None, (trial.user_attrs["result"]["cause"] for trial in trials))
            raise TrainingError(f"no trial ran to its end; the first: {next(causes, 'pruned')}")
        summary |= self._crown(best)
        storage.write_json(self.path / "summary.json", summary)
        say(f"train the winner with --config {summary['config']}")
        return summary

    def _crown(self, best: FrozenTrial) -> dict[str, Any]:
        """Write the winner's config, and score it on seeds that had no part in choosing it."""
        aim, say, count = self._aim, self._console.say, self._sweep.final_seeds
        assert best.value is not None
        settings, path = space.settings_at(best.params, self._space), self.path / "best.toml"
        left_out = dict.fromkeys(("seed", "num_seeds", *config_file.OF_THE_MACHINE))
        config = dataclasses.replace(self._trials.config(settings), **left_out)
        storage.write_text(path, config_file.dumps(config))
        say(f"winner: trial {best.number}, {aim} {aim.text(best.value)}; {_text(best.params)}")

        say(f"scoring it again on {counted(count, 'new seed')}")
        folder = self.path / "rescored" / f"trial-{best.number}-on-{count}"
        fresh = {"seed": self._seeds.stop, "num_seeds": count, "run_dir": str(folder)}
        group = SeedGroup(self._trials.plan(settings | fresh), self._choices, Rank(), joinable=True)
        rescored = group.run(Aside(self._console, lambda: ""))
        for line in report.lines(rescored):
            say(line)
        if aim.threshold is not None:
            rescored |= self._race(group)
        found = {"trial": best.number, "score": aim.shown(best.value), "settings": settings}
        return found | {"config": str(path), "rescored": rescored}

    def _race(self, group: SeedGroup) -> dict[str, Any]:
        aim = self._aim
        scores = [aim.score(group.folder.summary(seed) or {}) for seed in group.folder.seeds]
        median, reached = float(np.median(scores)), sum(aim.shown(s) is not None for s in scores)
        self._console.say(f"{aim}: median {aim.text(median)}; {reached} of {len(scores)} got there")
        return {f"median_{aim.metric}": aim.shown(median), "reached_share": reached / len(scores)}
