"""Tables of results, and how they are written: JSON, Markdown and plots."""

import dataclasses
import importlib.metadata
import json
import math
import platform
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import matplotlib.figure
import numpy as np

from fastdqn.backends.choice import cores
from fastdqn.evaluation.statistics import bootstrap_interval
from fastdqn.kernels.llvm import jit

from . import peers

FIRST_SEED = 2000
"""Presets were tuned, and their switches chosen, on lower seeds only."""


@dataclasses.dataclass(frozen=True)
class Effort:
    """How long to measure."""

    seeds: int = 20
    """Seeds for each of fastdqn's learning results."""
    first_seed: int = FIRST_SEED
    """The first of them. Tune only on lower ones than the default."""
    tasks: tuple[str, ...] = ()
    """Those of the part `suite` to train (all)."""
    peer_seeds: int = 3
    """Seeds for each peer's time to solve; some take minutes each."""
    rounds: int = 3
    """Times that each speed is measured, in turn with the peers; the median is reported."""
    seconds: float = 1.0
    """The length of one such measurement."""
    precision: Literal["auto", "float32"] = "auto"
    """That of the suite's runs."""
    avx2: bool = False
    """Hold fastdqn, JAX, numpy and torch to AVX2, on a machine that has more."""

    @property
    def seed_range(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)


@dataclasses.dataclass
class Table:
    """With `plotted` columns, it is also drawn as bars against its first column.

    Or it is drawn as `curves`: for each panel, each run's (seconds, return) points, and levels.
    """

    title: str
    rows: list[dict[str, Any]]
    plotted: Sequence[str] = ()
    curves: dict[str, tuple[list[Any], dict[str, float]]] = dataclasses.field(default_factory=dict)

    def markdown(self) -> str:
        columns = list(dict.fromkeys(name for row in self.rows for name in row))
        lines = [columns, ["---"] * len(columns)]
        lines += [[cell(row.get(name, "")) for name in columns] for row in self.rows]
        return "\n".join([f"### {self.title}", "", *(f"| {' | '.join(x)} |" for x in lines), ""])

    def plot(self, path: Path) -> None:
        figure = matplotlib.figure.Figure((9, 1.5 + 0.45 * len(self.rows)), layout="constrained")
        axes, height = figure.subplots(), 0.8 / len(self.plotted)
        for number, name in enumerate(self.plotted):
            values = [row.get(name) for row in self.rows]
            values = [value if isinstance(value, float) else math.nan for value in values]
            axes.barh(
                np.arange(len(values)) + number * height, values, height, label=name, log=True
            )
        labels = [cell(next(iter(row.values()))) for row in self.rows]
        axes.set_yticks(np.arange(len(labels)) + 0.4 - height / 2, labels)
        axes.invert_yaxis()
        axes.set_title(self.title)
        figure.legend(loc="outside lower center", ncols=len(self.plotted))
        figure.savefig(path, dpi=90)

    def plot_curves(self, path: Path) -> None:
        figure = matplotlib.figure.Figure((2.4 * len(self.curves), 3), layout="constrained")
        panels = figure.subplots(1, len(self.curves), squeeze=False)[0]
        for axes, (name, (runs, levels)) in zip(panels, self.curves.items(), strict=True):
            for points in runs:
                axes.plot(*zip(*points, strict=True), color="C0")
            for (label, level), style in zip(levels.items(), (":", "--"), strict=False):
                axes.axhline(level, color="gray", linestyle=style, label=label)
            axes.set(title=name, xlabel="training seconds", xlim=0, ylim=0)
        panels[0].set_ylabel("greedy return")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        figure.savefig(path, dpi=90)


def cell(value: Any) -> str:
    """A value as a table shows it. A tuple is an estimate and its interval."""
    if isinstance(value, tuple):
        return "{} ({} to {})".format(*map(cell, value))
    if isinstance(value, float):
        return "never" if value == math.inf else f"{value:.{3 if abs(value) < 50 else 4}g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def median_with_interval(values: Iterable[float | None]) -> tuple[float, float, float]:
    """The median and its 95% bootstrap interval. None is a time that never came."""
    never = 1e18  # finite, so that quantiles can interpolate
    known = [never if value is None else value for value in values]
    found = (statistics.median(known), *bootstrap_interval(known, np.median))
    median, low, high = (math.inf if value > never / 1e6 else float(value) for value in found)
    return median, low, high


PEER_VERSIONS: dict[str, str] = {}


def peer(name: str, job: str, **args: Any) -> dict[str, Any] | str:
    """A peer's result, or the word for why there is none."""
    result = peers.measure(name, job, **args)
    PEER_VERSIONS.update(result.get("versions", {}))
    return "missing" if "missing" in result else "n/a" if "unsupported" in result else result


def peer_speed(name: str, job: str, **args: Any) -> float | str:
    """A peer's million steps a second, in its best mode and on its best count of cores."""
    speeds = []
    for limit in peers.core_limits(name):
        result = peer(name, job, cores=limit, **args)
        if isinstance(result, str):
            return result
        speeds += [value for key, value in result.items() if key.endswith("steps_per_second")]
    return max(speeds) / 1e6


def machine() -> dict[str, Any]:
    """The hardware and versions."""
    packages = ("torch", "llvmlite", "numpy", "gymnasium")
    return {
        "cpu": f"{jit.cpu()[0]}, {cores()} cores",
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "versions": PEER_VERSIONS | {name: importlib.metadata.version(name) for name in packages},
    }


def write(folder: Path, results: dict[str, list[Table]]) -> None:
    """Write results.json, results.md and the plots."""
    folder.mkdir(parents=True, exist_ok=True)
    tables = {part: [vars(table) for table in found] for part, found in results.items()}
    text = json.dumps({"machine": machine(), **tables}, indent=1).replace("Infinity", "null")
    (folder / "results.json").write_text(text, "utf-8")
    sections = [table.markdown() for found in results.values() for table in found]
    (folder / "results.md").write_text("\n".join([f"{machine()}\n", *sections]), "utf-8")
    for part, found in results.items():
        for number, table in enumerate(found, 1):
            if table.plotted:
                table.plot(folder / f"{part}-{number}.png")
            elif table.curves:
                table.plot_curves(folder / f"{part}-{number}.png")
