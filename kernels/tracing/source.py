"""Prints a formula as straight-line Python, for torch here and for any dialect with a table."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..lazy_torch import load, torch
from .formula import Formula, Node

OPERATORS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "eq": "{} == {}",
    "ne": "{} != {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "shl": "{} << {}",
    "shr": "{} >> {}",
}
"""Binary operators, spelt alike in every dialect."""

_TORCH = {
    **OPERATORS,
    **{op: f"torch.{op}({{}})" for op in "neg abs sqrt floor round sin cos exp expm1 log".split()},
    **{op: f"torch.{op}({{}}, {{}})" for op in ("minimum", "maximum", "atan2")},
    "not": "~{}",
    "fma": "{} * {} + {}",
    "quotient": "torch.div({}, {}, rounding_mode='trunc')",
    "where": "torch.where({}, {}, {})",
    "cast": "{}.to(torch.{dtype})",
    "bitcast": "{}.view(torch.{dtype})",
    "lookup": "torch.take(table{value}, {}.long())",
    # A vector's entries lie along one more axis, the last.
    "position": "torch.arange({value}, dtype=torch.int32, device=device)",
    "element": "g{value[0]}[{value[1]} + {}].movedim(0, -1)",
    "total": "{}.sum(-1)",
    "largest": "{}.amax(-1)",
    "constant": "torch.full((), {value}, dtype=torch.{dtype}, device=device)",
}


def _literal(node: Node) -> str:
    return repr(node.value) if math.isfinite(node.value) else f"float('{node.value}')"


def print_node(node: Node, args: Sequence[str], templates: Mapping[str, str]) -> str:
    """The expression for one primitive.

    A template takes its arguments by position, and `dtype` and `value` by name. One named like
    `div.float32` comes first for results of that type.
    """
    value = _literal(node) if node.op == "constant" else node.value
    dtype = node.dtype.name
    template = templates.get(f"{node.op}.{dtype}") or templates[node.op]
    return template.format(*args, dtype=dtype, value=value)


def print_function(
    formula: Formula,
    templates: Mapping[str, str],
    literal_operands: bool = False,
    more: Iterable[str] = (),
) -> str:
    """`def <name>(g0, g1, ...)`: a sequence for each input group in, a tuple for each output out.

    With `literal_operands`, a constant beside a tensor in a binary operator stays a Python number.
    `more` names further parameters.
    """

    def expression(node: Node) -> str:
        if node.op == "input":
            return "g{}[{}]".format(*node.value)
        args = [operand(node, arg) for arg in node.args if not inlined(node, arg)]
        for place, arg in enumerate(node.args):
            if inlined(node, arg):
                args.insert(place, _literal(formula.nodes[arg]))
        return print_node(node, args, templates)

    def operand(node: Node, arg: int) -> str:
        return name(arg) + "[..., None]" * (node.length > formula.nodes[arg].length)

    def inlined(node: Node, arg: int) -> bool:
        constants = [other for other in node.args if formula.nodes[other].op == "constant"]
        numerator = node.op == "div" and arg == node.args[0]  # torch would round `2 / x` twice
        return literal_operands and node.op in OPERATORS and constants == [arg] and not numerator

    def name(position: int) -> str:
        if position not in lines:
            lines[position] = f"    t{position} = {expression(formula.nodes[position])}"
        return f"t{position}"

    lines: dict[int, str] = {}
    for position, node in enumerate(formula.nodes):
        if node.op != "constant":  # constants are printed when something first needs them
            name(position)
    groups = ["(" + "".join(f"{name(p)}, " for p in group) + ")" for group in formula.results]
    parameters = ", ".join([*(f"g{position}" for position in range(len(formula.inputs))), *more])
    body = [*lines.values(), f"    return ({', '.join(groups)},)"]
    return "\n".join([f"def {formula.name}({parameters}):", *body, ""])


@functools.cache
def to_torch(
    formula: Formula, device: "torch.device", reusing: bool = False
) -> Callable[..., Sequence[Sequence[Any]]]:
    """The formula as a function of tensors. A result that no lane affects has no dimensions.

    If `reusing`, its constants are tensors that are made once, which speeds up small operations.
    """
    scope: dict[str, Any] = {"torch": load(), "device": device}
    scope |= {f"table{number}": table.on(device) for number, table in enumerate(formula.tables)}
    templates = _TORCH | ({"constant": 'constants["{dtype} {value}"]'} if reusing else {})
    scope["constants"] = {
        print_node(node, (), {"constant": "{dtype} {value}"}): torch.full(
            (), node.value, dtype=node.dtype.in_torch, device=device
        )
        for node in formula.nodes
        if reusing and node.op == "constant"
    }
    exec(print_function(formula, templates, literal_operands=not reusing), scope)
    return scope[formula.name]
