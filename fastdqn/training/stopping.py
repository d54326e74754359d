"""When a run is over: its budget is spent, or its evaluations meet a rule."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastdqn.config.settings import ResolvedConfig

BY_THE_CALLER = "stopped by the caller"
REACHED = "reached the return"
ON_PURPOSE = (BY_THE_CALLER, REACHED)


def is_spent(config: ResolvedConfig, env_steps: int, episodes: int) -> bool:
    """Whether the budget of steps or of episodes is used up."""
    by_episodes = config.total_episodes is not None and episodes >= config.total_episodes
    return by_episodes or env_steps >= config.total_steps


def rules_met(config: ResolvedConfig, evaluations: Sequence[Mapping[str, float]]) -> list[str]:
    """The status for each stopping rule that `evaluations` meet, success first."""
    scores = [evaluation["eval_return"] for evaluation in evaluations]
    target, since_the_best = config.stop_at_return, len(scores) - 1 - scores.index(max(scores))
    rules = {
        REACHED: target is not None and scores[-1] >= target,
        "out of patience": config.patience is not None and since_the_best >= config.patience,
    }
    return [status for status, met in rules.items() if met]


def has_ended(config: ResolvedConfig, summary: Mapping[str, Any]) -> bool:
    """Whether the run of this summary needs no more training under `config`."""
    if summary["eval_return"] is None:
        return False
    by_a_rule = summary["status"] in rules_met(config, summary["evaluations"])
    return by_a_rule or is_spent(config, summary["env_steps"], summary["episodes"])
