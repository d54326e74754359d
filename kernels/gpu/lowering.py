"""Prints a stage as the source of a Triton kernel.

A block takes `lanes` lanes at a time, and grid axis 1 is the seed. A local buffer lives in
registers, unless the network, a counter or a loop addresses it: then it is in the workspace.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from .. import program as passes
from ..buffers import Buffer, Domain, View
from ..network import Network
from ..program import Pass, Stage, buffers_of, walk
from .formulas import to_triton
from .loops import LoopedApply, looped_views
from .source import Source
from .spec import kept_rows

MOST_TURN_LANES = 512
"""Lanes times the turns of a `Map` that a block works on at once."""


def _in_workspace(stages: Sequence[Stage]) -> list[Buffer]:
    views: list[View] = []
    for p in walk(stages):
        if isinstance(p, passes.Forward | passes.Backward):
            views += vars(p).values()
        elif isinstance(p, passes.Apply):
            views += [view for view in (*p.inputs, *p.outputs) if view.index] + looped_views(p)
    gathered = {p.rows.buffer for p in walk(stages) if isinstance(p, passes.Gather)}
    found = dict.fromkeys(view.buffer for view in views if isinstance(view, View))
    return [buffer for buffer in found if buffer.over == "lanes" and buffer not in gathered]


def _type(buffer: Buffer) -> str:
    return str(buffer.dtype).replace("torch", "tl")


class Kernel(Source):
    """The source of the kernel for `stage`, whose last block to finish also runs `epilogue`.

    `parameters` names its arguments; `scope` has the functions and constants that it refers to.
    """

    def __init__(self, stage: Stage, epilogue: Stage | None, network: Network, lanes: int) -> None:
        super().__init__(network, lanes)
        self.scope: dict[str, Any] = {}
        self.workspace_rows = kept_rows(network.layers[:-1])
        self._totals: dict[passes.Reduce, str] = {}

        self.line("seed, block = tl.program_id(1).to(tl.int64), tl.program_id(0)")
        for buffer in _in_workspace([stage]):
            self._homes[buffer] = f"workspace + {self.workspace_rows * lanes}", lanes, buffer
            self.workspace_rows += buffer.rows * int(buffer.copies)
        if self._homes:
            own = f"(seed * tl.num_programs(0) + block) * {self.workspace_rows * lanes}"
            self.line(f"workspace = {self.argument('workspaces')} + {own} + tl.arange(0, {lanes})")
        if stage.over is None:
            self.run(stage.body)
        else:
            self._over(
                stage.over, self.count(stage.over), stage.body, "block", "tl.num_programs(0)"
            )
            self._finish(epilogue)
        head = (
            f"def {stage.name}({''.join(f'{n}, ' for n in self.parameters)}NETWORK: tl.constexpr):"
        )
        self.source = "\n".join([head, *self._lines, ""])

    def _full(self, value: str, buffer: Buffer) -> str:
        """`value` in the shape that a loop's variable must keep."""
        shape = "" if buffer.over is None else self.shape
        return f"{value} + tl.full(({shape}), 0, {_type(buffer)})"

    @contextlib.contextmanager
    def _loop(self, head: str, body: Sequence[Pass], carried: Sequence[Buffer]) -> Iterator[None]:
        """The lines inside become a loop. Of what it sets, only the `carried` outlive a turn."""
        self.forget([buffer for buffer in buffers_of(body) if self._in_memory(buffer)])
        for (buffer, row), value in self._registers.items():
            if buffer in carried:
                self._registers[buffer, row] = self.let(self._full(value, buffer))
        registers, hazards = dict(self._registers), (set(self._loaded), set(self._stored))
        with self.indented(head):
            yield
            changed = [key for key in registers if key[0] in carried]
            results = [self.let(self._full(self._registers[key], key[0])) for key in changed]
            for key, result in zip(changed, results, strict=True):
                self.line(f"{registers[key]} = {result}")
            if any(self._in_memory(view.buffer) for view in _written(body)):
                self.barrier()
        self._registers = registers
        self._loaded |= hazards[0]  # it may have had no turn
        self._stored |= hazards[1]

    def run(self, body: Sequence[Pass]) -> None:
        for each in body:
            getattr(self, type(each).__name__)(each)

    def Apply(self, p: passes.Apply) -> None:
        tables = list(map(self.table, p.formula.tables))
        if looped_views(p):
            LoopedApply(self, p)
            return
        function = to_triton(p.formula)
        self.scope[name := f"{p.formula.name}_{function.fn.__module__}"] = function
        used = [node.value for node in p.formula.nodes if node.op == "input"]
        inputs = [
            "".join(f"{v}, " for v in self.read(view, [row for i, row in used if i == number]))
            for number, view in enumerate(p.inputs)
        ]
        given = [f"({rows})" if rows else "None" for rows in inputs]
        results = self.let(f"{name}({', '.join([*given, *tables])})")
        for number, view in enumerate(p.outputs):
            self.write(view, [f"{results}[{number}][{row}]" for row in range(view.size)])

    def _network(self, p: passes.Forward | passes.Backward, other: View) -> tuple[str, str, str]:
        """The weights; the inputs with their pitch, and the workspace; and the `other` rows."""
        (inputs, pitch), (rows, _) = self.pointer(p.inputs), self.pointer(other)
        self.touch(p.inputs.buffer, storing=False)
        self.touch(other.buffer, storing=isinstance(p, passes.Forward))
        weights = f"{self._base(p.weights.buffer)} + {p.weights.start * self.network.size}"
        return weights, f"{inputs}, {pitch}, workspace", rows

    def Forward(self, p: passes.Forward) -> None:
        self.line(f"network.forward({', '.join(self._network(p, p.outputs))}, {p.keep}, NETWORK)")
        self.forget([p.outputs.buffer])
        self.barrier()

    def Backward(self, p: passes.Backward) -> None:
        weights, *rest = self._network(p, p.output_gradients)
        own = f"(seed * tl.num_programs(0) + block) * {self.network.size}"
        shard = f"{self.argument('shards')} + {own}, item != block"
        self.line(f"network.backward({weights}, {shard}, {', '.join(rest)}, NETWORK)")
        self.barrier()

    def TakeGradient(self, p: passes.TakeGradient) -> None:
        shards, count, size = (
            self.argument("shards"),
            self.argument("shard_count"),
            self.network.size,
        )
        start = f"{shards} + seed * {count} * {size} + lane"
        self.write(p.gradient, [self.let(f"reductions.sum_shards({start}, real, {count}, {size})")])

    def _entries(self, p: passes.Gather | passes.Scatter) -> str:
        index = f"tl.where(real, {self.read(p.index)[0]}, 0).to(tl.int64)"
        index += f" + {self.read(p.offset)[0]}" if p.offset else ""
        return self.let(f"{self._base(p.table.buffer)} + ({index}) * {p.rows.size}")

    def Gather(self, p: passes.Gather) -> None:
        self.forget([p.rows.buffer])  # they are read where they lie, once something uses them
        self._homes[p.rows.buffer] = self._entries(p), 1, p.table.buffer

    def Scatter(self, p: passes.Scatter) -> None:
        values, entries = self.read(p.rows), self._entries(p)
        self.touch(p.table.buffer, storing=True)
        for row, value in enumerate(values):
            self.line(f"tl.store({entries} + {row}, {value}, real)")

    def Count(self, p: passes.Count) -> None:
        entries = f"{self._base(p.table.buffer)} + {self.read(p.index)[0]}"
        self.line(f"tl.atomic_add({entries}, 1, real, sem='relaxed')")

    def Reduce(self, p: passes.Reduce) -> None:
        total, value = self._totals[p], f"tl.where(real, {self.read(p.row)[0]}, 0.0)"
        combined = f"{total} + {value}" if p.op == "sum" else f"tl.maximum({total}, {value})"
        self.line(f"{total} = {combined}")

    def _over(self, over: Domain, count: str, body: Sequence[Pass], first: str, step: str) -> None:
        """Run `body` on every `step`-th item of lanes from `first` on."""
        self._totals = {
            p: self.let(f"tl.full(({self.lanes},), 0, tl.float32)")
            for p in walk(body)
            if isinstance(p, passes.Reduce)
        }
        items = f"({count} + {self.lanes - 1}) // {self.lanes}"
        with self._loop(
            f"for item in tl.range({first}, {items}, {step}, disable_licm=True):", body, ()
        ):
            self.line(f"lane = item * {self.lanes} + tl.arange(0, {self.lanes})")
            self.line(f"real = lane < {count}")
            self.run(body)

    def Each(self, p: passes.Each) -> None:
        count = self.let(f"{self.read(p.limit)[0]}.to(tl.int32)") if p.limit else self.count(p.over)
        self._over(p.over, count, p.body, "0", "1")
        for each, total in self._totals.items():
            result = f"tl.{each.op}({total}, 0).to({_type(each.result.buffer)})"
            self.write(each.result, [self.let(result)])

    def _finish(self, epilogue: Stage | None) -> None:
        """Each block leaves its totals, and the last one to finish combines them in order."""
        if not self._totals and not epilogue:
            return
        places = {}
        for number, (p, total) in enumerate(self._totals.items()):
            first = f"(seed * {len(self._totals)} + {number}) * tl.num_programs(0)"
            places[p] = self.let(f"{self.argument('partials')} + {first}")
            self.line(f"tl.store({places[p]} + block, tl.{p.op}({total}, 0))")
        self.line(f"if reductions.is_last_block({self.argument('arrivals')} + seed):")
        self._indent += 1
        self._registers, self._loaded, self._stored = {}, set(), set()
        for p, place in places.items():
            combined = f"reductions.combine({place}, {p.op == 'max'}, {_type(p.result.buffer)})"
            self.write(p.result, [self.let(combined)])
        self.run(epilogue.body if epilogue else ())

    def _in_turn(self, turns: str, p: passes.Repeat | passes.Map) -> None:
        head = f"for {(turn := self.new_name())} in tl.range({turns}):"
        carried = p.sums if isinstance(p, passes.Map) else _written(p.body)
        with self._loop(head, p.body, [view.buffer for view in carried]):
            self.write(p.counter, [self.let(f"tl.cast({turn}, tl.int64)")])
            self.run(p.body)

    def Repeat(self, p: passes.Repeat) -> None:
        unroll = 4 if p.count == "window" else 1
        self._in_turn(f"{p.start}, {self.argument(p.count)}, loop_unroll_factor={unroll}", p)

    def Map(self, p: passes.Map) -> None:
        """The outermost takes several turns at once, as the rows of a matrix, unless it loops."""
        applied = [each for each in walk(p.body) if isinstance(each, passes.Apply)]
        if self._mask != "None" or any(map(looped_views, applied)):
            self._in_turn(f"0, {p.count}", p)
            return
        turn, outer = self.new_name(), (self.shape, self._mask)
        at_once = min(1 << (p.count - 1).bit_length(), MOST_TURN_LANES // self.lanes)
        head = f"for {turn} in range(0, {p.count}, {at_once}):"
        with self._loop(head, p.body, [view.buffer for view in p.sums]):
            before = [self.read(view) for view in p.sums]
            turns = self.let(f"tl.cast({turn}, tl.int64) + tl.arange(0, {at_once})[:, None]")
            self.shape, self._mask = f"{at_once}, {self.lanes}", self.let(f"{turns} < {p.count}")
            self.write(p.counter, [self.let(f"tl.minimum({turns}, {p.count - 1})")])
            for view in p.sums:
                self.write(view, [self.let(self._full("0", view.buffer))] * view.size)
            self.run(p.body)
            for view, totals in zip(p.sums, before, strict=True):
                sums = [f"tl.sum(tl.where({self._mask}, {row}, 0.0), 0)" for row in self.read(view)]
                pairs = zip(totals, sums, strict=True)
                self.write(view, [self.let(f"{total} + {added}") for total, added in pairs])
            self.shape, self._mask = outer

    def _largest(self, row: View) -> str:
        return f"tl.max(tl.where(real, {self.read(row)[0]}, 0.0), 0)"

    def When(self, p: passes.When) -> None:
        with self._loop(f"if {self._largest(p.row)} > 0:", p.body, ()):
            self.run(p.body)

    def While(self, p: passes.While) -> None:
        counter, going = (
            self.let("tl.full((), 0, tl.int64)"),
            self.let("tl.full((), 1, tl.float32)"),
        )
        with self._loop(f"while {going} > 0:", p.body, ()):
            self.write(p.counter, [counter])
            self.run(p.body)
            self.line(f"{going} = {self._largest(p.row)}")
            self.line(f"{counter} += 1")


def _written(body: Sequence[Pass]) -> Iterator[View]:
    for p in walk(body):
        if isinstance(p, passes.Apply):
            yield from p.outputs
        elif isinstance(p, passes.Forward):
            yield p.outputs
        elif isinstance(p, passes.Scatter):
            yield p.table
        elif isinstance(p, passes.TakeGradient):
            yield p.gradient
