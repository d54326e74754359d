"""The passes of the last dense layer, where a sample has a gradient for few of the outputs.

So each output's column of the weights' gradient adds up only the lanes that took its action.
"""

from .. import TILE, VECTOR, round_up
from ..layers import Dense, Layer
from ..network import Network
from . import dense_layer, sparse
from .builder import I64, Builder, Matrix, Register, Tile
from .dense_layer import forward, transpose

__all__ = ["backward", "fits", "forward", "scratch_rows"]

FEW_OUTPUTS = 8
"""So many are worth adding up one by one, even if none is zero."""

WIDEST_PIECE = 128
"""Inputs that are turned over together."""


def fits(network: Network) -> bool:
    """Whether its last layer is dense, and so is an earlier one."""
    return sum(isinstance(layer, Dense) for layer in network.layers) > 1


def scratch_rows(layer: Layer) -> int:
    """The rows of scratch memory that either pass needs."""
    return max(dense_layer.scratch_rows(layer), WIDEST_PIECE * (TILE + 2 * VECTOR) // TILE)


def _by_output(b: Builder, layer: Layer, tile: Tile, dy: Matrix, sums: Matrix) -> None:
    """Add this tile's gradient to `sums`, skipping the zeros of `dy`."""
    lanes, _, x, scratch, *_ = tile

    def inputs(first: Register, count: int) -> None:
        by_lane = Matrix(b, scratch, round_up(count, VECTOR))
        by_output = by_lane.part(TILE, 0)
        by_input = Matrix(b, by_output.at(VECTOR, 0), VECTOR)

        def outputs(column: Register, width: int) -> None:
            sparse.by_row(b, lanes, width, dy.part(column, 0), by_lane, by_output, adds=False)
            transpose(b, I64(count), width, by_output, by_input)
            part = sums.part(first, column)
            b.each(count, lambda i: b.add_to(part.at(i, 0), b.read(by_input.at(i, 0))))

        transpose(b, lanes, count, x.part(first, 0), by_lane)
        b.in_pieces(layer.outputs, VECTOR, outputs)

    def biases(column: Register, width: int) -> None:
        turned = Matrix(b, scratch, VECTOR)
        transpose(b, lanes, width, dy.part(column, 0), turned)
        dense_layer.bias_gradients(b, lanes, turned, sums.part(layer.inputs, column))

    b.in_pieces(layer.inputs, min(WIDEST_PIECE, sparse.most_sums()), inputs)
    if layer.bias:
        b.in_pieces(layer.outputs, VECTOR, biases)


def backward(b: Builder, layer: Layer, before: Layer, tile: Tile, dy: Matrix, sums: Matrix) -> None:
    """Add this tile's gradient to `sums`, and leave that of the layer `before` in the inputs."""
    if layer.outputs <= FEW_OUTPUTS:
        _by_output(b, layer, tile, dy, sums)
    else:  # with a dueling head, every output has a gradient
        few = sparse.is_sparse(b, tile.lanes, layer.outputs, dy, WIDEST_PIECE)
        with b.if_else(few) as (skipping, whole):
            with skipping:
                _by_output(b, layer, tile, dy, sums)
            with whole:
                dense_layer.add_gradients(b, layer, before, tile, dy, sums)
    dense_layer.input_gradients(b, layer, before, tile, dy)
