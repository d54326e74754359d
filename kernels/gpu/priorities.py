"""Reads the priority tree of `kernels.tree`, and keeps it current."""

import triton
import triton.language as tl

from .. import VECTOR as _VECTOR
from . import rows

VECTOR = tl.constexpr(_VECTOR)
NODES = tl.constexpr(256)
"""Nodes that a block sums at once."""
SAMPLES = tl.constexpr(1024)
"""Samples that a block reads at once."""


@triton.jit
def _tree(m: tl.tuple, levels: tl.tensor) -> tl.tensor:
    return m.tree + rows.agent() * tl.load(m.level_starts + levels)


@triton.jit
def descend(
    m: tl.tuple,
    clock: tl.tuple,
    settings: tl.tuple,
    index: tl.tensor,
    levels: tl.tensor,
    P: tl.constexpr,
) -> tl.tuple:
    """The slot and the importance weight of each of these samples."""
    tree = _tree(m, levels)
    nodes = tl.full((P.lanes,), 0, tl.int32)
    importance = tl.full((P.lanes,), 0, tl.float32)
    for level in range(levels):
        start = tree + tl.load(m.level_starts + level) + nodes * VECTOR
        children, number = rows.load(start, VECTOR, 1), tl.cast(level, tl.int64)
        node, weight = P.rules.descend(clock, settings, (index,), (number,), children, (nodes,))
        nodes, importance = node[0], weight[0]
    return nodes, importance


@triton.jit
def admit(
    m: tl.tuple, slots: tl.tensor, index: tl.tensor, count: tl.tensor, levels: tl.tensor
) -> None:
    """Give new records the largest priority so far, and note their slots for `refresh`."""
    tree = _tree(m, levels)
    tl.store(tree + tl.load(m.level_starts + levels - 1) + slots, tl.load(tree), index < count)
    tl.store(m.slots + rows.agent() * count + index, slots.to(tl.int32), index < count)


@triton.jit(do_not_specialize=["count", "levels"])
def revise(m: tl.tuple, count: tl.tensor, levels: tl.tensor) -> None:
    """Write the batch's priorities, and find its largest importance weight. One block an agent.

    A slot that was drawn twice gets the same value twice.
    """
    agent, tree = rows.agent(), _tree(m, levels)
    leaves = tree + tl.load(m.level_starts + levels - 1)
    peak = tl.full((SAMPLES,), 0, tl.float32) + tl.load(tree)
    heaviest = tl.full((SAMPLES,), 0, tl.float32)
    for first in range(0, count, SAMPLES):
        index = first + tl.arange(0, SAMPLES)
        real, samples = index < count, agent * count + index
        priority = tl.load(m.priorities + samples, real, 0.0)
        tl.store(leaves + tl.load(m.slots + samples, real, 0), priority, real)
        peak = tl.maximum(peak, priority)
        heaviest = tl.maximum(heaviest, tl.load(m.importance + samples, real, 0.0))
    tl.debug_barrier()
    tl.store(tree, tl.max(peak, 0))
    tl.store(m.largest_importance + agent, tl.max(heaviest, 0))


@triton.jit(do_not_specialize=["count", "levels", "lowest", "highest", "span"])
def refresh(
    m: tl.tuple,
    count: tl.tensor,
    levels: tl.tensor,
    lowest: tl.tensor,
    highest: tl.tensor,
    span: tl.tensor,
) -> None:
    """Sum the nodes of level `lowest` into their parents, and so on up to level `highest`.

    That is done above each of `count` slots, or for a whole level if it has fewer parents than
    that. A parent on the first level is over `span` slots. Only a lone block may take more than
    one level, since nothing makes blocks wait for each other.
    """
    tree = _tree(m, levels)
    slots = m.slots + rows.agent() * count
    for done in range(lowest + 1 - highest):
        starts = m.level_starts + lowest - done
        above, start = tl.load(starts - 1), tl.load(starts)
        parents = ((tl.load(starts + 1) - start) // VECTOR).to(tl.int32)
        work = tl.minimum(parents, count)
        for first in range(tl.program_id(0) * NODES, work, tl.num_programs(0) * NODES):
            index = first + tl.arange(0, NODES)
            real = index < work
            nodes = tl.where(parents <= count, index, tl.load(slots + index, real, 0) // span)
            children = tree + start + nodes[:, None] * VECTOR + tl.arange(0, VECTOR)[None, :]
            tl.store(tree + above + nodes, tl.sum(tl.load(children, real[:, None], 0.0), 1), real)
        span *= VECTOR
        tl.debug_barrier()
