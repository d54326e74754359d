"""Arithmetic on single numbers, with Python's and numpy's own rules for each class."""

import functools
import operator
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.emitter import Value, const
from fastdqn.envs.compiled.compiler.flow import Flow
from fastdqn.envs.compiled.compiler.types import BOOL, INT, NUMBERS, Const, Number

TOO_LARGE = "a whole number went past 64 bits; keep it smaller, or use a float"
COMPARISONS = {"lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge", "eq": "oeq", "ne": "une"}


def as_number(value: Value) -> Value | None:
    """`value` if it is a number. The member of an `IntEnum` is one too."""
    if value.type.key in NUMBERS:
        return value
    found = value.type.value if isinstance(value.type, Const) else None
    return const(int(found)) if isinstance(found, int) else None


def number(cls: Any, register: str) -> Value:
    """A number of this class."""
    return Value(Number.of(cls), (register,))


def slot_of(value: Value) -> str:
    """The LLVM type of a number."""
    return NUMBERS[value.type.key]


def is_float(cls: Any) -> bool:
    """Whether the numbers of this class have fractions."""
    return issubclass(cls, float | np.floating)


def _wrapped(flow: Flow, cls: Any, register: str) -> str:
    """64 bits, cut to the class's own and extended again."""
    if cls is int or (bits := 8 * np.dtype(cls).itemsize) == 64:
        return register
    how = "sext" if issubclass(cls, np.signedinteger) else "zext"
    return flow.emit(f"{how} i{bits} {flow.emit(f'trunc i64 {register} to i{bits}')} to i64")


def _unsigned(cls: Any) -> bool:
    return issubclass(cls, np.unsignedinteger)


def folded(flow: Flow, function: Any, *args: Any, **keywords: Any) -> Any:
    """What `function` returns now. What it raises is raised at run time."""
    try:
        with np.errstate(all="ignore"):
            return function(*args, **keywords)
    except Exception as error:
        flow.fail(type(error), str(error))


def cast(flow: Flow, value: Value, cls: Any) -> Value:
    """`cls(value)`."""
    own, source, target = value.type.key, slot_of(value), Number.of(cls).slots[0]
    if isinstance(value.type, Const):
        return const(folded(flow, cls, value.constant))
    x = value.register
    if target == "i1" and source != "i1":
        x = flow.emit(f"fcmp une {source} {x}, 0.0" if is_float(own) else f"icmp ne i64 {x}, 0")
    elif is_float(cls) and source != target:
        how = "uitofp" if source == "i1" or _unsigned(own) else "sitofp"
        how = how if not is_float(own) else "fpext" if target == "double" else "fptrunc"
        x = flow.emit(f"{how} {source} {x} to {target}")
    elif target == "i64" and own is not cls:
        if is_float(own):
            if own is float or cls is int:
                flow.check(
                    flow.emit(f"fcmp ord {source} {x}, 0.0"), ValueError, "NaN is no integer"
                )
                size = call_c(flow, "fabs", value).register
                flow.check(
                    flow.emit(f"fcmp olt {source} {size}, {const(2.0**63).register}"),
                    None,
                    TOO_LARGE,
                )
            x = flow.emit(f"freeze i64 {flow.emit(f'fptosi {source} {x} to i64')}")
        elif source == "i1":
            x = flow.emit(f"zext i1 {x} to i64")
        elif cls is int and _unsigned(own):
            flow.check(flow.emit(f"icmp sge i64 {x}, 0"), None, TOO_LARGE)
        whole, x = x, _wrapped(flow, cls, x)
        if own in (int, float) and x != whole:
            problem = f"a Python integer is out of bounds for {cls.__name__}"
            flow.check(flow.emit(f"icmp eq i64 {x}, {whole}"), OverflowError, problem)
    return number(cls, x)


_INTRINSICS = ("fabs", "floor", "ceil", "trunc", "rint", "sqrt", "copysign", "fma", "pow")


def call_c(flow: Flow, name: str, *args: Value) -> Value:
    """A function of the C library, on floats of one class."""
    slot = slot_of(args[0])
    if name in _INTRINSICS:
        name = f"llvm.{name}.{'f32' if slot == 'float' else 'f64'}"
    elif slot == "float":
        name += "f"
    operands = (f"{slot} {one.register}" for one in args)
    pure = "nounwind willreturn memory(none)"
    return number(args[0].type.key, flow.external(slot, name, *operands, attributes=pure))


