"""How an observation becomes a network's input. Works on tensors, symbols and numpy arrays."""

from collections.abc import Sequence
from typing import Any


def scaled(observation: Any, center: Any, scale: Any) -> Any:
    """One observation value, or an array of them, at about unit size."""
    return (observation - center) * scale


def cell(values: Sequence[Any], grid: Sequence[int]) -> Any:
    """The row of a Q-table for scaled `values`, which count cells along each axis of `grid`.

    Values past an edge fall in the cell at that edge. One axis for many values is a one-hot.
    """
    if len(grid) < len(values):
        values = [sum(position * value for position, value in enumerate(values))]
    row = 0
    for value, size in zip(values, grid, strict=True):
        row = row * size + value.clip(0, size - 1) // 1
    return row
