"""The passes of a hidden dense layer, with its three products in `fixed_point`.

The parameters, the activations and the summed gradients stay in float32.
"""

from .. import TILE, VECTOR, count_of
from ..layers import Layer
from . import fixed_point
from .activation import store_gradient, store_output
from .builder import I64, ZEROS, Builder, Matrix, Register, Tile
from .dense_layer import bias_gradients, transpose
from .fixed_point import Panels

NARROWEST, WIDEST = 24, 1024
"""The sides of such a layer. A smaller one gains nothing, and a larger one rounds more coarsely."""

ROWS_AHEAD = 8
"""The gradient's rows are asked for early, since another core may have emptied them."""


def fits(layer: Layer) -> bool:
    """Whether a dense layer has a size for this."""
    return all(NARROWEST <= side <= WIDEST for side in (layer.inputs, layer.outputs))


def copy_size(layer: Layer) -> int:
    """The words that either pass needs for its copy of the weights."""
    sides = layer.inputs, layer.outputs
    return max(fixed_point.size(*sides), fixed_point.size(*sides[::-1]))


def scratch_rows(layer: Layer) -> int:
    """The rows of scratch memory that either pass needs."""
    by_unit = sum(fixed_point.size(side, TILE) for side in (layer.inputs, layer.outputs))
    by_lane = fixed_point.size(TILE, max(layer.inputs, layer.outputs))
    return count_of(max(TILE * VECTOR + by_unit, by_lane), TILE)


def forward(b: Builder, layer: Layer, _before: Layer | None, tile: Tile, y: Matrix) -> None:
    """Fill `y` with the layer's outputs, after its activation."""
    lanes, w, x, scratch, *_ = tile
    assert tile.copy
    weights = Panels(b, tile.copy.start, layer.inputs)
    with b.if_then(tile.copy.stale):
        weights.pack_all(w, layer.pitch)

    def finish(row: Register, i: int, lane: Register, *factors: Register) -> None:
        bias = b.splat(b.load(b.at(w.at(layer.inputs, row), i)))
        store_output(b, layer, y.at(row, lane, i), b.intrinsic("fmuladd", *factors, bias))

    inputs = Panels(b, scratch, layer.inputs).pack_all(x, lanes)
    fixed_point.multiply(weights, layer.outputs, inputs, lanes, finish)


def _weight_gradients(b: Builder, layer: Layer, tile: Tile, dy: Matrix, sums: Matrix) -> None:
    """Add to `sums`. The vectors that are rounded are each unit's values in all lanes."""
    lanes, _, x, scratch, *_ = tile
    turned, terms = Matrix(b, scratch, VECTOR), b.and_(b.add(lanes, I64(3)), I64(-4))
    inputs = Panels(b, turned.at(TILE, 0), TILE, terms)
    gradients = Panels(b, b.at(inputs.start, fixed_point.size(layer.inputs, TILE)), TILE, terms)

    def pack(source: Matrix, to: Panels, first: Register, count: int) -> None:
        transpose(b, lanes, count, source.part(first, 0), turned)
        b.loop(lanes, terms, 1, lambda lane: b.write(turned.at(lane, 0), ZEROS))
        to.pack(first, turned)
        if layer.bias and source is dy:
            bias_gradients(b, lanes, turned, sums.part(layer.inputs, first))

    def finish(row: Register, i: int, column: Register, *factors: Register) -> None:
        place = sums.at(row, column, i)
        b.prefetch(sums.at(row, column, i + ROWS_AHEAD), to_write=True)
        b.write(place, b.intrinsic("fmuladd", *factors, b.read(place)))

    b.in_pieces(layer.inputs, VECTOR, lambda *piece: pack(x, inputs, *piece))
    b.in_pieces(layer.outputs, VECTOR, lambda *piece: pack(dy, gradients, *piece))
    fixed_point.multiply(inputs, layer.inputs, gradients, layer.pitch, finish)


def backward(b: Builder, layer: Layer, before: Layer, tile: Tile, dy: Matrix, sums: Matrix) -> None:
    """Add this tile's gradient to `sums`, and leave that of the layer `before` in the inputs."""
    lanes, w, x, scratch, *_ = tile
    assert tile.copy
    _weight_gradients(b, layer, tile, dy, sums)
    weights, turned = Panels(b, tile.copy.start, layer.outputs), Matrix(b, scratch, VECTOR)

    def pack_rows(first: Register, count: int) -> None:
        transpose(b, I64(layer.pitch), count, w.part(first, 0), turned)
        weights.pack(first, turned)

    def finish(row: Register, i: int, lane: Register, *factors: Register) -> None:
        store_gradient(b, before, x.at(row, lane, i), b.fmul(*factors))

    with b.if_then(tile.copy.stale):
        b.in_pieces(layer.inputs, VECTOR, pack_rows)
    gradients = Panels(b, scratch, layer.outputs).pack_all(dy, lanes)
    fixed_point.multiply(weights, layer.inputs, gradients, lanes, finish)
