"""Matplotlib figures in one style, made without pyplot and so without a display."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastdqn.envs.colors import BLUE, GREEN, GREY, INK, MIST, ORANGE, RED
from fastdqn.errors import missing_extra
from fastdqn.files import outputs

try:
    import matplotlib
    import matplotlib.figure
except ImportError as error:
    raise missing_extra("plot", error) from error

SUFFIXES = (".png", ".svg", ".pdf")
PALETTE = (BLUE, ORANGE, GREEN, RED, "#8a5cd0", "#1aa7b8", "#8c6146", "#d863b0", "#a3a623", GREY)
PANEL = (4.4, 3.1)  # inches

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "figure.dpi": 110,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # labels are the user's text
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.edgecolor": GREY,
    "grid.color": MIST,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    **dict.fromkeys(("xtick.color", "ytick.color"), GREY),
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
}


class Figure(matplotlib.figure.Figure):
    """A figure that a notebook shows inline."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()


def checked(output: outputs.PathLike | None) -> Path | None:
    """The path for a figure, or None. Raises a `ConfigError` if it cannot be written."""
    return None if output is None else outputs.checked(output, SUFFIXES)


@contextlib.contextmanager
def drawing(panels: int, path: Path | None, title: str | None) -> Iterator[Figure]:
    """A figure with its `axes`, up to three in a row. It is saved when the block ends."""
    across = 2 if panels == 4 else min(panels, 3)
    down = -(-panels // across)
    with matplotlib.rc_context(STYLE):
        figure = Figure((max(PANEL[0] * across, 5.6), PANEL[1] * down))
        for number in range(panels):
            figure.add_subplot(down, across, number + 1)
        if title:
            figure.suptitle(title)
        yield figure
        if path:
            with outputs.writing(path) as partial:
                figure.savefig(partial)
