"""numpy's functions that make ranges, grids and special matrices."""

import math
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import OVERLOADS, Indices, overload
from fastdqn.envs.compiled.library.array_making import as_array, as_shape, zeros
from fastdqn.envs.compiled.library.arrays import assign, broadcast, empty, put
from fastdqn.envs.compiled.library.intrinsics import as_index, is_number, unsupported
from fastdqn.envs.compiled.library.shaping import diagonal, ravel, replaced


@overload(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if step == 0:
        raise ZeroDivisionError("the step is zero")
    first, end = (0, start) if stop is None else (start, stop)
    if isinstance(first * 0 + end * 0 + step * 0, float | np.floating):
        size, own = max(0, math.ceil((end - first) / step)), float
    else:
        size, own = len(range(first, end, step)), int
    made = empty((size,), np.dtype(own if dtype is None else dtype))
    cls = made.dtype.type
    gap = cls(own(first) + own(step)) - cls(first) if size > 1 else cls(0)
    for index in range(size):
        put(made, (index,), cls(first) + cls(np.int64(index)) * gap)
    return made


@overload(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None
) -> Any:
    if not is_number(start) or not is_number(stop):
        unsupported("linspace is supported between two numbers")
    if as_index(num) < 0:
        raise ValueError("the number of samples cannot be negative")
    cls = np.dtype(type(start * 1.0 + stop * 1.0)).type
    step = (cls(stop) - cls(start)) / max(as_index(num) - endpoint, 1)
    made = arange(num, dtype=cls) * step + cls(start)
    if endpoint and num > 1:
        made[-1] = stop
    if dtype is None:
        return made
    return (np.floor(made) if np.dtype(dtype).kind in "iu" else made).astype(dtype)


@overload(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    made = zeros((N, N if M is None else M), dtype)
    assign(diagonal(made, k), 1)
    return made


OVERLOADS[np.identity] = lambda n, dtype=None: eye(n, dtype=dtype)


@overload(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    values = as_array(v)
    if values.ndim == 2:
        return diagonal(values, k)
    if values.ndim != 1:
        raise ValueError("diag takes one axis or two")
    made = zeros((len(values) + abs(k),) * 2, values.dtype)
    assign(diagonal(made, k), values)
    return made


def _triangle(m: Any, k: Any, upper: bool) -> Any:
    values = as_array(m)
    made = np.array(broadcast(values, values.shape * 2) if values.ndim == 1 else values)
    for index in Indices(made.shape):
        if index[-1] - index[-2] < k if upper else index[-1] - index[-2] > k:
            put(made, index, 0)
    return made


OVERLOADS[np.triu] = lambda m, k=0: _triangle(m, k, True)
OVERLOADS[np.tril] = lambda m, k=0: _triangle(m, k, False)


@overload(np.indices)
def indices(dimensions: Any, dtype: Any = int) -> Any:
    shape = as_shape(dimensions)
    made = zeros((len(shape), *shape), dtype)
    for index in Indices(made.shape):
        put(made, index, index[1:][index[0]])
    return made


@overload(np.meshgrid)
def meshgrid(*xi: Any, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("the indexing must be xy or ij")
    rows, axes = tuple(ravel(one) for one in xi), tuple(range(len(xi)))
    axes = (1, 0, *axes[2:]) if indexing == "xy" and len(xi) > 1 else axes
    shape = tuple(len(rows[axis]) for axis in axes)
    spread = tuple(replaced((None,) * len(xi), axis, slice(None)) for axis in axes)
    return tuple(broadcast(rows[n][spread[n]], shape).copy() for n in range(len(xi)))
