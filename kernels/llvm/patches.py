"""Finds the lanes of a tile that have the same patch of the picture under a convolution's window.

Patches are compared by a fingerprint: their float64 sum with fixed random weights. Two that differ
agree in it about once in 10^14.
"""

import math
from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from .. import TILE, VECTOR, count_of
from ..pictures import Window
from .builder import I64, Builder, Matrix, Register
from .sliding import Path

BYTE, F64 = ir.IntType(8), ir.DoubleType()
_NOTHING = ir.VectorType(F64, VECTOR)(None)

SLOTS = 4096
"""In the hash table. Lanes whose patches collide there lead themselves."""


def leader_rows(window: Window) -> int:
    """The rows of a tile that hold a byte for each position and lane."""
    return count_of(math.prod(window.positions), 4)


def scratch_rows(window: Window) -> int:
    """Fingerprints for each pixel and for one position, and the hash table."""
    return 2 * (window.shape[0] * window.shape[1] + 1) + SLOTS // (4 * TILE)


def _random_weights(b: Builder, count: int) -> Register:
    kind = ir.ArrayType(F64, count)
    table = ir.GlobalVariable(b.module, kind, "fingerprint_weights")
    table.initializer = kind(np.random.default_rng(0).uniform(1, 2, count).tolist())
    table.global_constant, table.linkage = True, "private"
    return b.bitcast(table, F64.as_pointer())


def _choose(b: Builder, lanes: Register, prints: Register, table: Register, out: Register) -> None:
    """`out[lane]` becomes the last lane with the same fingerprint."""
    bits = b.bitcast(prints, I64.as_pointer())

    def slot(lane: Register) -> Register:
        return b.at(table, b.and_(b.lshr(b.load(b.at(bits, lane)), I64(16)), I64(SLOTS - 1)))

    def look_up(lane: Register) -> None:
        found = b.zext(b.load(slot(lane)), I64)
        same = b.fcmp_ordered("==", b.load(b.at(prints, found)), b.load(b.at(prints, lane)))
        b.store(b.trunc(b.select(same, found, lane), BYTE), b.at(out, lane))

    def enter(lane: Register) -> None:
        b.store(b.trunc(lane, BYTE), slot(lane))

    b.each(lanes, enter)
    b.each(lanes, look_up)


def find_leaders(path: Path) -> None:
    """`tile.leaders[position, lane]` becomes a lane with the same patch, which leads itself."""
    b, tile, window = path.b, path.tile, path.window
    height, width, channels = window.shape
    weights = _random_weights(b, channels + math.prod(window.kernel))
    pixels = Matrix(b, b.bitcast(tile.scratch, F64.as_pointer()), TILE)
    prints = pixels.at(height * width, 0)
    table = b.bitcast(b.at(prints, TILE), BYTE.as_pointer())

    def weighted(number: Register, value: Register, total: Register) -> list[Register]:
        return [b.intrinsic("fmuladd", b.splat(b.load(b.at(weights, number))), value, total)]

    def pixel(y: Register, x: Register, lane: Register) -> None:
        def add(channel: Register, offset: Register, total: Register) -> list[Register]:
            value = b.read(tile.inputs.part(path.pixel(y, x), lane).at(offset, 0))
            return weighted(channel, b.fpext(value, _NOTHING.type), total)

        (total,) = path.each_channel(add, [_NOTHING], VECTOR)
        b.write(pixels.at(b.linear(0, (y, width), (x, 1)), lane), total)

    def position(y: Register, x: Register) -> None:
        def add(cell: Register, i: Register, j: Register, *totals: Register) -> Sequence[Register]:
            values = b.read_row(pixels.at(b.linear(0, (i, width), (j, 1)), 0), TILE)
            number = b.add(cell, I64(channels))
            return [weighted(number, *pair)[0] for pair in zip(values, totals, strict=True)]

        b.write_row(prints, path.each_cell(y, x, add, [_NOTHING] * (TILE // VECTOR)))
        out = tile.leaders.at(b.linear(0, (y, window.positions[1]), (x, 1)), 0)
        _choose(b, tile.lanes, prints, table, out)

    b.grid(height, width, lambda y, x: b.each(tile.lanes, lambda lane: pixel(y, x, lane), VECTOR))
    b.grid(*window.positions, position)
