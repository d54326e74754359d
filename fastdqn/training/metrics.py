"""Takes the sums that backends keep, checks them, and writes them to a run's logs."""

import csv
import io
from typing import Any

import numpy as np

from fastdqn.algorithms.acting import totals_layout
from fastdqn.algorithms.counters import settings_layout
from fastdqn.algorithms.logged import scheduled_values
from fastdqn.algorithms.stepping import describe_fault
from fastdqn.algorithms.td import LOSS_TOTALS
from fastdqn.errors import TrainingError
from fastdqn.kernels.state import TrainState, lanes_in_numpy
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.runs.events import EventFile
from fastdqn.runs.run_folder import RunFolder
from fastdqn.training.plan import Plan
from fastdqn.training.snapshot import RunHistory


def _take(state: TrainState, name: str, count: int) -> np.ndarray:
    """A buffer of sums as a `[rows, count]` copy; they start again from zero."""
    rows = lanes_in_numpy(state.read(name), count)
    state.write(name, 0)
    return rows


class Metrics:
    """One seed's TensorBoard curves and episode table."""

    def __init__(
        self, plan: Plan, state: TrainState, folder: RunFolder, history: RunHistory
    ) -> None:
        self._plan, self._state, self._folder, self._history = plan, state, folder, history
        self.events = EventFile(folder.path)
        self.recent_return: float | None = None
        self._reward_scale = float(settings_layout(0).unpack(state.read("settings")).reward_scale)

    def _span(self, iteration: int) -> str:
        first, last = (
            i * self._plan.sizes.num_envs for i in (self._history.logged_iteration, iteration)
        )
        return f"between steps {first:,} and {last:,}"

    def episodes(self, iteration: int, finished: int) -> dict[str, float]:
        """The curves' values for the episodes since the last call; `finished` have ended in all."""
        plan, task = self._plan, self._plan.task
        for name, rule in plan.rules.given().items():
            buffer = plan.algorithm.rule_faults[name].buffer
            faults = _take(self._state, buffer.name, getattr(plan.sizes, str(buffer.over)))
            if faults.any():
                raise TrainingError(rule.describe_fault(faults.max(), self._span(iteration)))
        totals = totals_layout(len(task.statistics)).unpack(
            _take(self._state, "episode_totals", plan.sizes.num_envs)
        )
        if totals.faults.any():
            env = np.flatnonzero(totals.faults)[0]
            when = f"{self._span(iteration)}, in environment {env}"
            raise TrainingError(describe_fault(totals.faults[env], when, task, plan.shaping))
        self._history.rewarded |= bool(totals.score.any())
        ended = totals.episodes > 0
        if not ended.any():
            return {}
        columns = {"episodic_return": totals.score, "episodic_length": totals.length}
        columns |= {"shaped_return": totals.shaped_score} if plan.shaping else {}
        columns |= {"success_rate": totals.successes} if task.has_success else {}
        count = totals.episodes.sum(dtype=float)
        values = {name: float(column.sum(dtype=float) / count) for name, column in columns.items()}
        for name, peaks in zip(task.statistics, totals.statistics, strict=True):
            key, peak = f"max_{name}", float(peaks[ended].max())
            values[key], self._history.peaks[key] = (
                peak,
                max(peak, self._history.peaks.get(key, peak)),
            )
        self.recent_return = values["episodic_return"]
        if plan.config.episode_table:
            self._tabulate(totals, np.flatnonzero(ended), iteration, finished)
        return {f"charts/{name}": value for name, value in values.items()}

    def _tabulate(self, totals: Fields, envs: np.ndarray, iteration: int, finished: int) -> None:
        """Add the one episode that each of `envs` has just ended, the successful ones first."""
        plan, text = self._plan, io.StringIO()
        columns: dict[str, Any] = {
            "return": totals.score,
            "shaped_return": totals.shaped_score,
            "length": totals.length.astype(int),
            "success": totals.successes.astype(int),
        }
        columns |= {
            f"max_{n}": p for n, p in zip(plan.task.statistics, totals.statistics, strict=True)
        }
        writer = csv.writer(text)
        if not self._folder.episodes.exists():
            writer.writerow(["episode", "env_steps", "env", *columns])
        envs = envs[np.argsort(-totals.successes[envs], kind="stable")]
        for number, env in enumerate(envs, finished - len(envs) + 1):
            steps = iteration * plan.sizes.num_envs
            writer.writerow([number, steps, env, *(column[env] for column in columns.values())])
        with self._folder.episodes.open("a", encoding="utf-8", newline="") as file:
            file.write(text.getvalue())

    def learning(self, iteration: int, seconds: float, weights: np.ndarray) -> dict[str, float]:
        """The curves' values for the updates since the last call."""
        plan, history, state = self._plan, self._history, self._state
        totals = LOSS_TOTALS.unpack(
            _take(state, "loss_totals", plan.sizes.batch_size).sum(1, dtype=float)
        )
        if not np.isfinite(totals.loss) or not np.isfinite(weights).all():
            raise TrainingError(
                f"the loss or the weights became non-finite {self._span(iteration)}; "
                "try a lower --learning-rate, or --max-grad-norm"
            )
        scheduled = scheduled_values(
            state.read("counters").tolist(), state.read("settings").tolist()
        )
        steps = (iteration - history.logged_iteration) * plan.sizes.num_envs
        values = {f"charts/{name}": value for name, value in scheduled.items()}
        values["charts/SPS"] = steps / (seconds - history.logged_seconds)
        if updates := plan.timetable.updates_by(iteration) - plan.timetable.updates_by(
            history.logged_iteration
        ):
            samples = updates * plan.timetable.samples_per_update
            values["losses/td_loss"] = totals.loss / samples
            values["losses/q_values"] = totals.q_taken / samples / self._reward_scale
        history.logged_iteration, history.logged_seconds = iteration, seconds
        return values
