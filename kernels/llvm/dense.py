"""The passes of a ReLU network over one tile, specialized to its widths.

Activations are stored feature-major, `[width, TILE]`, so a layer stays in L1 and formulas can
read its rows. Every sum runs in one fixed order whatever the block shape, so CPUs with fused
multiply-add agree to the bit.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from .. import TILE, VECTOR
from ..layers import Layer, Model
from . import jit
from .builder import I64, ZEROS, Builder, Register

UNROLLED_DEPTH = 4


def _block_shapes(rows: int) -> tuple[tuple[int, int], ...]:
    """(rows, vectors) of the sums held in registers, widest first.

    A logical vector takes one of AVX-512's 32 registers, two of AVX2's 16 or four of NEON's 32.
    """
    if not jit.has_wide_registers():
        return ((6, 1),)
    return (6, 4) if rows > 32 else (4, 4), (8, 2), (16, 1)


class Product(NamedTuple):
    """`out[r, c] = finish(begin(r, c) + sum(left[r, k] * right[k, c] for k in range(depth)))`.

    `left(r, k)` is the address of a scalar, and `right(k, c)` that of a vector; `begin` makes
    a vector, and `finish` stores one. Both get the row as a base and a constant offset.
    """

    rows: int
    columns: Register | int
    depth: Register | int
    left: Callable[[Register, int, Register | int], Register]
    right: Callable[[Register | int, Register], Register]
    begin: Callable[[Register, int, Register], Register]
    finish: Callable[[Register, int, Register, Register], None]


class Sums(NamedTuple):
    """The gradient so far, and where it goes with one more tile added. They may be the same."""

    before: Register
    after: Register


def _block(b: Builder, p: Product, row: Register, column: Register, shape: tuple[int, int]) -> None:
    columns = [b.add(column, I64(j * VECTOR)) for j in range(shape[1])]
    cells = list(itertools.product(range(shape[0]), range(shape[1])))

    def accumulate(k: Register | int, *sums: Register) -> list[Register]:
        first = p.right(k, column)
        right = [b.read(b.at(first, j, VECTOR)) for j in range(shape[1])]
        updated = []
        for (i, j), total in zip(cells, sums, strict=True):
            if j == 0:
                left = b.splat(b.load(p.left(row, i, k)))
            updated.append(b.intrinsic("fmuladd", left, right[j], total))
        return updated

    sums = [p.begin(row, i, columns[j]) for i, j in cells]
    if isinstance(p.depth, int) and p.depth <= UNROLLED_DEPTH:
        for k in range(p.depth):
            sums = accumulate(k, *sums)
    else:
        sums = b.loop(0, p.depth, 1, accumulate, sums)[1:]
    for (i, j), total in zip(cells, sums, strict=True):
        p.finish(row, i, columns[j], total)


def _multiply(b: Builder, p: Product) -> None:
    """Cover the columns with the widest blocks that fit, and each panel's rows exactly."""
    done: Register | int = 0
    for height, vectors in _block_shapes(p.rows):

        def panel(column: Register, height: int = height, vectors: int = vectors) -> None:
            b.in_pieces(p.rows, height, lambda row, n: _block(b, p, row, column, (n, vectors)))

        width = vectors * VECTOR
        if not isinstance(p.columns, int):
            done = b.loop(done, b.sub(p.columns, I64(width - VECTOR)), width, panel)[0]
        elif stop := (p.columns - done) // width * width:
            b.loop(done, done + stop, width, panel)
            done += stop


def _cell(
    b: Builder, base: Register, pitch: int, row: Register, i: int, column: Register
) -> Register:
    return b.at(b.at(b.at(base, row, pitch), column), i, pitch)


def _forward(
    b: Builder, layer: Layer, lanes: Register, w: Register, x: Register, y: Register, relu: bool
) -> None:
    def weight(row: Register, i: int, k: Register | int) -> Register:
        return b.at(b.at(b.at(w, row), k, layer.pitch), i)

    def finish(row: Register, i: int, column: Register, total: Register) -> None:
        if relu:  # written so that a NaN comes through
            total = b.select(b.fcmp_ordered(">", ZEROS, total), ZEROS, total)
        b.write(_cell(b, y, TILE, row, i, column), total)

    _multiply(
        b,
        Product(
            layer.outputs,
            lanes,
            layer.inputs,
            left=weight,
            right=lambda k, column: b.at(b.at(x, column), k, TILE),
            begin=lambda row, i, _: b.splat(b.load(weight(row, i, layer.inputs))),
            finish=finish,
        ),
    )


