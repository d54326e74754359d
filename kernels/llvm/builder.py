"""A thin layer over llvmlite's IR builder: addresses, vectors and counted loops."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from .. import VECTOR
from ..pictures import Picture

Register = Any
"""An LLVM value."""

I32, I64, F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
FLOATS = ir.VectorType(F32, VECTOR)
ZEROS = FLOATS(None)


class Builder(ir.IRBuilder):
    """Writes `void entry(i64, ...)`. Addresses are passed as integers, too."""

    def __init__(self, parameters: int) -> None:
        signature = ir.FunctionType(ir.VoidType(), [I64] * parameters)
        function = ir.Function(ir.Module(), signature, "entry")
        function.attributes.add("nounwind")
        super().__init__(function.append_basic_block())
        self.parameters = function.args

    def pointer(self, address: Register, element: ir.Type = F32) -> Register:
        """An integer address as a pointer."""
        return self.inttoptr(address, element.as_pointer())

    def at(self, pointer: Register, offset: Register | int, stride: int = 1) -> Register:
        """`pointer + offset * stride`, in elements."""
        if isinstance(offset, int):
            return self.gep(pointer, [I64(offset * stride)]) if offset else pointer
        return self.gep(pointer, [self.mul(offset, I64(stride)) if stride != 1 else offset])

    def linear(self, constant: int, *terms: tuple[Register, int]) -> Register:
        """`constant + sum(value * factor)`, in int64s."""
        products = (self.mul(value, I64(factor)) for value, factor in terms)
        return self.add(functools.reduce(self.add, products), I64(constant))

    def clamp(self, value: Register, most: int) -> Register:
        """The nearest int64 from 0 to `most`."""
        return self.intrinsic("smin", self.intrinsic("smax", value, I64(0)), I64(most))

    def in_use(self, lanes: Register, first: Register) -> Register:
        """For the vector of lanes from `first` on, whether each is below `lanes`."""
        left = self.splat(self.trunc(self.sub(lanes, first), I32))
        return self.icmp_signed("<", left.type(list(range(VECTOR))), left)

    def read(self, pointer: Register, count: int = VECTOR) -> Register:
        """`count` consecutive elements, as a vector."""
        vector = ir.VectorType(pointer.type.pointee, count)
        return self.load(self.bitcast(pointer, vector.as_pointer()), align=4)

    def write(self, pointer: Register, vector: Register) -> None:
        """Store a vector at any element."""
        self.store(vector, self.bitcast(pointer, vector.type.as_pointer()), align=4)

    def prefetch(self, pointer: Register, to_write: bool = False) -> None:
        """Ask for a cache line early. The address need not be valid."""
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
        prefetch = self.module.declare_intrinsic("llvm.prefetch.p0", (), signature)
        self.call(prefetch, [pointer, I32(int(to_write)), I32(3), I32(1)])

    def prefetch_row(self, pointer: Register, width: int, to_write: bool = False) -> None:
        """The same for `width` floats."""

        def one(i: Register) -> Sequence[Register]:
            self.prefetch(self.at(pointer, i, VECTOR), to_write)
            return ()

        self.repeat(width // VECTOR, 8, one, ())

    def add_to(self, pointer: Register, vector: Register) -> None:
        """Add a vector to the one in memory."""
        self.write(pointer, self.fadd(self.read(pointer), vector))

    def total(self, vectors: Sequence[Register]) -> Register:
        """Their sum, taken in pairs."""
        half = len(vectors) // 2
        return self.fadd(*map(self.total, (vectors[:half], vectors[half:]))) if half else vectors[0]

    def weighted_sums(
        self, vectors: Sequence[Register], count: int, factor: Callable[[int, int], Register]
    ) -> list[Register]:
        """`sum(factor(j, i) * vectors[i])` for each `j` below `count`.

        Even and odd terms are summed apart, so that fewer wait for each other.
        """
        halves: list[dict[int, Register]] = [{} for _ in range(count)]
        for i, vector in enumerate(vectors):
            for j, sums in enumerate(halves):
                pair = factor(j, i), vector
                sums[i % 2] = (
                    self.intrinsic("fmuladd", *pair, sums[i % 2]) if i > 1 else self.fmul(*pair)
                )
        return [self.total(list(sums.values())) for sums in halves]

    def read_row(self, pointer: Register, width: int) -> list[Register]:
        """`width` consecutive elements, as whole vectors."""
        return [self.read(self.at(pointer, start)) for start in range(0, width, VECTOR)]

    def write_row(self, pointer: Register, vectors: Sequence[Register]) -> None:
        """Store vectors one after another."""
        for number, vector in enumerate(vectors):
            self.write(self.at(pointer, number, VECTOR), vector)

    def pick(self, first: Register, second: Register, lanes: Sequence[int]) -> Register:
        """A vector of the given lanes of `first` followed by `second`."""
        return self.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))

    def join(self, vectors: Sequence[Register]) -> Register:
        """One vector of a power of two of them, end to end."""
        if not (half := len(vectors) // 2):
            return vectors[0]
        first, second = self.join(vectors[:half]), self.join(vectors[half:])
        return self.pick(first, second, range(2 * first.type.count))

    def splat(self, scalar: Register, count: int = VECTOR) -> Register:
        """A vector with `scalar` in every lane."""
        vector = ir.VectorType(scalar.type, count)
        if isinstance(scalar, ir.Constant):
            return vector([scalar] * count)
        first = self.insert_element(vector(ir.Undefined), scalar, I32(0))
        return self.shuffle_vector(first, first, ir.VectorType(I32, count)(None))

    def intrinsic(self, name: str, *args: Register) -> Register:
        """Call `llvm.<name>`, whose result has the type of its arguments."""
        kind = args[0].type
        vector = isinstance(kind, ir.VectorType)
        suffix = f"v{kind.count}{kind.element.intrinsic_name}" if vector else kind.intrinsic_name
        signature = ir.FunctionType(kind, [kind] * len(args))
        return self.call(
            self.module.declare_intrinsic(f"llvm.{name}.{suffix}", (), signature), args
        )

    def call_address(self, address: Register, *args: Register) -> None:
        """Call generated code, which takes int64s."""
        signature = ir.FunctionType(ir.VoidType(), [I64] * len(args))
        self.call(self.inttoptr(address, signature.as_pointer()), args)

    def both(self, first: Register, second: Callable[[], Register]) -> Register:
        """`first and second()`, which runs the second only if the first holds."""
        before = self.block
        with self.if_then(first):
            value, inside = second(), self.block
        result = self.phi(first.type)
        result.add_incoming(first, before)
        result.add_incoming(value, inside)
        return result

    def loop(
        self,
        start: Register | int,
        stop: Register | int,
        step: int,
        body: Callable[..., Sequence[Register] | None],
        carried: Sequence[Register] = (),
    ) -> list[Register]:
        """`for i in range(start, stop, step): carried = body(i, *carried)`; returns i, *carried."""
        start, stop = (I64(end) if isinstance(end, int) else end for end in (start, stop))

        def turn(i: Register, *values: Register) -> list[Register]:
            results = body(i, *values) or ()
            return [self.add(i, I64(step)), *results]

        return self.while_loop(
            lambda i, *_: self.icmp_signed("<", i, stop), turn, [start, *carried]
        )

    def each(self, stop: Register | int, body: Callable[[Register], None], step: int = 1) -> None:
        """`for i in range(0, stop, step): body(i)`."""
        self.loop(0, stop, step, body)

    def grid(self, height: int, width: int, body: Callable[[Register, Register], None]) -> None:
        """`body(y, x)` for each cell, row by row."""
        self.each(height, lambda y: self.each(width, lambda x: body(y, x)))

    def repeat(
        self,
        count: int,
        unroll: int,
        body: Callable[..., Sequence[Register]],
        carried: Sequence[Register],
    ) -> Sequence[Register]:
        """`for i in range(count): carried = body(i, *carried)`, written out `unroll` times."""

        def turns(first: Register, *values: Register, number: int = unroll) -> Sequence[Register]:
            for i in range(number):
                values = tuple(body(self.add(first, I64(i)), *values))
            return values

        whole = count - count % unroll if count > unroll else 0
        carried = self.loop(0, whole, unroll, turns, carried)[1:] if whole else carried
        return turns(I64(whole), *carried, number=count - whole)

    def each_bit(
        self,
        masks: Sequence[Register],
        body: Callable[..., Sequence[Register]],
        carried: Sequence[Register],
    ) -> tuple[list[Register], list[Register]]:
        """`carried = body(bits, *carried)` for each int64 mask's next set bit, until one is empty.

        Returns what is left of the masks, and `carried`.
        """
        count = len(masks)

        def turn(*values: Register) -> list[Register]:
            bits = [self.cttz(left, ir.IntType(1)(1)) for left in values[:count]]
            results = body(bits, *values[count:])
            return [*(self.and_(left, self.sub(left, I64(1))) for left in values[:count]), *results]

        def going(*values: Register) -> Register:
            return functools.reduce(
                self.and_, (self.icmp_signed("!=", left, I64(0)) for left in values[:count])
            )

        final = self.while_loop(going, turn, [*masks, *carried])
        return final[:count], final[count:]

    def while_loop(
        self,
        going: Callable[..., Register],
        body: Callable[..., Sequence[Register]],
        first: Sequence[Register],
    ) -> list[Register]:
        """From `first`: `while going(*values): values = body(*values)`."""
        entered = going(*first)
        before, inside, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.cbranch(entered, inside, after)
        self.position_at_end(inside)
        current = [self.phi(value.type) for value in first]
        following = body(*current)
        again, last = going(*following), self.block
        self.cbranch(again, inside, after)
        self.position_at_end(after)
        final = [self.phi(value.type) for value in first]
        for phis in (current, final):
            for phi, initial, updated in zip(phis, first, following, strict=True):
                phi.add_incoming(initial, before)
                phi.add_incoming(updated, last)
        return final

    def in_pieces(self, size: int, unit: int, body: Callable[[Register, int], None]) -> None:
        """Cover `range(size)` with `body(start, length)`: a loop of whole units, then the rest."""
        whole = size - size % unit
        if whole:
            self.loop(0, whole, unit, lambda start: body(start, unit))
        if whole < size:
            body(I64(whole), size - whole)

    def in_squares(
        self, lanes: Register, rows: int, body: Callable[[Register, Register, int], None]
    ) -> None:
        """Cover a tile's rows with `body(first lane, first row, rows)`, a vector each way."""

        def strip(lane: Register) -> None:
            self.in_pieces(rows, VECTOR, lambda row, height: body(lane, row, height))

        self.loop(0, lanes, VECTOR, strip)

    def transpose(self, rows: Sequence[Register]) -> list[Register]:
        """Interleave `rows`, a power of two of vectors: lane 0 of each, then lane 1, and so on."""
        zipped = [lane + VECTOR * second for lane in range(VECTOR) for second in (0, 1)]
        for _ in range(len(rows).bit_length() - 1):
            pairs = zip(rows[: len(rows) // 2], rows[len(rows) // 2 :], strict=True)
            rows = [self.pick(a, b, zipped[s : s + VECTOR]) for a, b in pairs for s in (0, VECTOR)]
        return list(rows)

    def finish(self) -> str:
        """The finished module, as text."""
        self.ret_void()
        return str(self.module)


class Matrix(NamedTuple):
    """Rows in memory, `pitch` elements apart."""

    builder: Builder
    start: Register
    pitch: int

    def at(self, row: Register | int, column: Register | int, down: int = 0) -> Register:
        """The address of `[row + down, column]`. Keeping the constant apart saves registers."""
        b = self.builder
        return b.at(b.at(b.at(self.start, row, self.pitch), column), down, self.pitch)

    def part(self, row: Register | int, column: Register | int) -> "Matrix":
        """The matrix from that element on."""
        return self._replace(start=self.at(row, column))


class Copy(NamedTuple):
    """A thread's own copy of a layer's weights in fixed point, which is made again if `stale`."""

    start: Register
    stale: Register


class Tile(NamedTuple):
    """What a layer's passes work on: the count of lanes, its weights and inputs, and scratch."""

    lanes: Register
    weights: Matrix
    inputs: Matrix
    scratch: Register
    picture: Picture | None  # where one lies among the inputs, if they are the network's
    leaders: Matrix  # see `patches`
    copy: Copy | None = None  # if the layer multiplies in fixed point
