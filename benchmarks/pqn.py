"""PQN beside DQN on the built-in tasks, each with default flags."""

import statistics
from collections.abc import Iterator
from typing import Any

from . import ours
from .report import Effort, Table, median_with_interval
from .solving import GOALS


def _row(env: str, algorithm: str, effort: Effort) -> dict[str, Any]:
    each = [{"env": env, "algorithm": algorithm, "seed": seed} for seed in effort.seed_range]
    runs = [ours.train(**settings) for settings in each]
    returns = [run["eval_return"] for run in runs]
    return {
        "task": env,
        "algorithm": algorithm,
        "final return": median_with_interval(returns),
        "worst": min(returns),
        "seconds to solve": median_with_interval(ours.seconds_to_solve(**s) for s in each),
        "seconds for the whole run": statistics.median(run["train_seconds"] for run in runs),
    }


def measure(effort: Effort) -> Iterator[Table]:
    rows = [_row(env, algorithm, effort) for env in GOALS for algorithm in ("dqn", "pqn")]
    yield Table(f"DQN and PQN with default flags, {effort.seeds} seeds", rows)
