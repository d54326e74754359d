"""The passes of a dense layer after a network's only convolution, as in `dense_layer`.

On a grid, most lanes of a tile have the same patch at a position as some other lane, their
*leader*, and so the same channels. Products are taken for leaders alone. Backward, a leader takes
the summed gradient of its lanes. That is right for the layers before it too, since those lanes have
the same inputs there.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir

from .. import TILE, VECTOR
from ..layers import Convolution, Layer, LayerNorm
from ..network import Network
from . import dense, dense_layer, jit, sparse
from .activation import often_zero, store_gradient
from .builder import I64, ZEROS, Builder, Matrix, Register, Tile


def fits(network: Network) -> bool:
    """Whether these are the passes of its first dense layer."""
    if not network.picture:
        return False
    first, *between = network.layers[: network.picture_layers]
    return (
        isinstance(first, Convolution)
        and all(isinstance(each, LayerNorm) and each.outputs == first.outputs for each in between)
        and first.outputs <= I64.width
        and network.layers[network.picture_layers].pitch >= sparse.NARROWEST
    )


def scratch_rows(layer: Layer) -> int:
    """Outputs for each lane, for each leader and for all; a mask or a gradient for each channel."""
    return 2 * layer.pitch + layer.pitch // TILE + 1 + I64.width


class _Position:
    """One position's channels `x`, their weights `w`, and which lanes lead which."""

    def __init__(self, b: Builder, tile: Tile, channels: int, number: Register) -> None:
        self._b, self._leaders = b, tile.leaders.at(number, 0)
        self.first, self.real = b.linear(0, (number, channels)), sparse.first_bits(b, tile.lanes)
        self.x, self.w = tile.inputs.part(self.first, 0), tile.weights.part(self.first, 0)
        self._found = b.read(self._leaders, TILE)
        self.leading = self._where(self._found.type(list(range(TILE))))

    def _where(self, leaders: Register) -> Register:
        b = self._b
        return b.and_(b.bitcast(b.icmp_signed("==", self._found, leaders), I64), self.real)

    def leader(self, lane: Register) -> Register:
        """The lane that leads this one."""
        return self._b.zext(self._b.load(self._b.at(self._leaders, lane)), I64)

    def led_by(self, leader: Register) -> Register:
        """A mask of its lanes."""
        return self._where(self._b.splat(self._b.trunc(leader, self._found.type.element), TILE))

    def most_common(self) -> Register:
        """The leader of the most lanes."""
        b = self._b

        def larger(bits: Sequence[Register], best: Register) -> list[Register]:
            rank = b.linear(0, (b.ctpop(self.led_by(bits[0])), TILE), (bits[0], 1))
            return [b.intrinsic("smax", best, rank)]

        return b.and_(b.each_bit([self.leading], larger, [I64(0)])[1][0], I64(TILE - 1))


def _each_lane(b: Builder, mask: Register, body: Callable[[Register], None]) -> None:
    def one(bits: Sequence[Register]) -> Sequence[Register]:
        body(bits[0])
        return ()

    b.each_bit([mask], one, ())


