"""Elementary functions in branch-free primitives, good to a few float32 ulps.

Library calls would keep a CPU loop from vectorizing, and Triton's interpreter has none. Each
function reduces its argument to a short interval and sums a Taylor series there.
"""

import math
from collections.abc import Callable, Sequence

import torch

from .symbol import Value, cast, real, where

# pi/2 and log 2, each split so that a whole multiple of the first part is exact.
HALF_PI = (1.5707963705062866, math.pi / 2 - 1.5707963705062866 + 6.123233995736766e-17)
LOG_TWO = (0.693359375, math.log(2) - 0.693359375)
SMALLEST_NORMAL = 2.0**-126


def _series(x: Value, coefficients: Sequence[float]) -> Value:
    total: Value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = real("fma", total, x, coefficient)
    return total


def _reduce(x: Value, period: tuple[float, float]) -> tuple[Value, Value]:
    """The nearest whole number of periods in `x`, and what is left."""
    count = real("round", x * (1 / sum(period)))
    return count, real("fma", count, -period[1], real("fma", count, -period[0], x))


def _sine(x: Value, quarter_turns: int) -> Value:
    count, angle = _reduce(cast(x, torch.float64), HALF_PI)  # float64 keeps large angles exact
    quadrant = (count - 4 * real("floor", count * 0.25)).int() + quarter_turns
    angle = angle.float()
    square = angle * angle
    odd = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 5)]
    sine = real("fma", angle * square, _series(square, odd), angle)
    cosine = _series(square, [(-1) ** n / math.factorial(2 * n) for n in range(6)])
    value = where((quadrant & 1) == 0, sine, cosine)
    return where((quadrant & 2) == 0, value, -value)


def _small_expm1(x: Value) -> Value:
    return real("fma", x * x, _series(x, [1 / math.factorial(n) for n in range(2, 8)]), x)


def _two_to(power: Value) -> Value:
    return ((power + 127) << 23).view(torch.float32)


def _exp(x: Value) -> Value:
    count, rest = _reduce(x.clamp(-87.5, 89.0), LOG_TWO)
    power = where(x == x, count, 0.0).int()
    value = (1 + _small_expm1(rest)) * _two_to(power >> 1) * _two_to(power - (power >> 1))
    return where(x < math.log(SMALLEST_NORMAL), 0.0, value)


def _expm1(x: Value) -> Value:
    return where(abs(x) < 0.35, _small_expm1(x), _exp(x) - 1)


def _log(x: Value) -> Value:
    tiny = x < SMALLEST_NORMAL
    bits = where(tiny, x * 2.0**24, x).view(torch.int32)
    power = (bits - 0x3F3504F3) >> 23  # leaves a mantissa between sqrt(1/2) and sqrt(2)
    mantissa = (bits - (power << 23)).view(torch.float32)
    ratio = (mantissa - 1) / (mantissa + 1)
    rest = ratio * _series(ratio * ratio, [2 / (2 * n + 1) for n in range(5)])
    value = real("fma", where(tiny, power - 24, power), math.log(2), rest)
    return where(x > 0, where(x < math.inf, value, x), where(x == 0, -math.inf, math.nan))


def _atan2(y: Value, x: Value) -> Value:
    small, large = torch.minimum(abs(x), abs(y)), torch.maximum(abs(x), abs(y))
    upper = small > math.tan(math.pi / 8) * large
    ratio = where(upper, small - large, small) / where(upper, small + large, large)
    ratio = where(large == 0, 0.0, where(small == math.inf, 0.0, ratio))
    upper = upper | (small == math.inf)
    angle = ratio * _series(ratio * ratio, [(-1) ** n / (2 * n + 1) for n in range(9)])
    angle = where(upper, angle + math.pi / 4, angle)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return torch.copysign(where(x.view(torch.int32) < 0, math.pi - angle, angle), y)


EXPANSIONS: dict[str, Callable[..., Value]] = {
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "atan2": _atan2,
}
