"""Torch's remainders and rounded divisions. Both arguments share one type."""

import math

from ..dtypes import FLOAT32, FLOAT64
from .checks import forbid, type_matters
from .functions import copysign, trunc
from .symbol import TraceError, Value, cast, primitive, real, where, within

LARGEST_QUOTIENT = 2.0**52


def quotient(a: Value, b: Value) -> Value:
    """`a / b`, rounded toward zero. Integer division by 0 or -1 can trap, so it divides by 1."""
    if a.own_dtype.is_floating_point:
        return trunc(a / b)
    low, high = b.limits
    if low == high == 0:
        raise TraceError("a whole number is divided by zero")
    if low <= 0 <= high:
        type_matters(True)
        forbid(b == 0, "a whole number is divided by zero")
    if b.op == "constant":
        return -a if low == -1 else primitive("quotient", a, b)
    if low >= 0:  # lanes that do not count may be outside the limits
        return primitive("quotient", a, primitive("maximum", b, 1))
    return where(b == -1, -a, primitive("quotient", a, where((b == 0) | (b == -1), 1, b)))


def _halves(x: Value) -> tuple[Value, Value]:
    """Two float64 of 26 bits each that add up to `x` (Veltkamp)."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def _float_fmod(a: Value, b: Value) -> Value:
    if b.op == "constant" and abs(b.value) >= 1 and abs(math.frexp(b.value)[0]) == 0.5:
        return copysign(a - trunc(a / b) * b, a)  # a power of two divides exactly
    x, y = (abs(cast(value, FLOAT64)) for value in (a, b))
    whole = real("floor", x / y)
    forbid(
        (whole > LARGEST_QUOTIENT) & (x < math.inf) & (y > 0),
        f"the quotient in %, // or fmod is beyond {LARGEST_QUOTIENT:.1e}; use smaller numbers",
    )
    high, low = _halves(whole)
    if a.own_dtype == FLOAT32:
        left = x - high * y - low * y
    else:  # the product and its rounding error (Dekker 1971)
        (upper, lower), product = _halves(y), whole * y
        left = x - product - (high * upper - product + high * lower + low * upper + low * lower)
    left = where(whole == 0, x, where(left < 0, left + y, left))  # x / y may have rounded up
    return copysign(cast(left, a.own_dtype), a)


def fmod(a: Value, b: Value) -> Value:
    """The remainder with the sign of `a`."""
    if a.own_dtype.is_floating_point:
        return _float_fmod(a, b)
    left, most = a - quotient(a, b) * b, max(map(abs, b.limits)) - 1
    return cast(within(left, -most if a.limits[0] < 0 else 0, most), left.own_dtype)


def _overshoots(left: Value, b: Value) -> Value:
    """Whether a quotient that was rounded toward zero, and leaves `left`, is above the true one."""
    return (left != 0) & ((left < 0) != (b < 0))


def remainder(a: Value, b: Value) -> Value:
    """The remainder with the sign of `b`."""
    left = fmod(a, b)
    result = where(_overshoots(left, b), left + b, left)
    if a.own_dtype.is_floating_point:
        return result
    low, high = b.limits
    return cast(within(result, min(low + 1, 0), max(high - 1, 0)), result.own_dtype)


def floor_divide(a: Value, b: Value) -> Value:
    """`a / b`, rounded down."""
    if not a.own_dtype.is_floating_point:
        whole = quotient(a, b)
        if a.limits[0] >= 0 and b.limits[0] >= 0:
            return whole
        return where(_overshoots(a - whole * b, b), whole - 1, whole)
    left = fmod(a, b)
    whole = (a - left) / b
    whole = where(_overshoots(left, b), whole - 1, whole)
    below = real("floor", whole)
    return where(b == 0, a / b, copysign(where(whole - below > 0.5, below + 1, below), a / b))
