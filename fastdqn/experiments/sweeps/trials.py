"""Trains and scores one trial, a seed at a time, and keeps nothing of it on disk."""

import dataclasses
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from optuna.trial import Trial

from fastdqn.backends.choice import BackendChoice
from fastdqn.config.settings import Config
from fastdqn.errors import ConfigError
from fastdqn.experiments.sweeps.aim import Aim
from fastdqn.terminal.interrupts import Interrupts
from fastdqn.training import memory, stopping
from fastdqn.training.console import Console
from fastdqn.training.monitor import Evaluation
from fastdqn.training.plan import Plan
from fastdqn.training.resolve import resolve
from fastdqn.training.seed_batch import SeedBatch

BARE = {"save_state": False, "keep_checkpoints": 0, "checkpoint_every": 0, "video_every": 0}
"""A trial is only scored."""

EVALUATIONS = 40
"""In a run that races to a threshold, unless --eval-every is given; they set its resolution."""


class TrialResult(NamedTuple):
    """How a trial ended: complete, pruned, refused or diverged. `score` is a mean over `seeds`."""

    name: str
    score: float | None = None
    seeds: int = 0
    cause: str = ""


class Trials:
    """Makes the plans of a sweep. `base` is what the user gave, and `recipe` is its own plan."""

    def __init__(self, base: Config, recipe: Plan, aim: Aim) -> None:
        self._base, self._recipe, self._aim = base, recipe, aim

    def config(self, settings: Mapping[str, Any]) -> Config:
        """The complete config of an ordinary run with these settings."""
        return self._plan(settings).config

    def _plan(self, settings: Mapping[str, Any]) -> Plan:
        config, _ = resolve(dataclasses.replace(self._base, **settings))
        return Plan(config, self._recipe.task)  # one task, so that nothing is traced again

    def plan(self, settings: Mapping[str, Any]) -> Plan:
        """The plan of a run with these settings that is only there to be scored."""
        settings = {**BARE, "episode_table": False, **settings}
        if self._aim.threshold is not None and self._base.eval_every is None:
            c = self._plan(settings).config
            length = min(c.total_steps, c.schedule_steps or c.total_steps)
            settings["eval_every"] = max(c.num_envs, length // EVALUATIONS)
        return self._plan(settings)


@dataclasses.dataclass(frozen=True)
class TrialRunner:
    """What the trials of one process run on. Each may use `free` bytes."""

    trials: Trials
    aim: Aim
    seeds: Sequence[int]
    choice: BackendChoice
    free: int
    scratch: Path
    console: Console
    interrupts: Interrupts

    def run(self, trial: Trial, settings: Mapping[str, Any]) -> TrialResult:
        """Train the trial's seeds until they are done or it is pruned. Raises `Interrupted`."""
        scores: list[float] = []
        try:
            race = {} if self.aim.threshold is None else {"stop_at_return": self.aim.threshold}
            plan = self.trials.plan({**settings, **race})
            memory.check(plan, self.choice.device, self.free)
            for seed in self.seeds:
                summary = self._train(plan, seed, trial)
                if summary["error"]:
                    return TrialResult("diverged", cause=summary["error"].splitlines()[0])
                scores.append(self.aim.score(summary))
                score, left = statistics.fmean(scores), len(self.seeds) - len(scores)
                halted = summary["status"] == stopping.BY_THE_CALLER
                if halted or (left and _is_behind(trial, score, len(scores))):
                    return TrialResult("pruned", score, len(scores))
        except ConfigError as error:
            return TrialResult("refused", cause=str(error).splitlines()[0])
        return TrialResult("complete", score, len(scores))

    def _train(self, plan: Plan, seed: int, trial: Trial) -> dict[str, Any]:
        # A trial of one seed has no end of a seed to be pruned at, so it is judged half way.
        total = plan.config.total_steps
        to_judge = len(self.seeds) == 1 and self.aim.threshold is None

        def judge(evaluation: Evaluation) -> bool:
            nonlocal to_judge
            if not to_judge or not total / 2 <= evaluation.env_steps < total:
                return False
            to_judge = False
            return _is_behind(trial, evaluation.eval_return, 1)

        seed_batch = SeedBatch(plan, [self.choice], 1, self.console)
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            (agent,) = seed_batch.train({seed: Path(folder)}, self.interrupts, judge)
        if agent.status == "interrupted":
            self.interrupts.check()
        return agent.summary


def _is_behind(trial: Trial, score: float, step: int) -> bool:
    trial.report(score, step)
    return trial.should_prune()
