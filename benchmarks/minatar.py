"""MinAtar's five games with no flag but the game, beside Stable-Baselines3 given the same time."""

import importlib.util
import statistics
from collections.abc import Iterator
from typing import Any

from . import ours
from .report import FIRST_SEED, Effort, Table, peer

PUBLISHED = {
    "asterix": (17, 50),
    "breakout": (10, 14),
    "freeway": (50, 61),
    "seaquest": (20, 34),
    "space_invaders": (44, 92),
}
"""Training returns, read off plots: DQN's at 5M steps (Young and Tian 2019), and the best
value-based method's at 10M (Obando-Ceron and Castro 2021)."""


def _seconds_to(runs: list[dict[str, Any]], score: float) -> float:
    return statistics.median(ours.time_to(run, score) or float("inf") for run in runs)


def measure(effort: Effort) -> Iterator[Table]:
    rows, curves = [], {}
    for game, (dqn, best) in PUBLISHED.items() if importlib.util.find_spec("minatar") else ():
        settings = {"env": "minatar.gym:BaseEnv", "env_params": {"game": game}}
        runs = [ours.train(**settings, seed=FIRST_SEED + n) for n in range(effort.rounds)]
        seconds = statistics.median(run["train_seconds"] for run in runs)
        theirs = peer("sb3", "minatar", game=game, seconds=seconds)
        rows.append(
            {
                "game": game,
                "final return": statistics.median(run["eval_return"] for run in runs),
                "worst": min(run["eval_return"] for run in runs),
                "training seconds": seconds,
                "evaluation seconds": statistics.median(run["eval_seconds"] for run in runs),
                "DQN, published": dqn,
                "seconds to it": _seconds_to(runs, dqn),
                "best, published": best,
                "seconds to that": _seconds_to(runs, best),
                "Stable-Baselines3": theirs if isinstance(theirs, str) else theirs["return"],
                "its steps": theirs if isinstance(theirs, str) else theirs["steps"],
            }
        )
        points = [[(e["train_seconds"], e["eval_return"]) for e in r["evaluations"]] for r in runs]
        curves[game] = points, {"DQN, published": dqn, "best, published": best}
    title = f"Greedy returns on MinAtar with default flags, {effort.rounds} seeds"
    yield Table(title, rows or [{"game": "missing"}], curves=curves)
