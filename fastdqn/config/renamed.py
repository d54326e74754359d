"""Values of settings that have a new name. Stored files are translated; users are told."""

from collections.abc import Mapping
from typing import Any

RENAMED = {"init": {"lecun": "torch"}}
"""For each setting, its old values and their new names."""


def new_value(name: str, value: Any) -> Any:
    """Today's name for a `value` of the setting `name`; most are unchanged."""
    return RENAMED.get(name, {}).get(value, value) if isinstance(value, str) else value


def migrated(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Stored `settings`, with each value under today's name. 0.1.0 used no action masks."""
    renamed = {name: new_value(name, value) for name, value in settings.items()}
    return renamed and {"action_masks": False} | renamed
