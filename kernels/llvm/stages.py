"""Lowers a stage to a function that calls the compiled formulas, products and copies in order.

`run(bindings, first item, stop item, task)` does some items: tiles of lanes, or blocks of
parameters. `finish(bindings)` completes the stage's reductions. `bindings` is a table of int64s,
which keeps sizes and addresses out of the code, so that it can be cached. Its keys are

    a `Buffer`             its address
    a `StoredTable`        the address of its entries
    a `Formula`            the address of its machine code
    a `Reduce`             the address of its result for each item
    (generator, argument)  the address of the function that it writes
    a `NetworkPass`        the address of its machine code
    a `WeightCopy`         its address
    "span", or a size      a number
    any other text         the address of scratch memory, or of the function that sums shards
"""

import dataclasses
import functools
from collections.abc import Hashable, Sequence

from llvmlite import ir

from .. import TILE, VECTOR
from .. import program as passes
from ..buffers import LANE, Domain, Sizes, View
from ..program import Pass, Program, Stage, walk
from . import records
from .builder import F32, I64, ZEROS, Builder, Register

FLOAT = 4
BLOCK = 2048
"""Parameters in one item."""


ARGUMENT, VERSION = -1, -2
"""Places before a thread's bindings: for a stage from elsewhere, and for the count of stages that
the thread has entered. Weights change only between stages."""


@dataclasses.dataclass(frozen=True)
class NetworkPass:
    """The key of the network's forward or backward function, for the lanes of `over`."""

    backward: bool
    over: Domain | None


@dataclasses.dataclass(frozen=True)
class WeightCopy:
    """The key of a thread's own copy of some weights, for the forward or the backward pass."""

    backward: bool
    weights: View


def _network_keys(p: passes.Forward | passes.Backward, stage: Stage) -> tuple[Hashable, Hashable]:
    backward = isinstance(p, passes.Backward)
    return NetworkPass(backward, stage.over), WeightCopy(backward, p.weights)


