"""The passes of pooling over one tile, with the signatures of those in `dense_layer`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import TILE, VECTOR, count_of
from ..layers import Layer, MaxPool, Pool
from .activation import store_output
from .builder import F32, I32, ZEROS, Builder, Matrix, Register, Tile
from .sliding import Path, gradient_vectors

Cells = Callable[..., Sequence[Register]]
"""`cells(body, *carried)` runs `carried = body(input row, *carried)` over one window."""


def scratch_rows(layer: Pool) -> int:
    """The gradients of one vector of lanes."""
    return count_of(gradient_vectors(layer) * VECTOR, TILE)


def _each_output(path: Path, body: Callable[[Register, Cells], None]) -> None:
    """`body(output row, cells)` for each position and channel."""
    b = path.b

    def position(y: Register, x: Register) -> None:
        def of_channel(channel: Register, offset: Register) -> Sequence[Register]:
            def cells(use: Cells, *carried: Register) -> Sequence[Register]:
                def one(_: Register, i: Register, j: Register, *so_far: Register) -> Any:
                    return use(b.add(path.pixel(i, j), offset), *so_far)

                return path.each_cell(y, x, one, carried)

            body(b.add(path.output(y, x), channel), cells)
            return ()

        path.each_channel(of_channel)

    b.grid(*path.window.positions, position)


def _largest(b: Builder, x: Matrix, cells: Cells) -> Sequence[Register]:
    """The largest value in a window, or a NaN; and its row."""

    def compare(row: Register, best: Register, found: Register) -> list[Register]:
        value = b.read(x.at(row, 0))
        wins = b.or_(b.fcmp_ordered(">", value, best), b.fcmp_unordered("!=", value, value))
        return [b.select(wins, value, best), b.select(wins, b.splat(b.trunc(row, I32)), found)]

    return cells(compare, b.splat(F32(-math.inf)), b.splat(I32(-1)))


def _share(b: Builder, layer: Pool, value: Register) -> Register:
    return b.fmul(value, b.splat(F32(1 / math.prod(layer.window.kernel))))


def forward(b: Builder, layer: Pool, _before: Layer | None, tile: Tile, y: Matrix) -> None:
    """Fill `y` with the layer's outputs, after its activation."""

    def vector(lane: Register) -> None:
        x = tile.inputs.part(0, lane)

        def one(output: Register, cells: Cells) -> None:
            if isinstance(layer, MaxPool):
                value = _largest(b, x, cells)[0]
            else:
                (total,) = cells(lambda row, total: [b.fadd(total, b.read(x.at(row, 0)))], ZEROS)
                value = _share(b, layer, total)
            store_output(b, layer, y.at(output, lane), value)

        _each_output(Path(b, layer, tile), one)

    b.loop(0, tile.lanes, VECTOR, vector)


def backward(
    b: Builder, layer: Pool, before: Layer | None, tile: Tile, dy: Matrix, _sums: Matrix
) -> None:
    """Leave the gradient of the layer `before` in the inputs."""
    path = Path(b, layer, tile)

    def vector(lane: Register, dx: Matrix) -> None:
        def one(output: Register, cells: Cells) -> None:
            gradient = b.read(dy.at(output, lane))
            if is_max := isinstance(layer, MaxPool):
                winner = _largest(b, tile.inputs.part(0, lane), cells)[1]

            def add(row: Register) -> None:
                if is_max:
                    won = b.icmp_signed("==", winner, b.splat(b.trunc(row, I32)))
                    b.add_to(dx.at(row, 0), b.select(won, gradient, ZEROS))
                else:
                    b.add_to(dx.at(row, 0), _share(b, layer, gradient))

            cells(add)

        _each_output(path, one)

    path.backward(before, vector)