@functools.cache
def _result_class(name: str, *classes: Any) -> Any:
    """Found by trying, so that it is that of this very version of numpy."""
    return type(getattr(operator, name)(*(cls(1) for cls in classes)))


def compare(flow: Flow, name: str, a: Value, b: Value) -> Value:
    """`a < b` and its kind."""
    cls = _result_class(name, a.type.key, b.type.key)
    if is_float(a.type.key) or is_float(b.type.key):
        x, y = (cast(flow, one, _result_class("add", a.type.key, b.type.key)) for one in (a, b))
        holds = flow.emit(f"fcmp {COMPARISONS[name]} {slot_of(x)} {x.register}, {y.register}")
        is_small = any(
            one.is_constant and not 2**53 <= abs(one.constant) <= 2**63 for one in (a, b)
        )
        if {a.type.key, b.type.key} == {int, float} and not is_small:  # Python does not round
            whole = number(
                int, flow.external("i64", "llvm.fptosi.sat.i64.f64", f"double {x.register}")
            )
            exactly = compare(
                flow, name, *(whole if one.type.key is float else one for one in (a, b))
            )
            tied = flow.emit(f"fcmp oeq double {x.register}, {y.register}")
            holds = flow.select(tied, "i1", exactly.register, holds)
        return number(cls, holds)
    wide = "i128" if any(_unsigned(one.type.key) for one in (a, b)) else "i64"

    def extended(one: Value) -> str:
        how = "zext" if slot_of(one) == "i1" or _unsigned(one.type.key) else "sext"
        x = one.register
        return x if slot_of(one) == wide else flow.emit(f"{how} {slot_of(one)} {x} to {wide}")

    sign = "" if name in ("eq", "ne") else "s"
    return number(cls, flow.emit(f"icmp {sign}{name} {wide} {extended(a)}, {extended(b)}"))


def _float_operation(flow: Flow, name: str, a: Value, b: Value) -> str:
    slot, x, y, emit = slot_of(a), a.register, b.register, flow.emit
    if name in ("truediv", "floordiv", "mod") and a.type.key is float:
        flow.check(emit(f"fcmp une double {y}, 0.0"), ZeroDivisionError, "division by zero")
    if name == "pow":
        power = call_c(flow, "pow", a, b)
        if a.type.key is float:
            size, base = (call_c(flow, "fabs", one).register for one in (power, a))
            infinite = (
                emit(f"fcmp ueq double {one}, {const(np.inf).register}") for one in (size, base)
            )
            problem = "a power overflowed, or has no real value"
            flow.check(emit("icmp ule i1 {}, {}".format(*infinite)), None, problem)
        return power.register
    if name not in ("floordiv", "mod"):
        return emit(f"f{name.removeprefix('true')} {slot} {x}, {y}")
    rest = emit(f"frem {slot} {x}, {y}")
    signs = (emit(f"fcmp olt {slot} {one}, 0.0") for one in (rest, y))
    differ, inexact = emit("xor i1 {}, {}".format(*signs)), emit(f"fcmp one {slot} {rest}, 0.0")
    adjust = emit(f"and i1 {differ}, {inexact}")
    if name == "mod":
        rest = flow.select(adjust, slot, emit(f"fadd {slot} {rest}, {y}"), rest)
        return call_c(flow, "copysign", number(a.type.key, rest), b).register
    ratio = emit(f"fdiv {slot} {emit(f'fsub {slot} {x}, {rest}')}, {y}")
    ratio = flow.select(adjust, slot, emit(f"fsub {slot} {ratio}, 1.0"), ratio)
    whole = call_c(flow, "rint", number(a.type.key, ratio)).register
    return flow.select(
        emit(f"fcmp une {slot} {y}, 0.0"), slot, whole, emit(f"fdiv {slot} {x}, {y}")
    )


