"""Products and norms of vectors and matrices."""

import math
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import OVERLOADS, Indices, overload
from fastdqn.envs.compiled.library.array_making import as_array, promoted
from fastdqn.envs.compiled.library.arrays import (
    Array,
    array_function,
    broadcast,
    common_shape,
    empty,
    get,
    put,
    view,
)
from fastdqn.envs.compiled.library.intrinsics import cast, unsupported
from fastdqn.envs.compiled.library.reductions import reduced
from fastdqn.envs.compiled.library.shaping import at_least_1d, axes_of, diagonal, ravel, swapaxes


def _inner(a: Any, b: Any, cls: Any) -> Any:
    """The sum of the products of two rows of one length."""
    total = cls(0)
    for index in range(len(a)):
        total += cast(get(a, (index,)), cls) * cast(get(b, (index,)), cls)
    return total


def _along_last(a: Any, b: Any) -> Any:
    """`_inner` along the last axis. The other axes broadcast."""
    size, dtype = a.shape[-1], promoted(a.dtype, b.dtype)
    if size != b.shape[-1]:
        raise ValueError("the shapes do not fit for a product")
    shape = common_shape(a.shape[:-1], b.shape[:-1])
    if not shape:
        return _inner(a, b, dtype.type)
    made, a, b = empty(shape, dtype), broadcast(a, (*shape, size)), broadcast(b, (*shape, size))
    for index in Indices(shape):
        put(made, index, _inner(view(a, index), view(b, index), dtype.type))
    return made


@overload(np.matmul)
def matmul(x1: Any, x2: Any) -> Any:
    a, b = as_array(x1), as_array(x2)
    if not a.ndim or not b.ndim:
        raise ValueError("@ takes no single numbers")
    if b.ndim == 1:
        return _along_last(a, b)
    columns = swapaxes(b, -1, -2)
    if a.ndim == 1:
        return _along_last(a, columns)
    return _along_last(np.expand_dims(a, -2), np.expand_dims(columns, -3))


Array.__matmul__, Array.__rmatmul__ = matmul, lambda b, a: matmul(a, b)


@overload(np.inner)
def inner(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        return a * b
    return _along_last(view(a, (..., *(None,) * (b.ndim - 1), slice(None))), b)


@array_function(np.dot)
def dot(a: Any, b: Any) -> Any:
    return inner(a, swapaxes(as_array(b), -1, -2) if np.ndim(b) > 1 else b)


OVERLOADS[np.vdot] = lambda a, b: _along_last(ravel(a), ravel(b))
OVERLOADS[np.outer] = lambda a, b: ravel(a)[:, None] * ravel(b)


@array_function(np.trace)
def trace(a: Any, offset: Any = 0) -> Any:
    return diagonal(a, offset).sum(-1)


@overload(np.cross)
def cross(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    if a.shape[-1] == b.shape[-1] == 2:
        return as_array(a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0])
    if not a.shape[-1] == b.shape[-1] == 3:
        raise ValueError("cross takes two vectors of 2 items, or two of 3")
    pairs = ((1, 2), (2, 0), (0, 1))
    return np.stack(tuple(a[..., m] * b[..., n] - a[..., n] * b[..., m] for m, n in pairs), -1)


@overload(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = at_least_1d(a), at_least_1d(v)
    if a.ndim > 1 or v.ndim > 1 or not a.size or not v.size:
        raise ValueError("convolve takes two rows that are not empty")
    if mode not in ("full", "same", "valid"):
        raise ValueError("the mode must be full, same or valid")
    short, dtype = min(len(a), len(v)), promoted(a.dtype, v.dtype)
    cut = 0 if mode == "full" else short - 1 if mode == "same" else 2 * (short - 1)
    made = empty((len(a) + len(v) - 1 - cut,), dtype)
    for index in range(len(made)):
        place = index + cut // 2
        first = max(0, place - len(v) + 1)
        put(made, (index,), _inner(a[first : place + 1], v[place - first :: -1], dtype.type))
    return made


def _length(values: Any, cls: Any) -> Any:
    total = cls(0)
    for index in Indices(values.shape):
        item = cast(get(values, index), cls)
        total += item * item
    return np.sqrt(total)


@overload(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    values = as_array(x)
    cls = values.dtype.type if values.dtype.kind == "f" else np.float64
    of_vectors = len(axes_of(axis, values.ndim)) == 1
    if ord is None or ord == (2 if of_vectors else "fro"):
        return reduced(lambda part: _length(part, cls), cls, values, axis, keepdims)
    if not of_vectors:
        unsupported("only the default norm of a matrix is supported; use sum and max")
    sizes = abs(as_array(values, cls))
    if abs(ord) == math.inf:
        return sizes.max(axis, keepdims=keepdims) if ord > 0 else sizes.min(axis, keepdims=keepdims)
    if ord in (0, 1):
        return (sizes if ord else np.sign(sizes)).sum(axis, keepdims=keepdims)
    return (sizes ** cls(ord)).sum(axis, keepdims=keepdims) ** (1 / cls(ord))


@overload(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    """Gauss-Jordan elimination with partial pivoting, in float64 as numpy's is."""
    matrix, given = as_array(a), as_array(b)
    if matrix.ndim != 2 or given.ndim not in (1, 2):
        unsupported("solve and inv are supported for one matrix")
    size = len(matrix)
    if matrix.shape[1] != size or len(given) != size:
        raise ValueError("the matrix is not square, or does not fit")
    rows = np.column_stack((as_array(matrix, float), as_array(given, float)))
    for n in range(size):
        pivot = n + abs(rows[n:, n]).argmax()
        if rows[pivot, n] == 0:
            raise np.linalg.LinAlgError("the matrix is singular")
        scaled = rows[pivot] / rows[pivot, n]
        rows[pivot] = rows[n]
        rows -= rows[:, n, None] * scaled
        rows[n] = scaled
    is_single = matrix.dtype == given.dtype == np.dtype(np.float32)
    return np.array(rows[:, size:], np.float32 if is_single else float).reshape(given.shape)


OVERLOADS[np.linalg.inv] = lambda a: solve(a, np.eye(len(a), dtype=as_array(a).dtype))


@overload(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    if a.ndim != b.ndim:
        unsupported("kron is supported for arrays with equally many axes")
    items = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * b.ndim]
    return items.reshape(tuple(m * n for m, n in zip(a.shape, b.shape, strict=True)))
