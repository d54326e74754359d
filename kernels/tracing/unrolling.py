"""Writes a formula's vectors out entry by entry, for a printer that has no loops."""

import functools

from . import vectors
from .formula import Formula, trace
from .symbol import FOLDS, Symbol, constant

_ON_POSITIONS = {"add": int.__add__, "sub": int.__sub__, "mul": int.__mul__}
_ON_POSITIONS["quotient"] = int.__floordiv__


@functools.cache
def unrolled(formula: Formula) -> Formula:
    """The same function, of single values only."""
    made: list[list[Symbol]] = []

    def entry(position: int, i: int) -> Symbol:
        node = formula.nodes[position]
        args = tuple(made[arg][i if formula.nodes[arg].length else 0] for arg in node.args)
        if node.op == "position":
            return constant(i, node.dtype)
        if node.op == "element":
            return Symbol("input", (), node.dtype, (node.value[0], node.value[1] + args[0].value))
        if node.op in FOLDS:
            return getattr(vectors, node.op)(made[node.args[0]])
        if node.op in _ON_POSITIONS and all(type(arg.value) is int for arg in args):
            return constant(_ON_POSITIONS[node.op](*(arg.value for arg in args)), node.dtype)
        return Symbol(node.op, args, node.dtype, node.value)

    def results(*_inputs: object) -> list[list[Symbol]]:
        for position, node in enumerate(formula.nodes):
            made.append([entry(position, i) for i in range(node.length or 1)])
        return [[value for p in argument for value in made[p]] for argument in formula.results]

    has_vectors = any(node.length for node in formula.nodes)
    return trace(formula.name, results, formula.inputs, formula.outputs) if has_vectors else formula
