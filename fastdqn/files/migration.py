"""Reads what earlier releases stored as today's format."""

from typing import Any

import numpy as np

_NAMES_IN_FORMAT_1 = {
    "env_state": "actors",
    "actions": "choices",
    "host_step": "inbox",
    "episode_totals": "totals",
    "loss_totals": "reports",
    "window": "steps",
    "priority_tree": "tree",
}
_SUMS_IN_FORMAT_1 = 6  # the rows of "totals" before the statistics


def state_array(file: Any, version: int, name: str) -> np.ndarray:
    """One array of an open training state, in today's layout.

    Format 1 had no rounding errors beside its sums of rewards. An environment's rows ended in its
    statistics, its elapsed steps, its score and its shaped score.
    """
    array = file.get_tensor(_NAMES_IN_FORMAT_1.get(name, name) if version == 1 else name)
    zeros = np.zeros_like(array[:, :1]) if array.ndim == 3 else None
    if version == 1 and name == "episode_totals":
        return np.concatenate([array, zeros, zeros], 1)
    if version == 1 and name == "env_state":
        count = file.get_slice("totals").get_shape()[1] - _SUMS_IN_FORMAT_1
        first, statistics, score, shaped = np.split(array, [-3 - count, -3, -1], 1)
        return np.concatenate([first, score, zeros, shaped, zeros, statistics], 1)
    return array


def with_residuals(env_state: np.ndarray, end: int, count: int) -> np.ndarray:
    """Format 1 had no residuals of whole numbers. Put in `count` zeros, ending at row `end`."""
    return np.insert(env_state, [end - count] * count, 0, 1)


def check_format_1(file: Any, info: dict[str, Any]) -> None:
    """Format 1 has no checksum. Raise if it has zeros where training never leaves them."""
    names = [name for name in file.keys() if name.startswith("weights.")]  # noqa: SIM118
    if "counters" in info:
        first = file.get_tensor("actors")[0, 0]
        may_be_a_table = (first == first.round()).all()  # which stays zero until a reward comes
        names = ["parameters"] * (not may_be_a_table) + ["steps"] * bool(
            info["counters"]["updates"]
        )
    for name in ["scale"] if info.get("grid") else ["scale", *names]:
        array = file.get_tensor(name)
        if not (array[-1] if name.startswith("weights.") else array).any():
            raise ValueError(f"{name} ends in zeros")
