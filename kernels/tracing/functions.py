"""Torch's floating-point functions, from the primitives. Arguments share one floating type."""

import functools
import math
from collections.abc import Callable

from ..dtypes import FLOAT32, FLOAT64
from .checks import forbid, is_recording
from .elementary import FORMATS, LARGEST_ANGLE
from .symbol import Value, cast, primitive, real, where, with_origin


def in_float64(rule: Callable[..., Value]) -> Callable[..., Value]:
    """`rule`, computed in float64, so that results such as 10 ** 3 and log2(8) are exact."""

    @functools.wraps(rule)
    def widened(*values: Value) -> Value:
        return cast(rule(*(cast(value, FLOAT64) for value in values)), values[0].own_dtype)

    return widened


def copysign(size: Value, sign: Value) -> Value:
    """`size` with the sign bit of `sign`."""
    size = real("abs", size)
    return where(sign.view(FORMATS[sign.own_dtype].integer) < 0, -size, size)


def trunc(x: Value) -> Value:
    """`x` rounded toward zero."""
    return copysign(real("floor", abs(x)), x)


def sin_or_cos(op: str, x: Value) -> Value:
    """The primitive `op`, `sin` or `cos`. In a user's code, too large an angle stops the run."""
    if is_recording():
        size = abs(x)
        forbid(
            (size > LARGEST_ANGLE) & (size < math.inf),
            f"an angle is beyond {LARGEST_ANGLE:g}; keep it small with % (2 * math.pi)",
        )
    return real(op, x)


def exp(x: Value) -> Value:
    """`exp(x)`. In a user's code it has the denormal results that the primitive flushes."""
    if not is_recording():
        return real("exp", x)
    low, high = FORMATS[x.own_dtype].exp_domain
    tiny, one = (x < low + 1) & (x > -1.2 * high), cast(1.0, x.own_dtype)
    return real("exp", where(tiny, x + 64, x)) * where(tiny, math.exp(-64), one)


def _half_exp(size: Value) -> Value:
    """`exp(size) / 2`, which is finite a little longer than `exp(size)`."""
    root = real("exp", size / 2)
    return root / 2 * root


def sinh(x: Value) -> Value:
    near = (real("expm1", x) - real("expm1", -x)) / 2
    return where(abs(x) < 80, near, copysign(_half_exp(abs(x)), x))


def cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return with_origin(half + real("div", 0.25, half), "cosh", x)


def log(x: Value) -> Value:
    """`log(x)`. That of a `cosh`, which is a common loss, is right where the `cosh` overflows."""
    if x.origin and x.origin[0] == "cosh":
        size = abs(x.origin[1][0])
        return where(size < 80, real("log", x), size - math.log(2))
    return real("log", x)


def tanh(x: Value) -> Value:
    change = real("expm1", -2 * abs(x))
    return with_origin(copysign(change / (change + 2), x), "tanh", x)


def log1p(x: Value) -> Value:
    rounded = 1.0 + x  # Kahan's correction undoes this rounding
    corrected = real("log", rounded) * (x / (rounded - 1))
    return with_origin(where((rounded == 1) | (x == math.inf), x, corrected), "log1p", x)


def logaddexp(a: Value, b: Value) -> Value:
    gap = where(a == b, 0.0, abs(a - b))  # they may be infinite
    return primitive("maximum", a, b) + log1p(exp(-gap))


def asinh(x: Value) -> Value:
    size = abs(x)
    near = log1p(size + size * size / (1 + real("sqrt", 1 + size * size)))
    far = real("log", size) + math.log(2)
    return with_origin(copysign(where(size < 1e9, near, far), x), "asinh", x)


def hypot(a: Value, b: Value) -> Value:
    a, b = abs(a), abs(b)
    if a.own_dtype == FLOAT32:
        length = in_float64(lambda a, b: real("sqrt", a * a + b * b))(a, b)
    else:  # scaled by a power of two, or the squares might overflow
        large, one = primitive("maximum", a, b), cast(1.0, a.own_dtype)
        unit = where(large > 1e150, 2.0**600, where(large < 1e-150, 2.0**-600, one))
        length = real("sqrt", (a / unit) ** 2 + (b / unit) ** 2) * unit
    return where((a == math.inf) | (b == math.inf), math.inf, length)


def sqrt_one_minus_square(x: Value) -> Value:
    """`sqrt(1 - x * x)`."""
    return real("sqrt", (1 - x) * (1 + x))


def lerp(start: Value, end: Value, weight: Value) -> Value:
    span = end - start
    return where(abs(weight) < 0.5, start + weight * span, end - span * (1 - weight))


def softplus(x: Value, beta: Value, threshold: Value) -> Value:
    scaled = x * beta
    soft = primitive("maximum", scaled, 0) + log1p(exp(-abs(scaled)))
    return where(scaled > threshold, x, soft / beta)
