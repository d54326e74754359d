"""numpy's elementwise functions, and the operators of arrays."""

import enum
import math
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import (
    OVERLOADS,
    Indices,
    Unsupported,
    constant,
    overload,
)
from fastdqn.envs.compiled.library.array_making import as_array, is_sequence
from fastdqn.envs.compiled.library.arrays import (
    Array,
    apart,
    broadcast,
    common_shape,
    empty,
    get,
    put,
)
from fastdqn.envs.compiled.library.intrinsics import (
    c_function,
    cast,
    operate,
    unsupported,
)
from fastdqn.envs.compiled.library.numbers import Scalar


def _in_c(name: str) -> Any:
    return lambda *args: c_function(name, args)


def _rounding(name: str) -> Any:
    return lambda x: c_function(name, (x,)) if isinstance(x, np.floating) else x


def _operator(name: str) -> Any:
    return lambda a, b: operate(name, a, b)


def _rest(a: Any, b: Any) -> Any:
    """With the sign of `a`."""
    return a % b if a % b == 0 or (a < 0) == (b < 0) else a % b - b


def _log_of_sum(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + np.log1p(np.exp(-abs(a - b)))


OPERATORS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.true_divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "xor": np.bitwise_xor},
    **{"and_": np.bitwise_and, "or_": np.bitwise_or},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
}
COMPARISONS = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
}
_IN_C = """sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p sqrt cbrt hypot fabs
    copysign arcsin arccos arctan arctan2 arcsinh arccosh arctanh"""

KERNELS: dict[Any, Any] = {
    **{ufunc: _operator(name) for name, ufunc in (OPERATORS | COMPARISONS).items()},
    **{getattr(np, name): _in_c(name.replace("arc", "a")) for name in _IN_C.split()},
    **{getattr(np, name): _rounding(name) for name in ("floor", "ceil", "trunc", "rint")},
    np.maximum: lambda a, b: a if a >= b or a != a else b,
    np.minimum: lambda a, b: a if a <= b or a != a else b,
    np.fmax: lambda a, b: a if a >= b or b != b else b,
    np.fmin: lambda a, b: a if a <= b or b != b else b,
    np.logical_and: lambda a, b: bool(a) & bool(b),
    np.logical_or: lambda a, b: bool(a) | bool(b),
    np.logical_xor: lambda a, b: bool(a) ^ bool(b),
    np.logical_not: lambda x: not x,
    np.negative: lambda x: -x,
    np.positive: lambda x: +x,
    np.invert: lambda x: ~x,
    np.absolute: abs,
    np.square: lambda x: x * x,
    np.sign: lambda x: int(x > 0) - int(x < 0) if x == x else x,
    np.reciprocal: lambda x: 1 / x if x or isinstance(x, np.floating) else 0,
    np.heaviside: lambda x, y: y if x == 0 else float(x > 0) if x == x else x,
    np.fmod: lambda a, b: c_function("fmod", (a, b)) if isinstance(a, np.floating) else _rest(a, b),
    np.float_power: _operator("pow"),
    np.logaddexp: lambda a, b: a + math.log(2) if a == b else _log_of_sum(a, b),
    np.gcd: math.gcd,
    np.signbit: lambda x: math.copysign(1.0, x) < 0,
    np.isnan: lambda x: x != x,
    np.isinf: math.isinf,
    np.isfinite: math.isfinite,
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: x * (180 / math.pi)),
}
"""Each ufunc for single numbers, which have been cast to the classes that numpy would use."""


@constant
def resolved(ufunc: Any, kinds: tuple[Any, ...], dtype: Any = None) -> Any:
    """The kernel; the class of each operand, or None to leave it; and that of the result."""
    if ufunc not in KERNELS or len(kinds) != ufunc.nin:
        raise Unsupported(f"numpy.{ufunc.__name__} is not supported with {len(kinds)} arguments")
    if ufunc in COMPARISONS.values() and dtype is None:
        return KERNELS[ufunc], (None, None), np.bool_
    if not all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
        raise Unsupported(f"numpy.{ufunc.__name__} is only supported for numbers")
    alone = all(kind in (int, float) for kind in kinds)
    given = (kind if kind in (int, float) and not alone else np.dtype(kind) for kind in kinds)
    wanted = (*(None for _ in kinds), dtype and np.dtype(dtype))
    try:
        *operands, result = ufunc.resolve_dtypes((*given, None), signature=wanted)
    except TypeError as error:
        raise Unsupported(str(error)) from None
    if result == np.float16:
        raise Unsupported(
            f"numpy.{ufunc.__name__} gives float16 here; first use astype(np.float32)"
        )
    return KERNELS[ufunc], tuple(one.type for one in operands), result.type


