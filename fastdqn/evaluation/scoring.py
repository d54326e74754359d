"""Scores a policy."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

from fastdqn.envs.recorded import by_name
from fastdqn.envs.user.user_code import is_file
from fastdqn.evaluation import verdict
from fastdqn.evaluation.episodes import LONGEST_EPISODE, Episodes
from fastdqn.evaluation.functions import FunctionPolicy
from fastdqn.evaluation.spec import EvalSpec
from fastdqn.evaluation.trajectories import record
from fastdqn.files import outputs
from fastdqn.policy.policy import Policy


def with_interval(mean: float, interval: tuple[float, float] | None) -> str:
    """A mean and its interval, as reports print them."""
    return f"{mean:.5g}" + (
        " (95% interval {:.5g} to {:.5g})".format(*interval) if interval else ""
    )


@dataclasses.dataclass(frozen=True)
class Score:
    """An evaluation's result, in the environment's own reward. `played` lists the episodes."""

    env: str
    env_params: Sequence[str]
    gymnasium: bool
    policy_env_steps: int | None  # None for random actions, and for a function
    function: str | None  # its name, if one played
    episodes: int
    mean_return: float
    interval: tuple[float, float] | None  # 95%, of the mean; None for one episode
    std_return: float
    worst_return: float
    best_return: float
    mean_length: float
    success_rate: float | None
    threshold: float | None
    solved: bool | None
    cut_off: int  # episodes that had no time limit, and were stopped at LONGEST_EPISODE
    played: Episodes = dataclasses.field(repr=False, compare=False)

    def summary(self) -> dict[str, Any]:
        """The fields other than `played`, ready for JSON."""
        return {name: value for name, value in vars(self).items() if name != "played"}

    def place(self, without: Collection[str] = ()) -> str:
        """Words for the environment and its parameters, but for those named in `without`."""
        registered = self.gymnasium and not is_file(self.env) and not self.env.startswith("<")
        texts = [text for name, text in by_name(self.env_params).items() if name not in without]
        return "Gymnasium's " * registered + self.env + f" ({', '.join(texts)})" * bool(texts)

    def __str__(self) -> str:
        steps, where = self.policy_env_steps, self.place()
        who = "random actions" if steps is None else f"the policy of step {steps:,}"
        who = self.function or who
        rows = {
            "episodes": f"{self.episodes:,}",
            "mean return": with_interval(self.mean_return, self.interval),
            "worst, best": f"{self.worst_return:.5g}, {self.best_return:.5g}",
            "mean length": f"{self.mean_length:.5g}",
        }
        if self.success_rate is not None:
            share = f"{100 * self.success_rate:.5g}%"
            rows["successes"] = f"{self.played.successes.sum():,} ({share})"
        if self.threshold is not None:
            answer = "yes" if self.solved else "no"
            if not verdict.is_clear(self.played.returns, self.threshold):
                answer = "it takes more --episodes to tell"
            rows["solved"] = f"{answer} (threshold {self.threshold:g})"
        if self.cut_off:
            rows["cut off"] = f"{self.cut_off:,} at {LONGEST_EPISODE:,} steps; see --max-steps"
        return "\n".join([f"{where}, {who}", *(f"{name:13}{text}" for name, text in rows.items())])


def score(spec: EvalSpec, trajectories: outputs.PathLike | None = None) -> Score:
    """Play and score the episodes of `spec`. With `trajectories`, write their steps there too."""
    task, policy = spec.task, spec.policy
    if trajectories is not None:
        path = outputs.checked(trajectories, [".csv"])
        spec.played = spec.play(lambda task: record(policy, task, spec.episodes, spec.seed, path))
    returns, lengths, successes = spec.played
    return Score(
        env=task.name,
        env_params=spec.env_params,
        gymnasium=task.is_gymnasium,
        policy_env_steps=policy.info.env_steps if isinstance(policy, Policy) else None,
        function=policy.name if isinstance(policy, FunctionPolicy) else None,
        episodes=len(returns),
        mean_return=float(returns.mean()),
        interval=verdict.interval(returns),
        std_return=float(returns.std()),
        worst_return=float(returns.min()),
        best_return=float(returns.max()),
        mean_length=float(lengths.mean()),
        success_rate=float(successes.mean()) if task.has_success else None,
        threshold=None if task.threshold is None else float(task.threshold),
        solved=verdict.solved(returns, task.threshold),
        cut_off=0 if task.max_steps else int((lengths == LONGEST_EPISODE).sum()),
        played=spec.played,
    )
