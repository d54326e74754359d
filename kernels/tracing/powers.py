"""Torch's `pow`, for whole numbers and for floats."""

import math

from ..dtypes import BOOL, FLOAT64
from ..lazy_torch import Tensor
from .checks import type_matters
from .functions import copysign, exp, in_float64
from .symbol import Symbol, Value, cast, common, dtype_of, floats, plain, primitive, real, where

LARGEST_UNROLLED_POWER = 16


@in_float64
def _real_power(x: Value, exponent: Value) -> Value:
    """`x ** exponent` for floats, with the special cases of C's `pow`."""
    size = where(abs(x) == 1, 1.0, exp(exponent * real("log", abs(x))))
    signed = where(real("floor", exponent / 2) * 2 == exponent, size, copysign(size, x))
    rooted = where((x < 0) & (x > -math.inf), math.nan, where(x == 1, 1.0, size))
    return where(exponent == 0, 1.0, where(real("floor", exponent) == exponent, signed, rooted))


def _whole_power(x: Value, exponent: Value) -> Value:
    """`x ** exponent` for integers, by squaring. A negative power is rounded toward zero."""
    low, high = exponent.limits
    result, square = cast(1, x.own_dtype), x
    for bit in range(max(high.bit_length(), 1)):
        result, square = where((exponent >> bit) & 1, result * square, result), square * square
    return where((exponent < 0) & (abs(x) != 1), 0, result) if low < 0 else result


def _unrolled_power(x: Value, count: int) -> Value:
    if count < 0:
        (x,) = floats(x)
        wide = cast(x, FLOAT64) if count < -2 else x  # or the product might overflow
        return cast(real("div", 1, _unrolled_power(wide, -count)), x.own_dtype)
    return cast(math.prod([x] * (count - 1), start=x if count else 1), x.own_dtype)


def power(x: Value, exponent: Value) -> Value:
    """`x ** exponent`."""
    if dtype_of(x, exponent) == BOOL:
        return primitive("or", x, primitive("not", exponent))
    number, is_tensor = plain(exponent), isinstance(exponent, Tensor)
    x, exponent = common(x, exponent)
    if not x.own_dtype.is_floating_point:  # it might overflow, or be rounded to 0
        type_matters(type(number) is Symbol or not 0 <= number <= 3)
    if type(number) is not Symbol and not (is_tensor and number < 0):
        if abs(number) == 0.5:
            return real("sqrt", x) if number > 0 else real("div", 1, real("sqrt", x))
        if float(number).is_integer() and abs(number) <= LARGEST_UNROLLED_POWER:
            return _unrolled_power(x, int(number))
    return (_real_power if x.own_dtype.is_floating_point else _whole_power)(x, exponent)
