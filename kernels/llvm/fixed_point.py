"""Products in 16-bit fixed point, of which a register holds twice as many as of floats.

Each vector that enters a dot product, be it a sample's values or a unit's weights, is scaled by its
own length and rounded. So no sum can overflow its 32 bits, and all sums are exact: their order
does not matter. The rounding is about that of TF32, and a tenth of bfloat16's.

A *panel* holds 16 such vectors side by side, as rows of 32-bit words: the scales that undo the
rounding's, the corrections for Winograd's sums, and then a row for each pair of terms.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

from llvmlite import ir

from .. import VECTOR, round_up
from . import dense, jit
from .builder import F32, FLOATS, I32, I64, ZEROS, Builder, Matrix, Register

INTS, SHORTS = ir.VectorType(I32, VECTOR), ir.VectorType(ir.IntType(16), 2 * VECTOR)

LENGTH = 16380.0
"""That of a scaled vector. The sum of two entries fits an int16."""

ROUNDING = 1.5 * 2**23
"""A float to which this is added has the nearest integer in its low bits."""

TINY = 1e-30
"""Added to squares, so that a vector of zeros has a length and no sum is a slow denormal."""

_Operand = Callable[[int], Register]


SCALES, CORRECTIONS, PAIRS = range(3)


def _uses_winograd() -> bool:
    """Whether to trade half of the products for sums (Winograd 1968), to the same result.

    `x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1`, and the last two terms are summed ahead.
    That pays where a core has adders to spare, which Intel's have not with AVX-512.
    """
    return jit.integer_bits() < 512 or jit.cpu()[0].startswith("znver")


def size(vectors: int, depth: int) -> int:
    """The words in the panels of so many vectors with `depth` terms."""
    return round_up(vectors, VECTOR) * (PAIRS + round_up(depth, 4) // 2)


def _dot(b: Builder, x: Register, y: Register) -> Register:
    """In each lane, the sum of the products of its two pairs of int16s."""
    wide = jit.integer_bits() == 512
    name, count = ("avx512.pmaddw.d.512", VECTOR) if wide else ("avx2.pmadd.wd", VECTOR // 2)
    shorts = ir.VectorType(SHORTS.element, 2 * count)
    signature = ir.FunctionType(ir.VectorType(I32, count), [shorts, shorts])
    multiply = b.module.declare_intrinsic(f"llvm.x86.{name}", (), signature)
    if wide:
        return b.call(multiply, [x, y])
    halves = (range(start, start + VECTOR) for start in (0, VECTOR))
    return b.join([b.call(multiply, [b.pick(v, v, half) for v in (x, y)]) for half in halves])


class Panels(NamedTuple):
    """Vectors with `depth` terms; or with room for so many, and a multiple of 4 `terms` in use."""

    builder: Builder
    start: Register
    depth: int
    terms: Register | None = None

    def rows(self, first: Register) -> Matrix:
        """Those of the panel whose `first` vector is the given multiple of 16."""
        b = self.builder
        words = b.bitcast(self.start, I32.as_pointer())
        return Matrix(b, b.at(words, first, size(VECTOR, self.depth) // VECTOR), VECTOR)

    def pack(self, first: Register, source: Matrix, count: int = 1) -> None:
        """Fill that panel and the next, `count` in all, by rounding the columns of `source`."""
        b, rest = self.builder, self.depth % 4
        panels = [self.rows(b.add(first, I64(j * VECTOR))) for j in range(count)]

        def in_fours(body: Callable[..., Register], start: Register) -> list[Register]:
            """For each panel `j`: `carried = body(j, first row, four rows, carried)`."""

            def four(k: Register, *carried: Register, height: int = 4) -> list[Register]:
                def values(j: int) -> list[Register]:
                    read = [b.read(b.at(source.at(k, 0, i), j, VECTOR)) for i in range(height)]
                    return read + [ZEROS] * (4 - height)

                return [body(j, k, values(j), value) for j, value in enumerate(carried)]

            stop, *so_far = b.loop(0, self.terms or self.depth - rest, 4, four, [start] * count)
            return four(stop, *so_far, height=rest) if rest else so_far

        def add_squares(_j: int, _k: Register, values: list[Register], total: Register) -> Register:
            squares = b.splat(F32(TINY))
            for value in values:
                squares = b.intrinsic("fmuladd", value, value, squares)
            return b.fadd(total, squares)

        def store(j: int, k: Register, values: list[Register], correction: Register) -> Register:
            rounded = (b.intrinsic("fmuladd", v, scales[j], b.splat(F32(ROUNDING))) for v in values)
            words = [b.bitcast(value, INTS) for value in rounded]
            pairs = [
                b.or_(b.and_(low, b.splat(I32(0xFFFF))), b.shl(high, b.splat(I32(16))))
                for low, high in (words[:2], words[2:])
            ]
            b.write_row(b.at(panels[j].at(PAIRS, 0), k, VECTOR // 2), pairs)
            if not _uses_winograd():
                return correction
            return b.sub(correction, _dot(b, *(b.bitcast(pair, SHORTS) for pair in pairs)))

        lengths = [b.intrinsic("sqrt", s) for s in in_fours(add_squares, ZEROS)]
        scales = [b.fdiv(b.splat(F32(LENGTH)), length) for length in lengths]
        for rows, length in zip(panels, lengths, strict=True):
            b.write(rows.at(SCALES, 0), b.fmul(length, b.splat(F32(1 / LENGTH))))
        for rows, correction in zip(panels, in_fours(store, INTS(None)), strict=True):
            b.write(rows.at(CORRECTIONS, 0), correction)

    def pack_all(self, source: Matrix, columns: Register | int) -> "Panels":
        """Round so many columns. Several panels at once read longer runs of memory."""

        def some(_row: Register, first: Register, shape: tuple[int, int]) -> None:
            self.pack(first, source.part(0, first), shape[1])

        counts = (4, 2, 1) if jit.integer_bits() == 512 else (2, 1)
        dense.cover(self.builder, 1, columns, [(1, count) for count in counts], some)
        return self


def multiply(
    left: Panels,
    rows: int,
    right: Panels,
    columns: Register | int,
    finish: Callable[[Register, int, Register, Register, Register], None],
) -> None:
    """The dot product of each of `rows` vectors of `left` with each of `columns` of `right`.

    `finish(row, rows further, first column, sums, scales)` gets 16 of them, as two factors.
    """
    b, winograd = left.builder, _uses_winograd()
    pairs = b.lshr(left.terms, I64(1)) if left.terms else round_up(left.depth, 4) // 2

    def block(row: Register, column: Register, shape: tuple[int, int]) -> None:
        scalars = left.rows(b.and_(row, I64(-VECTOR))).part(0, b.and_(row, I64(VECTOR - 1)))
        vectors, spacing = right.rows(column), size(VECTOR, right.depth)
        cells = list(itertools.product(range(shape[0]), range(shape[1])))

        def operands(k: Register | int, down: int, kind: ir.Type) -> tuple[_Operand, _Operand]:
            """Each is loaded when it is first used, which spares registers."""
            w, x = scalars.at(k, 0, down), vectors.at(k, 0, down)
            return (
                functools.cache(lambda i: b.bitcast(b.splat(b.load(b.at(w, i))), kind)),
                functools.cache(lambda j: b.bitcast(b.read(b.at(x, j, spacing)), kind)),
            )

        def accumulate(k: Register, *sums: Register) -> list[Register]:
            (w0, x0), (w1, x1) = (operands(k, PAIRS + down, SHORTS) for down in (0, 1))

            def factors(i: int, j: int) -> tuple[Register, Register]:
                return (b.add(x0(j), w1(i)), b.add(x1(j), w0(i))) if winograd else (w0(i), x0(j))

            return [b.add(s, _dot(b, *factors(*cell))) for cell, s in zip(cells, sums, strict=True)]

        w, x = operands(CORRECTIONS, 0, INTS)
        first = [b.add(w(i), x(j)) if winograd else INTS(None) for i, j in cells]
        sums = b.loop(0, pairs, 1 + winograd, accumulate, first)[1:]
        w, x = operands(SCALES, 0, FLOATS)
        for (i, j), total in zip(cells, sums, strict=True):
            lane = b.add(column, I64(j * VECTOR))
            finish(row, i, lane, b.sitofp(total, FLOATS), b.fmul(w(i), x(j)))

    shapes = ((4, 4), (8, 2), (8, 1)) if jit.integer_bits() == 512 else ((4, 1),)
    dense.cover(b, rows, columns, shapes, block)
