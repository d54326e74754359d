"""Making numbers, their methods, and the module `math`."""

import math
import statistics
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import MODELS, OVERLOADS, PURE, Model, overload
from fastdqn.envs.compiled.compiler.types import NUMBERS
from fastdqn.envs.compiled.library.intrinsics import (
    as_index,
    c_function,
    cast,
    give_up,
    has_method,
    is_constant,
    is_number,
    unsupported,
)

PURE.update(NUMBERS, filter(callable, vars(math).values()), (abs, round, divmod, pow, min, max))
PURE.update((np.dtype, np.iinfo, np.finfo, np.issubdtype, np.promote_types, np.can_cast))


class Scalar(Model):
    """The methods of every number. Those that only numpy's have are lent to Python's too."""

    shape, ndim, size = (), 0, 1

    @property
    def dtype(self) -> Any:
        return np.dtype(type(self))

    def item(self: Any) -> Any:
        if isinstance(self, bool | np.bool_):
            return bool(self)
        return float(self) if isinstance(self, float | np.floating) else int(self)

    tolist = item

    def astype(self: Any, dtype: Any) -> Any:
        return cast(np.asarray(self)[()], np.dtype(dtype).type)

    def copy(self) -> Any:
        return self

    def is_integer(self: Any) -> bool:
        return math.isfinite(self) and self == math.floor(self)

    def bit_length(self: Any) -> int:
        rest, bits = abs(int(self)), 0
        while rest:
            rest, bits = rest >> 1, bits + 1
        return bits

    def bit_count(self: Any) -> int:
        rest, bits = abs(int(self)), 0
        while rest:
            rest, bits = rest & (rest - 1), bits + 1
        return bits


MODELS["number"] = Scalar


def _maker(cls: Any) -> Any:
    def make(value: Any = 0) -> Any:
        if cls is bool:
            return not not value  # noqa: SIM208
        if is_number(value):
            return cast(value, cls)
        if issubclass(cls, np.generic):
            converted = np.asarray(value, cls)
            return converted if converted.ndim else converted[()]
        if cls is float and has_method(value, "__float__"):
            return value.__float__()
        return cls(value.__int__()) if has_method(value, "__int__") else cast(value, cls)

    return make


OVERLOADS.update({cls: _maker(cls) for cls in NUMBERS})


@overload("whole power")
def whole_power(base: Any, exponent: Any) -> Any:
    if exponent < 0:
        if isinstance(base * exponent, np.generic):
            raise ValueError("numpy's integers have no negative powers")
        return float(base) ** exponent
    if is_constant(exponent) and exponent == 2:
        return base * base
    kind = type(base * 0 + exponent * 0)
    result, square, rest = kind(1), kind(base), int(exponent)
    while rest:
        if rest & 1:
            result *= square
        if rest := rest >> 1:
            square *= square
    return result


@overload(abs)
def absolute(x: Any) -> Any:
    if not is_number(x):
        return x.__abs__()
    if isinstance(x, float | np.floating):
        return c_function("fabs", (x,))
    return x if isinstance(x, np.bool_) else -x if x < 0 else +x


@overload(divmod)
def quotient_and_rest(a: Any, b: Any) -> Any:
    return a // b, a % b


@overload(pow)
def power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    if exp < 0:
        give_up("pow with a modulus is compiled only for exponents from 0")
    result, square = 1 % mod, base % mod
    while exp:
        result, square, exp = (
            result * square % mod if exp & 1 else result,
            square**2 % mod,
            exp >> 1,
        )
    return result


@overload(round)
def rounded(x: Any, ndigits: Any = None) -> Any:
    if isinstance(x, np.generic) and ndigits is not None:
        return np.round(x, ndigits)
    if not isinstance(x, float | np.floating):
        return int(x) if ndigits is None or ndigits >= 0 else int(rounded(float(x), ndigits))
    if ndigits is None:
        return int(c_function("rint", (x,)))
    scale = 10.0 ** abs(as_index(ndigits))
    scaled = x * scale if ndigits >= 0 else x / scale
    if not abs(scaled) < 2**52:
        return x
    whole = c_function("rint", (scaled,))
    if abs(scaled - whole) == 0.5 and ndigits >= 0:  # the product was rounded, so it may be no tie
        error = c_function("fma", (x, scale, -scaled))
        whole = whole if error == 0 else scaled + math.copysign(0.5, error)
    return whole / scale if ndigits >= 0 else whole * scale


