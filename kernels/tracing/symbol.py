"""A stand-in for a tensor that records what is done to it.

Every torch operation is reduced at once to a few primitives with explicit types, so a printer
only has to know those:

    add sub mul div quotient neg abs sqrt floor round fma minimum maximum
    lt le eq ne and or xor not shl shr where cast bitcast

and the functions in `elementary.EXPANSIONS`, which it may print natively or have expanded.
"""

import functools
import itertools
import math
import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

Value = Any
"""A tensor, a `Symbol` or a Python number: one value for each environment or sample."""

PROMOTION = (torch.bool, torch.int32, torch.int64, torch.float32, torch.float64)
COMPARISONS = ("lt", "le", "eq", "ne")
BITWISE = ("and", "or", "xor", "not")


class TraceError(Exception):
    """A function did something that cannot be compiled. The text says what to write instead."""


class Symbol:
    """The result of primitive `op` on `args`. Inputs and constants keep theirs in `value`."""

    _serials = itertools.count()

    def __init__(
        self, op: str, args: tuple["Symbol", ...], dtype: torch.dtype, value: Any = None
    ) -> None:
        self.op, self.args, self.dtype, self.value = op, args, dtype, value
        self.serial = next(self._serials)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Value:
        return _call(function.__name__, *args, **(kwargs or {}))

    def __getattr__(self, name: str) -> Callable[..., Value]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("shape", "size", "device"):
            raise TraceError(
                f"`.{name}` is not known here; write a plain number for a constant, "
                "and rng.uniform() or rng.normal() for noise"
            )
        if name == "where":  # the method's argument order differs from the function's
            return lambda condition, other: where(condition, self, other)
        return functools.partial(_call, name, self)

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "Python's if, while, and, or, not, min and max cannot take a tensor; "
            "write torch.where(condition, a, b), &, |, ~, torch.minimum or torch.clamp"
        )

    def __float__(self) -> NoReturn:
        raise TraceError(
            "a tensor cannot become a Python number; write torch.sin(x) for math.sin(x), "
            "x.float() for float(x), and torch.tensor([...])[action] for a table"
        )

    __int__ = __index__ = __float__

    def __getitem__(self, _key: Any = None) -> NoReturn:
        raise TraceError(
            "each tensor is one number for each environment and cannot be indexed or packed; "
            "keep separate values in a tuple"
        )

    __len__ = __getitem__

    def __setitem__(self, _key: Any, _value: Any) -> NoReturn:
        raise TraceError("a tensor cannot be assigned into; write x = torch.where(mask, new, x)")

    def __hash__(self) -> NoReturn:
        raise TraceError("a tensor cannot be a key; write torch.tensor([...])[action] for a table")

    def __array_ufunc__(self, ufunc: Any, _method: str, *args: Any, **_kwargs: Any) -> Value:
        name = "eq" if ufunc is np.equal else ufunc.__name__
        return _call(name, *args)  # reached by `numpy_scalar * symbol` too

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Value:
        return _call(function.__name__, *args, **kwargs)


def plain(value: Any) -> Any:
    """A tensor or array of one element as a Python number."""
    single = (
        isinstance(value, torch.Tensor | np.generic | np.ndarray) and math.prod(value.shape) == 1
    )
    return value.item() if single else value


def constant(value: Any, dtype: torch.dtype) -> Symbol:
    """A literal, rounded or wrapped into `dtype` as torch would."""
    value = plain(value)
    if dtype == torch.bool:
        value = bool(value)
    elif dtype == torch.float32:
        with np.errstate(over="ignore"):
            value = float(np.float32(value))
    elif dtype == torch.float64:
        value = float(value)
    else:
        half = 1 << (torch.iinfo(dtype).bits - 1)
        value = (int(value) + half) % (2 * half) - half
    return Symbol("constant", (), dtype, value)


def dtype_of(value: Value) -> torch.dtype:
    """The type of a symbol, or the narrowest one for a literal."""
    if isinstance(value, Symbol):
        return value.dtype
    value = plain(value)
    if isinstance(value, bool):
        return torch.bool
    if isinstance(value, numbers.Integral):
        return torch.int32
    if isinstance(value, numbers.Real):
        return torch.float32
    raise TraceError(
        f"expected one number for each environment, got a {type(value).__name__}; "
        "keep separate values in a tuple"
    )


def cast(value: Value, dtype: torch.dtype) -> Value:
    """`value` as a symbol of `dtype`."""
    if dtype not in PROMOTION:
        raise TraceError(f"{dtype} is not supported; use float32, int32, int64 or bool")
    dtype_of(value)
    if not isinstance(value, Symbol):
        return constant(value, dtype)
    if value.dtype == dtype:
        return value
    if dtype == torch.bool:
        return primitive("ne", value, 0)
    return Symbol("cast", (value,), dtype)


def _common(values: tuple[Value, ...], least: torch.dtype = torch.bool) -> tuple[Symbol, ...]:
    dtype = max(least, *map(dtype_of, values), key=PROMOTION.index)
    return tuple(cast(value, dtype) for value in values)


def primitive(op: str, *values: Value) -> Value:
    """An operation on any type; arithmetic takes booleans as integers."""
    args = _common(values, torch.bool if op in BITWISE else torch.int32)
    if op in (*BITWISE, "shl", "shr") and args[0].dtype.is_floating_point:
        raise TraceError("&, |, ^ and ~ need conditions; put each comparison in parentheses")
    return Symbol(op, args, torch.bool if op in COMPARISONS else args[0].dtype)


def real(op: str, *values: Value) -> Value:
    """An operation whose arguments and result are floating point."""
    args = _common(values, torch.float32)
    return Symbol(op, args, args[0].dtype)


def where(condition: Value, chosen: Value, other: Value) -> Value:
    """`chosen` where `condition` holds, else `other`."""
    args = _common((chosen, other))
    return Symbol("where", (cast(condition, torch.bool), *args), args[0].dtype)


def _call(name: str, *args: Any, **kwargs: Any) -> Value:
    from .operations import find  # operations are written in terms of this module

    rule = find(name)
    try:
        return rule(*args, **kwargs)
    except TypeError:
        if not kwargs:
            raise
        raise TraceError(f"`{name}` does not take {', '.join(kwargs)} here; write it out") from None


def _operator(name: str, reflected: bool = False) -> Callable[..., Value]:
    return lambda *args: _call(name, *(args[::-1] if reflected else args))


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul".split():
    setattr(Symbol, f"__{_name}__", _operator(_name))
    setattr(Symbol, f"__r{_name}__", _operator(_name, reflected=True))
for _name in "lt le gt ge eq ne neg pos abs invert round floor ceil trunc".split():
    setattr(Symbol, f"__{_name}__", _operator(_name))
