"""Reads what earlier releases stored as today's format."""

import numpy as np

_ROWS_SINCE_FORMAT_1 = {"actors": 2, "totals": 2}
"""The rounding errors of two sums of rewards, which follow the other rows."""


def state_array(version: int, name: str, array: np.ndarray) -> np.ndarray:
    """One array of a training state of that format version, in today's layout."""
    if version == 1 and name in _ROWS_SINCE_FORMAT_1:
        return np.pad(array, ((0, 0), (0, _ROWS_SINCE_FORMAT_1[name]), (0, 0)))
    return array
