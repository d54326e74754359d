"""The kernels that sum the gradient's shards in a fixed order, and step the parameters."""

import triton
import triton.language as tl

from . import rows

SQUARES = tl.constexpr(256)
"""Parts of the squared norm that a block reads at once."""


@triton.jit
def _sum_shards(m: tl.tuple, shards: tl.tensor, index: tl.tensor, P: tl.constexpr) -> tl.tensor:
    start = m.shards + rows.agent() * shards * P.size + index[None, :]
    sums = tl.full((P.shards_at_once, P.stretch), 0, tl.float32)
    for first in range(0, shards, P.shards_at_once):
        shard = first + tl.arange(0, P.shards_at_once)[:, None]
        mask = (shard < shards) & (index[None, :] < P.size)
        sums += tl.load(start + shard.to(tl.int64) * P.size, mask, 0.0)
    return tl.sum(sums, 0)


@triton.jit(do_not_specialize=["shards"])
def measure(m: tl.tuple, shards: tl.tensor, P: tl.constexpr) -> None:
    """For clipping, which needs the whole gradient's length first: one stretch and its square."""
    agent, block = rows.agent(), tl.program_id(0)
    index = block * P.stretch + tl.arange(0, P.stretch)
    gradient = _sum_shards(m, shards, index, P)
    tl.store(m.gradient + agent * P.size + index, gradient, index < P.size)
    tl.store(m.squares + agent * tl.num_programs(0) + block, tl.sum(gradient * gradient, 0))


@triton.jit
def _squared_norm(m: tl.tuple) -> tl.tensor:
    count = tl.num_programs(0)
    sums = tl.full((SQUARES,), 0, tl.float32)
    for first in range(0, count, SQUARES):
        index = first + tl.arange(0, SQUARES)
        sums += tl.load(m.squares + rows.agent() * count + index, index < count, 0.0)
    return tl.sum(sums, 0)


@triton.jit(do_not_specialize=["shards"])
def optimize(m: tl.tuple, shards: tl.tensor, P: tl.constexpr) -> None:
    """Step one stretch of the weights and of the target. Block 0 counts the update."""
    agent, block = rows.agent(), tl.program_id(0)
    clock, settings = rows.common(m.clock_before, m.settings, P)
    index = block * P.stretch + tl.arange(0, P.stretch)
    place = m.parameters + agent * (4 * P.size) + index
    old = rows.load(place, 4, P.size, index < P.size)
    squared_norm, largest_importance = 0.0, 1.0
    if P.prioritized:
        largest_importance = tl.load(m.largest_importance + agent)
    if P.clipped:
        squared_norm = _squared_norm(m)
        gradient = tl.load(m.gradient + agent * P.size + index, index < P.size, 0.0)
    else:
        gradient = _sum_shards(m, shards, index, P)
    new = P.rules.optimize(clock, settings, (squared_norm, largest_importance), (gradient,), old)[0]
    tl.debug_barrier()
    rows.store(place, new, 4, P.size, index < P.size)
    if block == 0:
        after = P.rules.after_update(clock, settings)[0]
        rows.store(m.clock + agent * P.counters, after, P.counters, 1)
