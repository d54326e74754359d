"""A traced function: its arguments, a list of primitive operations, and its results."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from .. import TILE, cache
from ..dtypes import FLOAT32, INT32, INT64, DType
from ..torch_defaults import pinned
from . import vectors
from .elementary import EXPANSIONS
from .symbol import FOLDS, Symbol, Value, ancestors, cast
from .tables import StoredTable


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
    dtype: DType = FLOAT32
    kind: Literal["rows", "uniform", "number", "index"] = "rows"
    pitch: int = TILE


NUMBER = Argument(dtype=INT64, kind="number")
INDEX = Argument(dtype=INT32, kind="index")


class Node(NamedTuple):
    """One primitive. `args` are positions of earlier nodes; an input's `value` is where it is.

    A vector has a `length`. Otherwise that is 0.
    """

    op: str
    args: tuple[int, ...]
    dtype: DType
    uniform: bool
    value: Any
    length: int = 0


@dataclasses.dataclass(frozen=True)
class Formula:
    """A pure elementwise function, with repeated and unused work removed. Equal if alike.

    A `lookup` has the number of one of the `tables`, on whose values no compiled code depends.
    """

    name: str
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    nodes: tuple[Node, ...]
    results: tuple[tuple[int, ...], ...]
    tables: tuple[StoredTable, ...] = dataclasses.field(default=(), repr=False)

    @functools.cached_property
    def digest(self) -> str:
        """A text that only equal formulas share."""
        return cache.digest(self, self.tables)

    def reads(self, argument: int) -> bool:
        """Whether any result depends on that input argument."""
        return any(n.op in ("input", "element") and n.value[0] == argument for n in self.nodes)

    def loop_body(self, vectors: Iterable[int]) -> list[int]:
        """The vectors that these follow from, themselves included, in order."""
        found, pending = set(), list(vectors)
        while pending:
            if (position := pending.pop()) not in found and self.nodes[position].length:
                found.add(position)
                pending += self.nodes[position].args
        return sorted(found)

    def output_loops(self) -> dict[int, list[tuple[int, int, int]]]:
        """The (argument, first row, node) of each result, by its length."""
        found: dict[int, list[tuple[int, int, int]]] = {}
        for argument, results in enumerate(self.results, len(self.inputs)):
            row = 0
            for position in results:
                length = self.nodes[position].length
                found.setdefault(length, []).append((argument, row, position))
                row += length or 1
        return found

    def applied_to(
        self, inputs: Sequence[Sequence[Value]] | None, expanding: Collection[str] = ()
    ) -> list[list[Symbol]]:
        """The results as symbols, of these `inputs` or of its own.

        The elementary functions `expanding` are written out in primitives.
        """
        made: list[Symbol] = []
        for node in self.nodes:
            args = tuple(made[position] for position in node.args)
            if node.op in expanding:
                made.append(EXPANSIONS[node.op](*args))
            elif node.op == "input" and inputs is not None:
                made.append(cast(inputs[node.value[0]][node.value[1]], node.dtype))
            else:
                value = self.tables[node.value] if node.op == "lookup" else node.value
                made.append(Symbol(node.op, args, node.dtype, value))
        return [[made[position] for position in argument] for argument in self.results]

    def expanded(self, ops: Collection[str] = EXPANSIONS.keys()) -> "Formula":
        """The same formula with the elementary functions `ops` written out in primitives."""
        return _collect(self.name, self.inputs, self.outputs, self.applied_to(None, ops))


def symbols(position: int, argument: Argument) -> Sequence[Symbol]:
    """The inputs of the argument at `position`."""
    return vectors.inputs(position, argument.dtype, range(argument.size))


@pinned()
def trace(
    name: str,
    function: Callable[..., Sequence[Sequence[Value]]],
    inputs: Sequence[Argument],
    outputs: Sequence[Argument],
) -> Formula:
    """Record `function`, which takes a list for each input and returns one for each output."""
    returned = function(*(symbols(position, argument) for position, argument in enumerate(inputs)))
    results = [
        [cast(value, argument.dtype) for value in vectors.each(values)]
        for values, argument in zip(returned, outputs, strict=True)
    ]
    if [sum(v.length or 1 for v in values) for values in results] != [a.size for a in outputs]:
        raise ValueError(f"{name} returns the wrong number of values")
    return _collect(name, tuple(inputs), tuple(outputs), results)


def _collect(
    name: str,
    inputs: tuple[Argument, ...],
    outputs: tuple[Argument, ...],
    results: list[list[Symbol]],
) -> Formula:
    nodes: list[Node] = []
    seen: dict[tuple[Any, ...], int] = {}
    position: dict[int, int] = {}
    tables: dict[StoredTable, int] = {}
    for symbol in ancestors(symbol for argument in results for symbol in argument):
        args = tuple(position[arg.serial] for arg in symbol.args)
        value = symbol.value
        if symbol.op == "lookup":
            value = tables.setdefault(value, len(tables))
        key = (symbol.op, args, symbol.own_dtype, repr(value))  # repr tells 0.0 from -0.0
        if key not in seen:
            if symbol.op in ("input", "element"):
                uniform = inputs[symbol.value[0]].kind in ("uniform", "number")
            else:
                uniform = symbol.op not in FOLDS and all(nodes[arg].uniform for arg in args)
            seen[key] = len(nodes)
            nodes.append(Node(symbol.op, args, symbol.own_dtype, uniform, value, symbol.length))
        position[symbol.serial] = seen[key]
    found = tuple(tuple(position[symbol.serial] for symbol in argument) for argument in results)
    return Formula(name, inputs, outputs, tuple(nodes), found, tuple(tables))
