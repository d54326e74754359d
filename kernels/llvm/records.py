"""Moves values between a tile's rows and records that lie one after another in memory."""

from .. import TILE, VECTOR
from .builder import F32, I32, I64, ZEROS, Builder, Register

PREFETCHED = 128
"""Floats at the start of a record. The CPU itself fetches ahead through a longer one."""


def gather_module(size: int) -> str:
    """`entry(lanes, records, slots, rows)`: `rows[:, lane] = records[slots[lane]]`.

    Whole vectors of int32 slots are read, so every one of them must be valid.
    """
    b = Builder(4)
    lanes = b.parameters[0]
    records, slots, rows = map(b.pointer, b.parameters[1:], (F32, I32, F32))

    def record(lane: Register) -> Register:
        return b.at(records, b.sext(b.load(b.at(slots, lane)), I64), size)

    def request(lane: Register) -> None:
        first, reach = record(lane), min(size, PREFETCHED) - 1
        for offset in (*range(0, reach, VECTOR), reach):
            b.prefetch(b.at(first, offset))

    def copy(lane: Register) -> None:
        starts = [record(b.add(lane, I64(i))) for i in range(VECTOR)]

        def piece(start: Register, length: int) -> None:
            widen = [min(i, length - 1) for i in range(VECTOR)]
            read = [b.read(b.at(first, start), length) for first in starts]
            columns = b.transpose([b.pick(values, values, widen) for values in read])
            for i in range(length):
                b.write(b.at(b.at(b.at(rows, lane), start, TILE), i, TILE), columns[i])

        b.in_pieces(size, VECTOR, piece)

    b.loop(0, lanes, 1, request)  # all the cache misses of a tile overlap
    b.loop(0, lanes, VECTOR, copy)
    return b.finish()


def scatter_module(size: int) -> str:
    """`entry(lanes, records, slots, rows)`: `records[slots[lane]] = rows[:, lane]`."""
    b = Builder(4)
    records, slots, rows = map(b.pointer, b.parameters[1:], (F32, I32, F32))

    def one(lane: Register) -> None:
        slot = b.sext(b.load(b.at(slots, lane)), I64)
        _copy(b, size, b.at(rows, lane), b.at(records, slot, size))

    b.loop(0, b.parameters[0], 1, one)
    return b.finish()


def count_module(size: int) -> str:
    """`entry(lanes, records, slots)`: `records[slots[lane], 0] += 1`, safely on many threads."""
    b = Builder(3)
    records, slots = (b.pointer(address, I32) for address in b.parameters[1:])

    def one(lane: Register) -> None:
        slot = b.sext(b.load(b.at(slots, lane)), I64)
        b.atomic_rmw("add", b.at(records, slot, size), I32(1), "monotonic")

    b.loop(0, b.parameters[0], 1, one)
    return b.finish()


def store_module(size: int) -> str:
    """`entry(lanes, rows, records)`: `records[lane] = rows[:, lane]`, for exactly `lanes`."""
    b = Builder(3)
    lanes = b.parameters[0]
    rows, records = map(b.pointer, b.parameters[1:])

    def one(lane: Register) -> None:
        _copy(b, size, b.at(rows, lane), b.at(records, lane, size))

    def many(lane: Register) -> None:
        def piece(start: Register, length: int) -> None:
            source = b.at(b.at(rows, lane), start, TILE)
            target = b.at(b.at(records, lane, size), start)
            padded = 1 << (length - 1).bit_length()
            read = [b.read(b.at(source, i, TILE)) for i in range(length)]
            packed = b.transpose(read + [ZEROS] * (padded - length))
            for i in range(VECTOR):
                which, first = divmod(i * padded, VECTOR)
                values = b.pick(packed[which], ZEROS, range(first, first + length))
                b.write(b.at(target, i, size), values)

        b.in_pieces(size, VECTOR, piece)

    done = b.loop(0, b.sub(lanes, I64(VECTOR - 1)), VECTOR, many)[0]
    b.loop(done, lanes, 1, one)
    return b.finish()


def _copy(b: Builder, size: int, column: Register, record: Register) -> None:
    def one(i: Register) -> None:
        b.store(b.load(b.at(column, i, TILE)), b.at(record, i))

    b.loop(0, size, 1, one)
