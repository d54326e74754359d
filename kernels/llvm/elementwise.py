"""Prints a formula as a vector loop: `entry(lanes, *inputs, *outputs, *tables)`.

Each argument is an integer. `lanes` is rounded up to whole vectors. A row is read before it is
written, so an argument may be updated in place.
"""

import functools
import math
from collections.abc import Callable

from llvmlite import ir

from .. import VECTOR
from ..dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType
from ..tracing.formula import Formula, Node
from ..tracing.symbol import FOLDS
from . import jit
from .builder import F32, I32, I64, Builder, Register

_TYPES = {
    BOOL: ir.IntType(1),
    INT32: I32,
    INT64: I64,
    FLOAT32: F32,
    FLOAT64: ir.DoubleType(),
}
_FLOAT_METHODS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_INTEGER_METHODS = {"quotient": "sdiv", "shr": "ashr", "and": "and_", "or": "or_", "not": "not_"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "round": "rint", "fma": "fmuladd"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}

LONG_BLOCK, LONG_FORMULA = 1000, 2500


def _convert(b: Builder, value: Register, source: DType, target: DType) -> Register:
    kind = _like(value, target)
    wider = target.itemsize > source.itemsize
    if source.is_floating_point:
        method = ("fpext" if wider else "fptrunc") if target.is_floating_point else "fptosi"
    elif source == BOOL:
        method = "uitofp" if target.is_floating_point else "zext"
    else:
        method = "sitofp" if target.is_floating_point else "sext" if wider else "trunc"
    return getattr(b, method)(value, kind)


def _like(value: Register, dtype: DType) -> ir.Type:
    vector = isinstance(value.type, ir.VectorType)
    return ir.VectorType(_TYPES[dtype], VECTOR) if vector else _TYPES[dtype]


def _lookup(b: Builder, node: Node, first: Register, index: Register) -> Register:
    """The entries at `index` of the table that begins at `first`."""
    if not isinstance(index.type, ir.VectorType):
        return b.load(b.at(first, b.sext(index, I64)))
    result = _like(index, node.dtype)(ir.Undefined)
    for lane in map(I32, range(VECTOR)):
        entry = _lookup(b, node, first, b.extract_element(index, lane))
        result = b.insert_element(result, entry, lane)
    return result


def _operate(b: Builder, node: Node, source: DType, args: list[Register]) -> Register:
    """One primitive, on scalars or on vectors. `source` is the type of its first argument."""
    op, floats = node.op, source.is_floating_point
    compare: Callable[..., Register] = b.fcmp_ordered if floats else b.icmp_signed
    if op == "where":
        return b.select(*args)
    if op == "cast":
        return _convert(b, args[0], source, node.dtype)
    if op == "bitcast":
        return b.bitcast(args[0], _like(args[0], node.dtype))
    if op in _COMPARISONS:
        return (b.fcmp_unordered if floats and op == "ne" else compare)(_COMPARISONS[op], *args)
    if op in ("minimum", "maximum"):
        first, second = args
        result = b.select(compare("<" if op == "minimum" else ">", second, first), second, first)
        if floats:  # a NaN on either side comes through, as in torch
            result = b.select(b.fcmp_unordered("!=", second, second), second, result)
        return result
    if not floats and op == "abs":
        return b.select(compare("<", args[0], args[0].type(None)), b.neg(args[0]), args[0])
    if op in _INTRINSICS:
        return b.intrinsic(_INTRINSICS[op], *args)
    return getattr(b, (_FLOAT_METHODS if floats else _INTEGER_METHODS).get(op, op))(*args)


def inline(b: Builder, formula: Formula, *inputs: Register) -> Register:
    """The one result of a formula of single values, computed in place from these vectors."""
    formula, values = _expanded(formula), list[Register]()
    for node in formula.nodes:
        if node.op == "input":
            values.append(inputs[node.value[0]])
        elif node.op == "constant":
            values.append(b.splat(_TYPES[node.dtype](node.value)))
        else:
            args = [values[arg] for arg in node.args]
            values.append(_operate(b, node, formula.nodes[node.args[0]].dtype, args))
    return values[formula.results[0][0]]


_expanded = functools.cache(Formula.expanded)


