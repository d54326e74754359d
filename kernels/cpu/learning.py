"""One update, in pieces: a tile's gradient, then a block of the parameters."""

from .. import TILE
from .acting import at, evaluate
from .intrinsics import (
    FLOAT,
    ROW,
    Address,
    Record,
    call,
    floats,
    kernel,
    longs,
    ordered_total,
    strict_kernel,
)
from .job import BLOCK, SPACING


@kernel
def sample(job: Record, desk: Record, lanes: int, first: int) -> None:
    """Draw samples `first` onward, and fetch their records to the desk."""
    common = (lanes, job.clock, job.settings, first)
    slots, importance = job.slots + first * FLOAT, job.importance + first * FLOAT
    if not job.levels:
        call(job.draw, (*common, slots))
    nodes = job.zeros
    for level in range(job.levels):
        children = job.tree + longs(job.level_starts)[level] * FLOAT
        call(job.fetch_children, (lanes, children, nodes, desk.children))
        call(job.descend, (*common, level, desk.children, nodes, slots, importance))
        nodes = slots
    call(job.fetch, (lanes, job.replay, slots, desk.record))


@kernel
def output_gradients(job: Record, desk: Record, lanes: int, importance: Address) -> None:
    """Replace the model's outputs by the slopes of the loss."""
    common = (lanes, job.clock, job.settings)
    record, sums = desk.record, desk.sums
    values = (desk.q_online, desk.q_next, desk.q_target)
    call(job.backup, (*common, record, *values, desk.backup, sums))
    for atom in range(job.atoms):
        outputs = (desk.next_outputs + atom * job.atom_bytes, desk.outputs + atom * job.atom_bytes)
        call(job.pair, (*common, record, desk.backup, *outputs, desk.pairs + atom * 2 * ROW))
    for atom in range(job.atoms):
        own, slopes = desk.pairs + atom * 2 * ROW, desk.outputs + atom * job.atom_bytes
        for other in range(job.atoms):
            call(job.compare, (*common, atom, own, desk.pairs + other * 2 * ROW, sums, sums))
        call(job.spread, (*common, record, importance, sums, slopes, sums))


@kernel
def learn(job: Record, desk: Record, piece: int, shard: Address) -> None:
    """Add to `shard` the gradient of one piece of the batch: a tile, or part of one."""
    first = piece * job.span
    lanes = min(job.span, job.batch_size - first)
    sample(job, desk, lanes, first)

    online, target = job.parameters, job.parameters + job.size * FLOAT
    now, following = desk.record, desk.record + job.next_features_bytes
    if job.needs_target_now:
        evaluate(job, desk, lanes, target, now, desk.outputs, desk.q_target)
    evaluate(job, desk, lanes, target, following, desk.next_outputs, desk.q_next)
    if job.needs_online_next:
        evaluate(job, desk, lanes, online, following, desk.outputs, desk.q_online)
    call(job.forward, (lanes, online, now, desk.hidden, desk.outputs, desk.scratch))

    output_gradients(job, desk, lanes, job.importance + first * FLOAT)
    call(job.backward, (lanes, online, now, desk.hidden, desk.outputs, desk.scratch, shard))
    reports = at(job.reports, first // TILE) + first % TILE * FLOAT
    priorities = job.priorities + first * FLOAT
    call(job.report, (lanes, job.clock, job.settings, desk.sums, reports, reports, priorities))


@kernel
def sum_block(job: Record, desk: Record, block: int) -> None:
    """Add up the shards' gradients for one block of parameters."""
    offset, count = block * BLOCK * FLOAT, min(BLOCK, job.size - block * BLOCK)
    shards = job.shard_sums + offset
    call(job.sum_shards, (count, shards, shards, job.gradient + offset, desk.scratch))
    if job.clipped:
        floats(job.squares + block * SPACING)[0] = ordered_total(desk.scratch, count)


@kernel
def optimize_block(job: Record, block: int) -> None:
    """Step the optimizer and the target for one block of parameters."""
    offset, count = block * BLOCK * FLOAT, min(BLOCK, job.size - block * BLOCK)
    gradient, parameters = job.gradient + offset, job.parameters + offset
    call(
        job.optimize, (count, job.clock, job.settings, job.scales, gradient, parameters, parameters)
    )


@strict_kernel
def squared_norm(job: Record, blocks: int) -> float:
    """The sum of the blocks' squared gradients, in order."""
    result = floats(job.squares)[0]
    for block in range(1, blocks):
        result += floats(job.squares + block * SPACING)[0]
    return result
