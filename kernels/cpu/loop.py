"""Generates the loop over iterations and stages, and how threads share it.

Thread 0 leads: it runs the loop and posts each stage on the board as a ticket. Every thread
claims tasks of that stage, its own share first. Nobody waits for a thread that has claimed
nothing, so a helper that the system does not schedule costs nothing.

The board holds the ticket, the count of finished tasks, and the last ticket to claim each task.
`bindings` is the address of a thread's own table of addresses and sizes; see `llvm.stages`.
"""

import platform
from types import SimpleNamespace

from llvmlite import ir

from ..llvm.builder import I64, Builder, Register
from ..llvm.stages import VERSION
from .job import FINISH, ITEMS, JOB, MOST_TASKS, RUN, SPACING, STAGE_FIELDS, STOP, TASKS

MOST_STAGES = 64  # a ticket is its serial number, from 1, times this, plus its stage
ZERO, ONE, YES = I64(0), I64(1), ir.IntType(1)(1)


class _Loop(Builder):
    """`entry(job, thread, bindings)`: one thread's part in a `JOB`."""

    def __init__(self) -> None:
        super().__init__(3)
        record, self.thread, self.bindings = self.parameters
        fields = {name: self.word(record, i) for i, name in enumerate(JOB.names or ())}
        self.done = fields.pop("done")
        self.job = SimpleNamespace(**{name: self.load(field) for name, field in fields.items()})
        self.ticket, self.finished = self.slot(ZERO), self.slot(ONE)

    def word(self, address: Register, index: Register | int) -> Register:
        """A pointer to one of the int64s at `address`."""
        return self.at(self.pointer(address, I64), index)

    def slot(self, index: Register) -> Register:
        """A pointer to one of the board's numbers."""
        return self.word(self.job.board, self.mul(index, I64(SPACING // 8)))

    def acquire(self, pointer: Register) -> Register:
        """Read an int64, and see everything that its writer did before."""
        return self.load_atomic(pointer, "acquire", 8)

    def field(self, stage: Register, name: int) -> Register:
        """One number of a stage's description."""
        return self.load(self.word(self.job.stages, self.linear(name, (stage, STAGE_FIELDS))))

    def share(self, count: Register, part: Register, parts: Register) -> list[Register]:
        """The first of `count` things that are in `part`, and the one after its last."""
        return [self.udiv(self.mul(count, end), parts) for end in (part, self.add(part, ONE))]

    def wait(self, pointer: Register, relation: str, value: Register) -> None:
        """Spin while the int64 at `pointer` is in that relation to `value`."""

        def pause() -> list[Register]:  # gives the core's units to its sibling thread
            if platform.machine().lower() in ("x86_64", "amd64"):
                kind = ir.FunctionType(ir.VoidType(), [])
                self.call(self.module.declare_intrinsic("llvm.x86.sse2.pause", (), kind), [])
            return []

        self.while_loop(lambda: self.icmp_signed(relation, self.acquire(pointer), value), pause, [])

    def enter(self) -> None:
        """Count a stage, so that this thread's copies of the weights are made again."""
        version = self.word(self.bindings, VERSION)
        self.store(self.add(self.load(version), ONE), version)

    def task_count(self, stage: Register) -> Register:
        """How many runs of neighbouring items the stage is split into."""
        most = self.intrinsic("smin", self.mul(self.job.threads, I64(16)), I64(MOST_TASKS))
        fixed, free = (
            self.field(stage, TASKS),
            self.intrinsic("smin", self.field(stage, ITEMS), most),
        )
        return self.select(self.icmp_signed("!=", fixed, ZERO), fixed, free)

    def do_task(self, stage: Register, task: Register, tasks: Register) -> None:
        """Run one task's items."""
        items = self.share(self.field(stage, ITEMS), task, tasks)
        self.call_address(self.field(stage, RUN), self.bindings, *items, task)

    def claim(self, task: Register, ticket: Register) -> Register:
        """Whether this thread is the first to ask for the task. Reading first spares its line."""
        slot = self.slot(self.add(task, I64(2)))
        return self.both(
            self.icmp_signed("<", self.acquire(slot), ticket),
            lambda: self.icmp_signed("<", self.atomic_rmw("max", slot, ticket, "acq_rel"), ticket),
        )

    def take_part(self, ticket: Register) -> Register:
        """Claim tasks, this thread's forward and then the others' backward; returns how many."""
        stage, threads = self.urem(ticket, I64(MOST_STAGES)), self.job.threads
        tasks = self.task_count(stage)

        def from_one_share(turn: Register, count: Register) -> list[Register]:
            first, stop = self.share(
                tasks, self.urem(self.add(self.thread, turn), threads), threads
            )
            own = self.icmp_signed("==", turn, ZERO)

            def claimed(task: Register, _count: Register) -> Register:
                inside = self.icmp_unsigned("<", self.sub(task, first), self.sub(stop, first))
                return self.both(inside, lambda: self.claim(task, ticket))

            def do(task: Register, count: Register) -> list[Register]:
                self.do_task(stage, task, tasks)
                return [self.add(task, self.select(own, ONE, I64(-1))), self.add(count, ONE)]

            start = self.select(own, first, self.sub(stop, ONE))
            return self.while_loop(claimed, do, [start, count])[1:]

        return self.loop(0, threads, 1, from_one_share, [ZERO])[1]

    def lead_stage(self, stage: Register) -> None:
        """Run a stage to its end, with whichever helpers turn up."""
        self.enter()
        tasks = self.task_count(stage)
        workers = self.intrinsic("smin", tasks, self.job.threads)
        with self.if_else(self.icmp_signed(">", workers, ONE)) as (together, alone):
            with together:
                serial = self.udiv(self.load(self.ticket), I64(MOST_STAGES))
                ticket = self.linear(MOST_STAGES, (serial, MOST_STAGES), (stage, 1))
                self.atomic_rmw("xchg", self.ticket, ticket, "acq_rel")
                left = self.sub(tasks, self.take_part(ticket))
                with self.if_then(self.icmp_signed(">", left, ZERO)):
                    self.wait(self.finished, "<", left)
                    self.store(ZERO, self.finished)
            with alone:
                self.each(tasks, lambda task: self.do_task(stage, task, tasks))
        finish = self.field(stage, FINISH)
        with self.if_then(self.icmp_signed("!=", finish, ZERO)):
            self.call_address(finish, self.bindings)

    def lead(self) -> None:
        """Run the iterations, and leave their count in the job."""
        job = self.job

        def iteration(done: Register, _going: Register) -> list[Register]:
            updates = self.load(self.word(job.updates, done))
            self.loop(job.first, job.stop, 1, self.lead_stage)
            with self.if_then(self.icmp_signed(">", updates, ZERO)):
                self.loop(job.before_first, job.before_stop, 1, self.lead_stage)
            self.each(updates, update)
            episodes = self.load(self.word(job.episodes, 0))
            return [self.add(done, ONE), self.icmp_signed("<", episodes, job.until_episodes)]

        def update(_: Register) -> None:
            self.loop(job.update_first, job.update_stop, 1, self.lead_stage)

        def unfinished(done: Register, going: Register) -> Register:
            return self.and_(going, self.icmp_signed("<", done, job.iterations))

        self.store(self.while_loop(unfinished, iteration, [ZERO, YES])[0], self.done)
        self.atomic_rmw("xchg", self.ticket, I64(STOP), "acq_rel")

    def follow(self) -> None:
        """Help with each stage that is posted, until told to stop."""

        def after(seen: Register) -> list[Register]:
            self.wait(self.ticket, "==", seen)
            return [self.acquire(self.ticket)]

        def help_with(ticket: Register) -> list[Register]:
            self.enter()
            count = self.take_part(ticket)
            with self.if_then(self.icmp_signed(">", count, ZERO)):
                self.atomic_rmw("add", self.finished, count, "acq_rel")
            return after(ticket)

        self.while_loop(lambda t: self.icmp_signed("!=", t, I64(STOP)), help_with, after(ZERO))


def module() -> str:
    """The loop's IR."""
    b = _Loop()
    with b.if_else(b.icmp_signed("==", b.thread, ZERO)) as (leader, helper):
        with leader:
            b.lead()
        with helper:
            b.follow()
    return b.finish()
