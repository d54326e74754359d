"""Keeps the priority tree of `kernels.tree` current."""

from .. import VECTOR
from ..program import ITERATION
from .intrinsics import FLOAT, Record, floats, ints, kernel, longs, ordered_total


@kernel
def refresh(job: Record, level: int, node: int) -> None:
    """Sum the children, on `level`, of one node of the level above."""
    starts = longs(job.level_starts)
    children = job.tree + (starts[level] + node * VECTOR) * FLOAT
    floats(job.tree)[starts[level - 1] + node] = ordered_total(children, VECTOR)


@kernel
def admit(job: Record) -> None:
    """Give the records that this iteration stored the largest priority so far."""
    row = longs(job.clock)[ITERATION] + 1 - job.window
    if row < 0:
        return
    tree, leaves = floats(job.tree), longs(job.level_starts)[job.levels - 1]
    first = row % job.replay_rows * job.num_envs
    last, peak = first + job.num_envs - 1, tree[0]
    for slot in range(first, last + 1):
        tree[leaves + slot] = peak
    for level in range(job.levels - 1, 0, -1):
        first, last = first // VECTOR, last // VECTOR
        for node in range(first, last + 1):
            refresh(job, level, node)


@kernel
def revise(job: Record) -> None:
    """Write the batch's new priorities. A slot drawn twice gets the same value twice."""
    tree, leaves = floats(job.tree), longs(job.level_starts)[job.levels - 1]
    nodes, priorities = ints(job.slots), floats(job.priorities)
    peak = tree[0]
    for i in range(job.batch_size):
        tree[leaves + nodes[i]] = priorities[i]
        peak = max(peak, priorities[i])
    tree[0] = peak
    for level in range(job.levels - 1, 0, -1):
        entries = longs(job.level_starts)[level] - longs(job.level_starts)[level - 1]
        if entries <= job.batch_size:  # the whole level above is no more work than the batch
            size = longs(job.level_starts)[level + 1] - longs(job.level_starts)[level]
            for node in range(size // VECTOR):
                refresh(job, level, node)
        else:
            for i in range(job.batch_size):
                nodes[i] //= VECTOR
                refresh(job, level, nodes[i])


@kernel
def largest_importance(job: Record) -> float:
    """The batch's largest importance weight, by which all are divided."""
    weights = floats(job.importance)
    largest = weights[0]
    for i in range(job.batch_size):
        largest = max(largest, weights[i])
    return largest