def _from_c(name: str) -> Any:
    def function(*args: Any) -> float:
        given = tuple(float(one) for one in args)
        result = c_function(name, given)
        if not math.isfinite(result) and all(math.isfinite(one) for one in given):
            if name in ("exp", "expm1", "exp2", "sinh", "cosh", "pow") and result == result:
                raise OverflowError("math range error")
            raise ValueError("math domain error")
        return result

    return function


_IN_C = """sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp exp2 expm1 log2
    log10 log1p sqrt cbrt pow fabs fmod copysign erf erfc lgamma"""
OVERLOADS.update({getattr(math, name): _from_c(name) for name in _IN_C.split()})
OVERLOADS[math.gamma], _log = _from_c("tgamma"), _from_c("log")


@overload(math.log)
def log(x: Any, base: Any = None) -> float:
    return _log(x) if base is None else _log(x) / _log(base)


def _to_whole(name: str) -> Any:
    def function(x: Any) -> int:
        return int(x) if isinstance(x, int | np.integer) else int(c_function(name, (float(x),)))

    return function


OVERLOADS.update({getattr(math, name): _to_whole(name) for name in ("floor", "ceil", "trunc")})
OVERLOADS.update(
    {
        math.isnan: lambda x: float(x) != float(x),
        math.isinf: lambda x: abs(float(x)) == math.inf,
        math.isfinite: lambda x: abs(float(x)) < math.inf,
        math.radians: lambda x: float(x) * (math.pi / 180),
        math.degrees: lambda x: float(x) * (180 / math.pi),
        math.dist: lambda p, q: _length([float(a) - float(b) for a, b in zip(p, q, strict=True)]),
        math.lcm: lambda a, b: abs(a * b) // (gcd(a, b) or 1),
    }
)


def _length(sides: Any) -> float:
    return math.sqrt(sum(side * side for side in sides))


@overload(math.hypot)
def hypot(*sides: Any) -> float:
    given = tuple(float(side) for side in sides)
    return c_function("hypot", given) if len(given) == 2 else _length(given)


@overload(math.prod)
def product(factors: Any, *, start: Any = 1) -> Any:
    for factor in factors:
        start = start * factor
    return start


@overload(math.gcd)
def gcd(a: Any, b: Any) -> int:
    a, b = as_index(a), as_index(b)
    while b:
        a, b = b, a % b
    return abs(a)


def _natural(number: Any) -> int:
    if number < 0:
        raise ValueError("the number is negative")
    return as_index(number)


@overload(math.factorial)
def factorial(n: Any) -> int:
    return product(range(1, _natural(n) + 1))


@overload(math.comb)
def combinations(n: Any, k: Any) -> int:
    count = int(_natural(k) <= _natural(n))
    for taken in range(min(k, n - k)):
        count = count * (int(n) - taken) // (taken + 1)
    return count


@overload(math.isqrt)
def whole_root(n: Any) -> int:
    root = int(math.sqrt(_natural(n)))
    return root - 1 if root * root > n else root


@overload(math.fsum)
def exact_sum(numbers: Any) -> float:
    """Neumaier's sum, which is as if in twice the precision."""
    total = lost = 0.0
    for x in map(float, numbers):
        larger, smaller = (total, x) if abs(total) >= abs(x) else (x, total)
        lost, total = lost + (larger - (total + x) + smaller), total + x
    return total + lost if math.isfinite(total) else total


@overload(statistics.mean)
def mean(data: Any) -> Any:
    if not (items := list(data)):
        raise statistics.StatisticsError("there are no numbers")
    if isinstance(total := sum(items), np.integer | np.float32):
        unsupported("statistics.mean of numpy's numbers is not supported; use np.mean")
    if isinstance(total, int):
        return total / len(items) if total % len(items) else total // len(items)
    return type(total)(exact_sum(items) / len(items))


@overload(math.isclose)
def is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    a, b = float(a), float(b)
    near = abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return a == b or (near and math.isfinite(a - b))
