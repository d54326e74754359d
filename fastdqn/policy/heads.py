"""How a network's outputs become action values. Works on symbols and on numpy arrays."""

from typing import Any

LOWEST_LOG_POLICY = -1.0
"""Munchausen's bonus, the log-policy times the temperature, is clipped here, in scaled rewards."""


def dueling_baseline(value: Any, advantage_sum: Any, actions: int) -> Any:
    """What a dueling head (Wang et al. 2016) adds to each advantage. Its last output is `value`.

    The mean is over all actions, legal or not, so that the head stays a linear layer.
    """
    return value - advantage_sum / actions
