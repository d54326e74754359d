"""Operators, truth and unpacking, by Python's rules for looking them up."""

import dataclasses
import enum
import functools
import operator
from typing import Any

from fastdqn.envs.compiled.compiler import memory, scalars
from fastdqn.envs.compiled.compiler.calls import described, is_data, is_generated
from fastdqn.envs.compiled.compiler.emitter import Value, const, packed
from fastdqn.envs.compiled.compiler.objects import MISSING, Objects, classes_of, find_in
from fastdqn.envs.compiled.compiler.registry import (
    Unsupported,
)
from fastdqn.envs.compiled.compiler.types import (
    BOOL,
    NONE,
    NUMBERS,
    Const,
    Ref,
    Struct,
    Type,
    Union,
    class_of,
)
from fastdqn.envs.compiled.compiler.world import Opaque

MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
MOST_INLINE_CASES = 4
MOST_LENGTHS = 2
"""A tuple that may have more lengths, and is added to, is kept on the heap."""
MOST_SUMS = 128
"""A sum of strings that could have more values is no longer one of a set of constants."""


def _is_symbol(kind: Type) -> bool:
    """Whether it is a constant that equals no other."""
    if not isinstance(kind, Const):
        return False
    plain_enum = isinstance(kind.value, enum.Enum) and not isinstance(kind.value, int | float | str)
    return plain_enum or type(kind.value) in (str, bytes, type(None))


