"""The defaults for an observation that is, or holds, a picture or a grid."""

import itertools
from typing import Any

from fastdqn.config import presets, untuned
from fastdqn.config.convolutions import text_of
from fastdqn.config.presets import Preset
from fastdqn.kernels.pictures import Window

GRID_AREA, SMALL_AREA, MEDIUM_AREA = 200, 24 * 24, 60 * 60
"""The most cells in a grid, in a small picture and in a medium one."""

SMALL: Preset = {"hidden": (128,), "batch_size": 64, "updates_per_step": 1.0, "learning_rate": 1e-3}
MEDIUM: Preset = SMALL | {"hidden": (256,), "learning_rate": 5e-4}
LARGE: Preset = {
    "hidden": (512,),
    "batch_size": 32,
    "updates_per_step": 2.0,
    "learning_rate": 2.5e-4,
    "final_learning_rate": 0.1,
    "optimizer_epsilon": 1.5e-4,
    "n_step": 3,
}
"""Each overrides the preset of the task's kind. PQN takes only the layers."""

PYTHON_GRID: Preset = untuned.IN_PYTHON_BUDGET | {"exploration_fraction": 0.5, "max_hold": 1}
"""Overrides `SMALL` for a grid that Python steps. A maze's first reward takes long to find."""

COMPILED_GRID: Preset = {
    "num_envs": 128,
    "total_steps": 8_000_000,
    "learning_starts": 50_000,
    "buffer_size": 2**19,
    "hidden": (128,),
    "batch_size": 128,
    "updates_per_step": 1.0,
    "learning_rate": 1e-3,
    "gamma": 0.99,
    "n_step": 3,
    "advantage": 0.5,
    "polyak": 0.01,
    "exploration_fraction": 0.2,
    "epsilon_end": 0.02,
    "max_hold": 1,
    "eval_episodes": 64,
}
"""For a compiled class's grid, whose network costs far more than its steps. Tuned on MinAtar."""

COMPILED_GRID_PQN: Preset = {
    "num_envs": 128,
    "rollout_steps": 32,
    "batch_size": 128,
    "learning_rate": 5e-4,
}

REPLAY_BYTES = 2**31
"""The default replay is shortened until its frames fit in this."""


def _covering(
    sides: tuple[int, int], channels: int, kernel: int, stride: int
) -> tuple[str, tuple[int, int]]:
    """A convolution with the least padding at which it sees every cell, and its result's sides."""

    def least(side: int) -> int:
        def covers(margin: int) -> bool:
            spare = side + 2 * margin - kernel
            return spare >= 0 and spare % stride <= margin

        return next(filter(covers, itertools.count()))

    sizes: Any = {"kernel": [kernel], "stride": [stride], "padding": [*map(least, sides)]}
    text = text_of({"kind": "conv", "outputs": channels, **sizes})
    return text, Window.of((*sides, 1), **sizes).positions


def _convolutions(sides: tuple[int, int]) -> tuple[str, ...]:
    """From MinAtar's one layer (Young and Tian 2019) to Nature's three (Mnih et al. 2015)."""
    area = sides[0] * sides[1]
    if area <= GRID_AREA:
        return ("16k3" if min(sides) > 6 else "16k3p1",)  # a small board would shrink too much
    channels, first = (64, (32, 8, 4)) if area > MEDIUM_AREA else (32, (16, 4, 2))
    text, sides = _covering(sides, *first)
    texts = [text]
    while sides[0] * sides[1] > SMALL_AREA // 4:
        text, sides = _covering(sides, channels, 4, 2)
        texts.append(text)
    return (*texts, _covering(sides, channels, 3, 1)[0])


def preset_for(given: Preset, task: Any, usual: Preset, pqn: bool) -> Preset:
    """What changes in the `usual` preset if `task` gets convolutions. Otherwise nothing does."""
    chosen = presets.NAMED.get(given.get("preset", ""), {}) | given
    wanted = chosen.get("conv", task.looks_like_picture) or "network" in given
    if not task.picture or not wanted or chosen.get("tabular"):
        return {}
    sides = task.picture.shape[:2]
    area = sides[0] * sides[1]
    preset = SMALL if area <= SMALL_AREA else MEDIUM if area <= MEDIUM_AREA else LARGE
    layers = {"conv": _convolutions(sides), "hidden": preset["hidden"]}
    if task.is_compiled and usual["num_envs"] > presets.GYMNASIUM["num_envs"]:
        is_grid = area <= GRID_AREA  # a larger picture's network leaves time for few steps
        preset = COMPILED_GRID if is_grid else presets.GYMNASIUM | preset
        if pqn:
            few = presets.PQN_HOSTED | {"total_steps": preset["total_steps"]}
            return layers | (COMPILED_GRID_PQN if is_grid else few)
    elif area <= GRID_AREA and task.hosted:
        preset = preset | PYTHON_GRID
    frames = REPLAY_BYTES // (4 * task.frame_format.words)
    size = min((usual | preset)["buffer_size"], frames)
    return layers if pqn else preset | layers | {"buffer_size": size}
