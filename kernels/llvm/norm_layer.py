"""The passes of LayerNorm over one tile, with the signatures of those in `dense_layer`.

Each lane has its own mean and variance, so nothing is summed across a vector.
"""

from collections.abc import Callable, Sequence

from .. import TILE, VECTOR, count_of
from ..layers import Layer, LayerNorm
from .activation import store_gradient, store_output
from .builder import F32, ZEROS, Builder, Matrix, Register, Tile

TOGETHER = 2 * VECTOR
"""Lanes that are normalized side by side, so that one vector's sums need not wait."""


def scratch_rows(layer: LayerNorm) -> int:
    """A vector of sums for each gain and each bias."""
    return count_of(2 * layer.pitch * VECTOR, TILE)


class _Group:
    """The values that are normalized together, for `TOGETHER` lanes from `lane` on."""

    def __init__(
        self, b: Builder, layer: LayerNorm, x: Matrix, row: Register, lane: Register
    ) -> None:
        self._b, self._layer, self._x, self._first = b, layer, x, (row, lane)
        self.vectors = range(TOGETHER // VECTOR)

        def add(i: Register, *totals: Register) -> list[Register]:
            return [b.fadd(totals[v], b.read(self.at(x, i, v))) for v in self.vectors]

        def add_square(i: Register, *totals: Register) -> list[Register]:
            centered = [self._centered(i, v) for v in self.vectors]
            return [b.intrinsic("fmuladd", c, c, t) for c, t in zip(centered, totals, strict=True)]

        self._means = self.means(add, 1)
        variances = (b.fadd(v, b.splat(F32(layer.eps))) for v in self.means(add_square, 1))
        self.scales = [b.fdiv(b.splat(F32(1)), b.intrinsic("sqrt", v)) for v in variances]

    def at(self, rows: Matrix, i: Register, vector: int) -> Register:
        """The address of the group's value `i` among `rows`."""
        return self._b.at(rows.part(*self._first).at(i, 0), vector, VECTOR)

    def means(self, add: Callable[..., Sequence[Register]], count: int) -> list[Register]:
        """`totals = add(i, *totals)` over the group, with `count` for each vector; as means."""
        b, width = self._b, self._layer.outputs
        totals = b.repeat(width, 2, add, [ZEROS] * (count * len(self.vectors)))
        return [b.fmul(total, b.splat(F32(1 / width))) for total in totals]

    def _centered(self, i: Register, vector: int) -> Register:
        return self._b.fsub(self._b.read(self.at(self._x, i, vector)), self._means[vector])

    def normalized(self, i: Register, vector: int) -> Register:
        """Value `i`, before its gain and bias."""
        return self._b.fmul(self._centered(i, vector), self.scales[vector])


def _each_group(
    b: Builder, layer: LayerNorm, tile: Tile, body: Callable[[_Group, Register], None]
) -> None:
    """`body(group, first lane)`."""

    def lanes(row: Register) -> None:
        def one(lane: Register) -> None:
            body(_Group(b, layer, tile.inputs, row, lane), lane)

        b.loop(0, tile.lanes, TOGETHER, one)

    b.loop(0, layer.units, layer.outputs, lanes)


def _parameters(b: Builder, layer: LayerNorm, tile: Tile, i: Register) -> list[Register]:
    """Value `i`'s gain and bias."""
    return [b.splat(b.load(tile.weights.at(r, i)) if layer.affine else F32(1 - r)) for r in (0, 1)]


def forward(b: Builder, layer: LayerNorm, _before: Layer | None, tile: Tile, y: Matrix) -> None:
    """Fill `y` with the layer's outputs, after its activation."""

    def normalize(group: _Group, _lane: Register) -> None:
        def one(i: Register) -> None:
            gain, bias = _parameters(b, layer, tile, i)
            for v in group.vectors:
                value = b.intrinsic("fmuladd", group.normalized(i, v), gain, bias)
                store_output(b, layer, group.at(y, i, v), value)

        b.each(layer.outputs, one)

    _each_group(b, layer, tile, normalize)


def backward(
    b: Builder, layer: LayerNorm, before: Layer | None, tile: Tile, dy: Matrix, sums: Matrix
) -> None:
    """Add this tile's gradient to `sums`, and leave that of the layer `before` in the inputs."""
    partial = Matrix(b, tile.scratch, VECTOR)  # the gains' sums for each lane, then the biases'

    def of_group(group: _Group, lane: Register) -> None:
        count = len(group.vectors)
        real = [b.in_use(tile.lanes, b.linear(v * VECTOR, (lane, 1))) for v in group.vectors]

        def add(i: Register, *totals: Register) -> list[Register]:
            gain, _ = _parameters(b, layer, tile, i)
            gradients = [b.read(group.at(dy, i, v)) for v in group.vectors]
            products = [b.fmul(g, group.normalized(i, v)) for v, g in enumerate(gradients)]
            for row, terms in enumerate([products, gradients] * layer.affine):
                total = b.read(place := partial.at(i, 0, row * layer.pitch))
                for used, term in zip(real, terms, strict=True):
                    total = b.select(used, b.fadd(total, term), total)
                b.write(place, total)
            pairs = zip(gradients + products, totals, strict=True)
            return [b.intrinsic("fmuladd", term, gain, total) for term, total in pairs]

        means = list(map(b.fneg, group.means(add, 2)))

        def store(i: Register) -> None:
            assert before
            gain, _ = _parameters(b, layer, tile, i)
            for v in group.vectors:
                total = b.intrinsic("fmuladd", b.read(group.at(dy, i, v)), gain, means[v])
                total = b.intrinsic("fmuladd", group.normalized(i, v), means[count + v], total)
                place = group.at(tile.inputs, i, v)
                store_gradient(b, before, place, b.fmul(total, group.scales[v]))

        if before and before.end:
            b.each(layer.outputs, store)

    def add_up(first: Register) -> None:
        turned = b.transpose([b.read(partial.at(first, 0, i)) for i in range(VECTOR)])
        b.add_to(sums.at(0, first), b.total(turned))

    b.each(2 * layer.pitch, lambda row: b.write(partial.at(row, 0), ZEROS))
    _each_group(b, layer, tile, of_group)
    b.loop(0, (1 + layer.bias) * layer.pitch, VECTOR, add_up)