def forward(b: Builder, layer: Layer, before: Layer, tile: Tile, y: Matrix) -> None:
    """Fill `y` with the layer's outputs, after its activation.

    The most common leader's product is added once for all lanes. The other lanes add the amount by
    which their own leader's differs.
    """
    channels, w, pitch = before.outputs, tile.weights, layer.pitch
    turned = Matrix(b, tile.scratch, pitch)
    products, for_all = turned.part(TILE, 0), turned.at(2 * TILE, 0)
    mask_type = ir.IntType(1 << max(channels - 1, 8).bit_length())
    masks = b.bitcast(b.at(for_all, pitch), mask_type.as_pointer())

    def combine(operation: Callable[..., Register], to: Register, row: Register) -> None:
        def piece(first: Register, width: int) -> None:
            rows = (b.read_row(b.at(start, first), width) for start in (to, row))
            b.write_row(b.at(to, first), list(map(operation, *rows)))

        b.in_pieces(pitch, sparse.most_sums(), piece)

    def of_position(number: Register) -> None:
        at = _Position(b, tile, channels, number)
        sparse.note_terms(b, channels, at.x, masks)

        def multiply(lane: Register, start: Register | None) -> None:
            def piece(first: Register, width: int) -> None:
                mask, begin = b.zext(b.load(b.at(masks, lane)), I64), start and b.at(start, first)
                one = sparse.Sum(mask, at.x.part(0, lane), begin, products.at(lane, first))
                sparse.add_rows(b, at.w.part(0, first), width, [one])

            b.in_pieces(pitch, sparse.most_sums(), piece)

        common = at.most_common()
        usual, others = products.at(common, 0), b.xor(at.real, at.led_by(common))
        multiply(common, None)
        combine(b.fadd, for_all, usual)
        combine(lambda value, _: b.fneg(value), usual, usual)
        # The next position's weights, which another core may have just updated.
        b.each(channels, lambda c: b.prefetch_row(at.w.at(c, 0, channels), pitch))
        _each_lane(b, b.and_(at.leading, others), lambda lane: multiply(lane, usual))
        _each_lane(
            b, others, lambda i: combine(b.fadd, turned.at(i, 0), products.at(at.leader(i), 0))
        )

    bypass = dense.Product(
        TILE,
        pitch,
        layer.inputs - before.units,
        left=lambda lane, i, k: b.at(tile.inputs.at(k, lane, before.units), i),
        right=w.part(before.units, 0).at,
        begin=lambda *_: ZEROS,
        finish=lambda lane, i, column, total: b.write(turned.at(lane, column, i), total),
    )
    dense.multiply(b, bypass)
    combine(lambda _, bias: bias, for_all, w.at(layer.inputs, 0))
    b.each(before.units // channels, of_position)
    b.each(tile.lanes, lambda lane: combine(b.fadd, turned.at(lane, 0), for_all))
    dense_layer.turn_back(b, layer, tile.lanes, turned, y)


def _dot(b: Builder, left: Sequence[Register], right: Sequence[Register]) -> Register:
    """The scalar product of two lists of vectors."""
    (total,) = b.weighted_sums(right, 1, lambda _, i: left[i])
    while (half := total.type.count // 2) > 0:
        total = b.fadd(*(b.pick(total, total, range(first, first + half)) for first in (0, half)))
    return b.extract_element(total, I64(0))


def _channel_gradients(
    b: Builder, mask: Register, rows: Matrix, width: int, places: Sequence[Register]
) -> None:
    """For each lane of `mask`: `dw += x[lane] * rows[lane]` and `dx[lane] += dot(w, rows[lane])`.

    `places` are those of x, dx, w and dw. With wide registers, one load of a row serves both sums.
    """
    (x, dx, w, dw), fused = places, width if jit.has_wide_registers() else 0

    def columns(first: Register, count: int) -> None:
        one = sparse.Sum(mask, Matrix(b, x, 1), b.at(dw, first), b.at(dw, first))
        sparse.add_rows(b, rows.part(0, first), count, [one])

    def add(bits: Sequence[Register], *totals: Register) -> list[Register]:
        terms, place = b.read_row(rows.at(bits[0], 0), width), b.at(dx, bits[0])
        factor = b.splat(b.load(b.at(x, bits[0])))
        b.store(b.fadd(b.load(place), _dot(b, weights, terms)), place)
        return [b.intrinsic("fmuladd", factor, terms[j], total) for j, total in enumerate(totals)]

    b.in_pieces(width - fused, sparse.most_sums(), columns)
    weights = b.read_row(w, width)
    b.write_row(dw, b.each_bit([mask], add, b.read_row(dw, fused))[1])


def backward(b: Builder, layer: Layer, before: Layer, tile: Tile, dy: Matrix, sums: Matrix) -> None:
    """Add this tile's gradient to `sums`, and leave that of the layer `before` in the inputs."""
    channels, pitch = before.outputs, layer.pitch
    turned = Matrix(b, tile.scratch, pitch)
    summed, dx = turned.part(TILE, 0), Matrix(b, turned.at(2 * TILE, 0), TILE)

    def of_position(number: Register) -> None:
        at = _Position(b, tile, channels, number)

        def add_up(leader: Register) -> None:
            def piece(first: Register, width: int) -> None:
                def add(bits: Sequence[Register], *totals: Register) -> list[Register]:
                    return list(map(b.fadd, totals, b.read_row(turned.at(bits[0], first), width)))

                zeros = [ZEROS] * (width // VECTOR)
                b.write_row(summed.at(leader, first), b.each_bit([lanes], add, zeros)[1])

            lanes = at.led_by(leader)
            b.in_pieces(pitch, sparse.most_sums(), piece)

        def of_channel(c: Register) -> None:
            x, mask, dw = at.x.at(c, 0), at.leading, sums.part(at.first, 0)
            b.prefetch_row(dw.at(c, 0, channels), pitch, to_write=True)
            if often_zero(before):
                mask = b.and_(mask, sparse.lane_mask(b, tile.lanes, x))

            def piece(first: Register, width: int) -> None:
                places = x, dx.at(c, 0), at.w.at(c, first), dw.at(c, first)
                _channel_gradients(b, mask, summed.part(0, first), width, places)

            b.in_pieces(pitch, dense_layer.GRADIENT_COLUMNS, piece)

        def store(c: Register) -> None:
            for lane in range(0, TILE, VECTOR):
                store_gradient(b, before, at.x.at(c, lane), b.read(dx.at(c, lane)))
                b.write(dx.at(c, lane), ZEROS)

        _each_lane(b, at.leading, add_up)
        b.each(channels, of_channel)
        b.each(channels, store)

    dense_layer.transpose(b, tile.lanes, layer.outputs, dy, turned)
    bypass = tile.inputs.part(before.units, 0), turned, sums.part(before.units, 0)
    dense_layer.weight_gradients(b, tile.lanes, layer.inputs - before.units, *bypass)
    if layer.bias:
        dense_layer.bias_gradients(b, tile.lanes, turned, sums.part(layer.inputs, 0))
    b.each(channels * TILE, lambda i: b.write(dx.at(0, i), ZEROS), VECTOR)
    b.each(before.units // channels, of_position)
