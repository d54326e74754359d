"""The difference between two policies, or groups of seeds, that played the same episodes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastdqn.evaluation import verdict
from fastdqn.evaluation.scoring import Score, with_interval


def returns_of(scores: Sequence[Score]) -> np.ndarray:
    """`[seeds, episodes]`."""
    return np.array([score.played.returns for score in scores])


@dataclasses.dataclass(frozen=True)
class Comparison:
    """`difference` is the policy's mean return less the baseline's, and `interval` its 95% one."""

    env: str  # with its parameters
    policy: str
    baseline: str
    episodes: int
    mean_return: float
    baseline_return: float
    difference: float
    interval: tuple[float, float] | None  # None for one episode
    wins: int  # episodes in which the policy got more
    losses: int
    cut_off: int  # as in `Score`, for both together

    @classmethod
    def of(
        cls, names: Sequence[str], scores: Sequence[Score], baseline: Sequence[Score]
    ) -> "Comparison":
        """Compare two sides with these `names`, each with a score for each of its seeds."""
        ours, theirs = returns_of(scores), returns_of(baseline)
        differences = ours.mean(0) - theirs.mean(0)
        return cls(
            env=scores[0].place(),
            policy=names[0],
            baseline=names[1],
            episodes=len(differences),
            mean_return=float(ours.mean()),
            baseline_return=float(theirs.mean()),
            difference=float(differences.mean()),
            interval=verdict.interval_over_seeds(ours, theirs),
            wins=int((differences > 0).sum()),
            losses=int((differences < 0).sum()),
            cut_off=sum(score.cut_off for score in (*scores, *baseline)),
        )

    def summary(self) -> dict[str, Any]:
        """The fields, ready for JSON."""
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        low, high = self.interval or (0, 0)
        better = "the first" if low > 0 else "the second" if high < 0 else None
        rows = {
            "episodes": f"{self.episodes:,}, the same for both",
            "mean return": f"{self.mean_return:.5g} against {self.baseline_return:.5g}",
            "difference": with_interval(self.difference, self.interval),
            "won, lost": f"{self.wins:,}, {self.losses:,}",
            "better": better or "neither is shown to be",
        }
        if self.cut_off:
            rows["cut off"] = f"{self.cut_off:,} that had no time limit; see --max-steps"
        title = f"{self.env}, {self.policy} against {self.baseline}"
        return "\n".join([title, *(f"{name:13}{text}" for name, text in rows.items())])
