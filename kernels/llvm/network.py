"""The passes of a ReLU network over one tile, specialized to its widths.

Activations are stored feature-major, `[width, TILE]`, so a layer stays in L1 and formulas can
read its rows. Every sum runs in one fixed order, whatever the block shape and whether or not its
zero terms are skipped, so CPUs with fused multiply-add agree to the bit.
"""

import itertools

from .. import TILE, VECTOR, round_up
from ..layers import Layer, Network
from . import dense, sparse
from .builder import ZEROS, Builder, Matrix, Register

GRADIENT_COLUMNS = sparse.PANEL // TILE
"""Outputs whose slopes are turned over together."""


def scratch_rows(model: Network) -> int:
    """The rows of scratch memory that either pass needs."""
    return max(layer.pitch for layer in model.layers) + sparse.MASK_ROWS


def _follows_a_relu(layer: Layer) -> bool:
    return layer.offset > 0


def _forward(
    b: Builder,
    layer: Layer,
    lanes: Register,
    w: Matrix,
    x: Matrix,
    y: Matrix,
    scratch: Register,
    relu: bool,
) -> None:
    def finish(row: Register, i: int, column: Register, total: Register) -> None:
        if relu:  # written so that a NaN comes through
            total = b.select(b.fcmp_ordered(">", ZEROS, total), ZEROS, total)
        b.write(y.at(row, column, i), total)

    def weight(row: Register, i: int, k: Register | int) -> Register:
        return b.at(w.at(k, row), i)

    turned = Matrix(b, scratch, layer.pitch)

    def turn_back(lane: Register, row: Register, height: int) -> None:
        totals = b.transpose([b.read(turned.at(lane, row, i)) for i in range(VECTOR)])
        for i in range(height):
            finish(row, i, lane, totals[i])

    product = dense.Product(
        layer.outputs,
        lanes,
        layer.inputs,
        left=weight,
        right=x.at,
        begin=lambda row, i, _: b.splat(b.load(weight(row, i, layer.inputs))),
        finish=finish,
    )
    if not (_follows_a_relu(layer) and sparse.gains(layer.inputs, layer.pitch)):
        dense.multiply(b, product)
        return
    with b.if_else(sparse.is_sparse(b, lanes, layer.inputs, x, layer.pitch)) as (skipping, whole):
        with skipping:
            sparse.by_lane(b, lanes, layer.inputs, x, w, turned)
            b.in_squares(lanes, layer.outputs, turn_back)
        with whole:
            dense.multiply(b, product)


def _input_slopes(
    b: Builder, layer: Layer, lanes: Register, w: Matrix, x: Matrix, dy: Matrix, scratch: Register
) -> None:
    """Replace the activations `x` by the slopes of the loss before their ReLU."""
    depth, unit = sparse.live_rows(b, lanes, layer.outputs, dy, scratch)

    def finish(row: Register, i: int, column: Register, total: Register) -> None:
        place = x.at(row, column, i)
        b.write(place, b.select(b.fcmp_ordered(">", b.read(place), ZEROS), total, ZEROS))

    product = dense.Product(
        layer.inputs,
        lanes,
        depth,
        left=lambda row, i, k: w.at(row, unit(k), i),
        right=lambda k, column: dy.at(unit(k), column),
        begin=lambda *_: ZEROS,
        finish=finish,
    )
    dense.multiply(b, product)


def _transpose(b: Builder, lanes: Register, count: int, rows: Matrix, turned: Matrix) -> None:
    """`turned[lane, row] = rows[row, lane]`, with zeros from row `count` to a whole vector."""

    def square(lane: Register, row: Register, height: int) -> None:
        values = [b.read(rows.at(row, lane, i)) for i in range(height)]
        for i, column in enumerate(b.transpose(values + [ZEROS] * (VECTOR - height))):
            b.write(turned.at(lane, row, i), column)

    b.in_squares(lanes, count, square)


def _bias_slopes(b: Builder, lanes: Register, turned: Matrix, sums: Matrix) -> None:
    def columns(first: Register, width: int) -> None:
        def add(lane: Register, *totals: Register) -> list[Register]:
            return list(map(b.fadd, totals, b.read_row(turned.at(lane, first), width)))

        totals = b.loop(0, lanes, 1, add, b.read_row(sums.at(0, first), width))[1:]
        b.write_row(sums.at(0, first), totals)

    b.in_pieces(turned.pitch, 4 * VECTOR, columns)


def _weight_slopes(
    b: Builder,
    layer: Layer,
    lanes: Register,
    x: Matrix,
    dy: Matrix,
    scratch: Register,
    sums: Matrix,
) -> None:
    """Add this tile's gradient to `sums`. Only the first `lanes` samples are read."""

    def outputs(first: Register, count: int) -> None:
        turned = Matrix(b, scratch, round_up(count, VECTOR))
        _transpose(b, lanes, count, dy.part(first, 0), turned)
        part = sums.part(0, first)
        if _follows_a_relu(layer) and sparse.gains(layer.inputs, turned.pitch):
            sparse.by_row(b, lanes, layer.inputs, x, turned, part)
        else:
            product = dense.Product(
                layer.inputs,
                turned.pitch,
                lanes,
                left=lambda row, i, lane: x.at(row, lane, i),
                right=turned.at,
                begin=lambda row, i, column: b.read(part.at(row, column, i)),
                finish=lambda row, i, column, total: b.write(part.at(row, column, i), total),
            )
            dense.multiply(b, product)
        _bias_slopes(b, lanes, turned, part.part(layer.inputs, 0))

    b.in_pieces(layer.outputs, GRADIENT_COLUMNS, outputs)


def _activations(b: Builder, model: Network, x: Register, hidden: Register) -> list[Matrix]:
    """The input of each layer: the features, then each hidden layer after the one before."""
    starts = itertools.accumulate(model.widths[1:-2], initial=0)
    places = [x, *(b.at(hidden, start, TILE) for start in starts)]
    return [Matrix(b, place, TILE) for place in places[: len(model.layers)]]


def _of(b: Builder, layer: Layer, flat: Register) -> Matrix:
    return Matrix(b, b.at(flat, layer.offset), layer.pitch)


def forward_module(model: Network) -> str:
    """`entry(lanes, weights, features, hidden, outputs, scratch)`."""
    b = Builder(6)
    lanes = b.parameters[0]
    weights, features, hidden, outputs, scratch = map(b.pointer, b.parameters[1:])
    rows = [*_activations(b, model, features, hidden), Matrix(b, outputs, TILE)]
    for layer, (x, y) in zip(model.layers, itertools.pairwise(rows), strict=True):
        _forward(b, layer, lanes, _of(b, layer, weights), x, y, scratch, relu=y is not rows[-1])
    return b.finish()


def backward_module(model: Network) -> str:
    """`entry(lanes, weights, features, hidden, output slopes, scratch, gradient)`.

    `hidden` is what the forward pass left, and is overwritten. The gradient is added to.
    """
    b = Builder(7)
    lanes = b.parameters[0]
    weights, features, hidden, slopes, scratch, gradient = map(b.pointer, b.parameters[1:])
    inputs, dy = _activations(b, model, features, hidden), Matrix(b, slopes, TILE)
    for layer, x in reversed(list(zip(model.layers, inputs, strict=True))):
        _weight_slopes(b, layer, lanes, x, dy, scratch, _of(b, layer, gradient))
        if _follows_a_relu(layer):
            _input_slopes(b, layer, lanes, _of(b, layer, weights), x, dy, scratch)
        dy = x
    return b.finish()
