"""Finds the picture or the grid in an observation, and tells it from a stack of vectors."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastdqn.kernels.pictures import Picture
from fastdqn.policy import spaces

SHORTEST_SIDE = 3
SURE_SIDE = 8
"""With one channel and a shorter side than this, only a squarish board of whole numbers counts."""


def _layout(leaf: spaces.Description, start: int) -> Picture | None:
    """A part of an observation as a picture, if it has the axes for one."""
    if np.ndim(counts := leaf.get("nvec", 0)) == 2 and np.ptp(counts) == 0:  # each cell is one-hot
        return Picture(len(counts), len(counts[0]), counts[0][0], start=start)
    if len(shape := leaf.get("shape", ())) < 2 or 0 in shape:
        return None
    while len(shape) > 3 and 1 in shape:
        shape = np.delete(shape, shape.index(1)).tolist()
    *frames, first, middle, last = shape if len(shape) > 2 else (1, *shape)
    if first == middle or (middle != last and last < first):
        pieces = math.prod(frames)
        spacing = first * middle * last * (pieces > 1)
        return Picture(first, middle, last, True, start, pieces, spacing)
    return Picture(middle, last, math.prod(frames) * first, False, start)


def _candidates(description: spaces.Description) -> Iterator[Picture]:
    start = 0
    for name, leaf in spaces.leaves(description):
        if not name.endswith("action_mask") and (picture := _layout(leaf, start)):
            yield picture
        start += spaces.flat_size(leaf)


def _is_a_stack(seen: np.ndarray) -> bool:
    """Whether the rows of `[steps, rows, columns]` are the last few values of one vector."""
    if np.ptp(seen[0, 0]) and (seen[0] == seen[0, 0]).all():  # as a reset leaves them
        return True
    changed = (seen[1:] != seen[:-1]).any((1, 2))
    moved_up = (seen[1:, :-1] == seen[:-1, 1:]).all((1, 2))
    return 2 * (changed & moved_up).sum() > changed.sum()


def _looks_like_one(picture: Picture, bounds: np.ndarray, examples: np.ndarray) -> bool:
    short, long = sorted(picture.shape[:2])
    limits = bounds[picture.places]
    if short < SHORTEST_SIDE or (limits != limits[0, 0]).any():  # its cells mean different things
        return False
    if picture.shape[2] > 1:
        return True
    seen = examples[:, picture.places[..., 0]]
    if len(seen) and _is_a_stack(seen):
        return False
    return short >= SURE_SIDE or (long <= 3 * short and bool((seen == seen.round()).all()))


def find(
    description: spaces.Description, bounds: np.ndarray, examples: Sequence[Any]
) -> tuple[Picture | None, bool]:
    """The best part to convolve, and whether it looks like a picture. The largest such one wins.

    `bounds` are those of the flat observation. `examples` are raw observations in a row, from a
    reset on, or batches of them.
    """
    if not (candidates := list(_candidates(description))):
        return None, False
    flat = np.zeros((0, len(bounds)))
    if any(picture.shape[2] == 1 for picture in candidates):
        with contextlib.suppress(spaces.ObservationError, ValueError):  # a step will report it
            flat = np.vstack([*map(spaces.flattener(description), examples)])
    judged = [(picture, _looks_like_one(picture, bounds, flat)) for picture in candidates]
    return max(judged, key=lambda pair: (pair[1], math.prod(pair[0].shape)))
