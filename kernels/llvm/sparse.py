"""Products that skip the zeros which a ReLU leaves, usually half of a layer or more.

A bit mask lists the terms of a sum that are not zero. Each adds a whole row to sums in registers,
which takes a load for every multiply-add, so the rows must be long and must lie in L1.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir

from .. import TILE, VECTOR
from . import jit
from .builder import I64, Builder, Matrix, Register

PANEL = 8192
"""Floats in the rows that are added from at one time."""

NARROWEST, WIDEST = 6 * VECTOR, 64 * VECTOR
"""Shorter rows leave the adders waiting for each other. Of longer ones, too few fit a panel."""

FEWEST_TERMS = 32
MOST_SUMS = 16 * VECTOR
MASK_ROWS = 2  # an int64 for each lane

_MASKS = ir.VectorType(I64, TILE)


def _pays(terms: int) -> bool:
    """It needs AVX-512's 32 wide registers: with AVX2's, the sums spill."""
    return terms >= FEWEST_TERMS and jit.has_wide_registers()


def gains(terms: int, columns: int) -> bool:
    """Whether skipping beats a dense product, for a matrix with a row for each of `terms`."""
    return _pays(terms) and NARROWEST <= columns <= WIDEST


def _nonzero(b: Builder, row: Register) -> Register:
    values = b.read(row, TILE)
    return b.fcmp_unordered("!=", values, values.type(None))


def _lane_mask(b: Builder, lanes: Register, row: Register) -> Register:
    """A bit for each of the first `lanes` values of `row` that is not zero."""
    return b.and_(b.bitcast(_nonzero(b, row), I64), b.lshr(I64(-1), b.sub(I64(TILE), lanes)))


def _add_rows(
    b: Builder, mask: Register, factors: Matrix, rows: Matrix, sums: Sequence[Register]
) -> list[Register]:
    """`sums + factors[k, 0] * rows[k]`, for each bit `k` of `mask`."""

    def add(k: Register, *totals: Register) -> list[Register]:
        factor = b.splat(b.load(factors.at(k, 0)))
        terms = zip(b.read_row(rows.at(k, 0), len(sums) * VECTOR), totals, strict=True)
        return [b.intrinsic("fmuladd", factor, term, total) for term, total in terms]

    return b.each_bit(mask, add, sums)


def by_lane(b: Builder, lanes: Register, count: int, x: Matrix, w: Matrix, out: Matrix) -> None:
    """`out[lane] = w[count] + sum(x[k, lane] * w[k] for k in range(count))`.

    `out` has `TILE` rows, and `MASK_ROWS` of scratch memory follow them.
    """
    masks = b.bitcast(out.at(TILE, 0), I64.as_pointer())
    whole_vectors = b.and_(b.add(lanes, I64(VECTOR - 1)), I64(-VECTOR))

    def panel(first: Register, depth: int) -> None:
        def note(k: Register, found: Register) -> list[Register]:
            marked = b.or_(found, b.splat(b.shl(I64(1), k), TILE))
            return [b.select(_nonzero(b, x.at(b.add(first, k), 0)), marked, found)]

        def columns(column: Register, width: int) -> None:
            def one(lane: Register) -> None:
                real, fresh = b.icmp_signed("<", lane, lanes), b.icmp_signed("==", first, I64(0))
                mask, place = (
                    b.select(real, b.load(b.at(masks, lane)), I64(0)),
                    out.at(lane, column),
                )
                sums = b.read_row(b.select(fresh, w.at(count, column), place), width)
                sums = _add_rows(b, mask, x.part(first, lane), w.part(first, column), sums)
                b.write_row(place, sums)

            b.loop(0, whole_vectors, 1, one)

        b.write(masks, b.loop(0, depth, 1, note, [_MASKS(None)])[1])
        b.in_pieces(w.pitch, MOST_SUMS, columns)

    b.in_pieces(count, min(I64.width, PANEL // w.pitch), panel)


def by_row(b: Builder, lanes: Register, count: int, x: Matrix, rows: Matrix, sums: Matrix) -> None:
    """`sums[i] += sum(x[i, lane] * rows[lane] for lane in range(lanes))`."""

    def one(i: Register) -> None:
        factors, place = x.at(i, 0), sums.at(i, 0)
        mask, so_far = _lane_mask(b, lanes, factors), b.read_row(place, rows.pitch)
        b.write_row(place, _add_rows(b, mask, Matrix(b, factors, 1), rows, so_far))

    b.loop(0, count, 1, one)


def live_rows(
    b: Builder, lanes: Register, count: int, rows: Matrix, scratch: Register
) -> tuple[Register | int, Callable[[Register | int], Register | int]]:
    """How many of `count` rows are worth adding, and the function that gives each one's number.

    A quarter to a half of a trained layer's units are zero for a whole tile.
    """
    if not _pays(count):
        return count, lambda k: k
    numbers = b.bitcast(scratch, I64.as_pointer())

    def note(row: Register, found: Register) -> list[Register]:
        b.store(row, b.at(numbers, found))
        live = b.icmp_signed("!=", _lane_mask(b, lanes, rows.at(row, 0)), I64(0))
        return [b.add(found, b.zext(live, I64))]

    return b.loop(0, count, 1, note, [I64(0)])[1], lambda k: b.load(b.at(numbers, k))
