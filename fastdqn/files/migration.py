"""Reads what earlier releases stored as today's format."""

from typing import Any

import numpy as np

_ROWS_SINCE_FORMAT_1 = {"actors": 2, "totals": 2}
"""The rounding errors of two sums of rewards, which follow the other rows."""


def state_array(version: int, name: str, array: np.ndarray) -> np.ndarray:
    """One array of a training state of that format version, in today's layout."""
    if version == 1 and name in _ROWS_SINCE_FORMAT_1:
        return np.pad(array, ((0, 0), (0, _ROWS_SINCE_FORMAT_1[name]), (0, 0)))
    return array


def check_format_1(file: Any, info: dict[str, Any]) -> None:
    """Format 1 has no checksum. Raise if it has zeros where training never leaves them."""
    names = [name for name in file.keys() if name.startswith("weights.")]  # noqa: SIM118
    if "counters" in info:
        names = ["parameters", *["steps"] * bool(info["counters"]["updates"])]
    for name in ["scale"] if info.get("grid") else ["scale", *names]:
        array = file.get_tensor(name)
        if not (array[-1] if name.startswith("weights.") else array).any():
            raise ValueError(f"{name} ends in zeros")
