"""Reads a run's curves back from its TensorBoard events and its episode table."""

import collections
import csv
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from fastdqn.errors import ConfigError
from fastdqn.runs import events

SHORT_NAMES = {"episodic_return": "return", "episodic_length": "length", "td_loss": "loss"}
OWN_SECTIONS = ("charts", "losses", "eval")


class Curve(NamedTuple):
    """Points in the order of `x`."""

    x: np.ndarray
    y: np.ndarray


def members(folder: Path) -> list[Path]:
    """The run in `folder`, or the runs of its seeds."""
    if not folder.exists():
        raise ConfigError(f"{folder} does not exist")
    candidates = sorted(folder.glob("seed-*")) or [folder]
    if runs := [run for run in candidates if any(run.glob(events.PATTERN))]:
        return runs
    raise ConfigError(f"{folder} is not a run folder: it has no TensorBoard events")


def _name(tag: str) -> str:
    """`eval/episodic_return` is `eval_return`, and `charts/epsilon` is `epsilon`."""
    section, _, name = tag.rpartition("/")
    if section not in OWN_SECTIONS:
        return tag
    return "eval_" * (section == "eval") + SHORT_NAMES.get(name, name)


def curve_named(metric: str, known: Collection[str]) -> str:
    """The name of the curve that `metric`, a name or a TensorBoard tag, stands for.

    A callback's key `loss` means that key's curve. fastdqn's own is then `losses/td_loss`.
    """
    if f"callback/{metric}" in known and metric not in ("eval_return", "train_seconds"):
        return f"callback/{metric}"
    return _name(metric) if _name(metric) in known else metric


def _by_step(run: Path) -> dict[str, Curve]:
    points: dict[str, dict[int, float]] = collections.defaultdict(dict)
    for path in sorted(run.glob(events.PATTERN)):
        for event in LegacyEventFileLoader(str(path.absolute())).Load():
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    points[value.tag][event.step] = value.simple_value
    curves: dict[str, Curve] = {}
    for tag in sorted(points, key=lambda tag: _name(tag) == tag):  # a callback's come last
        name = f"callback/{tag}" if _name(tag) in curves else _name(tag)
        curves[name] = Curve(*np.array(sorted(points[tag].items())).T)
    return curves


def _by_episode(run: Path) -> dict[str, Curve]:
    path = run / "episodes.csv"
    if not path.exists():
        raise ConfigError(f"{run} has no episodes.csv; train with --episode-table to get one")
    try:
        lines = path.read_text("utf-8").splitlines(keepends=True)
        names, *rows = csv.reader(line for line in lines if line.endswith("\n"))  # it may be live
        table = dict(zip(names, np.array(rows, float).reshape(-1, len(names)).T, strict=True))
        return {name: Curve(table["episode"], table[name]) for name in names[3:] if rows}
    except (ValueError, KeyError, csv.Error) as error:
        raise ConfigError(f"{path} is damaged: {error}") from error


def read(run: Path, x: str) -> dict[str, Curve]:
    """Every curve of a run, against "steps", "seconds" or "episodes"."""
    curves = _by_episode(run) if x == "episodes" else _by_step(run)
    if x == "seconds" and curves:
        seconds = curves["train_seconds"]
        return {name: Curve(np.interp(steps, *seconds), y) for name, (steps, y) in curves.items()}
    return curves


def _summary(run: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((run / "summary.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def has_failed(run: Path) -> bool:
    """Whether the run ended in an error."""
    return _summary(run).get("status") == "failed"


def threshold(run: Path) -> float | None:
    """The return that solves the run's task, from its summary.json; None if it has none."""
    found = _summary(run).get("threshold")
    return float(found) if isinstance(found, int | float) else None
