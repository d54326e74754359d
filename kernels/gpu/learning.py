"""The kernel that turns a batch into gradients, one shard of their sum for each block."""

import triton
import triton.language as tl

from . import network, priorities, rows
from .rows import TILE


@triton.jit
def _pair(
    clock: tl.tuple,
    settings: tl.tuple,
    record: tl.tuple,
    backup: tl.tuple,
    next_outputs: tl.tensor,
    outputs: tl.tensor,
    atom: tl.tensor,
    P: tl.constexpr,
) -> tl.tuple:
    following, now = rows.load_atom(next_outputs, atom, P), rows.load_atom(outputs, atom, P)
    return P.rules.pair(clock, settings, record, backup, following, now)[0]


@triton.jit
def _output_slopes(
    clock: tl.tuple,
    settings: tl.tuple,
    record: tl.tuple,
    backup: tl.tuple,
    importance: tl.tensor,
    real: tl.tensor,
    places: tl.tuple,
    P: tl.constexpr,
) -> tl.tuple:
    """Put the loss's slopes on the desk, and return each sample's sums over all pairs of atoms."""
    next_outputs, outputs, slopes = places
    totals = rows.repeat(tl.full((P.lanes,), 0, tl.float32), P.sums)
    for first in range(0, P.atoms, P.atoms_at_once):
        atom = rows.atoms_from(first, P)
        own = _pair(clock, settings, record, backup, next_outputs, outputs, atom, P)
        sums = rows.repeat(tl.full(own[0].shape, 0, tl.float32), P.sums)
        for each in range(P.atoms):
            other = _pair(clock, settings, record, backup, next_outputs, outputs, each, P)
            sums = P.rules.compare(clock, settings, (atom.to(tl.int64),), own, other, sums)[0]
        spread = P.rules.spread(clock, settings, record, (importance,), sums)[0]
        start = atom * (P.atom_size * P.lanes)
        exists = start + tl.arange(0, P.lanes) < P.outputs * P.lanes
        for row in tl.static_range(len(spread)):
            tl.store(slopes + start + row * P.lanes, tl.where(real, spread[row], 0.0), exists)
        totals = rows.add_down(totals, sums, atom < P.atoms)
    return totals


@triton.jit(do_not_specialize=["count", "capacity", "levels"])
def learn(
    m: tl.tuple, count: tl.tensor, capacity: tl.tensor, levels: tl.tensor, P: tl.constexpr
) -> None:
    """Sample, compute targets, and pass forward and back.

    The desk holds the hidden layers, the outputs of up to four passes, and the slopes. Lanes past
    the batch draw records like the rest, and get slopes of zero.
    """
    agent, shard = rows.agent(), tl.program_id(0)
    clock, settings = rows.common(m.clock, m.settings, P)
    if shard == 0:  # for `optimize`, which moves the clock itself
        rows.store(m.clock_before + agent * P.counters, clock, P.counters, 1)
    online = m.parameters + agent * (4 * P.size)
    target = online + P.size
    gradient = m.shards + (agent * tl.num_programs(0) + shard) * P.size
    desk = rows.own_desk(m.desks, P)
    span: tl.constexpr = P.outputs * P.lanes
    online_now = desk + P.hidden * P.lanes
    online_next, target_now = online_now + span, online_now + 2 * span
    target_next, slopes = online_now + 3 * span, online_now + 4 * span

    for block in tl.range(
        shard, (count + (P.lanes - 1)) // P.lanes, tl.num_programs(0), disable_licm=True
    ):
        first = block * P.lanes
        index = first + tl.arange(0, P.lanes)
        real = index < count
        if P.prioritized:
            slots, importance = priorities.descend(m, clock, settings, index, levels, P)
        else:
            slots, importance = P.rules.draw(clock, settings, (index,))[0][0], 1.0
        now = m.replay + (agent * capacity + slots) * P.record
        following = now + P.next_features
        record = rows.load(now, P.record, 1)
        reports = rows.tiled(m.reports, P.reports, first, count, P)
        reported = rows.load(reports, P.reports, TILE)

        network.forward(target, following, 1, desk, target_next, False, P)
        if P.target_now:
            network.forward(target, now, 1, desk, target_now, False, P)
        if P.online_next:
            network.forward(online, following, 1, desk, online_next, False, P)
        network.forward(online, now, 1, desk, online_now, True, P)
        q_next = network.action_values(clock, settings, target_next, P)
        q_online, q_target = q_next, q_next
        if P.online_next:
            q_online = network.action_values(clock, settings, online_next, P)
        if P.target_now:
            q_target = network.action_values(clock, settings, target_now, P)
        backup = P.rules.backup(clock, settings, record, q_online, q_next, q_target)[0]
        places = (target_next, online_now, slopes)
        sums = _output_slopes(clock, settings, record, backup, importance, real, places, P)

        reported, priority = P.rules.report(clock, settings, sums, reported)
        rows.store(reports, reported, P.reports, TILE, real)
        if P.prioritized:
            tl.store(m.slots + agent * count + index, slots, real)
            tl.store(m.priorities + agent * count + index, priority[0], real)
            tl.store(m.importance + agent * count + index, importance, real)
        tl.debug_barrier()
        network.backward(online, gradient, block != shard, now, 1, desk, slopes, P)
        tl.debug_barrier()