def as_operand(value: Any) -> Any:
    """An array, or a single item."""
    if is_sequence(value):
        return as_array(value)
    return int(value) if isinstance(value, enum.IntEnum) else value


def kind_of(operand: Any) -> Any:
    """The class of its items."""
    return operand.dtype.type if isinstance(operand, np.ndarray) else type(operand)


def _shape_of(operands: Any) -> Any:
    shape = ()
    for operand in operands:
        if isinstance(operand, np.ndarray):
            shape = common_shape(shape, operand.shape)
    return shape


def elementwise(function: Any, cls: Any, operands: Any) -> Any:
    """`function` of each set of items, as an array of this class; or a number, with no axes."""
    shape = _shape_of(operands)
    if not shape:
        return cast(function(*tuple(get(operand, ()) for operand in operands)), cls)
    views, result = tuple(broadcast(one, shape) for one in operands), empty(shape, np.dtype(cls))
    for index in Indices(shape):
        put(result, index, function(*tuple(get(view, index) for view in views)))
    return result


def _into(out: Any, where: Any, function: Any, cls: Any, operands: Any) -> Any:
    """As `elementwise`, for the items of an existing array `where` a mask holds."""
    if not isinstance(out, np.ndarray):
        unsupported("`out` must be an array")
    if not np.can_cast(cls, out.dtype, "same_kind"):
        raise TypeError("the result cannot be cast to the array's dtype")
    if len(_shape_of(operands)) > out.ndim:
        raise ValueError("the result has more axes than the array")
    mask = broadcast(apart(where, out), out.shape)
    views = tuple(broadcast(apart(one, out), out.shape) for one in operands)
    for index in Indices(out.shape):
        if get(mask, index):
            put(out, index, cast(function(*tuple(get(view, index) for view in views)), cls))
    return out


@overload(("call", np.ufunc))
def apply(ufunc: Any, *args: Any, out: Any = None, where: Any = True, dtype: Any = None) -> Any:
    count = _operand_count(ufunc, len(args))
    a, b, target = as_operand(args[0]), as_operand(args[count - 1]), (*args[count:], out)[0]
    if target is None and where is not True:
        unsupported("`where` leaves items unset; give `out` too")
    return _on_operands(ufunc, a, b, count, dtype, target, as_operand(where))


@constant
def _operand_count(ufunc: Any, given: int) -> int:
    return ufunc.nin if given == ufunc.nin + 1 else given


def _on_operands(ufunc: Any, a: Any, b: Any, count: int, dtype: Any, out: Any, where: Any) -> Any:
    operands = (a, b, b)[:count]
    kernel, classes, result = resolved(ufunc, tuple(kind_of(one) for one in operands), dtype)

    def once(*items: Any) -> Any:
        pairs = zip(items, classes, strict=True)
        return kernel(*tuple(item if cls is None else cast(item, cls) for item, cls in pairs))

    if out is None:
        return elementwise(once, result, operands)
    return _into(out, where, once, result, operands)


def _add_operator(name: str, ufunc: Any) -> None:
    def method(values: Any, other: Any) -> Any:
        return _on_operands(ufunc, values, as_operand(other), 2, None, None, True)

    def mirrored(values: Any, other: Any) -> Any:
        return _on_operands(ufunc, as_operand(other), values, 2, None, None, True)

    def in_place(values: Any, other: Any) -> Any:
        return _on_operands(ufunc, values, as_operand(other), 2, None, values, True)

    methods = {name: method} | ({} if name in COMPARISONS else {f"r{name}": mirrored})
    for own, function in methods.items():
        setattr(Array, f"__{own}__", function)
        if name != "mul":  # a sequence times a number repeats
            setattr(Scalar, f"__{own}__", _with_sequences(function))
    if name not in COMPARISONS:
        setattr(Array, f"__i{name}__", in_place)


def _with_sequences(function: Any) -> Any:
    def method(number: Any, other: Any) -> Any:
        both = isinstance(number, np.generic) and is_sequence(other)
        return function(number, other) if both else NotImplemented

    return method


for _name, _ufunc in (OPERATORS | COMPARISONS).items():
    _add_operator(_name.rstrip("_"), _ufunc)
Array.__neg__, Array.__pos__ = lambda a: np.negative(a), lambda a: np.positive(a)
Array.__abs__, Array.__invert__ = lambda a: np.absolute(a), lambda a: np.invert(a)
OVERLOADS[np.divmod] = lambda a, b: (np.floor_divide(a, b), np.remainder(a, b))
