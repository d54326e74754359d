"""The layout of the priority tree: one float32 vector, each node the sum of `VECTOR` children.

Entry 0 is the largest priority so far, which new transitions get. The levels follow from the top
down, each padded with zeros to whole vectors; the last has one leaf for each replay slot.
Parents are always summed afresh from their children, so no error builds up.
"""

import itertools

from . import VECTOR, round_up

MOST_LEVELS = 8


def level_starts(capacity: int) -> list[int]:
    """Where each level starts, followed by the length of the whole tree."""
    sizes = [round_up(capacity, VECTOR)]
    while sizes[0] > VECTOR:
        sizes.insert(0, round_up(sizes[0] // VECTOR, VECTOR))
    return list(itertools.accumulate(sizes, initial=VECTOR))


def level_table(capacity: int) -> list[int]:
    """Where each level starts, counted from the root and then from the leaves, in `MOST_LEVELS`."""
    starts = level_starts(capacity)[:-1]
    padding = [0] * (MOST_LEVELS - len(starts))
    return [*starts, *padding, *reversed(starts), *padding]
