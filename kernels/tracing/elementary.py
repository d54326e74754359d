"""Elementary functions in branch-free primitives, good to a few ulps of float32 or float64.

Library calls would keep a CPU loop from vectorizing, and Triton's interpreter has none. Each
function reduces its argument to a short interval and sums a Taylor series there.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from ..lazy_torch import torch
from .symbol import Value, cast, real, where

LARGEST_ANGLE = 1e9
"""Up to here, the whole turns in an angle are taken off exactly."""


class Format(NamedTuple):
    """A floating type, and what its precision asks for.

    Constants are split into parts, so that a whole multiple of any part but the last is exact.
    """

    integer: DType  # the integer type of the same size
    mantissa_bits: int
    bias: int
    root_half: int  # the bits of sqrt(1/2)
    half_pi: tuple[float, ...]
    log_two: tuple[float, ...]
    exp_domain: tuple[float, float]
    terms: dict[str, int]

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)


FORMATS = {
    FLOAT32: Format(
        integer=INT32,
        mantissa_bits=23,
        bias=127,
        root_half=0x3F3504F3,
        half_pi=(1.5707963705062866, math.pi / 2 - 1.5707963705062866 + 6.123233995736766e-17),
        log_two=(0.693359375, math.log(2) - 0.693359375),
        exp_domain=(-87.5, 89.0),
        terms={"sin": 5, "exp": 8, "log": 5, "atan": 9},
    ),
    FLOAT64: Format(
        integer=INT64,
        mantissa_bits=52,
        bias=1023,
        root_half=0x3FE6A09E667F3BCD,
        half_pi=(
            1.570796012878418,
            3.139164164167596e-07,
            6.223371969669989e-14,
            2.0222662487959506e-21,
        ),
        log_two=(0.6931471803691238, 1.9082149292705877e-10),
        exp_domain=(-708.5, 710.0),
        terms={"sin": 9, "exp": 15, "log": 11, "atan": 21},
    ),
}


def _series(x: Value, coefficients: Sequence[float]) -> Value:
    total: Value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = real("fma", total, x, coefficient)
    return total


def _reduce(x: Value, period: tuple[float, ...]) -> tuple[Value, Value]:
    """The nearest whole number of periods in `x`, and what is left."""
    count = real("round", x * (1 / sum(period)))
    for part in period:
        x = real("fma", count, -part, x)
    return count, x


def _sine(x: Value, quarter_turns: int) -> Value:
    form = FORMATS[x.own_dtype]
    count, angle = _reduce(cast(x, FLOAT64), form.half_pi)  # float64 keeps large angles exact
    quadrant = cast(count - 4 * real("floor", count * 0.25), INT32) + quarter_turns
    angle, terms = cast(angle, x.own_dtype), form.terms["sin"]
    square = angle * angle
    odd = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, terms)]
    sine = real("fma", angle * square, _series(square, odd), angle)
    cosine = _series(square, [(-1) ** n / math.factorial(2 * n) for n in range(terms + 1)])
    value = where((quadrant & 1) == 0, sine, cosine)
    return where((quadrant & 2) == 0, value, -value)


def _small_expm1(x: Value) -> Value:
    coefficients = [1 / math.factorial(n) for n in range(2, FORMATS[x.own_dtype].terms["exp"])]
    return real("fma", x * x, _series(x, coefficients), x)


def _exp(x: Value) -> Value:
    """`exp(x)`. Denormal results, which are slow on many CPUs, are zero."""
    form = FORMATS[x.own_dtype]

    def two_to(power: Value) -> Value:
        return ((power + form.bias) << form.mantissa_bits).view(x.own_dtype)

    count, rest = _reduce(x.clamp(*form.exp_domain), form.log_two)
    power = cast(cast(where(x == x, count, 0.0), INT32), form.integer)
    value = (1 + _small_expm1(rest)) * two_to(power >> 1) * two_to(power - (power >> 1))
    return where(x < math.log(form.smallest_normal), 0.0, value)


def _expm1(x: Value) -> Value:
    return where(abs(x) < 0.35, _small_expm1(x), _exp(x) - 1)


def _log(x: Value) -> Value:
    form = FORMATS[x.own_dtype]
    tiny, lift = x < form.smallest_normal, form.mantissa_bits + 1
    bits = where(tiny, x * 2.0**lift, x).view(form.integer)
    power = (bits - form.root_half) >> form.mantissa_bits  # leaves from sqrt(1/2) to sqrt(2)
    mantissa = (bits - (power << form.mantissa_bits)).view(x.own_dtype)
    ratio = (mantissa - 1) / (mantissa + 1)
    rest = ratio * _series(ratio * ratio, [2 / (2 * n + 1) for n in range(form.terms["log"])])
    value = real("fma", where(tiny, power - lift, power), math.log(2), rest)
    return where(x > 0, where(x < math.inf, value, x), where(x == 0, -math.inf, math.nan))


def _atan2(y: Value, x: Value) -> Value:
    form = FORMATS[x.own_dtype]
    small, large = torch.minimum(abs(x), abs(y)), torch.maximum(abs(x), abs(y))
    shrink = where(large > 2.0 ** (form.bias - 1), 0.25, 1.0)  # their sum must not overflow
    small, large = small * shrink, large * shrink
    upper = small > math.tan(math.pi / 8) * large
    ratio = where(upper, small - large, small) / where(upper, small + large, large)
    ratio = where(large == 0, 0.0, where(small == math.inf, 0.0, ratio))
    upper = upper | (small == math.inf)
    coefficients = [(-1) ** n / (2 * n + 1) for n in range(form.terms["atan"])]
    angle = ratio * _series(ratio * ratio, coefficients)
    angle = where(upper, angle + math.pi / 4, angle)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return torch.copysign(where(x.view(form.integer) < 0, math.pi - angle, angle), y)


EXPANSIONS: dict[str, Callable[..., Value]] = {
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "atan2": _atan2,
}
