"""An observation as a row of named numbers, in which a `Discrete` value is one number.

Networks take the *flat* observation instead, where each such value is one-hot.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastdqn.policy.spaces import Description, flat_size, leaves
from fastdqn.policy.spaces import joined as joined


class Column(NamedTuple):
    """One number. `choices` are the values of a discrete one, and empty for a real one."""

    name: str
    choices: range = range(0)

    @property
    def width(self) -> int:
        """How many flat values it becomes."""
        return len(self.choices) or 1


class Part(NamedTuple):
    """One array of an observation: all of it, unless the space is a `Dict` or a `Tuple`."""

    name: str
    shape: tuple[int, ...]
    columns: list[Column]


def _part(name: str, space: Description) -> Part:
    if "shape" in space:
        shape, choices = tuple(space["shape"]), [range(0)] * math.prod(space["shape"])
    else:
        counts, starts = np.asarray(space.get("nvec", space.get("n"))), np.ravel(space["start"])
        shape = counts.shape
        choices = [range(a, a + n) for a, n in zip(starts, counts.ravel(), strict=True)]
    names = [joined(name, place if shape else "") for place in range(len(choices))]
    return Part(name, shape, list(map(Column, names, choices)))


def parts(space: Description | None, size: int) -> list[Part]:
    """The arrays of an observation that flattens to `size` values, in Gymnasium's order."""
    return [
        _part(name, leaf) for name, leaf in leaves(space or {"shape": [size]}) if flat_size(leaf)
    ]


def columns(space: Description | None, size: int, names: Sequence[str] = ()) -> list[Column]:
    """All the numbers of an observation. `names` replace the first ones' own."""
    found = [column for part in parts(space, size) for column in part.columns]
    renamed = [column._replace(name=name) for column, name in zip(found, names, strict=False)]
    return renamed + found[len(renamed) :]


def from_flat(flat: np.ndarray, layout: Sequence[Column]) -> list[np.ndarray]:
    """Each column of a batch of flat observations."""
    blocks = np.split(flat, np.cumsum([column.width for column in layout])[:-1], axis=1)
    return [
        block.argmax(1) + column.choices.start if column.choices else block[:, 0]
        for block, column in zip(blocks, layout, strict=True)
    ]


def to_flat(values: Sequence[np.ndarray], layout: Sequence[Column]) -> np.ndarray:
    """The batch of flat observations with these columns."""
    blocks = [
        value[:, None] == column.choices if column.choices else value[:, None]
        for value, column in zip(values, layout, strict=True)
    ]
    return np.hstack(blocks).astype(np.float32)
