"""How a network's outputs become action values. Works on tensors, symbols and numpy arrays."""

from collections.abc import Sequence
from typing import Any

LOWEST_LOG_POLICY = -1.0
"""Munchausen's bonus, the log-policy times the temperature, is clipped here, in scaled rewards."""


def action_values(outputs: Sequence[Any], dueling: bool) -> list[Any]:
    """One atom's value of each action. A dueling head (Wang et al. 2016) ends in the state's."""
    if not dueling:
        return list(outputs)
    *advantages, value = outputs
    baseline = value - sum(advantages[1:], advantages[0]) / len(advantages)
    return [baseline + advantage for advantage in advantages]


def output_gradients(gradients: Sequence[Any], dueling: bool) -> list[Any]:
    """The transpose of `action_values`: gradients by action value to those by output."""
    if not dueling:
        return list(gradients)
    total = sum(gradients[1:], gradients[0])
    return [*(gradient - total / len(gradients) for gradient in gradients), total]
