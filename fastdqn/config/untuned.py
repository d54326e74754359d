"""DQN's defaults for a task with no preset of its own, by what random actions show of it."""

from collections.abc import Callable
from typing import NamedTuple

from fastdqn.config.presets import EXPENSIVE_KINDS, Preset


class Traits(NamedTuple):
    """What a short run of random actions shows of a task."""

    dense: bool  # whether the reward often changes from one step to the next
    terminates: bool  # whether any episode ended before its time limit
    runs_away: bool  # whether costs pile up far beyond those of a simple policy
    deadline: bool  # whether episodes terminate by a fixed, early step, whatever is done
    rare_extremes: bool  # whether a few rewards dwarf the usual ones


BASE: Preset = {
    "dueling": True,
    "advantage": 0.8,
    "n_step": 6,
    "learning_rate": 2e-3,
    "exploration_fraction": 0.2,
    "max_hold": 20,
}
"""Where rewards say little, held actions have to find the way, and long returns to pass it back."""

STEPS = {"traced": 4096 * 4000, "compiled": 1024 * 8000}
"""The budget, by the kind of task."""

EPISODIC: Preset = {"gamma": 0.995}
"""What counts may come only at the end."""

DEADLINE: Preset = {"gamma": 0.999}
"""Waiting cannot go on for ever, so a discount would only favor acting too early."""

RARE_EXTREMES: Preset = {"square_decay": 0.9999}
"""Adam must remember one such gradient until the next, or it takes them for smaller than they are
(Reddi et al. 2018)."""

DENSE: Preset = {"n_step": 3, "max_hold": 2}

CONTINUING: Preset = {"gamma": 0.98, "epsilon_start": 0.5, "init": "glorot", "polyak": 0.05}
"""For dense rewards with no end. The far future then adds much to every value and to its noise,
and little to the differences between actions."""

RUNAWAY: Preset = {
    "num_envs": 4096,
    "total_steps": 4096 * 16_000,
    "learning_starts": 4096 * 10,
    "updates_per_step": 16.0,
    "weight_decay": 0.02,
    "polyak": 0.1,
    "square_decay": 0.99,
    "n_step": 1,
    "advantage": 0.9,
    "epsilon_start": 0.3,
    "exploration_fraction": 0.1,
    "max_hold": 1,
    "eval_every": 4096 * 400,
    "eval_episodes": 1024,
}
"""Exploration leads to costly states that no good policy sees, so there is little of it, and more
data makes up for that. Adam soon forgets the huge gradients of the first episodes.
Good policies differ by a fraction of a percent, so `best` is chosen with care."""

IN_PYTHON_BUDGET: Preset = {"total_steps": 500_000, "buffer_size": 500_000}
IN_PYTHON: Preset = IN_PYTHON_BUDGET | EPISODIC | {"hidden": (128, 128), "learning_rate": 1e-3}
"""For simulators that Python steps. They are too slow to measure their traits."""

SETTINGS = {*BASE, *EPISODIC, *DEADLINE, *RARE_EXTREMES, *DENSE, *CONTINUING, *RUNAWAY}


def preset_for(given: Preset, kind: str, measure: Callable[[], Traits | None]) -> Preset:
    """What changes in the preset of the task's `kind`. `measure` is called only if it matters."""
    if kind in EXPENSIVE_KINDS:
        return IN_PYTHON
    if given.keys() >= SETTINGS:
        return {}
    preset = BASE | {"total_steps": STEPS[kind]}
    if traits := measure():
        preset |= EPISODIC if traits.terminates else {}
        preset |= DEADLINE if traits.deadline else {}
        preset |= RARE_EXTREMES if traits.rare_extremes else {}
        preset |= DENSE if traits.dense else {}
        preset |= CONTINUING if traits.dense and not traits.terminates else {}
        preset |= RUNAWAY if traits.runs_away else {}
    if "epsilon_start" in preset:
        preset["epsilon_start"] = max(preset["epsilon_start"], given.get("epsilon_end", 0.0))
    return preset
