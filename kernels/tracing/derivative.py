"""The derivative of a traced value by one other, by the chain rule in forward mode.

At a kink it lies between the two one-sided derivatives, though not always where autograd puts it.
"""

from collections.abc import Callable

from ..lazy_torch import torch
from .symbol import Symbol, Value, ancestors, cast, real, where

Tangent = Symbol | None
"""A value's derivative. None stands for 0."""


def _times(tangent: Tangent, factor: Value) -> Value:
    if tangent is None:
        return None
    is_one = tangent.op == "constant" and tangent.value == 1
    return factor if is_one else tangent * factor


def _over(tangent: Tangent, divisor: Value) -> Value:
    """0 where `tangent` is, even at a pole. So `abs(x) ** 1.5` has the derivative 0 at 0."""
    return None if tangent is None else where(tangent == 0, 0.0, real("div", tangent, divisor))


def _sum(*tangents: Tangent) -> Value:
    terms: list[Value] = [tangent for tangent in tangents if tangent is not None]
    return sum(terms[1:], terms[0]) if terms else None


def _negated(tangent: Value) -> Value:
    return None if tangent is None else -tangent


def _chosen(condition: Value, tangent: Tangent, other: Tangent) -> Value:
    return where(condition, 0.0 if tangent is None else tangent, 0.0 if other is None else other)


def _extreme(first_wins: Value, a: Value, b: Value, da: Tangent, db: Tangent) -> Value:
    return where(a == b, _sum(da, db) * 0.5, _chosen(first_wins, da, db))


_RULES: dict[str, Callable[..., Tangent]] = {
    # Each takes the result, the arguments, and then their tangents.
    "add": lambda y, a, b, da, db: _sum(da, db),
    "sub": lambda y, a, b, da, db: _sum(da, _negated(db)),
    "mul": lambda y, a, b, da, db: _sum(_times(da, b), _times(db, a)),
    "div": lambda y, a, b, da, db: _over(_sum(da, _times(db, -y)), b),
    "fma": lambda y, a, b, c, da, db, dc: _sum(_times(da, b), _times(db, a), dc),
    "neg": lambda y, x, dx: -dx,
    "abs": lambda y, x, dx: _times(dx, torch.sign(x)),
    "sqrt": lambda y, x, dx: _over(dx, 2 * y),
    "minimum": lambda y, a, b, da, db: _extreme(a < b, a, b, da, db),
    "maximum": lambda y, a, b, da, db: _extreme(a > b, a, b, da, db),
    "where": lambda y, condition, a, b, _, da, db: _chosen(condition, da, db),
    "cast": lambda y, x, dx: dx,
    "sin": lambda y, x, dx: _times(dx, real("cos", x)),
    "cos": lambda y, x, dx: _times(dx, -real("sin", x)),
    "exp": lambda y, x, dx: _times(dx, y),
    "expm1": lambda y, x, dx: _times(dx, y + 1),
    "log": lambda y, x, dx: _over(dx, x),
    "atan2": lambda y, a, b, da, db: _over(_sum(_times(da, b), _times(db, -a)), a * a + b * b),
    "floor": lambda *_: None,
    "round": lambda *_: None,
    # And for a symbol's `origin`, where the primitives would lose precision or have a false kink.
    "detach": lambda *_: None,
    "log1p": lambda y, x, dx: _over(dx, 1 + x),
    "tanh": lambda y, x, dx: _times(dx, 1 - y * y),
    "asinh": lambda y, x, dx: _over(dx, torch.hypot(x, torch.ones_like(x))),
    "cosh": lambda y, x, dx: _times(dx, torch.sinh(x)),
}


def derivative(result: Symbol, variable: Symbol) -> Tangent:
    """d `result` / d `variable`, or None if no change of `variable` changes `result` smoothly."""
    tangents: dict[int, Symbol] = {variable.serial: cast(1.0, variable.own_dtype)}
    for symbol in ancestors([result]):
        op, args = symbol.origin or (symbol.op, symbol.args)
        given = [tangents.get(arg.serial) for arg in args]
        varies = symbol.own_dtype.is_floating_point and any(each is not None for each in given)
        if varies and (tangent := _RULES[op](symbol, *args, *given)) is not None:
            tangents[symbol.serial] = cast(tangent, symbol.own_dtype)
    return tangents.get(result.serial)
