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
from .builder import I64, ZEROS, Builder, Matrix, Register

PANEL = 8192
"""Floats in the rows that are added from at one time."""

NARROWEST, WIDEST = 4 * VECTOR, 64 * VECTOR
"""Shorter rows leave the adders waiting for each other. Of longer ones, too few fit a panel."""

FEWEST_TERMS = 32
FEWEST_NARROW_TERMS = 256
"""Without AVX-512, only large layers gain."""

MASK_ROWS = 2  # an int64 for each lane


def most_sums() -> int:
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


def first_bits(b: Builder, lanes: Register) -> Register:
    """A mask of that many bits."""
    return b.lshr(I64(-1), b.sub(I64(TILE), lanes))


def lane_mask(b: Builder, lanes: Register, row: Register) -> Register:
    """A bit for each of the first `lanes` values of `row` that is not zero."""
    return b.and_(b.bitcast(_nonzero(b, row), I64), first_bits(b, lanes))


def is_sparse(b: Builder, lanes: Register, count: int, x: Matrix, columns: int) -> Register:
    """Whether `by_lane` gains on `x`, to judge by its first vector of lanes.

    It must also turn its result over, which short rows repay only if most terms are skipped.
    """
    bits = ir.IntType(VECTOR)
    real = b.trunc(first_bits(b, lanes), bits)

    def add(row: Register, total: Register) -> list[Register]:
        found = b.bitcast(_nonzero(b, x.at(row, 0), VECTOR), bits)
        return [b.add(total, b.zext(b.ctpop(b.and_(found, real)), I64))]

    share = 0.5 if columns < 6 * VECTOR else 0.7
    nonzero = b.loop(0, count, 1, add, [I64(0)])[1]
    return b.icmp_signed("<", nonzero, I64(int(share * count * VECTOR)))


class Sum(NamedTuple):
    """`result = start + sum(factors[k, 0] * rows[k])`, over each bit `k` of `mask`."""

    mask: Register
    factors: Matrix
    start: Register | None  # None for zeros
    result: Register


def add_rows(b: Builder, rows: Matrix, width: int, sums: Sequence[Sum]) -> None:
    """The sums take turns while all have terms left, so that none waits for its own last step."""
    vectors = width // VECTOR

    def add(some: Sequence[Sum], bits: Sequence[Register], *totals: Register) -> list[Register]:
        updated: list[Register] = []
        for one, k in zip(some, bits, strict=True):
            factor = b.splat(b.load(one.factors.at(k, 0)))
            for term in b.read_row(rows.at(k, 0), width):
                updated.append(b.intrinsic("fmuladd", factor, term, totals[len(updated)]))
        return updated

    starts = (b.read_row(one.start, width) if one.start else [ZEROS] * vectors for one in sums)
    totals = [total for start in starts for total in start]
    masks, totals = b.each_bit([one.mask for one in sums], functools.partial(add, sums), totals)
    for number, one in enumerate(sums):
        own = totals[number * vectors :][:vectors]
        if len(sums) > 1:
            _, own = b.each_bit([masks[number]], functools.partial(add, [one]), own)
        b.write_row(one.result, own)


def _add_all(
    b: Builder, rows: Matrix, width: int, count: int | Register, make: Callable[[Register], Sum]
) -> None:
    """Work out `make(i)` for each `i` below `count`, which must be even unless it is a constant."""
    together = 2 if width <= most_sums() // 2 else 1

    def some(first: Register, number: int = together) -> None:
        add_rows(b, rows, width, [make(b.add(first, I64(i))) for i in range(number)])

    if isinstance(count, int):
        b.in_pieces(count, together, some)
    else:
        b.loop(0, count, together, some)


def note_terms(b: Builder, count: int, x: Matrix, masks: Register) -> None:
    """`masks[lane]` gets a bit for each `k` below `count` where `x[k, lane]` is not zero."""
    kind = masks.type.pointee

    def note(k: Register, found: Register) -> list[Register]:
        marked = b.or_(found, b.splat(b.trunc(b.shl(I64(1), k), kind), TILE))
        return [b.select(_nonzero(b, x.at(k, 0)), marked, found)]

    b.write(masks, b.loop(0, count, 1, note, [ir.VectorType(kind, TILE)(None)])[1])


def by_lane(b: Builder, lanes: Register, count: int, x: Matrix, w: Matrix, out: Matrix) -> None:
    """`out[lane] = w[count] + sum(x[k, lane] * w[k] for k in range(count))`.

    `out` has `TILE` rows, and `MASK_ROWS` of scratch memory follow them.
    """
    masks = b.bitcast(out.at(TILE, 0), I64.as_pointer())
    whole_vectors = b.and_(b.add(lanes, I64(VECTOR - 1)), I64(-VECTOR))

    def panel(first: Register, depth: int) -> None:
        def columns(column: Register, width: int) -> None:
            def of(lane: Register) -> Sum:
                real, fresh = b.icmp_signed("<", lane, lanes), b.icmp_signed("==", first, I64(0))
                mask = b.select(real, b.load(b.at(masks, lane)), I64(0))
                start = b.select(fresh, w.at(count, column), out.at(lane, column))
                return Sum(mask, x.part(first, lane), start, out.at(lane, column))

            _add_all(b, w.part(first, column), width, whole_vectors, of)

        note_terms(b, depth, x.part(first, 0), masks)
        b.in_pieces(w.pitch, most_sums(), columns)

    b.in_pieces(count, min(I64.width, PANEL // w.pitch), panel)


def by_row(
    b: Builder,
    lanes: Register,
    count: int,
    x: Matrix,
    rows: Matrix,
    sums: Matrix,
    adds: bool = True,
) -> None:
    """`sums[i] += sum(x[i, lane] * rows[lane] for lane in range(lanes))`. Unless it `adds`, `=`."""

    def of(i: Register) -> Sum:
        factors, place = x.at(i, 0), sums.at(i, 0)
        return Sum(
            lane_mask(b, lanes, factors), Matrix(b, factors, 1), place if adds else None, place
        )

    _add_all(b, rows, rows.pitch, count, of)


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
        live = b.icmp_signed("!=", lane_mask(b, lanes, rows.at(row, 0)), I64(0))
        return [b.add(found, b.zext(live, I64))]

    return b.loop(0, count, 1, note, [I64(0)])[1], lambda k: b.load(b.at(numbers, k))
