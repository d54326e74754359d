"""The loop over trials, and the winner's second scoring."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial

from fastdqn.config import config_file, defaults, rules
from fastdqn.config.settings import CODE, Config
from fastdqn.envs.user import trusted_code
from fastdqn.errors import ConfigError, TrainingError
from fastdqn.experiments.ranks import Rank
from fastdqn.experiments.seeds import pool, report
from fastdqn.experiments.seeds.folder import defining_settings, locked
from fastdqn.experiments.seeds.group import SeedGroup
from fastdqn.experiments.sweeps import space, tables
from fastdqn.experiments.sweeps.objective import Objective
from fastdqn.experiments.sweeps.options import SEEDS_PER_TRIAL, Sweep
from fastdqn.experiments.sweeps.study import (
    ENDED,
    FORMAT_KEY,
    SPACE_KEY,
    Study,
    params_of,
    stored_definition,
)
from fastdqn.experiments.sweeps.trials import SCORE_ONLY, TrialPlans, TrialResult, TrialRunner
from fastdqn.experiments.trainer import choices_for
from fastdqn.files import storage
from fastdqn.runs import run_folder
from fastdqn.terminal.console import Console, ProgressOnlyConsole, counted
from fastdqn.terminal.interrupts import Interrupted, Interrupts
from fastdqn.training import memory
from fastdqn.training.plan import Plan
from fastdqn.training.resolve import gather, resolve, with_stored_defaults
from fastdqn.training.seed_batch import SeedBatch


def _objective(sweep: Sweep, plan: Plan) -> Objective:
    if sweep.aim == "return":
        return Objective(sweep.aim)
    threshold = plan.eval_task.threshold if sweep.threshold is None else sweep.threshold
    if threshold is None:
        raise ConfigError(f"{plan.task.name} has no threshold at this time limit; give --threshold")
    return Objective(sweep.aim, float(threshold))


def _stored_space(stored: dict[str, Any], sweep: Sweep) -> space.Space:
    """The search space in the definition `stored`, less the settings that `sweep` gives."""
    found = space.read(str(stored.get(SPACE_KEY, "")).split())
    found = {name: found[name] for name in found if name not in sweep.training.given()}
    for name, choices in found.items():
        for code in choices if name in CODE and isinstance(choices, space.Choices) else ():
            trusted_code.from_a_file(code, "--space")
    return found


def _point_text(trial: FrozenTrial) -> str:
    point = params_of(trial)
    return " ".join(
        f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in point.items()
    )


class Search:
    """One process's work on a sweep. Making one checks the sweep, and `run` trains trials."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep, base = sweep, Config(**gather(sweep.training))
        config, task = resolve(base)
        self.path = Path(config.run_dir or Path("runs", f"sweep-{run_folder.name_for(config.env)}"))
        self._space = space.read(sweep.space)
        if (stored := stored_definition(self.path)) and FORMAT_KEY not in stored:
            # Release 0.1.0 began it, so the command means that release's defaults.
            base = with_stored_defaults(base, stored)
            config, task = resolve(base)
            self._space = self._space or _stored_space(stored, sweep)
        self._space = space.fitted_to_rules(
            self._space, lambda settings: Plan(*resolve(space.applied(base, settings), task))
        )
        self._base_plan = base_plan = Plan(config, task)
        c, self._objective = base_plan.config, _objective(sweep, base_plan)
        self._space = self._space or space.default(c, sweep.training.given())
        if "algorithm" not in self._space:
            defaults.check_algorithm(base.given() | space.least_settings(self._space))
        rules.implied(base.given() | space.least_settings(self._space))
        self._plans = TrialPlans(base, base_plan, self._objective)
        # Any run's config.toml says one seed, so only the flag can ask for that.
        count = c.num_seeds if sweep.training.num_seeds or c.num_seeds > 1 else SEEDS_PER_TRIAL
        self._seeds = range(c.seed, c.seed + count)
        self._choices = choices_for(base_plan, Rank.of_this_process())
        memory.check(base_plan, self._choices[0].device)
        base_plan.start  # noqa: B018 - steps the environment, so its errors come before any file
        self._console = Console(c.quiet)

        unused = (*self._space, *SCORE_ONLY, "log_every", "episode_table")
        definition = {
            SPACE_KEY: space.to_text(self._space),
            "aim": str(self._objective),
            **{name: value for name, value in defining_settings(c).items() if name not in unused},
            "num_seeds": len(self._seeds),
        }
        self._study = Study(self.path, sweep.storage, sweep.study, definition, self._space)

    def run(self) -> dict[str, Any]:
        """Run trials until the study has enough. The last process to end scores the winner."""
        sweep, study, say = self._sweep, self._study, self._console.say
        say(f"{self._base_plan.config.env}: searching for the best {self._objective}")
        for name, within in self._space.items():
            say(f"  {name}={within}")
        choice = SeedBatch.announced(self._base_plan, self._choices, 1, self._console).choice
        self._choices = [choice]
        first = space.point_of(self._base_plan.config, self._space)
        interrupts = Interrupts()
        with interrupts.held(), study.joined(self._objective.direction, sweep.prune, first):
            workers = pool.workers_for(self._base_plan, choice, sweep.trials)
            say(
                f"{counted(sweep.trials, 'trial')} of {counted(len(self._seeds), 'seed')}, "
                f"{workers} at a time, with {choice.name} on {choice.device}; "
                f"{len(study.trials(*ENDED))} so far in {study.storage}"
            )
            runner = TrialRunner(
                self._plans,
                self._objective,
                self._seeds,
                pool.with_thread_share(self._base_plan, choice, workers),
                memory.available(choice.device) // workers,
                study.scratch,
                ProgressOnlyConsole(self._console, lambda: "a trial's seed: "),
                interrupts,
            )
            pool.run([lambda: self._run_trials(runner)] * workers, workers, interrupts)
            if interrupts.stopping:
                say("interrupted; the same command goes on from here")
        with study.storage.reported(), locked(self.path):
            return self._report()

    def _run_trials(self, runner: TrialRunner) -> None:
        study = self._study
        with contextlib.suppress(Interrupted):
            while not runner.interrupts.stopping:
                if (trial := study.ask(self._sweep.trials, self._seeds[0])) is None:
                    return
                outcome = runner.run(trial, space.settings_at(params_of(trial), self._space))
                with locked(self.path):
                    ended = study.tell(trial, outcome)
                    tables.write_hparams(self.path, ended, self._objective)
                    self._console.say(self._trial_line(ended, outcome))

    def _trial_line(self, trial: FrozenTrial, outcome: TrialResult) -> str:
        best, ended = self._study.best(), len(self._study.trials(*ENDED))
        news = f"{outcome.name} ({outcome.cause})"
        if outcome.score is not None:
            news = self._objective.text(outcome.score)
            news += ", pruned" if outcome.name == "pruned" else ""
            news += ", the best so far" if best and best.number == trial.number else ""
        return f"[{ended}/{self._sweep.trials}] trial {trial.number}: {news}; {_point_text(trial)}"

    def _report(self) -> dict[str, Any]:
        """Write the tables and, if no trial is running, the winner. Returns the summary."""
        study, say = self._study, self._console.say
        trials, running, best = study.trials(*ENDED), study.running(), study.best()
        tables.write_table(self.path, trials, self._objective, self._space)
        for trial in trials:  # those of a process that was killed, or works in another folder
            tables.write_hparams(self.path, trial, self._objective)
        summary: dict[str, Any] = {"run_dir": str(self.path), "aim": str(self._objective)}
        summary |= {"trials": len(trials), "running": len(running)}
        if running:
            say(f"{counted(len(running), 'trial')} still running in other processes")
            if best is None or any(map(study.is_local, running)):
                say("the last of those to end scores the winner")
                return summary
            say("run this again when they have ended, for the final winner")
        if best is None:
            causes = filter(None, (trial.user_attrs["result"]["cause"] for trial in trials))
            raise TrainingError(f"no trial ran to its end; the first: {next(causes, 'pruned')}")
        summary |= self._rescore_winner(best)
        storage.write_json(self.path / "summary.json", summary)
        say(f"train the winner with --config {summary['config']}")
        return summary

    def _rescore_winner(self, best: FrozenTrial) -> dict[str, Any]:
        """Write the winner's config, and score it on seeds that had no part in choosing it."""
        objective, say, count = self._objective, self._console.say, self._sweep.final_seeds
        assert best.value is not None
        settings, path = space.settings_at(params_of(best), self._space), self.path / "best.toml"
        left_out: dict[str, Any] = dict.fromkeys(("seed", "num_seeds", *config_file.PER_MACHINE))
        config = dataclasses.replace(self._plans.config(settings), **left_out)
        storage.write_text(path, config_file.dumps(config))
        score = f"{objective} {objective.text(best.value)}"
        say(f"winner: trial {best.number}, {score}; {_point_text(best)}")

        say(f"scoring it again on {counted(count, 'new seed')}")
        folder = self.path / "rescored" / f"trial-{best.number}-on-{count}"
        fresh = {"seed": self._seeds.stop, "num_seeds": count, "run_dir": str(folder)}
        group = SeedGroup(self._plans.plan(settings | fresh), self._choices, Rank(), joinable=True)
        rescored = group.run(ProgressOnlyConsole(self._console, lambda: ""))
        for line in report.lines(rescored):
            say(line)
        if objective.threshold is not None:
            rescored |= self._time_to_threshold(group)
        found = {
            "trial": best.number,
            "score": objective.reportable(best.value),
            "settings": settings,
        }
        return found | {"config": str(path), "rescored": rescored}

    def _time_to_threshold(self, group: SeedGroup) -> dict[str, Any]:
        """The median seconds or steps to the threshold in `group`, and the share that got there."""
        objective = self._objective
        scores = [objective.score(group.folder.summary(seed) or {}) for seed in group.folder.seeds]
        median, reached = (
            float(np.median(scores)),
            sum(objective.reportable(s) is not None for s in scores),
        )
        self._console.say(
            f"{objective}: median {objective.text(median)}; {reached} of {len(scores)} got there"
        )
        return {
            f"median_{objective.metric}": objective.reportable(median),
            "reached_share": reached / len(scores),
        }
