"""What happens to one tile of environments: choose, step, fold the window, store."""

from .. import TILE
from ..program import ITERATION
from .intrinsics import ROW, Address, Record, call, kernel, longs, total
from .job import ADVANCE, CHOOSE, PLAY, START


@kernel
def at(tiled: Record, tile: int) -> Address:
    """Where a tile's rows start."""
    return tiled.address + tile * tiled.stride


@kernel
def evaluate(
    job: Record, desk: Record, lanes: int, weights: Address, x: Address, out: Address, q: Address
) -> None:
    """Run the model on features `x`, and average its outputs over atoms into action values."""
    call(job.forward, (lanes, weights, x, desk.hidden, out, desk.scratch))
    so_far = job.zeros
    for atom in range(job.atoms):
        call(job.average, (lanes, job.clock, job.settings, out + atom * job.atom_bytes, so_far, q))
        so_far = q


@kernel
def advance(job: Record, desk: Record, tile: int, lanes: int, events: Address) -> None:
    """Take the chosen actions, store the record that this step completes, and count `events`."""
    clock, settings, first = job.clock, job.settings, tile * TILE
    iteration = longs(clock)[ITERATION]
    actor, totals, steps = at(job.actors, tile), at(job.totals, tile), at(job.steps, tile)
    place = iteration % job.window
    inputs = (first, at(job.choices, tile), at(job.host_step, tile), actor, totals)
    outputs = (actor, totals, steps + place * job.step_bytes, desk.events)
    call(job.advance, (lanes, clock, settings, *inputs, *outputs))
    longs(events)[0] += int(total(desk.events, lanes))
    longs(events)[1] += int(total(desk.events + ROW, lanes))

    if iteration + 1 < job.window:
        return
    window = steps
    for position in range(job.window):
        place = place + 1 if place + 1 < job.window else 0
        step = steps + place * job.step_bytes
        if position:
            call(job.extend, (lanes, clock, settings, position, window, step, desk.record))
        window = desk.record if position else step
    slot = (iteration + 1 - job.window) % job.replay_rows * job.num_envs + first
    call(job.store, (lanes, window, job.replay + slot * job.record_bytes))


@kernel
def play(job: Record, desk: Record, tile: int, lanes: int) -> None:
    """Play one whole episode in each lane."""
    player, q, steps = at(job.actors, tile), desk.outputs, 0
    call(job.start, (lanes, job.clock, job.settings, tile * TILE, player))
    while total(player + job.playing_bytes, lanes) > 0:
        call(job.forward, (lanes, job.parameters, player, desk.hidden, q, desk.scratch))
        call(job.play, (lanes, job.clock, job.settings, tile * TILE, steps, q, player, player))
        steps += 1


@kernel
def act(job: Record, desk: Record, phase: int, tile: int, events: Address) -> None:
    """One tile's part in any phase that concerns environments."""
    lanes, actor = min(TILE, job.num_envs - tile * TILE), at(job.actors, tile)
    common = (lanes, job.clock, job.settings, tile * TILE)
    if phase == PLAY:
        play(job, desk, tile, lanes)
    elif phase == START:
        call(job.start, (*common, at(job.host_step, tile), actor))
    else:
        if phase != ADVANCE:
            evaluate(job, desk, lanes, job.parameters, actor, desk.outputs, desk.q_online)
            choice = at(job.choices, tile)
            call(job.choose, (*common, desk.q_online, actor, choice, choice))
        if phase != CHOOSE:
            advance(job, desk, tile, lanes, events)
