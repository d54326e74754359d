"""A matrix product in blocks whose sums stay in registers."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .. import VECTOR
from . import jit
from .builder import I64, Builder, Register

UNROLLED_DEPTH = 4


def _block_shapes() -> tuple[tuple[int, int], ...]:
    """(rows, vectors) of the sums held in registers, widest first.

    A logical vector takes one of AVX-512's 32 registers, two of AVX2's 16 or four of NEON's 32.
    """
    if not jit.has_wide_registers():
        return ((6, 1),)
    return (4, 4), (8, 2), (16, 1)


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


def cover(
    b: Builder,
    rows: int,
    columns: Register | int,
    shapes: Sequence[tuple[int, int]],
    block: Callable[[Register, Register, tuple[int, int]], None],
) -> None:
    """Call `block(row, column, shape)` with the widest shapes that fit, for exactly `rows`."""
    done: Register | int = 0
    for height, vectors in shapes:

        def panel(column: Register, height: int = height, vectors: int = vectors) -> None:
            b.in_pieces(rows, height, lambda row, n: block(row, column, (n, vectors)))

        width = vectors * VECTOR
        if not isinstance(columns, int):
            done = b.loop(done, b.sub(columns, I64(width - VECTOR)), width, panel)[0]
        elif stop := (columns - done) // width * width:
            b.loop(done, done + stop, width, panel)
            done += stop


def multiply(b: Builder, p: Product) -> None:
    """Work out the product."""
    cover(b, p.rows, p.columns, _block_shapes(), functools.partial(_block, b, p))