class _Lowering:
    """Writes one function. `first` and `lanes` are those of the item that it is working on."""

    def __init__(self, program: Program, stage: Stage, parameters: int) -> None:
        self.stage = stage
        self.network, self.b, self.keys = program.network, Builder(parameters), keys(program)
        self.item = self.first = self.lanes = I64(0)

    def bound(self, key: Hashable) -> Register:
        b = self.b
        return b.load(b.at(b.pointer(b.parameters[0], I64), self.keys[key]))

    def count(self, name: str) -> Register:
        return I64(self.network.size) if name == "parameters" else self.bound(name)

    def address(self, view: View) -> Register:
        """Of the view's first row at the current item."""
        b, buffer = self.b, view.buffer
        row = I64(view.start)
        if view.index:
            row = b.add(row, b.mul(self.scalar(view.index), I64(view.stride)))
        if buffer.over in ("num_envs", "batch_size"):
            copies = self.bound("window") if buffer.copies == "window" else I64(1)
            tile = b.mul(b.udiv(self.first, I64(TILE)), b.mul(copies, I64(buffer.rows)))
            entry = b.add(b.mul(b.add(tile, row), I64(TILE)), b.urem(self.first, I64(TILE)))
        elif buffer.over == "parameters":
            entry = b.add(b.mul(row, I64(self.network.size)), self.first)
        else:
            entry = b.mul(row, I64(TILE if buffer.over == "lanes" else 1))
        return b.add(self.bound(buffer), b.mul(entry, I64(buffer.dtype.itemsize)))

    def weights(self, view: View) -> Register:
        return self.b.add(self.bound(view.buffer), I64(view.start * self.network.size * FLOAT))

    def scalar(self, view: View) -> Register:
        return self.b.load(self.b.pointer(self.address(view), I64))

    def set_scalar(self, view: View, value: Register) -> None:
        self.b.store(value, self.b.pointer(self.address(view), value.type))

    def call(self, key: Hashable, *args: Register) -> None:
        """The function `key`, on the current lanes."""
        self.b.call_address(self.bound(key), self.lanes, *args)

    def run(self, body: Sequence[Pass]) -> None:
        for each in body:
            getattr(self, type(each).__name__)(each)

    def items(
        self, count: Register, span: Register, ends: Sequence[Register], body: Sequence[Pass]
    ) -> None:
        """Run `body` on the items between `ends`, where `count` lanes lie `span` to an item."""
        b, outer = self.b, (self.item, self.first, self.lanes)

        def one(item: Register) -> None:
            self.item, self.first = item, b.mul(item, span)
            left = b.sub(count, self.first)
            self.lanes = b.select(b.icmp_signed("<", left, span), left, span)
            self.run(body)

        b.loop(ends[0], ends[1], 1, one)
        self.item, self.first, self.lanes = outer

    def Apply(self, p: passes.Apply) -> None:
        views = (*p.inputs, *p.outputs)
        places = [self.first if v == LANE else self.address(v) for v in views]
        self.call(p.formula, *places, *map(self.bound, p.formula.tables))

    def _through_network(
        self, p: passes.Forward | passes.Backward, rows: View, last: Register
    ) -> None:
        b, (function, copy) = self.b, _network_keys(p, self.stage)
        version = b.load(b.at(b.pointer(b.parameters[0], I64), VERSION))
        given = self.weights(p.weights), self.address(p.inputs), self.bound("hidden")
        places = self.address(rows), self.bound("scratch"), last, self.bound(copy)
        self.call(function, *given, *places, version)

    def Forward(self, p: passes.Forward) -> None:
        self._through_network(p, p.outputs, I64(int(p.keep)))

    def Backward(self, p: passes.Backward) -> None:
        b, task = self.b, self.b.parameters[3]
        shard = b.add(self.bound("shards"), b.mul(task, I64(self.network.size * FLOAT)))
        self._through_network(p, p.output_gradients, shard)

    def TakeGradient(self, p: passes.TakeGradient) -> None:
        shards = self.b.add(self.bound("shards"), self.b.mul(self.first, I64(FLOAT)))
        self.call("sum_shards", shards, shards, self.address(p.gradient))

    def _table(self, p: passes.Gather | passes.Scatter, first: Register) -> Register:
        b = self.b
        entry = b.add(first, self.scalar(p.offset)) if p.offset else first
        return b.add(self.bound(p.table.buffer), b.mul(entry, I64(p.rows.size * FLOAT)))

    def Gather(self, p: passes.Gather) -> None:
        places = self._table(p, I64(0)), self.address(p.index), self.address(p.rows)
        self.call(_mover(p), *places)

    def Scatter(self, p: passes.Scatter) -> None:
        rows = self.address(p.rows)
        if p.index == LANE:
            self.call(_mover(p), rows, self._table(p, self.first))
        else:
            places = self._table(p, I64(0)), self.address(p.index), rows
            self.call(_mover(p), *places)

    def Count(self, p: passes.Count) -> None:
        self.call(_mover(p), self.bound(p.table.buffer), self.address(p.index))

    def _combine(self, op: str, total: Register, value: Register) -> Register:
        b = self.b
        if op == "max":
            return b.select(b.fcmp_ordered(">", value, total), value, total)
        return b.add(total, value) if total.type == I64 else b.fadd(total, value)

    def reduce_row(self, op: str, view: View) -> Register:
        """Over the current lanes: each lane of a vector down the row, then across the vector."""
        b, row = self.b, self.b.pointer(self.address(view))
        numbers = ir.VectorType(I64, VECTOR)(list(range(VECTOR)))

        def add(lane: Register, totals: Register) -> list[Register]:
            real = b.icmp_signed("<", numbers, b.splat(b.sub(self.lanes, lane)))
            return [self._combine(op, totals, b.select(real, b.read(b.at(row, lane)), ZEROS))]

        totals = b.loop(0, self.lanes, VECTOR, add, [ZEROS])[1]
        values = (b.extract_element(totals, I64(lane)) for lane in range(VECTOR))
        return functools.reduce(functools.partial(self._combine, op), values)

    def Reduce(self, p: passes.Reduce) -> None:
        b = self.b
        b.store(self.reduce_row(p.op, p.row), b.at(b.pointer(self.bound(p)), self.item))

    def finish(self, body: Sequence[Pass], items: Register) -> None:
        """Combine, in order, what the reductions in `body` left for each item."""
        b = self.b
        for p in reductions(body):
            kind = F32 if p.result.buffer.dtype.is_floating_point else I64

            def add(item: Register, total: Register, p: passes.Reduce = p) -> list[Register]:
                value = b.load(b.at(b.pointer(self.bound(p)), item))
                value = value if total.type == F32 else b.fptosi(value, I64)
                return [self._combine(p.op, total, value)]

            self.set_scalar(p.result, b.loop(0, items, 1, add, [kind(0)])[1])

    def _counted(self, p: passes.Repeat | passes.Map, start: int, stop: Register | int) -> None:
        def turn(counter: Register) -> None:
            self.set_scalar(p.counter, counter)
            self.run(p.body)

        self.b.loop(start, stop, 1, turn)

    def Repeat(self, p: passes.Repeat) -> None:
        self._counted(p, p.start, self.bound(p.count))

    def Map(self, p: passes.Map) -> None:
        self._counted(p, 0, p.count)

    def _any(self, row: View) -> Register:
        return self.b.fcmp_ordered(">", self.reduce_row("max", row), F32(0))

    def When(self, p: passes.When) -> None:
        with self.b.if_then(self._any(p.row)):
            self.run(p.body)

    def While(self, p: passes.While) -> None:
        def turn(counter: Register) -> list[Register]:
            self.set_scalar(p.counter, counter)
            self.run(p.body)
            return [self.b.add(counter, I64(1))]

        self.b.while_loop(lambda _: self._any(p.row), turn, [I64(0)])

    def item_count(self, count: Register, span: Register) -> Register:
        return self.b.udiv(self.b.add(count, self.b.sub(span, I64(1))), span)

    def Each(self, p: passes.Each) -> None:
        count = self.scalar(p.limit) if p.limit else self.count(p.over)
        items = self.item_count(count, I64(TILE))
        self.items(count, I64(TILE), (I64(0), items), p.body)
        self.finish(p.body, items)

    def span(self, over: Domain) -> Register:
        """The lanes in one item of a stage."""
        return self.bound("span") if over == "batch_size" else I64(span_of(over, 0))


