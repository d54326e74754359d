"""The training loop, and how threads share it.

Thread 0 leads: it runs the loop and posts each phase on the board as a ticket. Every thread
claims tasks of that phase, its own share first. Nobody waits for a thread that has claimed
nothing, so a helper that the system does not schedule costs nothing.

The board holds the ticket, the count of finished tasks, and the last ticket to claim each task.
"""

from .. import TILE
from ..program import EPISODES
from . import priorities
from .acting import act
from .intrinsics import (
    FLOAT,
    Record,
    atomic_add,
    atomic_load,
    atomic_max,
    atomic_swap,
    call,
    floats,
    kernel,
    longs,
    pause,
)
from .job import ACT, ADVANCE, BLOCK, LEARN, MOST_TASKS, OPTIMIZE, SPACING, STOP, SUM
from .learning import learn, optimize_block, squared_norm, sum_block

PHASES = 16  # a ticket is its serial number times this, plus its phase


@kernel
def extent(job: Record, phase: int) -> tuple[int, int]:
    """The tiles or blocks in a phase, and the tasks that they are split into."""
    if phase == LEARN:
        return (job.batch_size + job.span - 1) // job.span, job.shards
    if phase in (SUM, OPTIMIZE):
        items = (job.size + BLOCK - 1) // BLOCK
    else:
        items = (job.num_envs + TILE - 1) // TILE
    return items, min(items, 16 * job.threads, MOST_TASKS)


@kernel
def do_task(job: Record, desk: Record, phase: int, task: int) -> None:
    """One task: a run of neighbouring tiles or blocks."""
    items, tasks = extent(job, phase)
    for item in range(items * task // tasks, items * (task + 1) // tasks):
        if phase == LEARN:
            learn(job, desk, item, job.shard_sums + task * job.size * FLOAT)
        elif phase in (SUM, OPTIMIZE):
            if phase == SUM or not job.clipped:
                sum_block(job, desk, item)
            if phase == OPTIMIZE:
                optimize_block(job, item)
        else:
            act(job, desk, phase, item, job.events + desk.thread * SPACING)


@kernel
def take_part(job: Record, desk: Record, ticket: int, threads: int) -> int:
    """Claim tasks, this thread's forward and then the others' backward; returns how many."""
    phase = ticket % PHASES
    tasks, finished = extent(job, phase)[1], 0
    for turn in range(threads):
        owner = (desk.thread + turn) % threads
        first, stop = tasks * owner // threads, tasks * (owner + 1) // threads
        for i in range(stop - first):
            task = stop - 1 - i if turn else first + i
            claim = job.board + (2 + task) * SPACING
            if threads > 1 and (
                atomic_load(claim) >= ticket or atomic_max(claim, ticket) >= ticket
            ):
                break
            do_task(job, desk, phase, task)
            finished += 1
    return finished


@kernel
def lead(job: Record, desk: Record, phase: int) -> None:
    """Run one phase to its end, with whichever helpers turn up."""
    tasks = extent(job, phase)[1]
    shared = job.threads > 1 and tasks > 1
    ticket = phase
    if shared:
        ticket += (longs(job.board)[0] // PHASES + 1) * PHASES
        atomic_swap(job.board, ticket)
    left = tasks - take_part(job, desk, ticket, job.threads if shared else 1)
    if left:
        while atomic_load(job.board + SPACING) < left:
            pause()
        longs(job.board + SPACING)[0] = 0


@kernel
def follow(job: Record, desk: Record) -> None:
    """Help with each phase that is posted, until told to stop."""
    seen = 0
    while seen != STOP:
        ticket = atomic_load(job.board)
        if ticket == seen:
            pause()
        elif ticket != STOP:
            finished = take_part(job, desk, ticket, job.threads)
            if finished:
                atomic_add(job.board + SPACING, finished)
        seen = ticket


@kernel
def update(job: Record, desk: Record) -> None:
    """Sample a batch and take one optimizer step."""
    lead(job, desk, LEARN)
    scales = floats(job.scales)
    if job.levels:
        scales[1] = priorities.largest_importance(job)
        priorities.revise(job)
    if job.clipped:
        lead(job, desk, SUM)
        scales[0] = squared_norm(job, extent(job, SUM)[0])
    lead(job, desk, OPTIMIZE)
    call(job.after_update, (0, job.clock, job.settings, job.clock))


@kernel
def finish_step(job: Record) -> None:
    """Admit the new records and move the clock on."""
    if job.levels:
        priorities.admit(job)
    ended = succeeded = 0
    for thread in range(job.threads):
        events = longs(job.events + thread * SPACING)
        ended, succeeded = ended + events[0], succeeded + events[1]
        events[0] = events[1] = 0
    call(job.after_step, (0, job.clock, job.settings, ended, succeeded, job.clock))


def run(job: Record, desk: Record) -> int:
    """One thread's part in the job's request. The leader returns the iterations that it ran."""
    if desk.thread:
        follow(job, desk)
        return 0

    done = 0
    while done < job.iterations:
        lead(job, desk, job.first_phase)
        if job.first_phase in (ACT, ADVANCE):
            finish_step(job)
            for _ in range(longs(job.updates)[done]):
                update(job, desk)
        done += 1
        if longs(job.clock)[EPISODES] >= job.until_episodes:
            break
    atomic_swap(job.board, STOP)
    return done
