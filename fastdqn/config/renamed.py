"""Values of settings that have a new name. Stored files are translated; users are told."""

from collections.abc import Mapping
from typing import Any

RENAMED = {"init": {"lecun": "torch"}}
"""For each setting, its old values and their new names."""

ADDED = {
    "action_masks": False,
    "eval_share": 0.0,
    "simulator": "python",
    "conv": [],  # as JSON holds it
    "activation": "relu",
    "layer_norm": False,
    "history": 1,
    "algorithm": "dqn",
    "weight_decay": 0.0,
    "deep_exploration": False,
    "novelty_bonus": 0.1,
    "novelty_fraction": 0.6,
    "precision": "float32",
}
"""The settings that release 0.1.0 lacked, with the values that say what it did."""


def new_value(name: str, value: Any) -> Any:
    """Today's name for a `value` of the setting `name`; most are unchanged."""
    return RENAMED.get(name, {}).get(value, value) if isinstance(value, str) else value


def renamed(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Some stored `settings`, with each value under today's name."""
    return {name: new_value(name, value) for name, value in settings.items()}


def migrated(settings: Mapping[str, Any]) -> dict[str, Any]:
    """All the stored settings of a run, `renamed`, and with those `ADDED` since."""
    lacking = {name: value for name, value in ADDED.items() if settings and name not in settings}
    return renamed(settings) | lacking
