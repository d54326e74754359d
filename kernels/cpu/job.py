"""How a stage is split into items and tasks, and the records that tell the loop so."""

import numpy as np

from .. import TILE, VECTOR, count_of
from ..layers import Convolution
from ..network import Network

MOST_TASKS = 256
"""A stage is split into at most this many tasks."""

MOST_SHARDS = 16
"""A batch's gradient is summed in at most this many parts. The split does not depend on the
number of threads, so neither do the results."""

SHARED_WORK = 2**18
"""From this many multiply-adds times samples, half a tile is worth handing to another thread."""

SHARED_PARAMETERS = 2**15
"""From this many, the optimizer is worth sharing even if the batch is not."""

HEAVY_REUSE = 4
"""With this many multiply-adds for each parameter, a further shard costs little."""

SPACING = 128
"""Bytes between values that different threads write, so that they share no cache line."""


def split_batch(batch_size: int, network: Network) -> tuple[int, int]:
    """The samples in one item, and the shards that the gradient is summed in."""
    convolutions = [layer for layer in network.layers if isinstance(layer, Convolution)]
    work = network.size + sum(c.inputs * (c.units - c.outputs) for c in convolutions)
    span = TILE
    if not network.is_table and work * batch_size >= SHARED_WORK:
        items = 4 if work >= HEAVY_REUSE * network.size else 2
        while span > VECTOR and batch_size <= span * items // 2:
            span //= 2
    return span, min(count_of(batch_size, span), MOST_SHARDS)


def _int64s(names: str) -> list[tuple[str, type]]:
    return [(name, np.int64) for name in names.split()]


STAGE_FIELDS = 4
RUN, FINISH, ITEMS, TASKS = range(STAGE_FIELDS)
"""A stage, as int64s: the addresses of its two functions in `llvm.stages`, its count of items, and
the count of tasks that they must be split into, or 0 for any."""

JOB = np.dtype(
    _int64s("stages episodes board")  # addresses: of all the stages, of a counter, of the board
    + _int64s("first stop update_first update_stop")  # the stages of the phase, and of an update
    + _int64s("before_first before_stop")  # those before an iteration's updates
    + _int64s("threads iterations updates until_episodes")  # `updates` has a count an iteration
    + _int64s("done")  # the answer: how many iterations ran
)
"""One request to the loop."""

STOP = -1
"""The ticket that sends the helpers home."""