def span_of(over: Domain, batch_span: int) -> int:
    """The lanes in one item of a stage, where those of a batch are `batch_span`."""
    return {"num_envs": TILE, "batch_size": batch_span, "parameters": BLOCK}[over]


def reductions(body: Sequence[Pass]) -> list[passes.Reduce]:
    """Those among the passes."""
    return [each for each in walk(body) if isinstance(each, passes.Reduce)]


def _mover(p: passes.Gather | passes.Scatter | passes.Count) -> Hashable:
    """The key of the function of `records` that does the pass."""
    if isinstance(p, passes.Count):
        return records.count_module, 1
    if isinstance(p, passes.Gather):
        return records.gather_module, p.rows.size
    return records.store_module if p.index == LANE else records.scatter_module, p.rows.size


@functools.cache
def keys(program: Program) -> dict[Hashable, int]:
    """The place of each of the program's bindings."""
    found: list[Hashable] = [*Sizes(0).by_name(), "span", "hidden", "scratch", *program.buffers]
    for stage in program.stages:
        for p in walk(stage.body):
            match p:
                case passes.Apply():
                    found += p.formula, *p.formula.tables
                case passes.Gather() | passes.Scatter() | passes.Count():
                    found.append(_mover(p))
                case passes.Reduce():
                    found.append(p)
                case passes.Forward() | passes.Backward():
                    found += _network_keys(p, stage)
                case passes.TakeGradient():
                    found += "sum_shards", "shards"
    return {key: place for place, key in enumerate(dict.fromkeys(found))}


def run_module(program: Program, number: int) -> str:
    """The IR of `run`, for one of the program's stages."""
    stage = program.stages[number]
    run = _Lowering(program, stage, 4)
    if stage.over is None:
        run.run(stage.body)
    else:
        run.items(run.count(stage.over), run.span(stage.over), run.b.parameters[1:3], stage.body)
    return run.b.finish()


def needs_finish(stage: Stage) -> bool:
    """Whether it leaves reductions to complete."""
    return bool(stage.over and reductions(stage.body))


def finish_module(program: Program, number: int) -> str:
    """The IR of `finish`, for a stage that needs one."""
    stage = program.stages[number]
    last = _Lowering(program, stage, 1)
    assert stage.over
    last.finish(stage.body, last.item_count(last.count(stage.over), last.span(stage.over)))
    return last.b.finish()
