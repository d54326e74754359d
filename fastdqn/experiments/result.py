"""A run or a group of seeds, as Python holds it."""

import base64
import contextlib
import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

from fastdqn.errors import ConfigError
from fastdqn.files.outputs import PathLike
from fastdqn.policy.policy import Policy, load
from fastdqn.runs import remembered
from fastdqn.terminal import markup


def _summary_in(folder: Path) -> dict[str, Any]:
    try:
        summary = json.loads((folder / "summary.json").read_text("utf-8"))
    except OSError as error:
        raise ConfigError(f"{folder} is not a finished run: it has no summary.json") from error
    except ValueError as error:
        raise ConfigError(f"{folder / 'summary.json'} is damaged: {error}") from error
    if not isinstance(summary, dict) or not summary.keys() >= {"env", "status", "eval_return"}:
        raise ConfigError(f"{folder / 'summary.json'} is not the summary of a run or a group")
    return summary


@dataclasses.dataclass(init=False, repr=False)
class Result:
    """A run, or a group of seeds. Each key of summary.json is an attribute: `.eval_return`.

    `Result(folder)` opens a stored one. It stands for its folder wherever a path does, and brings
    along the `objects` that the run was given and no file holds, such as `env=`.
    """

    run_dir: Path
    summary: dict[str, Any]

    def __init__(
        self, run_dir: PathLike, summary: dict[str, Any] | None = None, **objects: Any
    ) -> None:
        self.run_dir = Path(run_dir)
        self.summary = _summary_in(self.run_dir) if summary is None else summary
        self._objects = {**remembered.objects_of(run_dir), **objects}

    def __fspath__(self) -> str:
        return remembered.RunPath.of(self.run_dir, self._objects)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("summary", ()):
            raise AttributeError(name)
        return self.summary[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self.run_dir, self.summary)  # the objects may have no name to pickle by

    @functools.cached_property
    def policy(self) -> Policy:
        """The policy that the run reports."""
        if "seeds" in self.summary:
            raise ConfigError("a group has a policy for each seed: result.runs[seed].policy")
        return remembered.attach(load(self.run_dir), self._objects)

    @functools.cached_property
    def runs(self) -> dict[int, "Result"]:
        """Each seed's `Result`, by seed, but for unfinished ones. A single run gives itself."""
        if "seeds" not in self.summary:
            return {self.seed: self}
        seeds = (row["seed"] for row in self.seeds if row["status"] != "unfinished")
        return {seed: Result(self.run_dir / f"seed-{seed}", **self._objects) for seed in seeds}

    def __repr__(self) -> str:
        return f"<Result {self.run_dir}: {self.env}, {self.status}, greedy return {self._score()}>"

    def _score(self) -> str:
        mean, low, high = (self.summary.get(f"eval_return{end}") for end in ("", "_low", "_high"))
        around = "" if low is None else f" (95% interval {low:.5g} to {high:.5g})"
        return "not scored" if mean is None else f"{mean:.5g}{around}"

    def _repr_html_(self) -> str:
        s, rows = self.summary, {"status": self.status, "greedy return": self._score()}
        if parameters := s.get("eval_env_params"):
            rows["scored with"] = ", ".join(f"{name}={value}" for name, value in parameters.items())
        for name in ("num_seeds", "env_steps", "train_seconds", "solved", "solved_share", "advice"):
            if (value := s.get(name)) is not None:
                rows[name] = f"{value:.3g}" if isinstance(value, float) else str(value)
        shown = markup.table(self.env, (rows | {"folder": str(self.run_dir)}).items())
        with contextlib.suppress(ConfigError):  # matplotlib is an extra, and the logs may be gone
            from fastdqn.plotting.curves import plot_curves

            picture = base64.b64encode(plot_curves(self)._repr_png_()).decode()
            shown += f'<img alt="learning curves" src="data:image/png;base64,{picture}">'
        return shown
