"""A group's report: summary.json, two CSV files, and lines for the terminal."""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastdqn.evaluation.statistics import bootstrap_interval, interquartile_mean
from fastdqn.experiments.seeds.folder import GroupFolder
from fastdqn.files import storage
from fastdqn.terminal.console import counted
from fastdqn.training import held_out, stopping
from fastdqn.training.diagnosis import FINDINGS
from fastdqn.training.plan import Plan

SEED_COLUMNS = (
    *("seed", "status", "eval_return", "solved", "env_steps", "updates", "episodes"),
    *("first_success_episode", "train_seconds", "eval_seconds", "diagnosis"),
)
SCORES = ("eval_return", "eval_return_low", "eval_return_high", "median_return", "worst_return")
GROUP_COLUMNS = ("num_seeds", "scored", "failed", "unfinished", *SCORES, "solved_share")


def _row(folder: GroupFolder, plan: Plan, seed: int) -> dict[str, Any]:
    summary = folder.summary(seed) or {}
    row = {name: summary.get(name) for name in SEED_COLUMNS} | {"seed": seed}
    row["logged"] = summary.get("logged", {})
    by_a_rule = row["eval_return"] is not None and row["status"] != stopping.BY_THE_CALLER
    extended_since = by_a_rule and not stopping.has_ended(plan.config, summary)
    if not summary or extended_since:
        row |= {"status": "unfinished", "eval_return": None, "solved": None, "diagnosis": None}
    return row


def _diagnoses(folder: GroupFolder, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """How many seeds have each diagnosis, and the commonest one with its advice."""
    counts = collections.Counter(row["diagnosis"] for row in rows if row["diagnosis"])
    usual = max(counts, key=counts.__getitem__, default=None)
    first = next((folder.summary(r["seed"]) for r in rows if usual and r["diagnosis"] == usual), {})
    return {"diagnoses": dict(counts), "diagnosis": usual, "advice": (first or {}).get("advice")}


def _logged(rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """The interquartile mean over seeds of each number that the callback has returned."""
    found: dict[str, list[float]] = collections.defaultdict(list)
    for name, value in (item for row in rows for item in row["logged"].items()):
        found[name] += [] if value is None else [value]
    return {name: float(interquartile_mean(values)) for name, values in found.items() if values}


def summarize(
    folder: GroupFolder, plan: Plan, random_return: Callable[[], float | None]
) -> dict[str, Any]:
    """The group's summary, from its seeds' own.

    A seed that failed counts as the worst of the others, or as random actions if they do worse.
    """
    rows = [_row(folder, plan, seed) for seed in folder.seeds]
    returns = [row["eval_return"] for row in rows if row["eval_return"] is not None]
    failed = sum(row["status"] == "failed" for row in rows)
    ended, threshold = len(returns) + failed, plan.eval_task.threshold
    scores: Sequence[Any] = [None] * len(SCORES)
    failed_return = None
    if returns and failed:
        failed_return = min(score for score in (*returns, random_return()) if score is not None)
    if counted_returns := returns and [*returns, *[failed_return] * failed]:
        spread = np.median(counted_returns), min(counted_returns)
        centre = interquartile_mean(counted_returns), *bootstrap_interval(counted_returns)
        scores = list(map(float, (*centre, *spread)))
    solved = sum(bool(row["solved"]) for row in rows)
    return {
        "env": plan.config.env,
        "eval_env_params": held_out.parameters(plan.config, plan.eval_task),
        "run_dir": str(folder.path),
        "status": "unfinished" if ended < len(rows) else "finished" if returns else "failed",
        "num_seeds": len(rows),
        "scored": len(returns),
        "failed": failed,
        "failed_return": failed_return,
        "unfinished": len(rows) - ended,
        **dict(zip(SCORES, scores, strict=True)),
        "threshold": threshold,
        "solved_share": solved / ended if ended and threshold is not None else None,
        **_diagnoses(folder, rows),
        "logged": _logged(rows),
        "seeds": rows,
    }


def write(path: Path, summary: Mapping[str, Any]) -> None:
    """Write summary.json, summary.csv and seeds.csv in the folder `path`."""
    storage.write_json(path / "summary.json", summary)
    storage.write_csv(path / "summary.csv", GROUP_COLUMNS, [summary])
    storage.write_csv(path / "seeds.csv", SEED_COLUMNS, summary["seeds"])


def seed_line(summary: Mapping[str, Any]) -> str:
    """One line on how the seed with this summary ended."""
    s = summary
    line = f"seed {s['seed']}: {s['status']} at {s['env_steps']:,} steps"
    if s["error"]:
        return f"{line}: {s['error'].splitlines()[0]}"
    score = "" if s["eval_return"] is None else f"; greedy return {s['eval_return']:.5g}"
    return f"{line} in {s['train_seconds']:.2f} s{score}"


def lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """A group's summary as lines for the terminal."""
    s = summary
    if s["scored"]:
        yield (
            f"greedy return over {counted(s['scored'] + s['failed'], 'seed')}: interquartile mean "
            f"{s['eval_return']:.5g} (95% interval {s['eval_return_low']:.5g} to "
            f"{s['eval_return_high']:.5g}), median {s['median_return']:.5g}, "
            f"worst {s['worst_return']:.5g}"
        )
    if s["solved_share"] is not None:
        ended = s["scored"] + s["failed"]
        yield (
            f"solved: {round(s['solved_share'] * ended)} of {ended} "
            f"({s['solved_share']:.0%}; threshold {s['threshold']:g})"
        )
    if s["diagnoses"]:
        found = ", and ".join(f"{n} {FINDINGS[name]}" for name, n in s["diagnoses"].items())
        yield f"of {counted(s['scored'], 'seed')}, {found}: {s['advice']}"
    if s["failed"]:
        counting = f", each counted as the worst, {s['failed_return']:.5g}" if s["scored"] else ""
        yield f"failed: {counted(s['failed'], 'seed')}{counting}"
