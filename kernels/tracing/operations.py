"""The torch operations that a formula may use, each reduced to the primitives of `symbol`."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

from ..dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8, DType
from ..lazy_torch import Tensor, torch
from . import division, functions, ranges
from .checks import is_recording, type_matters
from .functions import exp, in_float64, log1p, sin_or_cos, sqrt_one_minus_square, trunc
from .powers import power
from .registry import OPERATIONS
from .symbol import (
    Symbol,
    TraceError,
    Value,
    cast,
    common,
    dtype_of,
    floats,
    plain,
    primitive,
    real,
    where,
    with_origin,
)

Rule = Callable[..., Value]
partial = functools.partial


def _integers(*values: Value) -> bool:
    return not dtype_of(*values).is_floating_point


def _floating(rule: Rule) -> Rule:
    return lambda *values: rule(*floats(*values))


def _promoting(rule: Rule) -> Rule:
    """`rule` on two arguments in their promoted type; two booleans become integers."""
    return lambda a, b: rule(*common(a, b, 0)[:2])


def _rounding(rule: Rule) -> Rule:
    return lambda x: x if _integers(x) else rule(x)


def _round(x: Value, decimals: int = 0) -> Value:
    if _integers(x):
        if decimals < 0:
            raise TraceError("whole numbers cannot be rounded to tens; write x.float()")
        return x
    unit = 10.0 ** abs(decimals)
    if decimals < 0:
        return real("round", x / unit) * unit
    return real("round", x * unit) / unit if decimals else real("round", x)


def _logical(op: str) -> Rule:
    return lambda a, b: primitive(op, *(cast(x, BOOL) for x in common(a, b)))


def _unary(op: str) -> Rule:
    return lambda x: primitive(op, x)


def _binary(op: str, logical: str | None = None) -> Rule:
    """The rule for the primitive `op`. On two booleans it is `logical`, if given, as in torch."""
    return lambda a, b: primitive(logical if logical and dtype_of(a, b) == BOOL else op, a, b)


_minimum, _maximum = _binary("minimum", "and"), _binary("maximum", "or")


def _is_plain_tensor(value: Value) -> bool:
    return isinstance(value, Tensor) and type(value) is torch.Tensor


def _clamp(x: Value, min: Value = None, max: Value = None) -> Value:
    if isinstance(min, numbers.Real) or isinstance(max, numbers.Real):
        # Torch then takes both for numbers.
        min, max = (plain(end) if _is_plain_tensor(end) else end for end in (min, max))
    x = cast(x, dtype_of(x, *(bound for bound in (min, max) if bound is not None)))
    x = x if min is None else _maximum(x, cast(min, x.own_dtype))
    return x if max is None else _minimum(x, cast(max, x.own_dtype))


def _relu(x: Value, inplace: bool = False) -> Value:
    if inplace:
        raise TraceError("`inplace=True` is not supported; write x = torch.relu(x)")
    return _clamp(x, 0)


def _divide(a: Value, b: Value, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return real("div", a, b)
    rule = {"floor": division.floor_divide, "trunc": division.quotient}[rounding_mode]
    return _promoting(rule)(a, b)


def _divide_into(x: Value, number: Value) -> Value:
    """`number / x`, which torch rounds twice."""
    return real("div", 1, x) * number if is_recording() else real("div", number, x)


def _shift(op: str, x: Value, count: Value) -> Value:
    """A count that is negative, or the width or more, shifts every bit out."""
    x, count = common(x, count, 0)[:2]
    last = 8 * x.own_dtype.itemsize - 1
    if x.own_dtype.is_floating_point or 0 <= count.limits[0] <= count.limits[1] <= last:
        return primitive(op, x, count)
    gone = primitive(op, x, last) if op == "shr" and x.limits[0] < 0 else 0
    return where((count < 0) | (count > last), gone, primitive(op, x, count & last))


def _sign(x: Value) -> Value:
    return x if x.own_dtype == BOOL else cast(x > 0, x.own_dtype) - cast(x < 0, x.own_dtype)


def _heaviside(x: Value, values: Value) -> Value:
    x, values = common(x, values)
    return where(x == 0, values, cast(x > 0, x.own_dtype))


def _nan_to_num(x: Value, nan: Value = None, posinf: Value = None, neginf: Value = None) -> Value:
    if _integers(x):
        return x
    most = torch.finfo(x.dtype).max
    result = where(x == math.inf, most if posinf is None else posinf, x)
    result = where(x == -math.inf, -most if neginf is None else neginf, result)
    return where(x != x, 0.0 if nan is None else nan, result)


def _type_named(given: Any) -> Any:
    """The type that the argument of `to` stands for, or something that `cast` refuses."""
    if type(given) is DType:
        return given
    if isinstance(given, str | torch.device):
        raise TraceError("the backend chooses the device; leave out `.to(device)`")
    if isinstance(given, type):
        return {float: FLOAT64, int: INT64, bool: BOOL}.get(given, given)
    given = getattr(given, "dtype", given)
    return DType.of(given) if isinstance(given, torch.dtype) else given


def _convert(x: Value, dtype: Any) -> Value:
    """A float that no whole number matches gives the least one, as torch does on x86."""
    dtype = _type_named(dtype)
    is_whole = dtype in ranges.OF_TYPE and not dtype.is_floating_point and dtype != BOOL
    if type(x) is not Symbol or _integers(x) or not is_whole:
        return cast(x, dtype)
    whole = INT64 if dtype in (INT64, UINT8) else INT32
    least = ranges.OF_TYPE[whole][0]
    return cast(where(abs(x) < -float(least), cast(x, whole), least), dtype)


def _converter(dtype: DType) -> Rule:
    return lambda x: _convert(x, dtype)


def _convert_like(x: Value, dtype: Any) -> Value:
    """`_convert`, to a type that may have been taken from another value."""
    result = _convert(x, dtype)
    if not result.own_dtype.is_floating_point:
        given = cast(x, dtype_of(x))
        whole = not given.own_dtype.is_floating_point or (
            given.op == "constant" and not given.value % 1
        )
        limits = (given.value,) * 2 if given.op == "constant" else given.limits
        type_matters(not whole or not ranges.fits(limits, result.own_dtype))
    return result


def _add(a: Value, b: Value) -> Value:
    type_matters(logical := dtype_of(a, b) == BOOL)
    return primitive("or" if logical else "add", a, b)


def _filled(x: Value, fill_value: Value, dtype: Any = None) -> Value:
    return _convert_like(fill_value, dtype or dtype_of(x))


def _view(x: Value, dtype: Any) -> Value:
    dtype = _type_named(dtype)
    type_matters(not x.own_dtype.is_floating_point)
    if dtype == x.own_dtype:
        return x
    if dtype not in ranges.OF_TYPE or not dtype.itemsize == x.own_dtype.itemsize >= 4:
        raise TraceError(f"{x.own_dtype} cannot be viewed as {dtype}; write x.to({dtype})")
    return Symbol("bitcast", (x,), dtype)


_DEFINITIONS: dict[str, Rule] = {
    "add": _add,
    "sub subtract": _binary("sub"),
    "rsub": lambda a, b: primitive("sub", b, a),
    "mul multiply": _binary("mul", "and"),
    "div divide truediv true_divide": _divide,
    "rdiv rtruediv": _divide_into,
    "floordiv floor_divide": _promoting(division.floor_divide),
    "mod remainder": _promoting(division.remainder),
    "fmod": _promoting(division.fmod),
    "pow power": power,
    "neg negative": _unary("neg"),
    "pos positive clone": lambda x: x,
    "detach": lambda x: with_origin(x, "detach") if x.own_dtype.is_floating_point else x,
    "abs absolute": _unary("abs"),
    "sign sgn": _sign,
    "copysign": _floating(functions.copysign),
    "square": lambda x: power(x, 2),
    "reciprocal": lambda x: real("div", 1, x),
    "sqrt": lambda x: real("sqrt", x),
    "rsqrt": lambda x: real("div", 1, real("sqrt", x)),
    "hypot": _floating(functions.hypot),
    "lerp": lambda input, end, weight: functions.lerp(*floats(input, end, weight)),
    "floor": _rounding(partial(real, "floor")),
    "ceil": _rounding(lambda x: -real("floor", -x)),
    "round rint": _round,
    "trunc fix": _rounding(trunc),
    "frac": _floating(lambda x: x - trunc(x)),
    "minimum": _minimum,
    "maximum": _maximum,
    "clamp clip": _clamp,
    "clamp_min": lambda x, min: _clamp(x, min),
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "relu": _relu,
    "where": where,
    "where_self": lambda x, condition, other: where(condition, x, other),  # the method
    "masked_fill": lambda x, mask, value: where(mask, _convert_like(value, dtype_of(x)), x),
    "lt less": _binary("lt"),
    "le less_equal": _binary("le"),
    "gt greater": lambda a, b: primitive("lt", b, a),
    "ge greater_equal": lambda a, b: primitive("le", b, a),
    "eq": _binary("eq"),
    "ne not_equal": _binary("ne"),
    "heaviside": _heaviside,
    "nan_to_num": _nan_to_num,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "and bitwise_and": _binary("and"),
    "or bitwise_or": _binary("or"),
    "xor bitwise_xor": _binary("xor"),
    "invert bitwise_not": _unary("not"),
    "logical_and": _logical("and"),
    "logical_or": _logical("or"),
    "logical_xor": _logical("xor"),
    "logical_not": lambda x: primitive("not", cast(x, BOOL)),
    "lshift left_shift bitwise_left_shift": lambda x, count: _shift("shl", x, count),
    "rshift right_shift bitwise_right_shift": lambda x, count: _shift("shr", x, count),
    "sin": _floating(partial(sin_or_cos, "sin")),
    "cos": _floating(partial(sin_or_cos, "cos")),
    "tan": _floating(lambda x: sin_or_cos("sin", x) / real("cos", x)),
    "asin arcsin": _floating(lambda x: real("atan2", x, sqrt_one_minus_square(x))),
    "acos arccos": _floating(lambda x: real("atan2", sqrt_one_minus_square(x), x)),
    "atan arctan": lambda x: real("atan2", x, 1),
    "atan2 arctan2": lambda y, x: real("atan2", y, x),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "exp": _floating(exp),
    "exp2": _floating(in_float64(lambda x: exp(x * math.log(2)))),
    "expm1": lambda x: real("expm1", x),
    "log": _floating(functions.log),
    "logaddexp": _floating(functions.logaddexp),
    "log_sigmoid": _floating(lambda x: -functions.logaddexp(*floats(-x, 0))),
    "xlogy special_xlogy": _floating(
        lambda x, y: where((x == 0) & (y == y), 0.0, x * real("log", y))
    ),
    "log2": _floating(in_float64(lambda x: real("log", x) / math.log(2))),
    "log10": _floating(in_float64(lambda x: real("log", x) / math.log(10))),
    "log1p": _floating(log1p),
    "sinh": _floating(functions.sinh),
    "cosh": _floating(functions.cosh),
    "tanh": _floating(functions.tanh),
    "asinh arcsinh": _floating(functions.asinh),
    "atanh arctanh": _floating(lambda x: (log1p(x) - log1p(-x)) / 2),
    "sigmoid": _floating(lambda x: real("div", 1, 1 + real("exp", -x))),
    "softplus": lambda x, beta=1, threshold=20: functions.softplus(*floats(x, beta, threshold)),
    "zeros_like": lambda x, dtype=None: _filled(x, 0, dtype),
    "ones_like": lambda x, dtype=None: _filled(x, 1, dtype),
    "full_like": _filled,
    "to type type_as": _convert_like,
    "float": _converter(FLOAT32),
    "double": _converter(FLOAT64),
    "int": _converter(INT32),
    "long": _converter(INT64),
    "bool": _converter(BOOL),
    "view": _view,
    "is_floating_point": lambda x: x.own_dtype.is_floating_point,
}
OPERATIONS.update({name: rule for names, rule in _DEFINITIONS.items() for name in names.split()})
