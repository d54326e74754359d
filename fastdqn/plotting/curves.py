"""Learning curves of runs, and of groups of seeds."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fastdqn.config.validators import Count, Real, checked_value
from fastdqn.envs.colors import GREY
from fastdqn.errors import ConfigError, unknown
from fastdqn.evaluation.statistics import bootstrap_interval, interquartile_mean
from fastdqn.files.outputs import PathLike
from fastdqn.plotting import figure
from fastdqn.plotting.figure import PALETTE, Figure
from fastdqn.runs import logs
from fastdqn.runs.logs import Curve

Against = Literal["steps", "seconds", "episodes"]
X_LABELS = {"steps": "environment steps", "seconds": "seconds of training", "episodes": "episode"}
TITLES = {"eval_return": "greedy return", "return": "training return"}
EPISODE_WINDOW = 10
GROUP_POINTS = 200


def smoothed(curve: Curve, window: int) -> Curve:
    """Each point as the mean of the last `window`, or of all so far at the start."""
    sums, ends = np.cumsum([0, *curve.y]), np.arange(1, len(curve.y) + 1)
    starts = (ends - min(window, len(ends))).clip(0)
    return Curve(curve.x, (sums[ends] - sums[starts]) / (ends - starts))


def pooled(curves: Sequence[Curve]) -> tuple[Curve, tuple[np.ndarray, np.ndarray]]:
    """The seeds' interquartile mean and its interval. One that ended early keeps its last value."""
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    x = x[x >= max(curve.x[0] for curve in curves)]
    x = np.linspace(x[0], x[-1], GROUP_POINTS) if len(x) > GROUP_POINTS else x
    values = np.array([np.interp(x, *curve) for curve in curves])
    return Curve(x, interquartile_mean(values)), bootstrap_interval(values)


def _with_failures(curves: Sequence[Curve | None], failed: Sequence[bool]) -> list[Curve]:
    """Seeds' returns, where each seed that failed goes on as the lowest that any seed had."""
    found = [curve for curve in curves if curve]
    lowest, first = min(c.y.min() for c in found), min(c.x[0] for c in found)
    counted = []
    for curve, has_failed in zip(curves, failed, strict=True):
        if has_failed:
            x, y = curve or ([], [])
            end = np.nextafter(x[-1], np.inf) if len(x) else first
            curve = Curve(np.append(x, end), np.append(y, lowest))
        counted += [curve] if curve else []
    return counted


def _draw(axes: Any, seeds: Sequence[Curve], window: int, color: str, dashes: str) -> Any:
    """One line. Behind it goes a group's interval, or a smoothed run's own points."""
    curves = [smoothed(curve, window) for curve in seeds]
    line = curves[0]
    if len(seeds) > 1:
        line, (low, high) = pooled(curves)
        if len(line.x) > 1:
            axes.fill_between(line.x, low, high, color=color, alpha=0.18, linewidth=0)
        else:
            axes.vlines(line.x, low, high, color=color, alpha=0.4)
    elif window > 1:
        axes.plot(*seeds[0], color=color, alpha=0.25, linewidth=0.8)
    marker = "o" if len(line.x) <= 20 else None
    return axes.plot(*line, color=color, linestyle=dashes, marker=marker, markersize=3)[0]


def _labels(folders: Sequence[Path]) -> list[str]:
    """The folders' names, with as much of their paths as tells them apart."""
    paths = [Path(os.path.abspath(folder)) for folder in folders]
    shared = os.path.commonpath([path.parent for path in paths])
    return [str(path.relative_to(shared)) for path in paths]


def _short(number: float, _position: float) -> str:
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:g}{unit}"
    return f"{number:g}"


def plot_curves(
    runs: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    *,
    x: Against = "steps",
    metrics: Sequence[str] = (),
    smooth: int | None = None,
    lowest: float | None = None,
    labels: Sequence[str] = (),
    title: str | None = None,
) -> Figure:
    """A panel for each metric, with a line for each run or group of seeds.

    The settings are those of `python -m fastdqn.plot`. With no `output`, nothing is written.
    """
    path, x = figure.checked(output), checked_value("x", Against, x)
    usual = EPISODE_WINDOW if x == "episodes" else 1
    window = usual if smooth is None else checked_value("smooth", Count, smooth)
    lowest = lowest and checked_value("lowest", Real, lowest)
    folders = [Path(run) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    if not folders:
        raise ConfigError("name at least one run folder")
    if labels and len(labels) != len(folders):
        raise ConfigError(f"--labels needs one label for each of the {len(folders)} runs")
    groups = [logs.members(folder) for folder in folders]
    logged = [[logs.read(run, x) for run in group] for group in groups]
    for folder, seeds in zip(folders, logged, strict=True):
        if not any(seeds):
            raise ConfigError(f"{folder} has logged nothing yet")
    known = list(dict.fromkeys(name for seeds in logged for curves in seeds for name in curves))
    metrics = [metrics] if isinstance(metrics, str) else metrics
    metrics = [logs.curve_named(metric, known) for metric in metrics]
    metrics = metrics or [name for name in TITLES if name in known] or known[:1]
    for metric in set(metrics) - set(known):
        raise unknown("metric", metric, known)
    names = labels or [
        name + f" ({len(group)} seeds)" * (len(group) > 1)
        for name, group in zip(_labels(folders), groups, strict=True)
    ]
    thresholds: set[Any] = {logs.threshold(run) for group in groups for run in group} - {None}

    with figure.drawing(len(metrics), path, title) as drawn:
        lines = {}
        for axes, metric in zip(drawn.axes, metrics, strict=True):
            for number, seeds in enumerate(logged):
                if curves := [curves[metric] for curves in seeds if metric in curves]:
                    if metric in TITLES and len(seeds) > 1:
                        failed = list(map(logs.has_failed, groups[number]))
                        curves = _with_failures([seed.get(metric) for seed in seeds], failed)
                    turn, color = divmod(number, len(PALETTE))
                    dashes = ("-", "--", ":", "-.")[turn % 4]
                    lines[number] = _draw(axes, curves, window, PALETTE[color], dashes)
            if metric in TITLES and len(thresholds) == 1:
                axes.axhline(*thresholds, color=GREY, linestyle="--", linewidth=1, zorder=1.8)
            unit = "episodes" if x == "episodes" else "points"
            mean = f", mean of {window} {unit}" * (window > 1)
            axes.set(title=TITLES.get(metric, metric.replace("_", " ")) + mean, xlabel=X_LABELS[x])
            axes.set_xlim(left=0)
            if lowest is not None and metric in TITLES:
                top = max(axes.dataLim.ymax, lowest + 1e-6)
                axes.set_ylim(lowest, top + (top - lowest) / 20)
            axes.xaxis.set_major_formatter(_short)
            axes.grid(axis="y")
        shown = [names[number] for number in lines]
        across = max(1, int(drawn.get_figwidth() * 12 / (max(map(len, shown)) + 8)))
        drawn.legend(lines.values(), shown, loc="outside lower center", ncols=across)
        drawn.set_figheight(drawn.get_figheight() + 0.22 * -(-len(shown) // across))
    return drawn