def _input_slopes(
    b: Builder, layer: Layer, lanes: Register, w: Register, x: Register, dy: Register
) -> None:
    """Replace the activations `x` by the slopes of the loss before their ReLU."""

    def finish(row: Register, i: int, column: Register, total: Register) -> None:
        place = _cell(b, x, TILE, row, i, column)
        b.write(place, b.select(b.fcmp_ordered(">", b.read(place), ZEROS), total, ZEROS))

    _multiply(
        b,
        Product(
            layer.inputs,
            lanes,
            layer.outputs,
            left=lambda row, i, k: _cell(b, w, layer.pitch, row, i, k),
            right=lambda k, column: b.at(b.at(dy, column), k, TILE),
            begin=lambda *_: ZEROS,
            finish=finish,
        ),
    )


def _transpose(b: Builder, layer: Layer, lanes: Register, dy: Register, turned: Register) -> None:
    """`turned[lane, output] = dy[output, lane]`, with zeros out to the layer's pitch."""

    def square(row: Register, height: int, lane: Register) -> None:
        rows = [b.read(_cell(b, dy, TILE, row, i, lane)) for i in range(height)]
        for i, column in enumerate(b.transpose(rows + [ZEROS] * (VECTOR - height))):
            b.write(_cell(b, turned, layer.pitch, lane, i, row), column)

    def strip(lane: Register) -> None:
        b.in_pieces(layer.outputs, VECTOR, lambda row, height: square(row, height, lane))

    b.loop(0, lanes, VECTOR, strip)


def _weight_slopes(
    b: Builder, layer: Layer, lanes: Register, x: Register, turned: Register, sums: Sums
) -> None:
    """Add this tile's gradient to `sums`. Only the first `lanes` samples are read."""
    before, after = (b.at(pointer, layer.offset) for pointer in sums)

    def right(k: Register | int, column: Register) -> Register:
        return b.at(b.at(turned, column), k, layer.pitch)

    def begin(row: Register, i: int, column: Register) -> Register:
        return b.read(_cell(b, before, layer.pitch, row, i, column))

    def finish(row: Register, i: int, column: Register, total: Register) -> None:
        b.write(_cell(b, after, layer.pitch, row, i, column), total)

    def left(row: Register, i: int, k: Register | int) -> Register:
        return _cell(b, x, TILE, row, i, k)

    def biases(first: Register, width: int) -> None:
        last, columns = I64(layer.inputs), [b.add(first, I64(j)) for j in range(0, width, VECTOR)]

        def add(k: Register, *totals: Register) -> list[Register]:
            return [b.fadd(t, b.read(right(k, c))) for t, c in zip(totals, columns, strict=True)]

        totals = b.loop(0, lanes, 1, add, [begin(last, 0, column) for column in columns])[1:]
        for column, total in zip(columns, totals, strict=True):
            finish(last, 0, column, total)

    _multiply(b, Product(layer.inputs, layer.pitch, lanes, left, right, begin, finish))
    b.in_pieces(layer.pitch, 4 * VECTOR, biases)


def _activations(b: Builder, model: Model, x: Register, hidden: Register) -> list[Register]:
    """The input of each layer: the features, then each hidden layer after the one before."""
    starts = itertools.accumulate(model.widths[1:-2], initial=0)
    return [x, *(b.at(hidden, start, TILE) for start in starts)][: len(model.layers)]


def forward_module(model: Model) -> str:
    """`entry(lanes, weights, features, hidden, outputs)`."""
    b = Builder(5)
    lanes = b.parameters[0]
    weights, features, hidden, outputs = map(b.pointer, b.parameters[1:])
    rows = [*_activations(b, model, features, hidden), outputs]
    for layer, (x, y) in zip(model.layers, itertools.pairwise(rows), strict=True):
        _forward(b, layer, lanes, b.at(weights, layer.offset), x, y, relu=y is not outputs)
    return b.finish()


def backward_module(model: Model) -> str:
    """`entry(lanes, weights, features, hidden, output slopes, scratch, sums before, sums after)`.

    `hidden` is what the forward pass left, and is overwritten. `scratch` holds `TILE` rows of
    the largest pitch.
    """
    b = Builder(8)
    lanes = b.parameters[0]
    weights, features, hidden, dy, turned, *sums = map(b.pointer, b.parameters[1:])
    inputs = _activations(b, model, features, hidden)
    for layer, x in reversed(list(zip(model.layers, inputs, strict=True))):
        _transpose(b, layer, lanes, dy, turned)
        _weight_slopes(b, layer, lanes, x, turned, Sums(*sums))
        if x is not features:
            _input_slopes(b, layer, lanes, b.at(weights, layer.offset), x, dy)
        dy = x
    return b.finish()