class _Printer:
    """Writes one formula. `lane` is the first lane of the vector that it is working on."""

    def __init__(self, formula: Formula) -> None:
        self.formula, self.arguments = formula, formula.inputs + formula.outputs
        self.b = Builder(1 + len(self.arguments) + len(formula.tables))
        self.passed = self.b.parameters[1:]
        self.lane: Register | int = 0
        self.values: dict[int, Register] = {}
        self.splats: dict[int, Register] = {}
        self._tests = 0

    def address(self, argument: int, row: Register | int) -> Register:
        b, given = self.b, self.arguments[argument]
        first = b.pointer(self.passed[argument], _TYPES[given.dtype])
        if given.kind != "rows":
            return b.at(first, row)
        return b.at(b.at(first, row, given.pitch), self.lane)

    def in_lanes(self, position: int) -> Register:
        if not self.formula.nodes[position].uniform:
            return self.values[position]
        if position not in self.splats:
            self.splats[position] = self.b.splat(self.values[position])
        return self.splats[position]

    def read(self, node: Node) -> Register:
        b, (argument, row) = self.b, node.value
        if self.arguments[argument].kind == "number":
            return self.passed[argument]
        if self.arguments[argument].kind == "index":
            first = b.splat(b.trunc(b.add(self.passed[argument], self.lane), I32))
            return b.add(first, first.type(list(range(VECTOR))))
        if node.op == "element":
            row = b.add(b.sext(self.values[node.args[0]], I64), I64(row))
        return (b.load if node.uniform else b.read)(self.address(argument, row))

    def each_entry(
        self, vectors: list[int], use: Callable[..., list[Register]], *carried: Register
    ) -> list[Register]:
        """A loop that computes an entry of `vectors`, then `carried = use(index, *carried)`."""
        nodes, splats = self.formula.nodes, dict(self.splats)

        def turn(index: Register, *so_far: Register) -> list[Register]:
            for position in self.formula.loop_body(vectors):
                counts = nodes[position].op == "position"
                value = self.b.trunc(index, I32) if counts else self.compute(nodes[position])
                self.values[position] = value
            return use(index, *so_far)

        results = self.b.loop(0, nodes[vectors[0]].length, 1, turn, carried)[1:]
        self.splats = splats
        return results

    def fold(self, node: Node) -> Register:
        combine = node._replace(op=FOLDS[node.op])

        def use(_index: Register, so_far: Register) -> list[Register]:
            return [_operate(self.b, combine, node.dtype, [so_far, self.in_lanes(node.args[0])])]

        first = _TYPES[node.dtype](0.0 if node.op == "total" else -math.inf)
        return self.each_entry([node.args[0]], use, self.b.splat(first))[0]

    def compute(self, node: Node) -> Register:
        if node.op == "constant":
            return _TYPES[node.dtype](node.value)
        if node.op in ("input", "element"):
            return self.read(node)
        if node.op in FOLDS:
            return self.fold(node)
        args = [self.values[arg] if node.uniform else self.in_lanes(arg) for arg in node.args]
        if node.op == "lookup":
            table = self.passed[len(self.arguments) + node.value]
            return _lookup(self.b, node, self.b.pointer(table, _TYPES[node.dtype]), args[0])
        return _operate(self.b, node, self.formula.nodes[node.args[0]].dtype, args)

    def write(self, results: list[tuple[int, int, int]], index: Register) -> list[Register]:
        for argument, row, position in results:
            if self.arguments[argument].kind == "rows":
                place = self.b.at(
                    self.address(argument, index), row, self.arguments[argument].pitch
                )
                self.b.write(place, self.in_lanes(position))
                self.end_long_block()
        return []

    def end_long_block(self) -> None:
        """LLVM takes quadratic time over a block, so part them by a test that it cannot remove."""
        b = self.b
        if len(b.block.instructions) > LONG_BLOCK and len(self.formula.nodes) > LONG_FORMULA:
            self._tests += 1
            with b.if_then(b.icmp_signed("==", b.parameters[0], I64(-self._tests)), likely=False):
                b.ret_void()

    def compute_all(self, uniform: bool) -> None:
        for position, node in enumerate(self.formula.nodes):
            if node.uniform == uniform and not node.length:
                self.values[position] = self.compute(node)
                self.end_long_block()

    def lanes_from(self, lane: Register) -> None:
        self.lane = lane
        self.compute_all(uniform=False)
        for length, results in sorted(self.formula.output_loops().items(), reverse=True):
            if length:
                self.each_entry([r[2] for r in results], functools.partial(self.write, results))
            else:
                self.write(results, 0)


def module(formula: Formula) -> str:
    """The formula's IR. Values shared by all lanes are computed once, before the loop."""
    printer = _Printer(formula := formula.expanded())
    b = printer.b
    printer.compute_all(uniform=True)
    for argument, row, position in formula.output_loops().get(0, ()):
        if printer.arguments[argument].kind == "uniform":
            b.store(printer.values[position], printer.address(argument, row))
    b.loop(0, b.parameters[0], VECTOR, printer.lanes_from)
    return b.finish()


def compile_formula(formula: Formula) -> int:
    """The address of the formula's machine code."""
    return jit.generate(module, formula)
