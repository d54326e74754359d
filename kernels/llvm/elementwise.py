"""Prints a formula as a vector loop: `entry(lanes, *inputs, *outputs)`, an integer an argument.

`lanes` is rounded up to whole vectors. All of a vector's inputs are read before its outputs are
written, so an argument may be updated in place.
"""

import functools
from collections.abc import Callable

import torch
from llvmlite import ir

from .. import VECTOR
from ..tracing.formula import Formula, Node
from . import jit
from .builder import F32, I32, I64, Builder, Register

_TYPES = {
    torch.bool: ir.IntType(1),
    torch.int32: I32,
    torch.int64: I64,
    torch.float32: F32,
    torch.float64: ir.DoubleType(),
}
_FLOAT_METHODS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_INTEGER_METHODS = {"quotient": "sdiv", "shr": "ashr", "and": "and_", "or": "or_", "not": "not_"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "round": "rint", "fma": "fmuladd"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}


def _convert(b: Builder, value: Register, source: torch.dtype, target: torch.dtype) -> Register:
    kind = _like(value, target)
    wider = target.itemsize > source.itemsize
    if source.is_floating_point:
        method = ("fpext" if wider else "fptrunc") if target.is_floating_point else "fptosi"
    elif source == torch.bool:
        method = "uitofp" if target.is_floating_point else "zext"
    else:
        method = "sitofp" if target.is_floating_point else "sext" if wider else "trunc"
    return getattr(b, method)(value, kind)


def _like(value: Register, dtype: torch.dtype) -> ir.Type:
    vector = isinstance(value.type, ir.VectorType)
    return ir.VectorType(_TYPES[dtype], VECTOR) if vector else _TYPES[dtype]


def _operate(b: Builder, node: Node, source: torch.dtype, args: list[Register]) -> Register:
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


def module(formula: Formula) -> str:
    """The formula's IR. Values shared by all lanes are computed once, before the loop."""
    formula = formula.expanded()
    arguments = formula.inputs + formula.outputs
    b = Builder(1 + len(arguments))
    lanes, *passed = b.parameters
    values: dict[int, Register] = {}

    def address(argument: int, row: int, lane: Register | int) -> Register:
        pitch = arguments[argument].pitch if arguments[argument].kind == "rows" else 1
        return b.at(
            b.at(b.pointer(passed[argument], _TYPES[arguments[argument].dtype]), row, pitch), lane
        )

    @functools.cache
    def vector(position: int) -> Register:
        return b.splat(values[position]) if formula.nodes[position].uniform else values[position]

    def compute(node: Node, lane: Register | int) -> Register:
        if node.op == "constant":
            return _TYPES[node.dtype](node.value)
        if node.op != "input":
            args = [values[arg] if node.uniform else vector(arg) for arg in node.args]
            return _operate(b, node, formula.nodes[node.args[0]].dtype, args)
        argument, row = node.value
        if arguments[argument].kind == "number":
            return passed[argument]
        if arguments[argument].kind == "index":
            first = b.splat(b.trunc(b.add(passed[argument], lane), I32))
            return b.add(first, first.type(list(range(VECTOR))))
        return (b.load if node.uniform else b.read)(address(argument, row, lane))

    def run(lane: Register | int, uniform: bool) -> None:
        for position, node in enumerate(formula.nodes):
            if node.uniform == uniform:
                values[position] = compute(node, lane)
        for argument, results in enumerate(formula.results, len(formula.inputs)):
            for row, position in enumerate(results):
                if uniform and arguments[argument].kind == "uniform":
                    b.store(values[position], address(argument, row, 0))
                elif not uniform and arguments[argument].kind == "rows":
                    b.write(address(argument, row, lane), vector(position))

    run(0, uniform=True)
    b.loop(0, lanes, VECTOR, functools.partial(run, uniform=False))
    return b.finish()


@functools.cache
def compile_formula(formula: Formula) -> int:
    """The address of the formula's machine code."""
    return jit.load(module(formula))
