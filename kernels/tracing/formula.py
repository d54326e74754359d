"""A traced function: groups of inputs, a list of primitive operations, groups of outputs."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, NamedTuple

import torch

from .. import TILE
from ..torch_defaults import pinned
from .elementary import EXPANSIONS
from .symbol import Symbol, Value, cast


@dataclasses.dataclass(frozen=True)
class Argument:
    """One argument or result of a formula: `size` values of one type.

    kind:
        rows: each value has one entry a lane, and value `i` starts `i * pitch` entries in.
        uniform: each value is shared by all lanes.
        number: one int64, shared by all lanes, passed by value.
        index: the int32 number of each lane.
    """

    size: int = 1
    dtype: torch.dtype = torch.float32
    kind: Literal["rows", "uniform", "number", "index"] = "rows"
    pitch: int = TILE


NUMBER = Argument(dtype=torch.int64, kind="number")
INDEX = Argument(dtype=torch.int32, kind="index")


class Node(NamedTuple):
    """One primitive. `args` are positions of earlier nodes; an input's `value` is (group, row)."""

    op: str
    args: tuple[int, ...]
    dtype: torch.dtype
    uniform: bool
    value: Any


@dataclasses.dataclass(frozen=True)
class Formula:
    """A pure elementwise function, with repeated and unused work removed. Equal if alike."""

    name: str
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    nodes: tuple[Node, ...]
    results: tuple[tuple[int, ...], ...]

    def reads(self, group: int) -> bool:
        """Whether any result depends on that input group."""
        return any(node.op == "input" and node.value[0] == group for node in self.nodes)

    def expanded(self, ops: Collection[str] = EXPANSIONS.keys()) -> "Formula":
        """The same formula with the elementary functions `ops` written out in primitives."""
        made: list[Symbol] = []
        for node in self.nodes:
            args = tuple(made[position] for position in node.args)
            if node.op in ops:
                made.append(EXPANSIONS[node.op](*args))
            else:
                made.append(Symbol(node.op, args, node.dtype, node.value))
        results = [[made[position] for position in group] for group in self.results]
        return _collect(self.name, self.inputs, self.outputs, results)


def symbols(position: int, group: Argument) -> list[Symbol]:
    """The inputs of the group at `position`."""
    return [Symbol("input", (), group.dtype, (position, row)) for row in range(group.size)]


@pinned()
def trace(
    name: str,
    function: Callable[..., Sequence[Sequence[Value]]],
    inputs: Sequence[Argument],
    outputs: Sequence[Argument],
) -> Formula:
    """Record `function`, which takes a list for each input and returns one for each output."""
    returned = function(*(symbols(position, group) for position, group in enumerate(inputs)))
    results = [
        [cast(value, group.dtype) for value, _ in zip(values, range(group.size), strict=True)]
        for values, group in zip(returned, outputs, strict=True)
    ]
    return _collect(name, tuple(inputs), tuple(outputs), results)


def _collect(
    name: str,
    inputs: tuple[Argument, ...],
    outputs: tuple[Argument, ...],
    results: list[list[Symbol]],
) -> Formula:
    needed: dict[int, Symbol] = {}
    pending = [symbol for group in results for symbol in group]
    while pending:
        symbol = pending.pop()
        if symbol.serial not in needed:
            needed[symbol.serial] = symbol
            pending.extend(symbol.args)

    nodes: list[Node] = []
    seen: dict[tuple[Any, ...], int] = {}
    position: dict[int, int] = {}
    for serial, symbol in sorted(needed.items()):
        args = tuple(position[arg.serial] for arg in symbol.args)
        key = (symbol.op, args, symbol.dtype, repr(symbol.value))  # repr tells 0.0 from -0.0
        if key not in seen:
            if symbol.op == "input":
                uniform = inputs[symbol.value[0]].kind in ("uniform", "number")
            else:
                uniform = all(nodes[arg].uniform for arg in args)
            seen[key] = len(nodes)
            nodes.append(Node(symbol.op, args, symbol.dtype, uniform, symbol.value))
        position[serial] = seen[key]
    found = tuple(tuple(position[symbol.serial] for symbol in group) for group in results)
    return Formula(name, inputs, outputs, tuple(nodes), found)
