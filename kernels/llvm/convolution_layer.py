"""The passes of a convolution over one tile, with the signatures of those in `dense_layer`.

They work on one vector of lanes and one row of positions at a time. The inputs under that row are
first copied to a *strip*, column by column, so each window's terms lie side by side. Padding is
left out, and so is each input that is zero in all those lanes: in a grid of bits, most are.
"""

import math
from collections.abc import Callable, Sequence

from llvmlite import ir

from .. import TILE, VECTOR, count_of
from ..layers import Convolution, Layer, Sliding
from . import dense, jit
from .activation import often_zero, store_output
from .builder import I64, ZEROS, Builder, Matrix, Register, Tile
from .sliding import Path, gradient_vectors

PREFETCHED_INPUTS, PREFETCH_DISTANCE = 4096, 32
"""A tile of so many inputs outgrows L2, so its strips ask for a column some terms early."""


def _strip_terms(layer: Sliding) -> int:
    """The most that a strip holds, and one that is written but not counted."""
    _, width, channels = layer.window.shape
    return layer.window.kernel[0] * width * channels + 1


def scratch_rows(layer: Convolution) -> int:
    """The inputs' gradients, then a strip: a vector and two int64s a term, an int64 a column."""
    terms, columns = _strip_terms(layer), layer.window.shape[1] + 1
    return count_of((gradient_vectors(layer) + terms) * VECTOR + 4 * terms + 2 * columns, TILE)


class _Strip:
    """The terms under the row of positions `y`, for the vector of lanes at `lane`.

    Lanes that hold nothing become zeros. Unless `skips`, zeros are terms too.
    """

    def __init__(self, path: Path, lane: Register, y: Register, skips: bool, rows: bool) -> None:
        b, layer, tile = self._b, self._layer, _ = path.b, path.layer, path.tile
        self._path, (_, width, channels), terms = path, layer.window.shape, _strip_terms(layer)
        self.values = Matrix(b, b.at(tile.scratch, gradient_vectors(layer), VECTOR), VECTOR)
        self._weights = b.bitcast(self.values.at(terms, 0), I64.as_pointer())
        self._rows, self._starts = b.at(self._weights, terms), b.at(self._weights, 2 * terms)
        real, (origin, top, bottom) = b.in_use(tile.lanes, lane), path.span(0, y)
        large = math.prod(layer.window.shape) >= PREFETCHED_INPUTS
        ahead = large * count_of(PREFETCH_DISTANCE, layer.window.kernel[0] * channels) * path.step

        def column(x: Register, count: Register) -> Sequence[Register]:
            def pixel(line: Register, count: Register) -> Sequence[Register]:
                first, cells = path.pixel(line, x), layer.window.kernel[1] * channels
                cell = b.linear(0, (b.sub(line, origin), cells), (x, channels))
                inputs, weight = tile.inputs.part(first, lane), b.linear(0, (cell, layer.pitch))

                def add(channel: Register, offset: Register, n: Register) -> list[Register]:
                    if ahead:
                        b.prefetch(inputs.at(offset, 0, ahead))
                    value = b.select(real, b.read(inputs.at(offset, 0)), ZEROS)
                    b.write(self.values.at(n, 0), value)
                    b.store(
                        b.linear(0, (weight, 1), (channel, layer.pitch)), b.at(self._weights, n)
                    )
                    if rows:
                        b.store(b.add(first, offset), b.at(self._rows, n))
                    bits = b.bitcast(b.fcmp_unordered("!=", value, ZEROS), ir.IntType(VECTOR))
                    live = b.zext(b.icmp_signed("!=", bits, bits.type(0)), I64)
                    return [b.add(n, live if skips else I64(1))]

                return path.each_channel(add, [count], VECTOR)

            b.store(count, b.at(self._starts, x))
            return b.loop(top, bottom, 1, pixel, [count])[1:]

        b.store(b.loop(0, width, 1, column, [I64(0)])[1], b.at(self._starts, width))

    def window(self, x: Register) -> tuple[Register, Register, Callable[..., Register]]:
        """The first and stop term at position `x`, and `row(matrix, term)`: that of its weights."""
        b, layer, (origin, *columns) = self._b, self._layer, self._path.span(1, x)
        first, stop = (b.load(b.at(self._starts, column)) for column in columns)
        shift = b.linear(0, (origin, -layer.window.shape[2] * layer.pitch))
        return first, stop, lambda w, n: b.at(w.at(0, shift), b.load(b.at(self._weights, n)))

    def input_row(self, term: Register) -> Register:
        """Where a term came from, if the strip was made with `rows`."""
        return self._b.load(self._b.at(self._rows, term))


