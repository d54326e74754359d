"""Device functions that combine what several blocks have left, in a fixed order."""

import triton
import triton.language as tl

AT_ONCE = tl.constexpr(256)
"""Blocks' totals that are read at once."""

SHARD_VALUES = tl.constexpr(4096)
"""Parameters times shards that are read at once."""


@triton.jit
def sum_shards(
    start: tl.tensor, real: tl.tensor, count: tl.tensor, SIZE: tl.constexpr
) -> tl.tensor:
    """For each of the pointers `start`, the sum of `count` floats that lie `SIZE` apart."""
    TOGETHER: tl.constexpr = SHARD_VALUES // start.shape[0]
    sums = tl.full((TOGETHER, start.shape[0]), 0, tl.float32)
    for first in range(0, count, TOGETHER):
        shard = first + tl.arange(0, TOGETHER)[:, None]
        mask = (shard < count) & real[None, :]
        sums += tl.load(start[None, :] + shard.to(tl.int64) * SIZE, mask, 0.0)
    return tl.sum(sums, 0)


@triton.jit
def is_last_block(arrivals: tl.tensor) -> tl.tensor:
    """Whether all other blocks have finished. `arrivals` counts them, and is 0 between launches."""
    tl.debug_barrier()
    last = tl.atomic_add(arrivals, 1) == tl.num_programs(0) - 1
    if last:
        tl.atomic_xchg(arrivals, 0, sem="relaxed")
    return last


@triton.jit
def combine(partials: tl.tensor, LARGEST: tl.constexpr, TYPE: tl.constexpr) -> tl.tensor:
    """The sum, or the largest, of each block's total. They are read past this processor's cache."""
    count = tl.num_programs(0)
    totals = tl.full((AT_ONCE,), 0, TYPE)
    for first in range(0, count, AT_ONCE):
        index = first + tl.arange(0, AT_ONCE)
        values = tl.load(partials + index, index < count, 0.0, cache_modifier=".cg").to(TYPE)
        totals = tl.maximum(totals, values) if LARGEST else totals + values
    return tl.max(totals, 0) if LARGEST else tl.sum(totals, 0)
