"""The passes of a Q-table over one tile, with the signatures of those in `network`."""

from collections.abc import Callable

from .. import TILE
from ..layers import Network
from .builder import F32, I64, Builder, Register


def _each_entry(
    b: Builder, model: Network, cells: Register, body: Callable[[Register, Register], None]
) -> None:
    """Call `body(index in the table, index in the tile)` for each lane and output."""
    (layer,) = model.layers

    def entries(lane: Register) -> None:
        cell = b.load(b.at(cells, lane))
        cell = b.select(b.fcmp_ordered(">=", cell, F32(0)), cell, F32(0))  # a NaN reads row 0
        first = b.mul(b.fptosi(cell, I64), I64(layer.pitch))
        b.loop(
            0, layer.outputs, 1, lambda i: body(b.add(first, i), b.add(b.mul(i, I64(TILE)), lane))
        )

    b.loop(0, b.parameters[0], 1, entries)


def scratch_rows(_model: Network) -> int:
    """It needs no scratch memory."""
    return 0


def forward_module(model: Network) -> str:
    """Copy each lane's row of the table to the outputs."""
    b = Builder(6)
    table, cells, _, outputs, _ = map(b.pointer, b.parameters[1:])

    def copy(entry: Register, output: Register) -> None:
        b.store(b.load(b.at(table, entry)), b.at(outputs, output))

    _each_entry(b, model, cells, copy)
    return b.finish()


def backward_module(model: Network) -> str:
    """Add each lane's output slopes to its row of the gradient."""
    b = Builder(7)
    _, cells, _, slopes, _, gradient = map(b.pointer, b.parameters[1:])

    def add(entry: Register, output: Register) -> None:
        place = b.at(gradient, entry)
        b.store(b.fadd(b.load(place), b.load(b.at(slopes, output))), place)

    _each_entry(b, model, cells, add)
    return b.finish()
