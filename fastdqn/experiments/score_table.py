"""Scores over seeds and parameter values: as text, as a CSV file and as a plot."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastdqn.files import outputs, storage
from fastdqn.terminal import markup

ALL_SEEDS = "all"
"""The `seed` of the row for a whole group."""

Row = dict[str, Any]


def _as_text(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe first."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _cell(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, float) else "" if value is None else str(value)


@dataclasses.dataclass(frozen=True, repr=False)
class ScoreTable(Sequence[Row]):
    """A list of dicts: one for each condition and seed. `parameters` are the columns that vary."""

    title: str
    parameters: Sequence[str]
    rows: list[Row]

    def __getitem__(self, index: Any) -> Any:
        return self.rows[index]

    def __len__(self) -> int:
        return len(self.rows)

    def summary(self) -> dict[str, Any]:
        """The fields, ready for JSON."""
        return dataclasses.asdict(self)

    def _main_rows(self) -> list[Row]:
        """Over several conditions, a group is shown without its single seeds."""
        return [row for row in self if not self.parameters or row.get("seed") in (None, ALL_SEEDS)]

    def _shown(self) -> list[list[str]]:
        """The headings, then the rows, without the columns that say nothing."""
        rows = self._main_rows()
        names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
        names = [name for name in names if name != "cut_off" or any(row[name] for row in rows)]
        names = [
            name for name in names if name not in ("episodes", *["seed"] * bool(self.parameters))
        ]
        text = {name: str if name in self.parameters else _cell for name in names}
        return [names, *([text[name](row[name]) for name in names] for row in rows)]

    def __repr__(self) -> str:
        lines = self._shown()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join([self.title, *("  ".join(map(str.rjust, one, widths)) for one in lines)])

    def _repr_html_(self) -> str:
        headings, *rows = self._shown()
        return markup.table(self.title, rows, headings)

    def to_csv(self, output: outputs.PathLike) -> Path:
        """Write every row to a .csv file."""
        path = outputs.checked(output, [".csv"])
        rows = [{_as_text(name): _as_text(value) for name, value in row.items()} for row in self]
        with outputs.writing(path) as partial:
            storage.write_csv(partial, [*rows[0]], rows)
        return path

    def plot(self, output: outputs.PathLike | None = None) -> Any:
        """A figure of the means against the first parameter, or the seed; written if named."""
        from fastdqn.plotting.scores import plot_scores  # an optional extra

        return plot_scores(self._main_rows(), self.parameters, output, self.title)
