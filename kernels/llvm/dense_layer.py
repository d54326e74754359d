"""The passes of a dense layer over one tile, specialized to its sizes.

Activations are stored feature-major, `[width, TILE]`, so a layer stays in L1 and formulas can
read its rows. The layers fix the order of every sum, whatever the block shape and whether or not
its zero terms are skipped, so CPUs with fused multiply-add agree to the bit.
"""

from .. import TILE, VECTOR, round_up
from ..layers import Dense, Layer
from . import dense, sparse
from .activation import often_zero, store_gradient, store_output
from .builder import ZEROS, Builder, Matrix, Register, Tile

GRADIENT_COLUMNS = sparse.PANEL // TILE
"""Outputs whose gradients are turned over together."""


def scratch_rows(layer: Layer) -> int:
    """The rows of scratch memory that either pass needs."""
    return layer.pitch + sparse.MASK_ROWS


def turn_back(b: Builder, layer: Layer, lanes: Register, turned: Matrix, y: Matrix) -> None:
    """`y[output, lane] = activation(turned[lane, output])`."""

    def square(lane: Register, row: Register, height: int) -> None:
        totals = b.transpose([b.read(turned.at(lane, row, i)) for i in range(VECTOR)])
        for i in range(height):
            store_output(b, layer, y.at(row, lane, i), totals[i])

    b.in_squares(lanes, layer.outputs, square)


def forward(b: Builder, layer: Layer, before: Layer | None, tile: Tile, y: Matrix) -> None:
    """Fill `y` with the layer's outputs, after its activation."""
    lanes, w, x, scratch, *_ = tile

    def weight(row: Register, i: int, k: Register | int) -> Register:
        return b.at(w.at(k, row), i)

    turned = Matrix(b, scratch, layer.pitch)
    product = dense.Product(
        layer.outputs,
        lanes,
        layer.inputs,
        left=weight,
        right=x.at,
        begin=lambda row, i, _: b.splat(b.load(weight(row, i, layer.inputs))),
        finish=lambda row, i, lane, total: store_output(b, layer, y.at(row, lane, i), total),
    )
    if not (
        often_zero(before)
        and sparse.gains(layer.inputs, layer.pitch, not isinstance(before, Dense))
    ):
        dense.multiply(b, product)
        return
    with b.if_else(sparse.is_sparse(b, lanes, layer.inputs, x, layer.pitch)) as (skipping, whole):
        with skipping:
            sparse.by_lane(b, lanes, layer.inputs, x, w, turned)
            turn_back(b, layer, lanes, turned, y)
        with whole:
            dense.multiply(b, product)


def input_gradients(b: Builder, layer: Layer, before: Layer, tile: Tile, dy: Matrix) -> None:
    """Replace the inputs by the loss's gradient before the activation that gave them."""
    lanes, w, x, scratch, *_ = tile
    depth, unit = sparse.live_rows(b, lanes, layer.outputs, dy, scratch)
    product = dense.Product(
        before.units,
        lanes,
        depth,
        left=lambda row, i, k: w.at(row, unit(k), i),
        right=lambda k, column: dy.at(unit(k), column),
        begin=lambda *_: ZEROS,
        finish=lambda row, i, lane, total: store_gradient(b, before, x.at(row, lane, i), total),
    )
    dense.multiply(b, product)


def transpose(b: Builder, lanes: Register, count: int, rows: Matrix, turned: Matrix) -> None:
    """`turned[lane, row] = rows[row, lane]`, with zeros from row `count` to a whole vector.

    It does four lanes at a time. Loads move them across a register, and the shuffles then stay
    within 128 bits, where they are cheap on every CPU.
    """
    zipped = [4 * group + i for group in range(4) for i in (0, VECTOR, 1, VECTOR + 1)]
    zeros = b.pick(ZEROS, ZEROS, range(4))

    def strip(lane: Register, row: Register, height: int) -> None:
        fours = [b.read(rows.at(row, lane, i), 4) if i < height else zeros for i in range(VECTOR)]
        values = [b.join(fours[first::4]) for first in range(4)]
        for _ in range(2):
            pairs = zip(values[:2], values[2:], strict=True)
            values = [b.pick(*pair, [i + s for i in zipped]) for pair in pairs for s in (0, 2)]
        for i, column in enumerate(values):
            b.write(turned.at(lane, row, i), column)

    b.in_pieces(count, VECTOR, lambda row, n: b.each(lanes, lambda lane: strip(lane, row, n), 4))


def bias_gradients(b: Builder, lanes: Register, turned: Matrix, sums: Matrix) -> None:
    """Add every lane's row of `turned` to the first row of `sums`."""

    def columns(first: Register, width: int) -> None:
        def add(lane: Register, *totals: Register) -> list[Register]:
            return list(map(b.fadd, totals, b.read_row(turned.at(lane, first), width)))

        totals = b.loop(0, lanes, 1, add, b.read_row(sums.at(0, first), width))[1:]
        b.write_row(sums.at(0, first), totals)

    b.in_pieces(turned.pitch, 4 * VECTOR, columns)


def weight_gradients(
    b: Builder, lanes: Register, count: int, x: Matrix, turned: Matrix, sums: Matrix
) -> None:
    """`sums[i] += sum(x[i, lane] * turned[lane] for lane in range(lanes))`, for `count` rows."""
    product = dense.Product(
        count,
        turned.pitch,
        lanes,
        left=lambda row, i, lane: x.at(row, lane, i),
        right=turned.at,
        begin=lambda row, i, column: b.read(sums.at(row, column, i)),
        finish=lambda row, i, column, total: b.write(sums.at(row, column, i), total),
    )
    dense.multiply(b, product)


def add_gradients(
    b: Builder, layer: Layer, before: Layer | None, tile: Tile, dy: Matrix, sums: Matrix
) -> None:
    """Add this tile's gradient to `sums`."""
    lanes, _, x, scratch, *_ = tile

    def outputs(first: Register, count: int) -> None:
        turned = Matrix(b, scratch, round_up(count, VECTOR))
        transpose(b, lanes, count, dy.part(first, 0), turned)
        part = sums.part(0, first)
        if often_zero(before) and sparse.gains(layer.inputs, turned.pitch):
            sparse.by_row(b, lanes, layer.inputs, x, turned, part)
        else:
            weight_gradients(b, lanes, layer.inputs, x, turned, part)
        if layer.bias:
            bias_gradients(b, lanes, turned, part.part(layer.inputs, 0))

    b.in_pieces(layer.outputs, GRADIENT_COLUMNS, outputs)


def backward(
    b: Builder, layer: Layer, before: Layer | None, tile: Tile, dy: Matrix, sums: Matrix
) -> None:
    """Add this tile's gradient to `sums`, and leave that of the layer `before` in the inputs."""
    add_gradients(b, layer, before, tile, dy, sums)
    if before and before.end:
        input_gradients(b, layer, before, tile, dy)
