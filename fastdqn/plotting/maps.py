"""A policy's values and greedy actions over two axes of its observations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastdqn.config.validators import Count, Parameters, checked_value, parse_parameters
from fastdqn.envs.colors import INK, MIST, RED
from fastdqn.envs.task import Task
from fastdqn.errors import ConfigError, unknown
from fastdqn.evaluation import episodes
from fastdqn.evaluation.spec import EvalSpec, player_of
from fastdqn.evaluation.trajectories import observation_columns
from fastdqn.files.outputs import PathLike
from fastdqn.networks import scaling
from fastdqn.plotting import figure
from fastdqn.plotting.figure import PALETTE, Figure, matplotlib
from fastdqn.plotting.legal import MaskFinder, mask_columns
from fastdqn.policy import columns
from fastdqn.policy.actions import elements
from fastdqn.policy.columns import Column
from fastdqn.policy.history import History
from fastdqn.policy.policy import Policy

RESOLUTION = 200
POINTS_AT_ONCE = 2048
MOST_IN_A_LEGEND = len(PALETTE)


class Plane(NamedTuple):
    """Points on a grid, row by row, as `columns` of observations."""

    x: np.ndarray
    y: np.ndarray
    values: list[np.ndarray]
    names: tuple[str, str]
    held: str = ""  # words for the values that are not on an axis
    fixed: Sequence[int] = ()  # the columns that are an axis, or held where the user said


def _place(name: str | int, layout: Sequence[Column]) -> int:
    """The column with this name or number."""
    names = [column.name.replace("_", " ") for column in layout]
    if (text := str(name).replace("_", " ")) in names:
        return names.index(text)
    if text.isdecimal() and int(text) < len(layout):
        return int(text)
    raise unknown("observation", str(name), [column.name for column in layout])


def _label(column: Column) -> str:
    return f"observation {column.name}" if column.name[:1] in "0123456789" else column.name


def _slice(task: Task, axes: Sequence[str | int], at: dict[str, Any]) -> tuple[Plane, list[int]]:
    """Two observations over their extent, and the others at `at` or at their usual values."""
    layout, mask = observation_columns(task), mask_columns(task)
    usual = [place for place in range(len(layout)) if place not in mask][:2] or [0]
    chosen = [_place(name, layout) for name in axes] or usual
    if len(set(chosen)) != len(chosen) or not len(usual) <= len(chosen) <= 2:
        raise ConfigError("--axes takes two different observations, by name or number")
    extent, ticks = scaling.extent(task), []
    for place in chosen:
        low, high = extent[sum(column.width for column in layout[:place])]
        low, high = (low, high) if high > low else (low - 1, low + 1)
        centers = low + (np.arange(RESOLUTION) + 0.5) * (high - low) / RESOLUTION
        ticks.append(np.array(layout[place].choices) if layout[place].choices else centers)
    x, y = [*ticks, np.zeros(1)][:2]

    seen = columns.from_flat(scaling.sample(task).observations, layout)
    held = {p: np.quantile(v, 0.5, method="lower") for p, v in enumerate(seen) if p not in chosen}
    for name, value in at.items():
        place = _place(name, layout)
        choices = layout[place].choices
        if place in chosen:
            raise ConfigError(f"--at cannot hold {name}, which is an axis")
        if not isinstance(value, int | float) or (choices and value not in choices):
            raise ConfigError(f"--at: {name} cannot be {value!r}")
        held[place] = value
    grids = dict(zip(chosen, np.meshgrid(x, y), strict=False)) | held
    values = [np.broadcast_to(grids[place], (len(y), len(x))).ravel() for place in sorted(grids)]
    fixed = [*chosen, *(_place(name, layout) for name in at)]
    shown = [place for place in held if place not in mask or place in fixed]
    words = [f"{_label(layout[place])} = {held[place]:.3g}" for place in shown]
    names = [*(_label(layout[place]) for place in chosen), ""]
    text = ", ".join(words[:4] + ["..."] * (len(words) > 4))
    return Plane(x, y, values, (names[0], names[1]), text, fixed), chosen


def _board(task: Task, states: range, width: int | None) -> Plane:
    """A `Discrete` observation in rows, as Gymnasium's grid worlds number their squares."""
    width = width or task.grid_width() or len(states)
    if len(states) % width:
        raise ConfigError(f"--width must divide the {len(states)} states")
    x, y = np.arange(width), np.arange(len(states) // width)
    return Plane(x, y, [np.array(states)], ("column" if len(y) > 1 else "state", "row"))


def _path(spec: EvalSpec) -> list[np.ndarray]:
    """The columns of the observations in one greedy episode."""
    seen: list[episodes.Moment] = []
    _, seed = next(spec.task.batches(1, spec.seed))
    episodes.play_stepwise(spec.policy, spec.task, 1, seed, seen.append)
    flat = np.vstack([seen[0].observation, *(moment.step.next_obs for moment in seen)])
    return columns.from_flat(flat, observation_columns(spec.task))


def _greedy(policy: Policy, task: Task, plane: Plane) -> tuple[np.ndarray, np.ndarray]:
    """The largest Q-value and its action, as `[rows, columns]`, masked where they are unknown."""
    layout, parts = observation_columns(task), []
    finder = MaskFinder(task, plane.fixed) if task.masked else None
    for start in range(0, len(plane.values[0]), POINTS_AT_ONCE):
        values = [value[start : start + POINTS_AT_ONCE] for value in plane.values]
        flat, legal = finder.at(values) if finder else (columns.to_flat(values, layout), None)
        with np.errstate(invalid="ignore"):  # where no action is legal
            first = History(policy.info.history, policy.actions).reset(flat)  # no step came before
            q = policy.flat_q_values(first, legal)
        known = np.isfinite(q) & (q != 0) if policy.info.grid else np.isfinite(q)  # 0 is unlearned
        parts.append((q.max(1), q.argmax(1), ~known.any(1)))
    shape = len(plane.y), len(plane.x)
    value, action, blank = (np.hstack(part).reshape(shape) for part in zip(*parts, strict=True))
    return np.ma.masked_where(blank, value), np.ma.masked_where(blank, action)


def _show(axes: Any, plane: Plane, values: np.ndarray, **colors: Any) -> Any:
    def edges(ticks: np.ndarray) -> tuple[float, float]:
        half = (ticks[1] - ticks[0]) / 2 if len(ticks) > 1 else 0.5
        return ticks[0] - half, ticks[-1] + half

    extent = (*edges(plane.x), *edges(plane.y))
    axes.set(xlabel=plane.names[0], ylabel=plane.names[1], facecolor=MIST)
    image = axes.imshow(
        values, extent=extent, origin="lower", aspect="auto", interpolation="nearest", **colors
    )
    axes.autoscale(False)
    for axis, ticks in ((axes.xaxis, plane.x), (axes.yaxis, plane.y)):
        axis.get_major_locator().set_params(integer=ticks.dtype.kind == "i", nbins=6)
        axis.set_visible(len(ticks) > 1)
    return image


def _show_actions(axes: Any, plane: Plane, actions: np.ndarray, task: Task) -> None:
    if task.actions > MOST_IN_A_LEGEND:
        axes.figure.colorbar(_show(axes, plane, actions + task.first_action, cmap="turbo"))
        return
    own = dict(enumerate(task.action_names))
    plain = elements(task.action_space) if task.action_space else np.arange(task.actions)
    names = [own.get(n, str(one)) for n, one in enumerate((plain + task.first_action).tolist())]
    colors = matplotlib.colors.ListedColormap(PALETTE[: task.actions])
    image = _show(axes, plane, actions, cmap=colors, vmin=-0.5, vmax=len(names) - 0.5, alpha=0.6)
    axes.figure.colorbar(image).set_ticks(range(len(names)), labels=names)


def plot_values(
    run: PathLike | Policy,
    output: PathLike | None = None,
    *,
    axes: Sequence[str | int] = (),
    at: Any = (),
    width: int | None = None,
    checkpoint: str | int = "best",
    env: Any = None,
    title: str | None = None,
) -> Figure:
    """The largest Q-value and the greedy action, with one episode on them if two axes are all.

    The settings are those of `python -m fastdqn.plot --values`.
    """
    path, policy = figure.checked(output), player_of(run, checkpoint)
    if not isinstance(policy, Policy):
        raise ConfigError("only a trained policy has values to draw")
    spec = EvalSpec(policy, policy, env=env, device="cpu")
    task, layout = spec.task, observation_columns(spec.task)
    width = None if width is None else checked_value("width", Count, width)
    states = layout[0].choices if len(layout) == 1 else None
    if states:
        if axes or at:
            raise ConfigError(f"{task.name} has one observation, so it takes no --axes or --at")
        plane = _board(task, states, width)
        line = list(np.divmod(_path(spec)[0] - states.start, len(plane.x)))[::-1]
    elif width:
        raise ConfigError("--width is for an observation that is one Discrete value")
    else:
        plane, chosen = _slice(task, axes, parse_parameters(checked_value("at", Parameters, at)))
        line = [_path(spec)[place] for place in chosen] if len(layout) == 2 else []
    value, action = _greedy(policy, task, plane)

    with figure.drawing(2, path, title or plane.held) as drawn:
        left, right = drawn.axes
        drawn.colorbar(_show(left, plane, value, cmap="viridis"))
        _show_actions(right, plane, action, task)
        right.set_ylabel("")
        for panel, heading, color in ((left, "value", RED), (right, "greedy action", INK)):
            panel.set_title(heading)
            if line and len(plane.y) > 1:
                panel.plot(*line, color=color, linewidth=1.2, marker="o", markevery=[0], ms=4)
            if states:
                panel.invert_yaxis()
    return drawn
