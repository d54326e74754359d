"""Products that skip the zeros which a ReLU leaves, usually half of a layer or more.

A bit mask lists the terms of a sum that are not zero. Each adds a whole row to sums in registers,
which takes a load for every multiply-add, so the rows must be long and must lie in L1.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from llvmlite import ir

from .. import TILE, VECTOR
from . import jit
from .builder import I64, Builder, Matrix, Register

PANEL = 8192
"""Floats in the rows that are added from at one time."""

NARROWEST, WIDEST = 4 * VECTOR, 64 * VECTOR
"""Shorter rows leave the adders waiting for each other. Of longer ones, too few fit a panel."""

FEWEST_TERMS = 32
FEWEST_NARROW_TERMS = 256
"""Without AVX-512, only large layers gain."""

MASK_ROWS = 2  # an int64 for each lane

_MASKS = ir.VectorType(I64, TILE)


def _most_sums() -> int:
    """Floats that are held in registers."""
    return (16 if jit.has_wide_registers() else 4) * VECTOR


def _pays(terms: int) -> bool:
    return terms >= FEWEST_TERMS and jit.has_wide_registers()


def gains(terms: int, columns: int, narrow_too: bool = False) -> bool:
    """Whether skipping beats a dense product, for a matrix with a row for each of `terms`."""
    pays = _pays(terms) or (narrow_too and terms >= FEWEST_NARROW_TERMS)
    return pays and NARROWEST <= columns <= WIDEST


def _nonzero(b: Builder, row: Register, count: int = TILE) -> Register:
    values = b.read(row, count)
    return b.fcmp_unordered("!=", values, values.type(None))


def _first(b: Builder, lanes: Register) -> Register:
    """A mask of that many bits."""
    return b.lshr(I64(-1), b.sub(I64(TILE), lanes))


def _lane_mask(b: Builder, lanes: Register, row: Register) -> Register:
    """A bit for each of the first `lanes` values of `row` that is not zero."""
    return b.and_(b.bitcast(_nonzero(b, row), I64), _first(b, lanes))


def is_sparse(b: Builder, lanes: Register, count: int, x: Matrix, columns: int) -> Register:
    """Whether `by_lane` gains on `x`, to judge by its first vector of lanes.

    It must also turn its result over, which short rows repay only if most terms are skipped.
    """
    bits = ir.IntType(VECTOR)
    real = b.trunc(_first(b, lanes), bits)

    def add(row: Register, total: Register) -> list[Register]:
        found = b.bitcast(_nonzero(b, x.at(row, 0), VECTOR), bits)
        return [b.add(total, b.zext(b.ctpop(b.and_(found, real)), I64))]

    share = 0.5 if columns < 6 * VECTOR else 0.7
    nonzero = b.loop(0, count, 1, add, [I64(0)])[1]
    return b.icmp_signed("<", nonzero, I64(int(share * count * VECTOR)))


class _Sum(NamedTuple):
    """`result = start + sum(factors[k, 0] * rows[k])`, over each bit `k` of `mask`."""

    mask: Register
    factors: Matrix
    start: Register
    result: Register


def _add_rows(b: Builder, rows: Matrix, width: int, sums: Sequence[_Sum]) -> None:
    """The sums take turns while all have terms left, so that none waits for its own last step."""
    vectors = width // VECTOR

    def add(some: Sequence[_Sum], bits: Sequence[Register], *totals: Register) -> list[Register]:
        updated: list[Register] = []
        for one, k in zip(some, bits, strict=True):
            factor = b.splat(b.load(one.factors.at(k, 0)))
            for term in b.read_row(rows.at(k, 0), width):
                updated.append(b.intrinsic("fmuladd", factor, term, totals[len(updated)]))
        return updated

    totals = [total for one in sums for total in b.read_row(one.start, width)]
    masks, totals = b.each_bit([one.mask for one in sums], functools.partial(add, sums), totals)
    for number, one in enumerate(sums):
        own = totals[number * vectors :][:vectors]
        if len(sums) > 1:
            _, own = b.each_bit([masks[number]], functools.partial(add, [one]), own)
        b.write_row(one.result, own)


def _add_all(
    b: Builder, rows: Matrix, width: int, count: int | Register, make: Callable[[Register], _Sum]
) -> None:
    """Work out `make(i)` for each `i` below `count`, which must be even unless it is a constant."""
    together = 2 if width <= _most_sums() // 2 else 1

    def some(first: Register, number: int = together) -> None:
        _add_rows(b, rows, width, [make(b.add(first, I64(i))) for i in range(number)])

    if isinstance(count, int):
        b.in_pieces(count, together, some)
    else:
        b.loop(0, count, together, some)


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
            def of(lane: Register) -> _Sum:
                real, fresh = b.icmp_signed("<", lane, lanes), b.icmp_signed("==", first, I64(0))
                mask = b.select(real, b.load(b.at(masks, lane)), I64(0))
                start = b.select(fresh, w.at(count, column), out.at(lane, column))
                return _Sum(mask, x.part(first, lane), start, out.at(lane, column))

            _add_all(b, w.part(first, column), width, whole_vectors, of)

        b.write(masks, b.loop(0, depth, 1, note, [_MASKS(None)])[1])
        b.in_pieces(w.pitch, _most_sums(), columns)

    b.in_pieces(count, min(I64.width, PANEL // w.pitch), panel)


def by_row(b: Builder, lanes: Register, count: int, x: Matrix, rows: Matrix, sums: Matrix) -> None:
    """`sums[i] += sum(x[i, lane] * rows[lane] for lane in range(lanes))`."""

    def columns(first: Register, width: int) -> None:
        def of(i: Register) -> _Sum:
            factors, place = x.at(i, 0), sums.at(i, first)
            return _Sum(_lane_mask(b, lanes, factors), Matrix(b, factors, 1), place, place)

        _add_all(b, rows.part(0, first), width, count, of)

    b.in_pieces(rows.pitch, _most_sums(), columns)


def _dot(b: Builder, left: Sequence[Register], right: Sequence[Register]) -> Register:
    """The scalar product of two lists of vectors."""
    (total,) = b.weighted_sums(right, 1, lambda _, i: left[i])
    while (half := total.type.count // 2) > 0:
        total = b.fadd(*(b.pick(total, total, range(first, first + half)) for first in (0, half)))
    return b.extract_element(total, I64(0))


def both_gradients(
    b: Builder, lanes: Register, count: int, x: Matrix, rows: Matrix, w: Matrix, sums: Matrix
) -> None:
    """`by_row`, and then `x[i, lane] = dot(w[i], rows[lane])` wherever that `x` is not zero.

    With wide registers, one load of `rows[lane]` serves both.
    """
    fused = rows.pitch if jit.has_wide_registers() else 0
    if not fused:
        by_row(b, lanes, count, x, rows, sums)

    def one(i: Register) -> None:
        weights = b.read_row(w.at(i, 0), rows.pitch)

        def add(bits: Sequence[Register], *totals: Register) -> list[Register]:
            place, terms = x.at(i, bits[0]), b.read_row(rows.at(bits[0], 0), rows.pitch)
            factor = b.splat(b.load(place))
            b.store(_dot(b, weights, terms), place)
            return [b.intrinsic("fmuladd", factor, terms[j], t) for j, t in enumerate(totals)]

        mask, totals = _lane_mask(b, lanes, x.at(i, 0)), b.read_row(sums.at(i, 0), fused)
        b.write_row(sums.at(i, 0), b.each_bit([mask], add, totals)[1])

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
