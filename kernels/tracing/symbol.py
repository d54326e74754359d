"""A stand-in for a tensor that records what is done to it.

Every torch operation is reduced at once to a few primitives with explicit types, so a printer
only has to know those:

    add sub mul div quotient neg abs sqrt floor round fma minimum maximum
    lt le eq ne and or xor not shl shr where cast bitcast

and the functions in `elementary.EXPANSIONS`, which it may print natively or have expanded. The
module `vectors` adds four that stand for loops, and `tables` one that reads memory.

Types are promoted as in torch. Whole numbers that are known to fit are computed in int32, under
a `cast` that the next operation takes off again; so printers never see 8 or 16 bits.
"""

import ctypes
import functools
import itertools
import math
import numbers
import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from ..dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, SHORT, TYPES, DType, promote
from ..lazy_torch import Tensor, torch
from . import ranges
from .registry import OPERATIONS, SHAPED, why_unsupported

Value = Any
"""A tensor, a `Symbol` or a Python number: one value for each environment or sample."""

COMPARISONS = ("lt", "le", "eq", "ne")
BITWISE = ("and", "or", "xor", "not")
FOLDS = {"total": "add", "largest": "maximum"}
"""The primitives that make one value of a vector, and what each combines its entries with."""
_FROM_NUMPY = {"min": "amin", "max": "amax", "norm": "linalg_norm"}
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


class TraceError(Exception):
    """A function did something that cannot be compiled. The text says what to write instead."""


class Traced:
    """What passes for a tensor: a `Symbol`, or an array of them."""

    own_dtype: DType

    @property
    def dtype(self) -> "torch.dtype":
        """The same type as a user's code expects it."""
        return self.own_dtype.in_torch

    @staticmethod
    def _traced_call(name: str, /, *args: Any, **kwargs: Any) -> Value:
        """What `lazy_torch` calls in place of torch's function `name`."""
        return _call(name, *args, **kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Value:
        name = "where_self" if function is torch.Tensor.where else function.__name__
        return _call(name, *args, **(kwargs or {}))

    def __getattr__(self, name: str) -> Callable[..., Value]:
        if name in OPERATIONS:
            return functools.partial(_call, "where_self" if name == "where" else name, self)
        if name.startswith("_") or not hasattr(torch.Tensor, name):
            raise AttributeError(f"a tensor has no attribute {name!r}")
        if name == "size" or not callable(getattr(torch.Tensor, name)):
            raise TraceError(
                f"`.{name}` is not known here; write a plain number for a constant, "
                "and rng.uniform() or rng.normal() for noise"
            )
        return functools.partial(_call, name, self)

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "Python's if, while, and, or, not, min and max cannot take a tensor; "
            "write torch.where(condition, a, b), &, |, ~, torch.minimum or torch.clamp; "
            "max(values) is torch.stack(values).amax(0), and min(values) is .amin(0)"
        )

    def __float__(self) -> NoReturn:
        raise TraceError(
            "a tensor cannot become a Python number; write torch.sin(x) for math.sin(x), "
            "x.float() for float(x), torch.tensor([...])[action] for a table, "
            "and table[start + torch.arange(length)] for a slice"
        )

    __int__ = __index__ = __float__

    def __hash__(self) -> NoReturn:
        raise TraceError("a tensor cannot be a key; write torch.tensor([...])[action] for a table")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Value:
        name = "eq" if ufunc is np.equal else ufunc.__name__  # `numpy_scalar * symbol` too
        if ufunc is np.divide and isinstance(args[0], np.generic):
            name, args = "rtruediv", args[::-1]
        return _call(name if method == "__call__" else f"{name}.{method}", *args, **kwargs)

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Value:
        name = _FROM_NUMPY.get(function.__name__, function.__name__)
        return _call(name, *args, **kwargs)


class Symbol(Traced):
    """The result of primitive `op` on `args`. Inputs and constants keep theirs in `value`.

    `limits` is the least and the most that a whole number can be. `length` is 0 unless it stands
    for that many values at once; see `vectors`. `origin` is the function and the arguments that it
    was written out from, where `derivative` needs those.
    """

    _serials = itertools.count()
    origin: tuple[str, tuple["Symbol", ...]] | None = None

    def __init__(
        self,
        op: str,
        args: tuple["Symbol", ...],
        dtype: DType,
        value: Any = None,
        limits: ranges.Range | None = None,
    ) -> None:
        self.op, self.args, self.own_dtype, self.value = op, args, dtype, value
        self.limits = limits or ranges.OF_TYPE[dtype]
        self.serial = next(self._serials)
        self.length: int = value if op == "position" else 0
        for arg in () if op in FOLDS else args:
            self.length = self.length or arg.length

    def __len__(self) -> NoReturn:
        raise TraceError(
            "a single value has no entries; make a vector with torch.stack([x, y]), or a tuple"
        )

    __iter__ = __len__

    def __copy__(self, _memo: Any = None) -> "Symbol":
        return self

    __deepcopy__ = __copy__


