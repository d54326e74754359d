"""Writes the instructions of one function as text, and converts values between types."""

import dataclasses
import struct
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, NamedTuple

from fastdqn.envs.compiled.compiler.program import Call, Function, Program
from fastdqn.envs.compiled.compiler.registry import Unsupported
from fastdqn.envs.compiled.compiler.types import UNBOUND, Const, Number, Struct, Type, Union


class Value(NamedTuple):
    """A register or a literal for each of the type's slots."""

    type: Any
    registers: tuple[str, ...] = ()

    @property
    def register(self) -> str:
        """That of a number or a pointer."""
        return literal(self.type.value) if isinstance(self.type, Const) else self.registers[0]

    @property
    def items(self) -> list["Value"]:
        """Those of a `Struct`."""
        found, start = [], 0
        for item in self.type.items:
            found.append(Value(item, self.registers[start : (start := start + len(item.slots))]))
        return found

    @property
    def is_constant(self) -> bool:
        """Whether it is a constant, or a tuple of them."""
        if isinstance(self.type, Struct):
            return self.type.cls is tuple and all(item.is_constant for item in self.items)
        return isinstance(self.type, Const)

    @property
    def constant(self) -> Any:
        """The Python object, which must be known while compiling."""
        if not self.is_constant:
            raise Unsupported("an argument here must be a constant, such as an axis or a dtype")
        if isinstance(self.type, Struct):
            return tuple(item.constant for item in self.items)
        return self.type.value


Unsplit = Annotated[Value, "unsplit"]
"""As `registry.Item`, for a staged function."""

NOT_ASSIGNED = Value(UNBOUND)


def const(value: Any) -> Value:
    """A constant, or a tuple of them."""
    return packed(map(const, value)) if type(value) is tuple else Value(Const.of(value))


def packed(items: Iterable[Value], cls: Any = tuple) -> Value:
    """A `Struct`."""
    items = list(items)
    registers = tuple(register for item in items for register in item.registers)
    return Value(Struct.of(cls, (item.type for item in items)), registers)


def is_tuple(value: Value) -> bool:
    """Whether it is a tuple whose length is part of its type."""
    return isinstance(value.type, Struct) and issubclass(value.type.cls, tuple)


def literal(number: Any) -> str:
    """A number as LLVM writes it."""
    slot = Number.of(type(number)).slots[0]
    if slot in ("float", "double"):
        return "0x" + struct.pack(">d", number).hex().upper()
    if type(number) is int and not -(2**63) <= number < 2**63:
        raise Unsupported(f"{number:.3g} does not fit in 64 bits; use a smaller number, or a float")
    return str(int(number))


def typed(slots: Sequence[str], registers: Sequence[str]) -> list[str]:
    """Operands, as they stand in a call."""
    return [f"{slot} {register}" for slot, register in zip(slots, registers, strict=True)]


@dataclasses.dataclass(eq=False)
class Block:
    """A basic block. It is `discarded` if its loop is compiled again."""

    label: str
    lines: list[str] = dataclasses.field(default_factory=list)
    calls: list[Call] = dataclasses.field(default_factory=list)
    problems: list[tuple[int, str]] = dataclasses.field(default_factory=list)
    discarded: bool = False


