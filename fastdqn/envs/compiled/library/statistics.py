"""numpy's statistics of an array, and its differences and interpolation."""

import math
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import OVERLOADS, overload
from fastdqn.envs.compiled.library.array_making import as_array
from fastdqn.envs.compiled.library.arrays import array_function
from fastdqn.envs.compiled.library.intrinsics import is_number, unsupported
from fastdqn.envs.compiled.library.reductions import reduced
from fastdqn.envs.compiled.library.shaping import axes_of, axis_of, ravel
from fastdqn.envs.compiled.library.ufuncs import as_operand, elementwise


def _float_class(values: Any) -> Any:
    return values.dtype.type if values.dtype.kind == "f" else np.float64


@array_function(np.var)
def variance(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    values = as_array(a)
    deviations = values - values.mean(axis, keepdims=axis is not None)
    count = math.prod(tuple(values.shape[n] for n in axes_of(axis, values.ndim)))
    return np.sum(deviations * deviations, axis, keepdims=keepdims) / max(count - int(ddof), 0)


@array_function(np.std)
def deviation(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(variance(a, axis, ddof=ddof, keepdims=keepdims))


OVERLOADS[np.ptp] = lambda a, axis=None: np.max(a, axis) - np.min(a, axis)


@overload(np.average)
def average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a, axis)
    values, shares = as_array(a), as_array(weights)
    if shares.ndim != values.ndim:
        unsupported("the weights must have as many axes as the array; reshape them")
    if shares.shape != values.shape:
        raise TypeError("the weights do not have the array's shape")
    dtype = np.promote_types(values.dtype, shares.dtype)
    dtype = dtype if values.dtype.kind == "f" else np.promote_types(dtype, float)
    scale = shares.sum(axis, dtype)
    if np.any(scale == 0):
        raise ZeroDivisionError("the weights sum to zero")
    return np.multiply(values, shares, dtype=dtype).sum(axis) / scale


def _median(values: Any) -> Any:
    row = np.sort(values, None)
    if len(row) and row[-1] != row[-1]:
        return row[-1]
    return row[(len(row) - 1) // 2 : len(row) // 2 + 1].mean()


@overload(np.median)
def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    values = as_array(a)
    return reduced(_median, _float_class(values), values, axis, keepdims)


def _quantile(values: Any, q: Any) -> Any:
    row = np.sort(values, None)
    if not 0 <= q <= 1:
        raise ValueError("a quantile is out of range")
    place = (len(row) - 1) * q
    low, high, part = row[int(place)], row[min(int(place) + 1, len(row) - 1)], place % 1
    if row[-1] != row[-1]:
        return row[-1]
    return low + (high - low) * part if part < 0.5 else high - (high - low) * (1 - part)


@overload(np.quantile)
def quantile(a: Any, q: Any, axis: Any = None) -> Any:
    values = as_array(a)
    if not is_number(q):
        return np.array([quantile(values, one, axis) for one in as_array(q, float)])
    cls = type(_float_class(values)(0) * q)
    return reduced(lambda part: _quantile(part, q * 1.0), cls, values, axis, False)


OVERLOADS[np.percentile] = lambda a, q, axis=None: quantile(a, as_operand(q) / 100, axis)


def _ignoring_nan(function: Any) -> Any:
    def of_the_rest(a: Any, axis: Any = None) -> Any:
        values = as_array(a)
        if values.dtype.kind != "f":
            return function(values, axis)

        def once(part: Any) -> Any:
            rest = part[part == part]
            has_none = part.size and not rest.size and function is not np.sum
            return part.flat[0] if has_none else function(rest)

        return reduced(once, values.dtype.type, values, axis, False)

    return of_the_rest


for _name in ("sum", "mean", "std", "var", "median", "min", "max"):
    OVERLOADS[getattr(np, f"nan{_name}")] = _ignoring_nan(getattr(np, _name))


@overload(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise ValueError("the order cannot be negative")
    values = as_array(a)
    if n == 0:
        return values
    along = axis_of(axis, values.ndim)
    whole, edge = (slice(None),) * along, (*values.shape[:along], 1, *values.shape[along + 1 :])
    if prepend is not None:
        before = np.broadcast_to(prepend, edge) if is_number(prepend) else prepend
        values = np.concatenate((before, values), along)
    if append is not None:
        after = np.broadcast_to(append, edge) if is_number(append) else append
        values = np.concatenate((values, after), along)
    for _ in range(n):
        later, earlier = values[(*whole, slice(1, None))], values[(*whole, slice(-1))]
        values = later != earlier if values.dtype.kind == "b" else later - earlier
    return values


@overload(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    points, heights = as_array(xp, float), as_array(fp, float)
    if points.ndim != 1 or points.shape != heights.shape or not points.size:
        raise ValueError("interp takes two rows of one length")

    def once(item: Any) -> Any:
        place = np.float64(item)
        if place != place:
            return place
        if place < points[0]:
            return heights[0] if left is None else np.float64(left)
        if place > points[-1]:
            return heights[-1] if right is None else np.float64(right)
        n = np.searchsorted(points, place, "right") - 1
        if place == points[n]:
            return heights[n]
        slope = (heights[n + 1] - heights[n]) / (points[n + 1] - points[n])
        return slope * (place - points[n]) + heights[n]

    return elementwise(once, np.float64, (as_operand(x),))


@overload(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    places = as_array(x)
    result = np.zeros_like(places)
    for coefficient in ravel(p):
        result = result * places + coefficient
    return result