def ancestors(symbols: Iterable[Symbol]) -> list[Symbol]:
    """`symbols` and all that they are computed from, each after its arguments."""
    found, pending = dict[int, Symbol](), list(symbols)
    while pending:
        if (symbol := pending.pop()).serial not in found:
            found[symbol.serial] = symbol
            pending.extend(symbol.args)
    return [found[serial] for serial in sorted(found)]


def with_origin(result: Symbol, name: str, *args: Symbol) -> Symbol:
    """A copy of `result`, marked as the function `name` of `args`."""
    marked = Symbol(result.op, result.args, result.own_dtype, result.value, result.limits)
    marked.origin = name, args
    return marked


def plain(value: Any) -> Any:
    """A tensor or array of one element as a Python number, or if it is traced, as a symbol."""
    if type(value) in (Symbol, int, float):
        return value
    if isinstance(value, Traced):
        return SHAPED["single"](value)
    single = isinstance(value, Tensor | np.generic | np.ndarray) and math.prod(value.shape) == 1
    return value.item() if single else value


def constant(value: Any, dtype: DType) -> Symbol:
    """A number, rounded or wrapped into `dtype` as torch would."""
    if dtype == FLOAT32:
        return Symbol("constant", (), dtype, ctypes.c_float(value).value)
    if dtype == FLOAT64:
        return Symbol("constant", (), dtype, float(value))
    low, high = ranges.OF_TYPE[dtype]
    value = bool(value) if dtype == BOOL else (int(value) - low) % (high + 1 - low) + low
    return Symbol("constant", (), dtype, value, (int(value), int(value)))


def _ranked(value: Value) -> tuple[int, DType]:
    """A value's priority in type promotion (2: tensor, 1: 0-d tensor, 0: number), and its type."""
    if type(value) is Symbol:
        return 2, value.own_dtype
    if type(number := plain(value)) is Symbol:
        return 2, number.own_dtype
    if not isinstance(number, numbers.Real):
        shape = getattr(value, "shape", None)
        found = f"the shape {tuple(shape)}" if shape else f"a {type(value).__name__}"
        raise TraceError(f"expected one number for each environment, got {found}")
    if isinstance(value, Tensor | np.ndarray):
        return 2 if value.ndim else 1, DType.of(torch.as_tensor(value).dtype)
    if isinstance(value, numbers.Integral):  # torch takes numpy's booleans for floats
        return 0, BOOL if isinstance(number, bool) else INT64
    return 0, FLOAT32


def dtype_of(*values: Value) -> DType:
    """The type that torch promotes `values` to."""
    return _promoted(*map(_ranked, values))


@functools.cache
def _promoted(*ranked: tuple[int, DType]) -> DType:
    """The promoted type: that of the highest category (bool, integer, float), then priority."""
    weighed = [((t.is_floating_point, t != BOOL, rank), t) for rank, t in ranked]
    most = max(weight for weight, _ in weighed)
    return functools.reduce(promote, [t for weight, t in weighed if weight == most])


def cast(value: Value, dtype: DType) -> Value:
    """`value` as a symbol of `dtype`. A float must be within the range of a whole type."""
    if dtype not in TYPES:
        raise TraceError(f"{dtype} is not supported; use float32, float64, a whole type or bool")
    if type(value) is not Symbol:
        _ranked(value)
        value = plain(value)
        return cast(value, dtype) if type(value) is Symbol else constant(value, dtype)
    if value.own_dtype == dtype:
        return value
    if value.op == "constant" and (
        dtype.is_floating_point or not value.own_dtype.is_floating_point
    ):
        return constant(value.value, dtype)
    if dtype == BOOL:
        return primitive("ne", value, 0)
    if value.op == "cast" and not value.own_dtype.is_floating_point:
        (inner,) = value.args
        if not inner.own_dtype.is_floating_point and ranges.fits(inner.limits, value.own_dtype):
            return cast(inner, dtype)
    if dtype in SHORT:
        value, (low, high) = cast(value, INT32), ranges.OF_TYPE[dtype]
        if not ranges.fits(value.limits, dtype):
            value = ((value - low) & (high - low)) + low
    kept = not value.own_dtype.is_floating_point and ranges.fits(value.limits, dtype)
    return Symbol("cast", (value,), dtype, limits=value.limits if kept else None)


