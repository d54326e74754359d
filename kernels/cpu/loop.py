"""The loop over iterations and stages, and how threads share it.

Thread 0 leads: it runs the loop and posts each stage on the board as a ticket. Every thread
claims tasks of that stage, its own share first. Nobody waits for a thread that has claimed
nothing, so a helper that the system does not schedule costs nothing.

The board holds the ticket, the count of finished tasks, and the last ticket to claim each task.
`bindings` is the address of a thread's own table of addresses and sizes; see `llvm.stages`.
"""

from .intrinsics import (
    Address,
    Record,
    atomic_add,
    atomic_load,
    atomic_max,
    atomic_swap,
    call,
    kernel,
    longs,
    pause,
)
from .job import FINISH, ITEMS, MOST_TASKS, RUN, SPACING, STAGE_FIELDS, TASKS

MOST_STAGES = 64  # a ticket is its serial number, from 1, times this, plus its stage
STOP = -1


@kernel
def field(job: Record, stage: int, name: int) -> int:
    """One number of a stage's description."""
    return longs(job.stages)[stage * STAGE_FIELDS + name]


@kernel
def task_count(job: Record, stage: int) -> int:
    """How many runs of neighbouring items the stage is split into."""
    fixed = field(job, stage, TASKS)
    return fixed if fixed else min(field(job, stage, ITEMS), 16 * job.threads, MOST_TASKS)


@kernel
def do_task(job: Record, bindings: Address, stage: int, task: int, tasks: int) -> None:
    """Run one task's items."""
    items = field(job, stage, ITEMS)
    first, stop = items * task // tasks, items * (task + 1) // tasks
    call(field(job, stage, RUN), (bindings, first, stop, task))


@kernel
def take_part(job: Record, thread: int, bindings: Address, ticket: int) -> int:
    """Claim tasks, this thread's forward and then the others' backward; returns how many."""
    stage, threads = ticket % MOST_STAGES, job.threads
    tasks, finished = task_count(job, stage), 0
    for turn in range(threads):
        owner = (thread + turn) % threads
        first, stop = tasks * owner // threads, tasks * (owner + 1) // threads
        for i in range(stop - first):
            task = stop - 1 - i if turn else first + i
            claim = job.board + (2 + task) * SPACING
            if atomic_load(claim) >= ticket or atomic_max(claim, ticket) >= ticket:
                break
            do_task(job, bindings, stage, task, tasks)
            finished += 1
    return finished


@kernel
def lead(job: Record, bindings: Address, first: int, stop: int) -> None:
    """Run these stages in order, each to its end, with whichever helpers turn up."""
    for stage in range(first, stop):
        tasks = task_count(job, stage)
        if job.threads > 1 and tasks > 1:
            ticket = stage + (longs(job.board)[0] // MOST_STAGES + 1) * MOST_STAGES
            atomic_swap(job.board, ticket)
            left = tasks - take_part(job, 0, bindings, ticket)
            if left:
                while atomic_load(job.board + SPACING) < left:
                    pause()
                longs(job.board + SPACING)[0] = 0
        else:
            for task in range(tasks):
                do_task(job, bindings, stage, task, tasks)
        if field(job, stage, FINISH):
            call(field(job, stage, FINISH), (bindings,))


@kernel
def follow(job: Record, thread: int, bindings: Address) -> None:
    """Help with each stage that is posted, until told to stop."""
    seen = 0
    while seen != STOP:
        ticket = atomic_load(job.board)
        if ticket == seen:
            pause()
        elif ticket != STOP:
            finished = take_part(job, thread, bindings, ticket)
            if finished:
                atomic_add(job.board + SPACING, finished)
        seen = ticket


def run(job: Record, thread: int, bindings: Address) -> int:
    """One thread's part in the job. The leader returns the iterations that it ran."""
    if thread:
        follow(job, thread, bindings)
        return 0

    done = 0
    while done < job.iterations:
        lead(job, bindings, job.first, job.stop)
        if longs(job.updates)[done]:
            lead(job, bindings, job.before_first, job.before_stop)
        for _ in range(longs(job.updates)[done]):
            lead(job, bindings, job.update_first, job.update_stop)
        done += 1
        if longs(job.episodes)[0] >= job.until_episodes:
            break
    atomic_swap(job.board, STOP)
    return done
