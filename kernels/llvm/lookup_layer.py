"""The passes of a `Lookup` over one tile, with the signatures of those in `dense_layer`."""

from .. import VECTOR
from ..layers import Layer, Lookup
from . import dense_layer
from .builder import I64, Builder, Matrix, Register, Tile

COLUMNS = 4 * VECTOR


def scratch_rows(layer: Layer) -> int:
    """Each lane's outputs, side by side."""
    return layer.pitch


def forward(b: Builder, layer: Lookup, _before: None, tile: Tile, y: Matrix) -> None:
    """Add up each lane's rows of the weights. Lanes up to a whole vector must name valid rows."""
    w, turned = tile.weights, Matrix(b, tile.scratch, layer.pitch)
    lanes = b.and_(b.add(tile.lanes, I64(VECTOR - 1)), I64(-VECTOR))

    def columns(first: Register, width: int) -> None:
        def one(lane: Register) -> None:
            def add(pick: Register, *totals: Register) -> list[Register]:
                row = b.fptosi(b.load(tile.inputs.at(pick, lane)), I64)
                return list(map(b.fadd, totals, b.read_row(w.at(row, first), width)))

            biases = b.read_row(w.at(layer.inputs, first), width)
            b.write_row(turned.at(lane, first), b.loop(0, layer.picks, 1, add, biases)[1:])

        b.loop(0, lanes, 1, one)

    b.in_pieces(layer.pitch, COLUMNS, columns)
    dense_layer.turn_back(b, layer, lanes, turned, y)


def backward(
    b: Builder, layer: Lookup, _before: None, tile: Tile, dy: Matrix, sums: Matrix
) -> None:
    """Add each lane's output gradients to its rows of `sums`."""
    turned = Matrix(b, tile.scratch, layer.pitch)
    dense_layer.transpose(b, tile.lanes, layer.outputs, dy, turned)

    def columns(first: Register, width: int) -> None:
        def one(lane: Register) -> None:
            gradients = b.read_row(turned.at(lane, first), width)

            def add(pick: Register) -> None:
                place = sums.at(b.fptosi(b.load(tile.inputs.at(pick, lane)), I64), first)
                b.write_row(place, list(map(b.fadd, b.read_row(place, width), gradients)))

            b.loop(0, layer.picks, 1, add)

        b.loop(0, tile.lanes, 1, one)

    b.in_pieces(layer.pitch, COLUMNS, columns)
    if layer.bias:
        dense_layer.bias_gradients(b, tile.lanes, turned, sums.part(layer.inputs, 0))
