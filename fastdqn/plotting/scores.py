"""Mean returns and their intervals, against the values of a parameter."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastdqn.envs.colors import GREY
from fastdqn.files.outputs import PathLike
from fastdqn.plotting import figure
from fastdqn.plotting.figure import PALETTE, Figure

Row = Mapping[str, Any]

MOST_TICKS = 12


def _with_bars(axes: Any, x: Sequence[Any], rows: Sequence[Row], name: str, **style: Any) -> None:
    y, low, high = (np.array([row[key] for row in rows], float) for key in (name, "low", "high"))
    axes.errorbar(x, y, abs(np.array([y - low, high - y])), marker="o", ms=4, capsize=2, **style)


def plot_scores(
    rows: Sequence[Row], parameters: Sequence[str], output: PathLike | None, title: str
) -> Figure:
    """The first of `parameters` is the x axis, and each combination of the others a line.

    With no parameters, it is the seed. Rows with a `difference` get a second panel for it.
    """
    path, (across, *others) = figure.checked(output), parameters or ["seed"]
    values = [*dict.fromkeys(row.get(across, "") for row in rows)]
    numeric = bool(parameters) and all(type(value) in (int, float) for value in values)
    places = {value: value if numeric else number for number, value in enumerate(values)}
    lines: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: places[row.get(across, "")]):
        lines.setdefault(", ".join(f"{name}={row[name]}" for name in others), []).append(row)
    compared = "difference" in rows[0]

    with figure.drawing(1 + compared, path, textwrap.fill(title, 70)) as drawn:
        left, right = drawn.axes[0], drawn.axes[-1]
        for number, (label, line) in enumerate(lines.items()):
            x = [places[row.get(across, "")] for row in line]
            style: Any = {"color": PALETTE[number % len(PALETTE)], "linestyle": "-" * numeric}
            if compared:
                left.plot(x, [row["mean_return"] for row in line], marker="o", ms=4, **style)
                dashed = style | {"linestyle": "--" * numeric}
                left.plot(x, [row["baseline_return"] for row in line], marker="x", **dashed)
            _with_bars(
                right, x, line, "difference" if compared else "mean_return", label=label, **style
            )
        left.set_title("mean return" + (" (crosses: the baseline)" if compared else ""))
        if compared:
            right.set_title("difference")
            right.axhline(0, color=GREY, linewidth=1)
        for axes in drawn.axes:
            axes.set_xlabel(across if across in rows[0] else "")
            axes.grid(axis="y")
            if not numeric:
                shown = values[:: -max(1, len(values) // MOST_TICKS)]
                axes.set_xticks([places[value] for value in shown], map(str, shown))
        if others:
            drawn.legend(*right.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return drawn