class Emitter:
    """Instructions go to the end of `block`."""

    def __init__(self, program: Program, function: Function) -> None:
        self.program, self.function, self.source = program, function, function.source
        self.blocks: list[Block] = []
        self._count = 0
        self.block = self.new_block()

    def new_register(self) -> str:
        """An unused name."""
        self._count += 1
        return f"%v{self._count}"

    def new_block(self) -> Block:
        """An empty block."""
        self._count += 1
        self.blocks.append(Block(f"b{self._count}"))
        return self.blocks[-1]

    def do(self, instruction: str) -> None:
        """Add an instruction that has no result."""
        self.block.lines.append(instruction)

    def emit(self, instruction: str) -> str:
        """Add an instruction, and return its result."""
        self.block.lines.append(f"{(register := self.new_register())} = {instruction}")
        return register

    def external(self, result: str, name: str, *operands: str, attributes: str = "") -> str:
        """Call an LLVM intrinsic or a C function. The operands come with their types."""
        slots = ", ".join(operand.partition(" ")[0] for operand in operands)
        self.program.declarations[f"declare {result} @{name}({slots}) {attributes}"] = None
        call = f"call {result} @{name}({', '.join(operands)})"
        if result != "void":
            return self.emit(call)
        self.do(call)
        return ""

    def select(self, condition: str, slot: str, chosen: str, otherwise: str) -> str:
        """One of two registers."""
        if chosen == otherwise:
            return chosen
        return self.emit(f"select i1 {condition}, {slot} {chosen}, {slot} {otherwise}")

    def to_word(self, slot: str, register: str) -> str:
        """The bits of a number, as an i64."""
        if slot == "float":
            slot, register = "i32", self.emit(f"bitcast float {register} to i32")
        how = "bitcast" if slot == "double" else "zext"
        return register if slot == "i64" else self.emit(f"{how} {slot} {register} to i64")

    def from_word(self, slot: str, word: str) -> str:
        """The inverse of `to_word`."""
        if slot == "float":
            return self.emit(f"bitcast i32 {self.from_word('i32', word)} to float")
        how = "bitcast" if slot == "double" else "trunc"
        return word if slot == "i64" else self.emit(f"{how} i64 {word} to {slot}")

    def has_tag(self, value: Value, member: Type) -> str:
        """Whether a value of a union is of this member."""
        return self.emit(f"icmp eq i64 {value.registers[0]}, {self.program.tags[member.key]}")

    def narrow(self, value: Value, kind: Type) -> Value:
        """A value of a union, which is known to be of this member or smaller union."""
        tag, *rest = value.registers
        words, pointers = rest[: value.type.words], rest[value.type.words :]
        if isinstance(kind, Union):
            return Value(kind, (tag, *words[: kind.words], *pointers[: kind.pointers]))
        taken = (
            pointers.pop(0) if s == "ptr" else self.from_word(s, words.pop(0)) for s in kind.slots
        )
        return Value(kind, tuple(taken))

    def _padded(self, kind: Union, tag: str, words: list[str], pointers: list[str]) -> Value:
        words = words + ["0"] * (kind.words - len(words))
        return Value(kind, (tag, *words, *pointers, *["null"] * (kind.pointers - len(pointers))))

    def _into_union(self, value: Value, kind: Union) -> Value:
        if not isinstance(value.type, Union):
            value = self.convert(value, kind.by_key[value.type.key])
            pairs = list(zip(value.type.slots, value.registers, strict=True))
            words = [self.to_word(slot, register) for slot, register in pairs if slot != "ptr"]
            pointers = [register for slot, register in pairs if slot == "ptr"]
            return self._padded(kind, str(self.program.tags[value.type.key]), words, pointers)
        tag, *rest = value.registers
        result = self._padded(kind, tag, rest[: value.type.words], rest[value.type.words :])
        for member in value.type.members:
            if kind.by_key[member.key] is not member:
                wider, holds = (
                    self._into_union(self.narrow(value, member), kind),
                    self.has_tag(value, member),
                )
                each = zip(kind.slots, wider.registers, result.registers, strict=True)
                result = Value(kind, tuple(self.select(holds, *three) for three in each))
        return result

    def convert(self, value: Value, kind: Type) -> Value:
        """The same value in a type that its own has been joined into."""
        if value.type is kind:
            return value
        if isinstance(kind, Union):
            return self._into_union(value, kind)
        if isinstance(kind, Struct):
            items = map(self.convert, value.items, kind.items)
            return Value(kind, tuple(register for item in items for register in item.registers))
        return Value(kind, (value.register,))