class Operators(Objects):
    """Each takes values of any type."""

    def truth(self, value: Value) -> Value:
        """`bool(value)`."""
        if isinstance(value.type, Union):
            return self.cases(value, self.truth)
        if value.type.key in NUMBERS:
            return scalars.cast(self, value, bool)
        if found := self.method(value, "__bool__") or self.method(value, "__len__"):
            return self.truth(self.call(found, ()))
        if isinstance(value.type, Const) and isinstance(value.constant, Opaque):
            raise Unsupported(
                f"the truth of a {described(value)} is not known; write `is not None`"
            )
        return const(bool(value.constant) if isinstance(value.type, Const) else True)

    def _tag(self, value: Value) -> str:
        own = isinstance(value.type, Union)
        return value.registers[0] if own else str(self.program.tags[value.type.key])

    def identical(self, a: Value, b: Value) -> Value:
        """`a is b`."""
        if isinstance(a.type, Union) or isinstance(b.type, Union):
            if not {one.key for one in a.type.members} & {one.key for one in b.type.members}:
                return const(False)
            if any(all(map(_is_symbol, one.type.members)) for one in (a, b)):
                return Value(BOOL, (self.emit(f"icmp eq i64 {self._tag(a)}, {self._tag(b)}"),))
            return self.all_cases([a, b], self.identical)
        if a.type.key != b.type.key and class_of(a.type) is not class_of(b.type):
            return const(False)
        if isinstance(a.type, Ref) and isinstance(b.type, Ref):
            return Value(BOOL, (self.emit(f"icmp eq ptr {a.register}, {b.register}"),))
        if NUMBERS.get(a.type.key) == "i1":
            return self.truth(self.operate("eq", a, b))
        if a.type is b.type and isinstance(getattr(a.type, "value", None), Opaque):
            raise Unsupported(f"two {described(a)}s cannot be told apart; use None or an enum")
        if a.is_constant and b.is_constant and a.type.key not in NUMBERS:
            return const(a.type is b.type)
        raise Unsupported(f"`is` on a {described(a)} depends on how Python stores it; write ==")

    def operate(self, name: str, a: Value, b: Value, in_place: bool = False) -> Value:
        """`operator.<name>(a, b)`."""
        if (count := len(a.type.members) * len(b.type.members)) == 1:
            return self.operate_once(name, a, b, in_place)
        if name in ("eq", "ne") and all(map(_is_symbol, (*a.type.members, *b.type.members))):
            same = self.identical(a, b)
            return same if name == "eq" else scalars.negated(self, same)
        may_grow = count > MOST_SUMS or (in_place and isinstance(a.type, Union))
        of_text = all(class_of(one) is str for one in (*a.type.members, *b.type.members))
        if name == "add" and of_text and may_grow:
            return self.library("concatenated", a, b)
        lengths = sum(getattr(one, "cls", None) is tuple for one in a.type.members)
        if name == "add" and lengths > MOST_LENGTHS:
            a = self.library("growing tuple", a)
            return self.all_cases([a, b], lambda a, b: self.operate_once(name, a, b, in_place))
        if count > MOST_INLINE_CASES:  # so that equal uses share their code
            return self.library("operate", const(name), a, b, const(in_place))
        return self.all_cases([a, b], lambda a, b: self.operate_once(name, a, b, in_place))

    def operate_once(self, name: str, a: Value, b: Value, in_place: bool) -> Value:
        """`operate`, for operands of one type each."""
        if a.is_constant and b.is_constant and is_data((a.constant, b.constant)):
            found = scalars.folded(self, getattr(operator, name), a.constant, b.constant)
            if not isinstance(found, str | tuple) or len(found) <= 32:
                return memory.shared_value(self, found)
        if (x := scalars.as_number(a)) and (y := scalars.as_number(b)):
            return scalars.arithmetic(self, name, x, y) or self.library("whole power", x, y)
        short = name.rstrip("_")
        tries = [(a, f"__{short}__", b), (b, f"__{MIRRORED.get(name, 'r' + short)}__", a)]
        if class_of(b.type).__name__ == "ndarray" and not isinstance(a.type, Ref):
            tries.reverse()
        return self._first_implemented(name, a, b, [(a, f"__i{short}__", b)] * in_place + tries)

    def _first_implemented(self, name: str, a: Value, b: Value, tries: list[Any]) -> Value:
        if not tries:
            return self._by_default(name, a, b)
        (owner, method, other), *rest = tries
        found = find_in(classes_of(owner.type), method)
        if is_generated(found):
            found = self._compare_fields(name, a, b)
            return found or self._first_implemented(name, a, b, rest)
        later = functools.partial(self._first_implemented, name, a, b, rest)
        if found is MISSING:
            return later()
        result = self.call(self._bound(found, owner), [other])
        return self.unless(result, Const.of(NotImplemented), later)

    def _compare_fields(self, name: str, a: Value, b: Value) -> Value | None:
        """As the methods that a dataclass is given."""
        if a.type.key != b.type.key:
            return None
        names = [field.name for field in dataclasses.fields(a.type.cls) if field.compare]
        a, b = (packed(self.attribute(one, name) for name in names) for one in (a, b))
        return self.operate(name, a, b)

    def _by_default(self, name: str, a: Value, b: Value) -> Value:
        opaque = any(
            isinstance(one.type, Const) and isinstance(one.constant, Opaque) for one in (a, b)
        )
        if name == "ne":
            return scalars.negated(self, self.truth(self.operate("eq", a, b)))
        if name == "eq" and (not opaque or NONE in (a.type, b.type)):
            return self.identical(a, b)
        problem = f"{name.rstrip('_')} is not defined for {described(a)} and {described(b)}"
        plain = (_is_symbol(one.type) or one.type.key in NUMBERS for one in (a, b))
        if NONE in (a.type, b.type) or all(plain):
            self.fail(TypeError, problem)
        raise Unsupported(problem)

    def unary(self, name: str, value: Value) -> Value:
        """`operator.<name>(value)`."""
        if isinstance(value.type, Union):
            return self.cases(value, lambda one: self.unary(name, one))
        if not (found := scalars.as_number(value)):
            return self.call_method(value, f"__{name}__")
        if found.is_constant:
            return const(scalars.folded(self, getattr(operator, name), found.constant))
        return scalars.unary(self, name, found)

    def view_of(self, value: Value) -> Value:
        """What a loop goes through, where the order of the items matters. It is not a union."""
        return self.call_method(
            value, "_in_order" if self.method(value, "_in_order") else "_iterate"
        )

    def unpacked(self, value: Value, count: int | None = None) -> list[Value]:
        """The items of a sequence that has `count` of them, or whose length is a constant."""
        if isinstance(value.type, Union):
            return self.cases(value, lambda one: packed(self.unpacked(one, count))).items
        if isinstance(value.type, Struct) and issubclass(value.type.cls, tuple):
            items = value.items
        else:
            view = self.view_of(value)
            size = self.call_method(view, "__len__")
            if count is None and not size.is_constant:
                raise Unsupported("* needs a fixed length; name each item, or use a tuple")
            count = size.constant if count is None else count
            fits = self.operate("eq", size, const(count))
            self.check(fits.register, ValueError, f"expected {count} values to unpack")
            items = [self.call_method(view, "_at", const(n)) for n in range(count)]
        if count not in (None, len(items)):
            self.fail(ValueError, f"expected {count} values to unpack, got {len(items)}")
        return items
