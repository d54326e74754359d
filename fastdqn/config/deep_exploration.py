"""The defaults with `--deep-exploration`. A task's own preset overrides them."""

from typing import Any

from fastdqn.config import presets
from fastdqn.config.presets import Preset

ACTING: Preset = {
    "gamma": 0.99,
    "epsilon_start": 0.5,
    "epsilon_end": 0.05,
    "exploration_fraction": 0.5,
    "max_hold": 1,
}

DQN: Preset = {"n_step": 3, "advantage": 0.5, "polyak": 0.05, "prioritized": True}
"""A reward that has been found once must be replayed often, and passed back quickly."""

TRACED: Preset = {
    "hidden": (64, 64, 64),
    "init": "glorot",
    "dueling": False,
    "learning_rate": 3e-3,
    "batch_size": 256,
    "updates_per_step": 32.0,
}
"""To tell neighbouring states apart by a few numbers takes a deeper network and more updates."""

FEW_ENVS: Preset = {"total_steps": 400_000, "updates_per_step": 2.0}
"""The least of each, where steps are expensive."""


LARGEST_MAP = 32 * 32


def layers_for(task: Any) -> Preset:
    """No convolution for a small picture of one channel: a map, whose places must be told apart."""
    height, width, channels = task.picture.shape if task.picture else (0, 0, 0)
    return {"conv": ()} if channels == 1 and height * width <= LARGEST_MAP else {}


def preset_for(given: Preset, kind: str, usual: Preset, pqn: bool) -> Preset:
    """What changes in the `usual` preset for a task of this `kind`."""
    preset = ACTING | ({} if pqn else DQN | (TRACED if kind == "traced" else {}))
    preset["epsilon_start"] = max(preset["epsilon_start"], given.get("epsilon_end", 0.0))
    if usual["num_envs"] <= presets.GYMNASIUM["num_envs"]:
        return preset | {name: max(usual[name], least) for name, least in FEW_ENVS.items()}
    return preset
