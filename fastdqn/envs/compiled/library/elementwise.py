"""numpy's functions that work item by item, but are no ufuncs."""

import math
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import OVERLOADS, Unsupported, constant, overload
from fastdqn.envs.compiled.compiler.types import NUMBERS
from fastdqn.envs.compiled.library.array_making import as_array, as_shape, castable
from fastdqn.envs.compiled.library.arrays import (
    array_function,
    assign,
    common_shape,
)
from fastdqn.envs.compiled.library.intrinsics import cast, is_number, unsupported
from fastdqn.envs.compiled.library.ufuncs import as_operand, elementwise, kind_of


def _strong(a: Any) -> Any:
    """An array, or one of numpy's own numbers."""
    return cast(a, np.dtype(type(a)).type) if isinstance(a, bool | float) or type(a) is int else a


def _delivered(result: Any, out: Any) -> Any:
    if out is None:
        return result
    assign(out, castable(result, out.dtype))
    return out


@array_function(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    values = _strong(as_operand(a))
    low, high = a_min if min is None else min, a_max if max is None else max
    if low is None or high is None:
        bound, ufunc = (high, np.minimum) if low is None else (low, np.maximum)
        return _delivered(ufunc(values, values if bound is None else bound), out)
    return _delivered(_between(values, as_operand(low), as_operand(high)), out)


@constant
def _common(*kinds: Any) -> Any:
    """The class of a result, in which Python's own numbers count for little."""
    if not all(kind in NUMBERS for kind in kinds):
        raise Unsupported("where and clip are only supported for numbers")
    return np.result_type(*(kind() if kind in (int, float) else kind for kind in kinds)).type


def _between(values: Any, low: Any, high: Any) -> Any:
    cls = _common(kind_of(values), kind_of(low), kind_of(high))

    def once(item: Any, first: Any, last: Any) -> Any:
        raised = cast(item, cls) if item != item or item >= first else cast(first, cls)
        return raised if raised != raised or raised <= last else cast(last, cls)

    return elementwise(once, cls, (values, low, high))


@overload(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    x, y = choices
    return _chosen(as_operand(condition), as_operand(x), as_operand(y))


def _chosen(condition: Any, x: Any, y: Any) -> Any:
    cls, operands = _common(kind_of(x), kind_of(y)), (condition, _strong(x), _strong(y))
    return as_array(elementwise(lambda c, a, b: cast(a, cls) if c else cast(b, cls), cls, operands))


@overload(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select takes a choice for each condition")
    for condition, choice in reversed(tuple(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


@array_function(np.round, np.around)
def rounded(a: Any, decimals: int = 0) -> Any:
    values = _strong(as_operand(a))
    if values.dtype.kind in "iu":
        return +values if decimals >= 0 else rounded(values * 1.0, decimals).astype(values.dtype)
    if decimals == 0:
        return np.rint(values)
    scale = 10.0 ** abs(decimals)
    return np.rint(values * scale) / scale if decimals > 0 else np.rint(values / scale) * scale


OVERLOADS[np.fix] = lambda x: np.trunc(x)


@overload(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    values = _strong(as_operand(x))
    if values.dtype.kind != "f":
        return values.copy()
    cls, largest = values.dtype.type, np.finfo(values.dtype).max
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf

    def once(item: Any) -> Any:
        return item if math.isfinite(item) else cls(high if item > 0 else low if item < 0 else nan)

    return elementwise(once, cls, (values,))


@overload(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    def once(x: Any, y: Any) -> bool:
        y = y * 1.0
        near = abs(x - y) <= atol + rtol * abs(y) and math.isfinite(y)
        return bool(near or x == y or (equal_nan and x != x and y != y))

    return elementwise(once, np.bool_, (as_operand(a), as_operand(b)))


OVERLOADS[np.allclose] = lambda *args, **keywords: bool(isclose(*args, **keywords).all())


@overload(np.broadcast_shapes)
def broadcast_shapes(*shapes: Any) -> Any:
    shape, given = (), tuple(as_shape(one) for one in shapes)
    for one in given:
        shape = common_shape(shape, one)
    for one in given:
        if any(n not in (1, size) for n, size in zip(one[::-1], shape[::-1], strict=False)):
            raise ValueError("the shapes cannot be broadcast")
    return shape


@constant
def _plain_function(vectorized: Any) -> Any:
    if vectorized.otypes or vectorized.signature or vectorized.excluded:
        raise Unsupported("vectorize is only supported with no options; use a comprehension")
    return vectorized.pyfunc


@overload(("call", np.vectorize))
def call_vectorized(vectorized: Any, *args: Any) -> Any:
    return _on_each(_plain_function(vectorized), args)


@overload(np.vectorize)
def vectorize(pyfunc: Any) -> Any:
    return lambda *args: _on_each(pyfunc, args)


def _on_each(function: Any, args: Any) -> Any:
    """As numpy does, it first calls `function` once more, to find the result's dtype."""
    arrays = tuple(as_array(one) for one in args)
    if any(one.size == 0 for one in arrays):
        raise ValueError("vectorize takes no empty array")
    first = function(*tuple(one.flat[0] for one in arrays))
    if not is_number(first):
        unsupported("a vectorized function must give one number; use a comprehension")
    return _like_first(function, first, arrays)


def _like_first(function: Any, first: Any, arrays: Any) -> Any:
    def once(*items: Any) -> Any:
        return function(*tuple(item.item() if is_number(item) else item for item in items))

    return as_array(elementwise(once, np.dtype(type(first)).type, arrays))
