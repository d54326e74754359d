"""Trains and scores one trial, a seed at a time, and keeps nothing of it on disk."""

import dataclasses
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from optuna.trial import Trial

from fastdqn.backends.choice import BackendChoice
from fastdqn.config.settings import Config, ResolvedConfig
from fastdqn.errors import ConfigError
from fastdqn.experiments.sweeps import space
from fastdqn.experiments.sweeps.objective import Objective
from fastdqn.terminal.console import Console
from fastdqn.terminal.interrupts import Interrupts
from fastdqn.training import memory, stopping
from fastdqn.training.callbacks import Evaluation
from fastdqn.training.plan import Plan
from fastdqn.training.resolve import resolve
from fastdqn.training.seed_batch import SeedBatch

SCORE_ONLY = {"save_state": False, "keep_checkpoints": 0, "checkpoint_every": 0, "video_every": 0}
"""Settings for a run that is only scored: it keeps no state, past policies or videos."""

EVALUATIONS = 40
"""Evaluations in a run that is timed to a threshold, unless --eval-every is given."""


class TrialResult(NamedTuple):
    """How a trial ended: complete, pruned, refused or diverged. `score` is a mean over `seeds`."""

    name: str
    score: float | None = None
    seeds: int = 0
    cause: str = ""


class TrialPlans:
    """Makes each trial's `Plan`. `base` is the config that the user gave."""

    def __init__(self, base: Config, base_plan: Plan, objective: Objective) -> None:
        self._base, self._base_plan, self._objective = base, base_plan, objective

    def config(self, settings: Mapping[str, Any]) -> ResolvedConfig:
        """The complete config of an ordinary run with these settings."""
        return self._plan(settings).config

    def _plan(self, settings: Mapping[str, Any]) -> Plan:
        base = self._base_plan  # its tasks serve all, so that nothing is traced or compiled again
        return Plan(*resolve(space.applied(self._base, settings), base.task), base.eval_task)

    def plan(self, settings: Mapping[str, Any]) -> Plan:
        """The plan of a run with these settings that is only there to be scored."""
        settings = {**SCORE_ONLY, "episode_table": False, **settings}
        if self._objective.threshold is not None and self._base.eval_every is None:
            c = self._plan(settings).config
            length = min(c.total_steps, c.schedule_steps or c.total_steps)
            settings["eval_every"] = max(c.num_envs, length // EVALUATIONS)
        return self._plan(settings)


@dataclasses.dataclass(frozen=True)
class TrialRunner:
    """Trains and scores the trials of one process. Each may use `free_bytes` of memory."""

    plans: TrialPlans
    objective: Objective
    seeds: Sequence[int]
    choice: BackendChoice
    free_bytes: int
    scratch: Path
    console: Console
    interrupts: Interrupts

    def run(self, trial: Trial, settings: Mapping[str, Any]) -> TrialResult:
        """Train the trial's seeds until they are done or it is pruned. Raises `Interrupted`."""
        scores: list[float] = []
        try:
            threshold = self.objective.threshold
            stop_rule = {} if threshold is None else {"stop_at_return": threshold}
            plan = self.plans.plan({**settings, **stop_rule})
            memory.check(plan, self.choice.device, self.free_bytes)
            for seed in self.seeds:
                summary = self._train(plan, seed, trial)
                if summary["error"]:
                    return TrialResult("diverged", cause=summary["error"].splitlines()[0])
                scores.append(self.objective.score(summary))
                score, left = statistics.fmean(scores), len(self.seeds) - len(scores)
                halted = summary["status"] == stopping.BY_THE_CALLER
                if halted or (left and _should_prune(trial, score, len(scores))):
                    return TrialResult("pruned", score, len(scores))
        except ConfigError as error:
            return TrialResult("refused", cause=str(error).splitlines()[0])
        return TrialResult("complete", score, len(scores))

    def _train(self, plan: Plan, seed: int, trial: Trial) -> dict[str, Any]:
        # A trial of one seed has no end of a seed to be pruned at, so it is judged half way.
        total = plan.config.total_steps
        to_judge = len(self.seeds) == 1 and self.objective.threshold is None

        def judge(evaluation: Evaluation) -> bool:
            nonlocal to_judge
            if not to_judge or not total / 2 <= evaluation.env_steps < total:
                return False
            to_judge = False
            return _should_prune(trial, evaluation.eval_return, 1)

        seed_batch = SeedBatch(plan, [self.choice], 1, self.console)
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            (monitor,) = seed_batch.train({seed: Path(folder)}, self.interrupts, judge)
        if monitor.status == "interrupted":
            self.interrupts.check()
        return monitor.summary


def _should_prune(trial: Trial, score: float, step: int) -> bool:
    """Report `score` after `step` seeds to Optuna, and return whether to prune the trial."""
    trial.report(score, step)
    return trial.should_prune()
