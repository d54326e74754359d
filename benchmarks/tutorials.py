"""The tutorial presets and the Q-tables."""

import csv
import statistics
from collections.abc import Iterator
from typing import Any

from . import ours
from .report import Effort, Table


def _late_arrivals(seed: int) -> float:
    """The share of the flights ending in steps 1024 to 2048 that arrive."""
    with ours.trainer(preset="flyer-tutorial", seed=seed) as trainer:
        rows = csv.DictReader((trainer.run().run_dir / "episodes.csv").read_text().splitlines())
        return statistics.mean(float(r["success"]) for r in rows if int(r["env_steps"]) > 1024)


def _row(what: str, values: list[float]) -> dict[str, Any]:
    spread = {"median": statistics.median, "least": min, "most": max}
    return {"what": what} | {name: float(pick(values)) for name, pick in spread.items()}  # type: ignore[operator]


def measure(effort: Effort) -> Iterator[Table]:
    def runs(**settings: Any) -> list[dict[str, Any]]:
        return [ours.train(seed=seed, **settings) for seed in effort.seed_range]

    car, pole = runs(preset="mountaincar-tutorial"), runs(preset="cartpole-tutorial")
    rows = [
        _row(
            "mountaincar-tutorial: first success",
            [run["first_success_episode"] or 101 for run in car],
        ),
        _row("mountaincar-tutorial: seconds", [run["train_seconds"] for run in car]),
        _row("flyer-tutorial: late arrivals", [_late_arrivals(seed) for seed in effort.seed_range]),
        _row(
            f"cartpole-tutorial: return ({sum(run['solved'] for run in pole)} seeds reach 475)",
            [run["eval_return"] for run in pole],
        ),
    ]
    for env in ("Flyer-v0", "MountainCar-v0"):
        table = runs(preset="q-learning", env=env)
        rows.append(_row(f"q-learning on {env}: return", [run["eval_return"] for run in table]))
        rows.append(_row(f"q-learning on {env}: seconds", [run["train_seconds"] for run in table]))
    yield Table(f"Tutorial presets, {effort.seeds} seeds", rows)
