"""The torch operations that a formula may use, each reduced to the primitives of `symbol`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from .symbol import Symbol, TraceError, Value, cast, dtype_of, plain, primitive, real, where

LARGEST_UNROLLED_POWER = 16


def _integers(*values: Value) -> bool:
    return not any(dtype_of(value).is_floating_point for value in values)


def _rounding(rule: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: x if _integers(x) else rule(x)


def _logical(op: str) -> Callable[..., Value]:
    return lambda *values: primitive(op, *(cast(value, torch.bool) for value in values))


def _arithmetic(op: str, logical: str) -> Callable[[Value, Value], Value]:
    """Torch keeps the result a condition if both arguments are."""
    return lambda a, b: primitive(logical if dtype_of(a) == dtype_of(b) == torch.bool else op, a, b)


def _clamp(x: Value, min: Value = None, max: Value = None) -> Value:
    x = x if min is None else primitive("maximum", x, min)
    return x if max is None else primitive("minimum", x, max)


def _extreme(op: str) -> Callable[..., Value]:
    def pairwise(x: Value, other: Value = None, **reduction: Any) -> Value:
        if reduction or other is None or isinstance(other, int):
            raise TraceError(f"reductions mix environments; write torch.{op}(a, b) or torch.clamp")
        return OPERATIONS[op](x, other)

    return pairwise


def _copysign(size: Value, sign: Value) -> Value:
    size = real("abs", size)
    return where(cast(sign, torch.float32).view(torch.int32) < 0, -size, size)


def _trunc(x: Value) -> Value:
    return _copysign(real("floor", abs(x)), x)


def _quotient(a: Value, b: Value) -> Value:
    """`a / b`, rounded toward zero. Integer division by 0 or -1 can trap, so it divides by 1."""
    if not _integers(a, b):
        return _trunc(real("div", a, b))
    if not isinstance(b, Symbol):
        return -a if b == -1 else primitive("quotient", a, b or 1)
    return where(b == -1, -a, primitive("quotient", a, where((b == 0) | (b == -1), 1, b)))


def _fmod(a: Value, b: Value) -> Value:
    if _integers(a, b):
        return a - _quotient(a, b) * b
    a, b = (cast(cast(x, torch.float32), torch.float64) for x in (a, b))  # exact far from zero
    whole = _trunc(a / b)
    return where(whole == 0, a, a - whole * b).float()


def _overshoots(left: Value, b: Value) -> Value:
    """Whether a quotient that was rounded toward zero, and leaves `left`, is above the true one."""
    return (left != 0) & ((left < 0) != (b < 0))


def _remainder(a: Value, b: Value) -> Value:
    left = _fmod(a, b)
    return where(_overshoots(left, b), left + b, left)


def _floor_divide(a: Value, b: Value) -> Value:
    left = _fmod(a, b)
    whole = _quotient(a, b) if _integers(a, b) else real("round", (a - left) / b)
    floor = where(_overshoots(left, b), whole - 1, whole)
    return floor if _integers(a, b) else where(b == 0, real("div", a, b), floor)


def _divide(a: Value, b: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return real("div", a, b)
    return {"floor": _floor_divide, "trunc": _quotient}[rounding_mode](a, b)


def _power(x: Value, exponent: Value) -> Value:
    if isinstance(exponent := plain(exponent), int | float):
        if exponent == 0.5:
            return real("sqrt", x)
        if float(exponent).is_integer() and abs(exponent) <= LARGEST_UNROLLED_POWER:
            product = math.prod([x] * (abs(int(exponent)) - 1), start=x if exponent else 1)
            product = cast(product, torch.float32) if isinstance(exponent, float) else product
            return real("div", 1, product) if exponent < 0 else product
    if _integers(x, exponent):
        raise TraceError(
            "this power of whole numbers is not supported; write 1 << n, or use floats"
        )
    x, exponent = cast(x, torch.float32), cast(exponent, torch.float32)
    size = where(abs(x) == 1, 1.0, real("exp", exponent * real("log", abs(x))))
    signed = where(real("floor", exponent / 2) * 2 == exponent, size, _copysign(size, x))
    rooted = where((x < 0) & (x > -math.inf), math.nan, size)
    return where(exponent == 0, 1.0, where(real("floor", exponent) == exponent, signed, rooted))


def _tanh(x: Value) -> Value:
    change = real("expm1", -2 * abs(x))
    return _copysign(change / (change + 2), x)


def _log1p(x: Value) -> Value:
    rounded = 1.0 + x  # Kahan's correction undoes this rounding
    return where((rounded == 1) | (x == math.inf), x, real("log", rounded) * (x / (rounded - 1)))


def _asinh(x: Value) -> Value:
    size = real("abs", x)
    near = _log1p(size + size * size / (1 + real("sqrt", 1 + size * size)))
    return _copysign(where(size < 1e9, near, real("log", size) + math.log(2)), x)


def _hypot(a: Value, b: Value) -> Value:
    a, b = real("abs", a), real("abs", b)
    small, large = primitive("minimum", a, b), primitive("maximum", a, b)
    ratio = where(small == large, 1.0, small / large)  # squares would overflow
    infinite = (a == math.inf) | (b == math.inf)
    return where(infinite, math.inf, large * real("sqrt", 1 + ratio * ratio))


def _nan_to_num(x: Value, nan: Value = 0.0, posinf: Value = None, neginf: Value = None) -> Value:
    most = torch.finfo(torch.float32).max
    x = where(x == math.inf, most if posinf is None else posinf, x)
    return where(x != x, nan, where(x == -math.inf, -most if neginf is None else neginf, x))


def _complement(x: Value) -> Value:
    return real("sqrt", (1 - x) * (1 + x))


def _lookup(table: torch.Tensor, index: Value) -> Value:
    """An index past either end takes the entry at that end."""
    indices = index if isinstance(index, tuple) else (index,)
    if table.dim() != len(indices):
        raise TraceError("a table needs an index for each of its axes, as in table[row, column]")
    if not indices:
        return table.item()
    if dtype_of(index := indices[0]) not in (torch.int32, torch.int64):
        raise TraceError("a table's index must be a whole number; write table[x.long()]")
    if isinstance(plain(index), int):
        return _lookup(table[index], indices[1:])
    index = where(index < 0, index + len(table), index)
    result, *entries = (_lookup(row, indices[1:]) for row in table)
    for position, entry in enumerate(entries, 1):
        result = where(index >= position, entry, result)
    return cast(result, dtype_of(result))


def _to(x: Value, dtype: Any = None) -> Value:
    if isinstance(dtype, str | torch.device):
        raise TraceError("the backend chooses the device; leave out `.to(device)`")
    return cast(x, dtype.dtype if isinstance(dtype, Symbol) else dtype)


def _filled(x: Value, fill_value: Value, dtype: torch.dtype | None = None) -> Value:
    return cast(fill_value, dtype or x.dtype)


def _view(x: Value, dtype: Any, *_shape: int) -> Value:
    if not isinstance(dtype, torch.dtype):
        raise TraceError("values have no shape to change; keep separate values in a tuple")
    return Symbol("bitcast", (x,), dtype)


partial = functools.partial
_DEFINITIONS: dict[str, Callable[..., Value]] = {
    "add": _arithmetic("add", "or"),
    "sub subtract": partial(primitive, "sub"),
    "rsub": lambda a, b: primitive("sub", b, a),
    "mul multiply": _arithmetic("mul", "and"),
    "div divide truediv true_divide": _divide,
    "rdiv rtruediv": lambda a, b: _divide(b, a),
    "floordiv floor_divide": _floor_divide,
    "mod remainder": _remainder,
    "fmod": _fmod,
    "pow power": _power,
    "neg negative": partial(primitive, "neg"),
    "pos positive clone detach": lambda x: x,
    "abs absolute": partial(primitive, "abs"),
    "sign sgn": lambda x: cast(x > 0, x.dtype) - cast(x < 0, x.dtype),
    "copysign": _copysign,
    "square": lambda x: x * x,
    "reciprocal": lambda x: real("div", 1, x),
    "sqrt": partial(real, "sqrt"),
    "rsqrt": lambda x: 1 / real("sqrt", x),
    "hypot": _hypot,
    "lerp": lambda a, b, weight: a + weight * (b - a),
    "floor": _rounding(partial(real, "floor")),
    "ceil": _rounding(lambda x: -real("floor", -x)),
    "round rint": _rounding(partial(real, "round")),
    "trunc fix": _rounding(_trunc),
    "frac": lambda x: x - _trunc(x),
    "minimum": _arithmetic("minimum", "and"),
    "maximum": _arithmetic("maximum", "or"),
    "min": _extreme("minimum"),
    "max": _extreme("maximum"),
    "clamp clip": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "relu": lambda x, inplace=False: _clamp(x, 0),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "getitem": _lookup,
    "lt less": partial(primitive, "lt"),
    "le less_equal": partial(primitive, "le"),
    "gt greater": lambda a, b: primitive("lt", b, a),
    "ge greater_equal": lambda a, b: primitive("le", b, a),
    "eq": partial(primitive, "eq"),
    "ne not_equal": partial(primitive, "ne"),
    "heaviside": lambda x, at_zero: where(x == 0, at_zero, cast(x > 0, dtype_of(x))),
    "nan_to_num": _nan_to_num,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "and bitwise_and": partial(primitive, "and"),
    "or bitwise_or": partial(primitive, "or"),
    "xor bitwise_xor": partial(primitive, "xor"),
    "invert bitwise_not": partial(primitive, "not"),
    "logical_and": _logical("and"),
    "logical_or": _logical("or"),
    "logical_xor": _logical("xor"),
    "logical_not": _logical("not"),
    "lshift": partial(primitive, "shl"),
    "rshift": partial(primitive, "shr"),
    "sin": partial(real, "sin"),
    "cos": partial(real, "cos"),
    "tan": lambda x: real("sin", x) / real("cos", x),
    "asin arcsin": lambda x: real("atan2", x, _complement(x)),
    "acos arccos": lambda x: real("atan2", _complement(x), x),
    "atan arctan": lambda x: real("atan2", x, 1),
    "atan2 arctan2": partial(real, "atan2"),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "exp": partial(real, "exp"),
    "exp2": lambda x: real("exp", x * math.log(2)),
    "expm1": partial(real, "expm1"),
    "log": partial(real, "log"),
    "log2": lambda x: real("log", x) / math.log(2),
    "log10": lambda x: real("log", x) / math.log(10),
    "log1p": _log1p,
    "sinh": lambda x: (real("expm1", x) - real("expm1", -x)) / 2,
    "cosh": lambda x: (real("exp", x) + real("exp", -x)) / 2,
    "tanh": _tanh,
    "asinh arcsinh": _asinh,
    "atanh arctanh": lambda x: (_log1p(x) - _log1p(-x)) / 2,
    "sigmoid": lambda x: 1 / (1 + real("exp", -x)),
    "softplus": lambda x: _clamp(x, 0) + _log1p(real("exp", -abs(x))),
    "zeros_like": partial(_filled, fill_value=0),
    "ones_like": partial(_filled, fill_value=1),
    "full_like": _filled,
    "to type type_as": _to,
    "float": partial(cast, dtype=torch.float32),
    "int": partial(cast, dtype=torch.int32),
    "long": partial(cast, dtype=torch.int64),
    "bool": partial(cast, dtype=torch.bool),
    "view": _view,
}
OPERATIONS = {name: rule for names, rule in _DEFINITIONS.items() for name in names.split()}

_ADVICE = {
    "stack cat concat concatenate unbind unsqueeze squeeze": "keep separate values in a tuple",
    "sum mean norm linalg_norm matmul dot any all": "write it out over a tuple, as in x*x + y*y",
    "rand_like randn_like randint_like normal bernoulli": "draw from rng.uniform() or rng.normal()",
    "item tolist numpy": "keep working on the tensor",
    "double half": "formulas are float32",
}


def find(name: str) -> Callable[..., Value]:
    """The rule for a torch function, tensor method or operator, by its name."""
    name = name.strip("_") if name.startswith("__") else name
    if name in OPERATIONS:
        return OPERATIONS[name]
    if name.endswith("_") and name[:-1] in OPERATIONS:
        raise TraceError(f"`{name}` works in place; write x = x.{name[:-1]}(...)")
    advice = next(
        (text for names, text in _ADVICE.items() if name in names.split()),
        "build it from arithmetic, comparisons, torch.where and the elementary functions",
    )
    raise TraceError(f"`{name}` is not a supported elementwise operation; {advice}")