def within(value: Value, low: int, high: int) -> Value:
    """`value`, which the caller knows to be a whole number from `low` to `high`, as int64."""
    if type(value) is not Symbol:
        return value.long()
    value = cast(value, INT32 if ranges.fits((low, high), INT32) else INT64)
    limits = max(low, value.limits[0]), min(high, value.limits[1])
    return cast(Symbol(value.op, value.args, value.own_dtype, value.value, limits), INT64)


def common(*values: Value) -> list[Symbol]:
    """`values` in their promoted type."""
    dtype = dtype_of(*values)
    return [cast(value, dtype) for value in values]


def floats(*values: Value) -> list[Symbol]:
    """`values` in their promoted type, or in float32 if that is not floating."""
    dtype = dtype_of(*values, 0.0)
    return [cast(value, dtype) for value in values]


def _new_symbol(op: str, args: list[Symbol], *condition: Symbol) -> Symbol:
    dtype = held = args[0].own_dtype
    if op in (*COMPARISONS, "abs", "neg") and all(arg.op == "constant" for arg in args):
        result = getattr(operator, op)(*(arg.value for arg in args))
        return constant(result, BOOL if op in COMPARISONS else dtype)
    limits = None
    if not dtype.is_floating_point and dtype != BOOL:
        each = [arg.limits for arg in args]
        limits = (0, 1) if op in COMPARISONS else ranges.of_result(op, each)
        narrow = limits and all(ranges.fits(ends, INT32) for ends in (limits, *each))
        if dtype in SHORT or (narrow and (op not in ("shl", "shr") or each[1][1] < 32)):
            held, args = INT32, [cast(arg, INT32) for arg in args]
        limits = limits if limits and ranges.fits(limits, held) else None
    if op in COMPARISONS:
        return Symbol(op, tuple(args), BOOL)
    return cast(Symbol(op, (*condition, *args), held, limits=limits), dtype)


def primitive(op: str, *values: Value) -> Value:
    """An operation on any type; arithmetic takes booleans as integers."""
    if op in BITWISE:
        values = tuple(bool(value) if type(value) is np.bool_ else value for value in values)
    args = common(*values)
    if op in (*BITWISE, "shl", "shr") and args[0].own_dtype.is_floating_point:
        raise TraceError("&, |, ^ and ~ need conditions; put each comparison in parentheses")
    if args[0].own_dtype == BOOL and op not in BITWISE:
        args = [cast(arg, INT64) for arg in args]
    return _new_symbol(op, args)


def real(op: str, *values: Value) -> Value:
    """An operation whose arguments and result are floating point."""
    return _new_symbol(op, floats(*values))


def where(condition: Value, input: Value, other: Value) -> Value:
    """`input` where `condition` holds, else `other`."""
    return _new_symbol("where", common(input, other), cast(condition, BOOL))


_SINGLE = frozenset((Symbol, int, float, bool))


def _is_type(value: Any) -> bool:
    return type(value) is DType or type(value) is torch.dtype


def _call(name: str, /, *args: Any, **kwargs: Any) -> Value:
    """Apply the torch function, tensor method or operator `name` to symbols."""
    key = name.strip("_") if name.startswith("__") else name
    if key == "view" and not kwargs and not _is_type(args[-1]):
        key = "reshape"
    if key not in OPERATIONS and key not in SHAPED:
        raise TraceError(why_unsupported(key))
    try:
        if key in SHAPED:
            return SHAPED[key](*args, **{_KEYWORDS.get(k, k): v for k, v in kwargs.items()})
        if kwargs or not _SINGLE.issuperset(map(type, args)):
            return SHAPED["elementwise"](OPERATIONS[key], key, *args, **kwargs)
        return OPERATIONS[key](*args)
    except TypeError:
        given = ", ".join(kwargs) or "these arguments"
        raise TraceError(f"`{name}` does not take {given} here; write it out") from None


def _operator(name: str, reflected: bool = False) -> Callable[..., Value]:
    return lambda *args: _call(name, *(args[::-1] if reflected else args))


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul".split():
    setattr(Traced, f"__{_name}__", _operator(_name))
    setattr(Traced, f"__r{_name}__", _operator(_name, reflected=True))
for _name in "lt le gt ge eq ne neg pos abs invert round floor ceil trunc rtruediv".split():
    setattr(Traced, f"__{_name}__", _operator(_name))
for _name in ("getitem", "setitem"):
    setattr(Traced, f"__{_name}__", _operator(_name))
