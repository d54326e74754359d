"""numpy's functions that sort, search and count."""

from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import OVERLOADS, Indices, overload
from fastdqn.envs.compiled.library.array_making import as_array
from fastdqn.envs.compiled.library.arrays import Array, array_function, empty, get, put, view
from fastdqn.envs.compiled.library.intrinsics import as_index, is_number, unsupported
from fastdqn.envs.compiled.library.shaping import moveaxis, ravel
from fastdqn.envs.compiled.library.ufuncs import elementwise


def _precedes(a: Any, b: Any) -> bool:
    """NaN comes last."""
    return bool(a < b or (b != b and a == a))


def _sort_row(row: Any, precedes: Any) -> None:
    """Shell's sort, with the gaps of Gonnet and Baeza-Yates."""
    gap = len(row)
    while gap > 1:
        gap = 1 if gap < 12 else (5 * gap - 1) // 11
        for index in range(gap, len(row)):
            item, place = get(row, (index,)), index
            while place >= gap and precedes(item, get(row, (place - gap,))):
                put(row, (place,), get(row, (place - gap,)))
                place -= gap
            put(row, (place,), item)


def sort_in_place(a: Any, axis: int = -1, kind: Any = None) -> None:
    """Every `kind` of sort gives the same."""
    rows = moveaxis(a, axis, -1)
    for index in Indices(rows.shape[:-1]):
        _sort_row(view(rows, index), _precedes)


Array.sort = sort_in_place


@overload(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None) -> Any:
    made = as_array(a).flatten() if axis is None else np.array(a)
    sort_in_place(made, axis or 0, kind)
    return made


def _order_by(keys: Any) -> Any:
    def precedes(first: Any, second: Any) -> bool:
        a, b = get(keys, (int(first),)), get(keys, (int(second),))
        return _precedes(a, b) or (bool(first < second) and not _precedes(b, a))

    return precedes


@array_function(np.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """Equal items keep their order, which numpy promises only for a `stable` `kind`."""
    values = ravel(a) if axis is None else as_array(a)
    order = empty(values.shape, np.dtype(np.int64))
    keys, rows = moveaxis(values, axis or 0, -1), moveaxis(order, axis or 0, -1)
    for index in Indices(rows.shape):
        put(rows, index, index[-1])
    for index in Indices(rows.shape[:-1]):
        _sort_row(view(rows, index), _order_by(view(keys, index)))
    return order


def _is_first(row: Any) -> Any:
    """A mask of the first of each run of equal items, in a sorted row."""
    mask = np.ones(len(row), bool)
    for index in range(1, len(row)):
        mask[index] = _precedes(row[index - 1], row[index])
    return mask


@overload(np.unique)
def unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    row = sort(ar, None)
    first = _is_first(row)
    found = (row[first],)
    if return_index:
        found += (argsort(ar, None)[first],)
    if return_inverse:
        found += (as_array(searchsorted(found[0], ar)),)
    if return_counts:
        found += (np.diff(np.flatnonzero(first), append=len(row)),)
    return found if len(found) > 1 else found[0]


def _insertion_point(row: Any, item: Any, after_equals: bool) -> int:
    low, high = 0, len(row)
    while low < high:
        middle = (low + high) >> 1
        own = get(row, (middle,))
        if not _precedes(item, own) if after_equals else _precedes(own, item):
            low = middle + 1
        else:
            high = middle
    return low


@array_function(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    row, right = as_array(a), side == "right"
    if row.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted takes a row, and the side left or right")
    return elementwise(lambda item: _insertion_point(row, item, right), np.int64, (as_array(v),))


@overload(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges, side = as_array(bins), "left" if right else "right"
    if all(edges[n - 1] <= edges[n] for n in range(1, len(edges))):
        return searchsorted(edges, x, side)
    if not all(edges[n - 1] >= edges[n] for n in range(1, len(edges))):
        raise ValueError("the bins must rise or fall")
    return len(edges) - searchsorted(edges[::-1], x, side)


@overload(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    row = as_array(x)
    if row.dtype.kind == "f" and row.size:
        raise TypeError("bincount takes integers")
    if row.ndim != 1 or minlength < 0 or (row.size and row.min() < 0):
        raise ValueError("bincount takes a row of numbers that are not negative")
    shares = 1 if weights is None else as_array(weights, float)
    if weights is not None and shares.shape != row.shape:
        raise ValueError("there must be a weight for each item")
    size = max(as_index(minlength), int(row.max()) + 1 if row.size else 0)
    counts = np.zeros(size, np.int64 if weights is None else float)
    for index, item in enumerate(row):
        counts[int(item)] += get(shares, (index,))
    return counts


@overload(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None) -> Any:
    row = ravel(a)
    if is_number(bins):
        whole = (row.min(), row.max()) if row.size else (0, 1)
        low, high = whole if range is None else range
        if bins < 1 or not low <= high:
            raise ValueError("there must be bins, and a range that rises")
        margin, dtype = 0.5 * (low == high), np.result_type(row.dtype, 1.0)
        edges = np.linspace(low - float(margin), high + float(margin), bins + 1, dtype=dtype)
    else:
        edges = as_array(bins)
        if np.any(edges[:-1] > edges[1:]):
            raise ValueError("the bins must rise")
    counts = np.zeros(len(edges) - 1, np.int64)
    for item in row:
        if edges[0] <= item <= edges[-1]:
            counts[min(_insertion_point(edges, item, True), len(counts)) - 1] += 1
    return counts, edges


@overload(np.isin)
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    items = ravel(test_elements)
    if items.dtype.kind == "O":
        unsupported("isin takes a list or an array of numbers")

    def once(item: Any) -> bool:
        return any(item == own for own in items) != invert

    return as_array(elementwise(once, np.bool_, (as_array(element),)))


def _members(ar1: Any, ar2: Any, invert: bool) -> Any:
    values = unique(ar1)
    return values[isin(values, ar2, invert=invert)]


@overload(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any) -> Any:
    a, b = as_array(ar1), as_array(ar2)
    return as_array(_members(a, b, False), np.promote_types(a.dtype, b.dtype))


OVERLOADS[np.setdiff1d] = lambda ar1, ar2: _members(ar1, ar2, True)
OVERLOADS[np.union1d] = lambda ar1, ar2: unique(np.concatenate((ar1, ar2), None))