def _divide(flow: Flow, name: str, cls: Any, x: str, y: str) -> str:
    emit, nonzero = flow.emit, flow.emit(f"icmp ne i64 {y}, 0")
    if cls is int:
        flow.check(nonzero, ZeroDivisionError, "integer division or modulo by zero")
    sign, safe = "u" if _unsigned(cls) else "s", nonzero
    if sign == "s" and not y.isdigit():  # the processor traps on the least number over -1
        fits = emit(f"or i1 {emit(f'icmp ne i64 {x}, {-(2**63)}')}, {emit(f'icmp ne i64 {y}, -1')}")
        safe = emit(f"and i1 {nonzero}, {fits}")
        if cls is int and name != "mod":
            flow.check(fits, None, TOO_LARGE)
    y = flow.select(safe, "i64", y, "1")
    rest = emit(f"{sign}rem i64 {x}, {y}")
    result = rest if name == "mod" else emit(f"{sign}div i64 {x}, {y}")
    if sign == "s":  # round down, not toward zero
        differ = emit(f"icmp slt i64 {emit(f'xor i64 {rest}, {y}')}, 0")
        adjust = emit(f"and i1 {differ}, {emit(f'icmp ne i64 {rest}, 0')}")
        moved = emit(f"add i64 {result}, {y if name == 'mod' else -1}")
        result = flow.select(adjust, "i64", moved, result)
    return flow.select(nonzero, "i64", result, "0")


def _shift(flow: Flow, name: str, cls: Any, x: str, y: str) -> str:
    emit, right = flow.emit, "lshr" if _unsigned(cls) else "ashr"
    if cls is int:
        flow.check(emit(f"icmp sge i64 {y}, 0"), ValueError, "negative shift count")
    within = emit(f"icmp ult i64 {y}, 64")
    count = flow.select(within, "i64", y, "63")
    result = emit(f"{'shl' if name == 'lshift' else right} i64 {x}, {count}")
    if name == "lshift" or right == "lshr":
        result = flow.select(within, "i64", result, "0")
    if name == "lshift" and cls is int:
        flow.check(emit(f"icmp eq i64 {emit(f'ashr i64 {result}, {count}')}, {x}"), None, TOO_LARGE)
    return result


def arithmetic(flow: Flow, name: str, a: Value, b: Value) -> Value | None:
    """`operator.<name>(a, b)`, or None for a whole power, which takes a loop."""
    if name in COMPARISONS:
        return compare(flow, name, a, b)
    cls = folded(flow, _result_class, name, a.type.key, b.type.key)
    a, b = cast(flow, a, cls), cast(flow, b, cls)
    slot, x, y = slot_of(a), a.register, b.register
    if is_float(cls):
        return number(cls, _float_operation(flow, name, a, b))
    if slot == "i1":
        how = {"add": "or", "mul": "and"}.get(name, name.rstrip("_"))
        return number(cls, flow.emit(f"{how} i1 {x}, {y}"))
    if name == "pow":
        return None
    if name in ("floordiv", "mod"):
        result = _divide(flow, name, cls, x, y)
    elif name in ("lshift", "rshift"):
        result = _shift(flow, name, cls, x, y)
    elif cls is int and name in ("add", "sub", "mul"):
        pair = flow.external("{i64, i1}", f"llvm.s{name}.with.overflow.i64", f"i64 {x}", f"i64 {y}")
        result, overflowed = (flow.emit(f"extractvalue {{i64, i1}} {pair}, {n}") for n in (0, 1))
        flow.check(flow.emit(f"xor i1 {overflowed}, 1"), None, TOO_LARGE)
    else:
        result = flow.emit(f"{name.rstrip('_')} i64 {x}, {y}")
    return number(cls, _wrapped(flow, cls, result))


def unary(flow: Flow, name: str, a: Value) -> Value:
    """`-a`, `+a` or `~a`."""
    cls = folded(flow, _result_class, name, a.type.key)
    a = cast(flow, a, cls)
    if name == "pos":
        return a
    if is_float(cls):
        return number(cls, flow.emit(f"fneg {slot_of(a)} {a.register}"))
    if slot_of(a) == "i1":
        return number(cls, negated(flow, a).register)
    if cls is int and name == "neg":
        flow.check(flow.emit(f"icmp ne i64 {a.register}, {-(2**63)}"), None, TOO_LARGE)
    text = f"sub i64 0, {a.register}" if name == "neg" else f"xor i64 {a.register}, -1"
    return number(cls, _wrapped(flow, cls, flow.emit(text)))


def negated(flow: Flow, condition: Value) -> Value:
    """`not condition`, for a bool."""
    if isinstance(condition.type, Const):
        return const(not condition.constant)
    return Value(BOOL, (flow.emit(f"xor i1 {condition.register}, 1"),))


def unchecked(flow: Flow, name: str, a: Value, b: Value) -> Value:
    """The sum, difference or product of two sizes or indices, which cannot overflow."""
    if a.is_constant and b.is_constant:
        return const(getattr(operator, name)(a.constant, b.constant))
    return Value(INT, (flow.emit(f"{name} nsw i64 {a.register}, {b.register}"),))