def forward(b: Builder, layer: Convolution, _before: Layer | None, tile: Tile, y: Matrix) -> None:
    """Fill `y` with the layer's outputs, after its activation."""
    path, w, (height, width) = Path(b, layer, tile), tile.weights, layer.window.positions

    def line(down: Register, lane: Register) -> None:
        strip = _Strip(path, lane, down, skips=True, rows=False)

        def position(across: Register) -> None:
            first, stop, row_of = strip.window(across)
            out = y.part(path.output(down, across), lane)
            product = dense.Product(
                layer.outputs,
                VECTOR,
                b.sub(stop, first),
                left=lambda c, i, k: b.at(row_of(w.part(0, c), b.add(first, k)), i),
                right=lambda k, _: strip.values.at(b.add(first, k), 0),
                begin=lambda c, i, _: b.splat(b.load(b.at(w.at(layer.inputs, c), i))),
                finish=lambda c, i, _, total: store_output(b, layer, out.at(c, 0, i), total),
            )
            dense.multiply(b, product)

        b.each(width, position)

    b.each(height, lambda down: b.each(tile.lanes, lambda lane: line(down, lane), VECTOR))


def _add_products(
    b: Builder,
    terms: Sequence[Register],
    vectors: Sequence[Register],
    factors: Callable[[Register], Register],
    place: Callable[[Register], Register],
) -> None:
    """`place(n)[:] += sum(factors(n)[i] * vectors[i])` for each term from the first to the stop."""

    def some(first: Register, count: int) -> None:
        numbers = [b.add(first, I64(j)) for j in range(count)]
        rows = list(map(factors, numbers))
        totals = b.weighted_sums(vectors, count, lambda j, i: b.splat(b.load(b.at(rows[j], i))))
        for n, total in zip(numbers, totals, strict=True):
            b.add_to(place(n), total)

    first, stop = terms
    if not jit.has_wide_registers():  # `vectors` do not fit in them, so two terms share each load
        first = b.loop(first, b.sub(stop, I64(1)), 2, lambda n: some(n, 2))[0]
    b.loop(first, stop, 1, lambda n: some(n, 1))


def backward(
    b: Builder, layer: Convolution, before: Layer | None, tile: Tile, dy: Matrix, sums: Matrix
) -> None:
    """Add this tile's gradient to `sums`, and leave that of the layer `before` in the inputs."""
    path, (height, width) = Path(b, layer, tile), layer.window.positions

    def line(down: Register, lane: Register, dx: Matrix | None) -> None:
        strip = _Strip(path, lane, down, skips=not dx or often_zero(before), rows=bool(dx))
        real = b.in_use(tile.lanes, lane)

        def position(across: Register) -> None:
            *terms, row_of = strip.window(across)
            given = dy.part(path.output(down, across), lane)

            def channels(c: Register, count: int) -> None:
                rows = [b.select(real, b.read(given.at(c, 0, i)), ZEROS) for i in range(count)]
                w, dw = tile.weights.part(0, c), sums.part(0, c)
                if dx:
                    place = lambda n: dx.at(strip.input_row(n), 0)  # noqa: E731
                    _add_products(b, terms, rows, lambda n: row_of(w, n), place)
                turned = b.transpose(rows + [ZEROS] * (VECTOR - count))
                if layer.bias:
                    b.add_to(dw.at(layer.inputs, 0), b.total(turned))
                _add_products(
                    b, terms, turned, lambda n: strip.values.at(n, 0), lambda n: row_of(dw, n)
                )

            b.in_pieces(layer.outputs, VECTOR, channels)

        b.each(width, position)

    path.backward(before, lambda lane, dx: b.each(height, lambda down: line(down, lane, dx)))
