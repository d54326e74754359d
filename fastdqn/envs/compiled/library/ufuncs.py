"""numpy's elementwise functions, and the operators of arrays."""

import enum
import math
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import Indices, Unsupported, constant, overload
from fastdqn.envs.compiled.library.array_making import as_array, is_sequence
from fastdqn.envs.compiled.library.arrays import (
    Array,
    array_function,
    assign,
    broadcast,
    common_shape,
    empty,
    get,
    put,
)
from fastdqn.envs.compiled.library.intrinsics import c_function, cast, is_number, operate


def _in_c(name: str) -> Any:
    return lambda *args: c_function(name, args)


def _rounding(name: str) -> Any:
    return lambda x: c_function(name, (x,)) if isinstance(x, np.floating) else x


def _operator(name: str) -> Any:
    return lambda a, b: operate(name, a, b)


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
    np.isnan: lambda x: x != x,
    np.isinf: math.isinf,
    np.isfinite: math.isfinite,
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: x * (180 / math.pi)),
}
"""Each ufunc for single numbers, which have been cast to the classes that numpy would use."""


@constant
def _resolved(ufunc: Any, kinds: tuple[Any, ...]) -> Any:
    """The kernel; the class of each operand, or None to leave it; and that of the result."""
    if ufunc not in KERNELS or len(kinds) != ufunc.nin:
        raise Unsupported(f"{ufunc.__name__} is not supported with {len(kinds)} arguments")
    if ufunc in COMPARISONS.values():
        return KERNELS[ufunc], (None, None), np.bool_
    alone = all(kind in (int, float) for kind in kinds)
    given = (kind if kind in (int, float) and not alone else np.dtype(kind) for kind in kinds)
    try:
        *operands, result = ufunc.resolve_dtypes((*given, None))
    except TypeError as error:
        raise Unsupported(str(error)) from None
    return KERNELS[ufunc], tuple(one.type for one in operands), result.type


def as_operand(value: Any) -> Any:
    """An array, or a single item."""
    if is_sequence(value):
        return as_array(value)
    return int(value) if isinstance(value, enum.IntEnum) else value


def kind_of(operand: Any) -> Any:
    """The class of its items."""
    return operand.dtype.type if isinstance(operand, np.ndarray) else type(operand)


def elementwise(function: Any, cls: Any, operands: Any) -> Any:
    """`function` of each set of items, as an array of this class; or a number, with no axes."""
    shape = ()
    for operand in operands:
        if isinstance(operand, np.ndarray):
            shape = common_shape(shape, operand.shape)
    if not shape:
        return cast(function(*tuple(get(operand, ()) for operand in operands)), cls)
    views, result = tuple(broadcast(one, shape) for one in operands), empty(shape, np.dtype(cls))
    for index in Indices(shape):
        put(result, index, function(*tuple(get(view, index) for view in views)))
    return result


@overload(("call", np.ufunc))
def apply(ufunc: Any, *args: Any) -> Any:
    return _on_operands(ufunc, as_operand(args[0]), as_operand(args[-1]), len(args))


def _on_operands(ufunc: Any, a: Any, b: Any, count: int) -> Any:
    operands = (a, b, b)[:count]
    kernel, classes, result = _resolved(ufunc, tuple(kind_of(one) for one in operands))

    def once(*items: Any) -> Any:
        pairs = zip(items, classes, strict=True)
        return kernel(*tuple(item if cls is None else cast(item, cls) for item, cls in pairs))

    return elementwise(once, result, operands)


def _in_place(ufunc: Any) -> Any:
    def update(array: Any, other: Any) -> Any:
        result = ufunc(array, other)
        if not np.can_cast(result.dtype, array.dtype, "same_kind"):
            raise TypeError("the result cannot be cast to the array's dtype")
        assign(array, result)
        return array

    return update


def _method(ufunc: Any, order: int = 1) -> Any:
    return lambda *operands: ufunc(*operands[::order])


for _name, _ufunc in (OPERATORS | COMPARISONS).items():
    setattr(Array, f"__{(_name := _name.rstrip('_'))}__", _method(_ufunc))
    if _name not in COMPARISONS:
        setattr(Array, f"__r{_name}__", _method(_ufunc, -1))
        setattr(Array, f"__i{_name}__", _in_place(_ufunc))
for _name, _ufunc in {
    "neg": np.negative,
    "pos": np.positive,
    "invert": np.invert,
    "abs": np.abs,
}.items():
    setattr(Array, f"__{_name}__", _method(_ufunc))


@array_function(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    values = np.asarray(a)[()] if is_number(a) else a
    values = values if a_min is None else np.maximum(values, a_min)
    return values if a_max is None else np.minimum(values, a_max)


@overload(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    return _chosen(as_operand(condition), as_operand(choices[0]), as_operand(choices[1]))


def _chosen(condition: Any, x: Any, y: Any) -> Any:
    cls = _resolved(np.maximum, (kind_of(x), kind_of(y)))[2]
    return as_array(elementwise(lambda c, a, b: cast(a if c else b, cls), cls, (condition, x, y)))


@array_function(np.round, np.around)
def rounded(a: Any, decimals: int = 0) -> Any:
    values = np.asarray(a)[()] if is_number(a) else as_array(a)
    if values.dtype.kind != "f":
        return +values if decimals >= 0 else rounded(values * 1.0, decimals).astype(values.dtype)
    scale = 10.0 ** abs(decimals)
    return np.rint(values * scale) / scale if decimals >= 0 else np.rint(values / scale) * scale


@overload(np.broadcast_shapes)
def broadcast_shapes(*shapes: Any) -> Any:
    shape = ()
    for one in shapes:
        shape = common_shape(shape, one)
    return shape
