"""The kernels that step environments."""

import triton
import triton.language as tl

from .. import program
from . import network, priorities, rows
from .rows import TILE

ITERATION = tl.constexpr(program.ITERATION)


@triton.jit(do_not_specialize=["count"])
def start(m: tl.tuple, count: tl.tensor, P: tl.constexpr) -> None:
    """Begin an episode in every environment."""
    clock, settings = rows.common(m.clock, m.settings, P)
    first = tl.program_id(0) * P.lanes
    index = first + tl.arange(0, P.lanes)
    actor = P.rules.start(clock, settings, (index,), None)[0]
    rows.store(rows.tiled(m.actors, P.actor, first, count, P), actor, P.actor, TILE)


@triton.jit
def _fold(
    clock: tl.tuple,
    settings: tl.tuple,
    steps: tl.tensor,
    step: tl.tuple,
    window: tl.tensor,
    P: tl.constexpr,
) -> tl.tuple:
    """Put `step` into the window at `steps`, and return the record of the window's oldest step."""
    newest = (clock[ITERATION] % window).to(tl.int32)
    rows.store(steps + newest * (P.step * TILE), step, P.step, TILE)
    tl.debug_barrier()
    place = tl.where(newest + 1 < window, newest + 1, 0)
    record = rows.load(steps + place * (P.step * TILE), P.step, TILE)
    for position in tl.range(1, window, loop_unroll_factor=4):
        place = tl.where(place + 1 < window, place + 1, 0)
        following = rows.load(steps + place * (P.step * TILE), P.step, TILE)
        number = tl.cast(position, tl.int64)
        record = P.rules.extend(clock, settings, (number,), record, following)[0]
    return record


@triton.jit
def _count(m: tl.tuple, ended: tl.tensor, succeeded: tl.tensor, P: tl.constexpr) -> None:
    """Add this block's events to the tally. The last block to do so moves the clock.

    By then every block has read the clock, and whole numbers add up alike in any order.
    """
    tally = m.tally + rows.agent() * 2
    events = tl.sum(ended.to(tl.int64) + (succeeded.to(tl.int64) << 32), 0)
    if events != 0:
        tl.atomic_add(tally + 1, events, sem="relaxed")
    tl.debug_barrier()
    if tl.atomic_add(tally, 1) == tl.num_programs(0) - 1:
        events = tl.atomic_xchg(tally + 1, 0, sem="relaxed")
        tl.atomic_xchg(tally, 0, sem="relaxed")
        clock, settings = rows.common(m.clock, m.settings, P)
        tl.debug_barrier()
        after = P.rules.after_step(
            clock, settings, (events - (events >> 32 << 32),), (events >> 32,)
        )[0]
        rows.store(m.clock + rows.agent() * P.counters, after, P.counters, 1)


@triton.jit(do_not_specialize=["count", "window", "replay_rows", "levels"])
def act(
    m: tl.tuple,
    count: tl.tensor,
    window: tl.tensor,
    replay_rows: tl.tensor,
    levels: tl.tensor,
    P: tl.constexpr,
) -> None:
    """Choose, step, reset, count and store."""
    agent = rows.agent()
    clock, settings = rows.common(m.clock, m.settings, P)
    desk = rows.own_desk(m.desks, P)
    outputs = desk + P.hidden * P.lanes
    # Until the first window is full, row 0 takes records that are overwritten before use.
    row = tl.maximum(clock[ITERATION] + 1 - window, 0) % replay_rows
    ended = tl.full((P.lanes,), 0, tl.int32)
    succeeded = tl.full((P.lanes,), 0, tl.int32)
    for block in tl.range(
        tl.program_id(0), (count + (P.lanes - 1)) // P.lanes, tl.num_programs(0), disable_licm=True
    ):
        first = block * P.lanes
        index = first + tl.arange(0, P.lanes)
        real = index < count
        actors = rows.tiled(m.actors, P.actor, first, count, P)
        choices = rows.tiled(m.choices, P.choice, first, count, P)
        sums = rows.tiled(m.totals, P.totals, first, count, P)
        actor = rows.load(actors, P.actor, TILE)
        choice = rows.load(choices, P.choice, TILE)
        totals = rows.load(sums, P.totals, TILE)
        network.forward(m.parameters + agent * (4 * P.size), actors, TILE, desk, outputs, False, P)
        q = network.action_values(clock, settings, outputs, P)

        choice = P.rules.choose(clock, settings, (index,), q, actor, choice)[0]
        actor, totals, step, events = P.rules.advance(
            clock, settings, (index,), choice, None, actor, totals
        )
        rows.store(actors, actor, P.actor, TILE)
        rows.store(choices, choice, P.choice, TILE)
        rows.store(sums, totals, P.totals, TILE)
        ended += (real & (events[0] > 0)).to(tl.int32)
        succeeded += (real & (events[1] > 0)).to(tl.int32)

        steps = rows.tiled(m.steps, window * P.step, first, count, P)
        record = _fold(clock, settings, steps, step, window, P)
        slots = row * count + index
        records = m.replay + (agent * replay_rows * count + slots) * P.record
        rows.store(records, record, P.record, 1, real)
        if P.prioritized:
            priorities.admit(m, slots, index, count, levels)
    _count(m, ended, succeeded, P)


@triton.jit(do_not_specialize=["count"])
def play(
    clocks: tl.tensor,
    all_settings: tl.tensor,
    flat: tl.tensor,
    players: tl.tensor,
    desks: tl.tensor,
    count: tl.tensor,
    P: tl.constexpr,
) -> None:
    """Play one episode in each lane to its end."""
    clock, settings = rows.common(clocks, all_settings, P)
    desk = rows.own_desk(desks, P)
    outputs = desk + P.hidden * P.lanes
    first = tl.program_id(0) * P.lanes
    index = first + tl.arange(0, P.lanes)
    place = rows.tiled(players, P.player, first, count, P)
    rows.store(place, P.rules.start(clock, settings, (index,))[0], P.player, TILE)
    steps = tl.full((), 0, tl.int64)
    playing = tl.full((), 1, tl.float32)
    while playing > 0:
        tl.debug_barrier()
        player = rows.load(place, P.player, TILE)
        network.forward(flat, place, TILE, desk, outputs, False, P)
        q = rows.load(outputs, P.outputs, P.lanes)
        player = P.rules.step(clock, settings, (index,), (steps,), q, player)[0]
        rows.store(place, player, P.player, TILE)
        playing = tl.max(tl.where(index < count, player[P.features], 0.0), 0)
        steps += 1
