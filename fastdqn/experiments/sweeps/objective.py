"""A sweep's objective (`--aim`): the score that it gives each run."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

MISSED = 1e15
"""The score of a run that never reaches the threshold is above this, and more the further off.

So a mean over seeds ranks trials by their misses first, and no short run wins by giving up.
"""

Direction = Literal["maximize", "minimize"]

_EVALUATION_KEYS = {"time": "train_seconds", "steps": "env_steps"}


class Objective(NamedTuple):
    """The highest `return`, or the least `time` or `steps` to `threshold`."""

    kind: str
    threshold: float | None = None

    @property
    def direction(self) -> Direction:
        """Which way is better, in Optuna's words."""
        return "maximize" if self.threshold is None else "minimize"

    @property
    def metric(self) -> str:
        """The score's name in tables."""
        return "return" if self.threshold is None else f"{self.kind}_to_threshold"

    def __str__(self) -> str:
        if self.threshold is None:
            return "final return"
        return f"{'seconds' if self.kind == 'time' else 'steps'} to {self.threshold:g}"

    def score(self, summary: Mapping[str, Any]) -> float:
        """The score of the run with this summary."""
        if self.threshold is None:
            return summary["eval_return"]
        for point in summary["evaluations"]:
            if point["eval_return"] >= self.threshold:
                return point[_EVALUATION_KEYS[self.kind]]
        best = max((point["eval_return"] for point in summary["evaluations"]), default=None)
        gap = 1e30 if best is None else self.threshold - best
        return MISSED * (1 + gap / (gap + max(abs(self.threshold), 1)))

    def reportable(self, score: float | None) -> float | None:
        """`score`, or None if it includes a run that missed the threshold."""
        missed = score is not None and self.threshold is not None and score > MISSED / 1000
        return None if missed else score

    def text(self, score: float) -> str:
        """`score` as text for the terminal."""
        if self.reportable(score) is None:
            return "not reached"
        return f"{score:,.0f}" if self.kind == "steps" else f"{score:.5g}"
