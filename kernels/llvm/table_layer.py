"""The passes of a Q-table over one tile, with the signatures of those in `dense_layer`."""

from collections.abc import Callable

from ..layers import Layer
from .builder import F32, I64, Builder, Matrix, Register, Tile


def _each_entry(
    b: Builder, layer: Layer, tile: Tile, body: Callable[[Register, Register, Register], None]
) -> None:
    """Call `body(row of the table, output, lane)` for each lane and output."""

    def entries(lane: Register) -> None:
        cell = b.load(tile.inputs.at(0, lane))
        cell = b.select(b.fcmp_ordered(">=", cell, F32(0)), cell, F32(0))  # a NaN reads row 0
        row = b.fptosi(cell, I64)
        b.loop(0, layer.outputs, 1, lambda output: body(row, output, lane))

    b.loop(0, tile.lanes, 1, entries)


def scratch_rows(_layer: Layer) -> int:
    """It needs no scratch memory."""
    return 0


def forward(b: Builder, layer: Layer, _before: Layer | None, tile: Tile, y: Matrix) -> None:
    """Copy each lane's row of the table to `y`."""

    def copy(row: Register, output: Register, lane: Register) -> None:
        b.store(b.load(tile.weights.at(row, output)), y.at(output, lane))

    _each_entry(b, layer, tile, copy)


def backward(
    b: Builder, layer: Layer, _before: Layer | None, tile: Tile, dy: Matrix, sums: Matrix
) -> None:
    """Add each lane's output gradients to its row of `sums`."""

    def add(row: Register, output: Register, lane: Register) -> None:
        place = sums.at(row, output)
        b.store(b.fadd(b.load(place), b.load(dy.at(output, lane))), place)

    _each_entry(b, layer, tile, add)
