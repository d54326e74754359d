"""Sums, extremes, norms and products along the axes of one environment's small arrays."""

import functools
import itertools
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ..dtypes import BOOL, INT64, DType
from ..lazy_torch import torch
from . import means
from .arrays import array_of, as_array, axis, for_each_entry, moved, shape_of
from .registry import OPERATIONS, shaped
from .symbol import TraceError, Value, cast, real, where

Fold = Callable[[list[Value]], Value]

MOST_SORTED = 64


class Extreme(NamedTuple):
    """What `min`, `max` and `sort` give along an axis."""

    values: Value
    indices: Value


def _reduce(
    fold: Fold, input: Value, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Value:
    if not shape_of(input) and means.are_allowed():
        if fold is _mean and dim in (None, 0, -1) and not keepdim:
            return means.of(input)
        raise TraceError(means.ONE_SAMPLE)
    if not shape_of(input):
        raise TraceError(
            "a single value has nothing to reduce, and a batch would mix environments; "
            "write torch.stack([x, y]) first, or torch.maximum(a, b)"
        )
    array = as_array(input if dtype is None else input.to(dtype))
    every = range(array.ndim)
    dims = (
        every if dim is None else axis(dim if isinstance(dim, tuple | list) else [dim], len(every))
    )
    if not all(-array.ndim <= each < array.ndim for each in dims):
        raise TraceError(
            f"one environment's value has the shape {shape_of(input)}, so no axis {dim}"
        )
    dims = sorted(every[each] for each in dims)
    kept = [each for each in every if each not in dims]
    groups = array.places.permute(*kept, *dims).flatten(len(kept))
    results = [
        fold([array.cells[i] for i in group])
        for group in groups.reshape(groups.shape[:-1].numel(), -1).tolist()
    ]
    shape = [1 if each in dims else array.shape[each] for each in every]
    return array_of(results, shape if keepdim else groups.shape[:-1])


def _counted(values: list[Value]) -> list[Value]:
    return [value if value.own_dtype.is_floating_point else value.long() for value in values]


def _sum(values: list[Value]) -> Value:
    return functools.reduce(operator.add, _counted(values)) if values else 0.0


def _mean(values: list[Value]) -> Value:
    return _sum(values) / len(values)


def _folding(name: str, dtype: DType | None = None) -> Fold:
    return lambda values: functools.reduce(
        OPERATIONS[name], [cast(value, dtype or value.own_dtype) for value in values]
    )


def _first_best(beats: Callable[..., Value], values: list[Value]) -> Value:
    """The place of the first extreme, or of the first NaN."""
    best, found = values[0], cast(0, INT64)
    for place, value in enumerate(values[1:], 1):
        wins = beats(value, best)
        if value.own_dtype.is_floating_point:
            wins = wins | ((value != value) & (best == best))
        best, found = where(wins, value, best), where(wins, place, found)
    return found


def _logsumexp(values: list[Value]) -> Value:
    largest = _folding("maximum")(values) * 1.0
    shift = where(abs(largest) == math.inf, 0.0, largest)
    return shift + real("log", _sum([real("exp", value - shift) for value in values]))


_FOLDS: dict[str, Fold] = {
    "logsumexp": _logsumexp,
    "sum": _sum,
    "mean": _mean,
    "prod": lambda values: _folding("mul")(_counted(values)),
    "amin": _folding("minimum"),
    "amax": _folding("maximum"),
    "argmin": functools.partial(_first_best, operator.lt),
    "argmax": functools.partial(_first_best, operator.gt),
    "any": _folding("or", BOOL),
    "all": _folding("and", BOOL),
    "count_nonzero": lambda values: _sum([value != 0 for value in values]),
}
for _name, _fold in _FOLDS.items():
    shaped(_name)(functools.partial(_reduce, _fold))


def _extreme(
    name: str, input: Value, dim: Any = None, keepdim: bool = False, *, other: Value = None
) -> Value:
    """`min` or `max`: of two values, of all entries, or along an axis with its indices."""
    if other is not None or hasattr(dim, "clamp"):
        return getattr(torch, f"{name}imum")(input, dim if other is None else other)
    values = _reduce(_FOLDS[f"a{name}"], input, dim, keepdim)
    return (
        values
        if dim is None
        else Extreme(values, _reduce(_FOLDS[f"arg{name}"], input, dim, keepdim))
    )


shaped("min")(functools.partial(_extreme, "min"))
shaped("max")(functools.partial(_extreme, "max"))


@shaped("linalg_vector_norm")
def _vector_norm(
    x: Value, ord: Any = 2, dim: Any = None, keepdim: bool = False, **more: Any
) -> Value:
    def fold(values: list[Value]) -> Value:
        sizes = [abs(value) * 1.0 for value in values]
        if ord in (None, "fro", 2):
            return _sum([size * size for size in sizes]).sqrt()
        if abs(ord) == math.inf:
            return _FOLDS["amax" if ord > 0 else "amin"](sizes)
        if ord == 0:
            return cast(_FOLDS["count_nonzero"](sizes), sizes[0].own_dtype)
        return _sum([size**ord for size in sizes]) ** (1 / ord)

    return _reduce(fold, x, dim, keepdim, **{k: v for k, v in more.items() if v is not None})


shaped("norm")(lambda input, p=2, *args, **kwargs: _vector_norm(input, p, *args, **kwargs))


@shaped("linalg_norm")
def _linalg_norm(x: Value, ord: Any = None, dim: Any = None, *args: Any, **kwargs: Any) -> Value:
    if ord not in (None, "fro") and len(shape_of(x)) > 1 and not isinstance(dim, int):
        raise TraceError("of the norms of a matrix, only Frobenius's is supported")
    return _vector_norm(x, ord, dim, *args, **kwargs)


@shaped("cumsum")
def _cumsum(input: Value, dim: int = 0) -> Value:
    dim = axis(dim, len(shape_of(input)))
    sums = itertools.accumulate(_counted(list(moved(input, lambda places: places.unbind(dim)))))
    return torch.stack(list(sums), dim)


shaped("outer")(lambda input, vec2: input[..., None] * moved(vec2, torch.atleast_2d))


@shaped("softmax")
def _softmax(input: Value, dim: int, dtype: None = None, _stacklevel: int = 0) -> Value:
    weights = (input - input.amax(dim, True)).exp().to(dtype or input.dtype)
    return weights / weights.sum(dim, True)


@shaped("log_softmax")
def _log_softmax(input: Value, dim: int, dtype: None = None, _stacklevel: int = 0) -> Value:
    shifted = (input - input.amax(dim, True)).to(dtype or input.dtype)
    return shifted - shifted.logsumexp(dim, True)


@shaped("var")
def _variance(
    input: Value,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Value:
    def fold(values: list[Value]) -> Value:
        mean, less = _mean(values), unbiased if correction is None else correction
        return _sum([(value - mean) ** 2 for value in values]) / max(len(values) - less, 0)

    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    return _reduce(fold, input, dim, keepdim)


shaped("std")(lambda *args, **kwargs: _variance(*args, **kwargs).sqrt())


@shaped("sort")
def _sort(input: Value, dim: int = -1, descending: bool = False, stable: bool = True) -> Extreme:
    """Stable, and by neighbours' exchanges. NaN is the largest, as in torch."""
    dim = axis(dim, len(shape_of(input)))
    values = list(moved(input, lambda places: places.unbind(dim)))
    if len(values) > MOST_SORTED:
        raise TraceError(f"at most {MOST_SORTED} values can be sorted")
    indices = [torch.full_like(v, place, dtype=torch.int64) for place, v in enumerate(values)]
    for turn in range(len(values)):
        for i in range(turn % 2, len(values) - 1, 2):
            low, high = (values[i + 1], values[i]) if descending else (values[i], values[i + 1])
            swaps = (low > high) | ((low != low) & (high == high))
            for row in (values, indices):
                a, b = row[i : i + 2]
                row[i : i + 2] = torch.where(swaps, b, a), torch.where(swaps, a, b)
    return Extreme(torch.stack(values, dim), torch.stack(indices, dim))


@shaped("topk")
def _topk(
    input: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Extreme:
    ordered = _sort(input, dim, largest)
    size = shape_of(input)[axis(dim, len(shape_of(input)))]
    if not isinstance(k, numbers.Integral) or not 0 <= int(k) <= size:
        given = f", not {k}" if isinstance(k, int | float) else ""
        raise TraceError(f"the k of topk must be a whole number up to {size}{given}")
    return Extreme(*(each.narrow(dim, 0, k) for each in ordered))


@shaped("argsort")
def _argsort(input: Value, dim: int = -1, descending: bool = False, stable: bool = True) -> Value:
    return _sort(input, dim, descending).indices


@shaped("median")
def _median(input: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    """The lower of the two middle values, or NaN if any is, as in torch."""

    def middle(part: int, values: list[Value]) -> Value:
        ordered = _sort(torch.stack(values))
        last = ordered.values[-1]
        return where(last != last, ordered[part][-1], ordered[part][(len(values) - 1) // 2])

    found = Extreme(*(_reduce(functools.partial(middle, n), input, dim, keepdim) for n in (0, 1)))
    return found.values if dim is None else found


@shaped("matmul dot mv mm")
def _matmul(input: Value, other: Value) -> Value:
    left, right = shape_of(input), shape_of(other)
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise TraceError(f"`@` cannot multiply one environment's shapes {left} and {right}")
    a, b = as_array(input), as_array(other)
    if len(right) > 1:  # each row of `a` meets each column of `b`
        a = moved(a, lambda places: places[..., None, :]) if len(left) > 1 else a
        b = moved(b, lambda places: places.mT[..., None, :, :] if len(left) > 1 else places.mT)
    products = for_each_entry(operator.mul, a, b)
    return _reduce(_folding("add"), products, -1)
