"""`array[index]` and `array[index] = value`, for indices of every kind."""

from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.emitter import Value, const
from fastdqn.envs.compiled.compiler.registry import Indices, constant, staged
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.compiler.types import NUMBERS, Const, Struct, class_of
from fastdqn.envs.compiled.library.arrays import (
    Array,
    apart,
    as_stored,
    assign,
    broadcast,
    common_shape,
    empty,
    get,
    only_item,
    put,
    view,
)
from fastdqn.envs.compiled.library.intrinsics import (
    along,
    give_up,
    is_fixed,
    is_number,
    position,
    unsupported,
)


def _is_list_like(kind: Any) -> bool:
    if isinstance(kind, Struct) and kind.cls is Array:
        return bool(kind.items[2].items)
    return kind.key not in NUMBERS and issubclass(class_of(kind), list | tuple | range)


@staged
def _kind(frame: Frame, array: Value, parts: Value) -> Value:
    """What an index selects: an "item", a "view", the items of a "mask", or any "picks"."""
    members = [one for part in parts.items for one in part.type.members]
    if any(part.type.key in (float, np.float32, np.float64) for part in parts.items):
        frame.fail(IndexError, "a float is no index")
    ndim = len(array.items[2].items)
    if not any(map(_is_list_like, members)):
        alone = (part.type for part in parts.items if len(part.type.members) == 1)
        plain = not any(class_of(one) in (slice, type(None), type(...)) for one in alone)
        return const("item" if plain and len(parts.items) == ndim else "view")
    if len(members) == 1 and getattr(members[0], "cls", None) is Array:
        _, _, shape, _, dtype = members[0].items
        if isinstance(dtype, Const) and dtype.value.kind == "b" and len(shape.items) == ndim:
            return const("mask")
    return const("picks")


@constant
def _picked_axes(kinds: tuple[str, ...], ndim: int) -> Any:
    """For an index of "pick", "slice", "none" and "...": the axes picked, the rest, and a place."""
    spare = ndim - sum(kind in ("pick", "slice") for kind in kinds)
    axes = [k for kind in kinds for k in (["slice"] * spare if kind == "..." else [kind])]
    axes += ["slice"] * (0 if "..." in kinds else spare)
    picked = tuple(axis for axis, kind in enumerate(axes) if kind == "pick")
    rest = tuple(axis for axis in range(len(axes)) if axis not in picked)
    together = "pick" not in kinds[kinds.index("pick") + len(picked) :]
    return picked, rest, picked[0] if together else 0


def _picks(array: Any, parts: Any) -> Any:
    """Advanced indexing: the result's shape, and a function from its indices to storage offsets."""
    kinds, basic, picks, sizes = (), (), (), ()
    for part in parts:
        if part is None or part is ... or isinstance(part, slice):
            kinds += ("none" if part is None else "..." if part is ... else "slice",)
            basic += (part,)
            continue
        own = np.asarray(part)
        if own.dtype.kind == "b" and not own.ndim:
            unsupported("a single bool as an array's index adds an axis; write int(...)")
        if own.dtype.kind not in "biu" and (own.size or isinstance(part, np.ndarray)):
            raise IndexError("an array that is an index must have integers or bools")
        each = np.nonzero(own) if own.dtype.kind == "b" else (np.array(own, np.int64),)
        sizes += own.shape if own.dtype.kind == "b" else (-1,)
        kinds, basic = kinds + ("pick",) * len(each), basic + (slice(None),) * len(each)
        picks += each
    return _placed(view(array, basic), picks, sizes, _picked_axes(kinds, array.ndim))


def _placed(whole: Any, picks: Any, sizes: Any, axes: Any) -> Any:
    (picked, rest, first), shape = axes, ()
    for pick, size, axis in zip(picks, sizes, picked, strict=True):
        if size > 0 and size != whole.shape[axis]:
            raise IndexError("the mask does not have the array's shape")
        shape = common_shape(shape, pick.shape)
    try:
        views = tuple(broadcast(pick, shape) for pick in picks)
    except ValueError:
        raise IndexError("the indices cannot be broadcast together") from None
    offsets = empty(shape, np.dtype(np.int64))
    for index in Indices(shape):
        place = whole.offset
        for pick, axis in zip(views, picked, strict=True):
            place = along(place, position(get(pick, index), whole.shape[axis]), whole.steps[axis])
        put(offsets, index, place)
    last, others = first + len(shape), tuple(whole.shape[n] for n in rest)

    def offset(index: Any) -> Any:
        found = int(get(offsets, index[first:last]))
        for count, axis in zip(index[:first] + index[last:], rest, strict=True):
            found = along(found, count, whole.steps[axis])
        return (found,)

    return others[:first] + shape + others[first:], offset


def _storage_of(array: Any) -> Any:
    """All of it, as a row."""
    return Array(array.storage, 0, (0,), (1,), array.dtype)


def _as_parts(index: Any, array: Any) -> Any:
    if not isinstance(index, tuple):
        return (index,)
    if len(index) != array.ndim and not is_fixed(index):
        give_up("a tuple of varying length must have an item for each axis, as an index")
    return index if is_fixed(index) else tuple(index[axis] for axis in range(array.ndim))


def _count(array: Any, mask: Any) -> int:
    if mask.shape != array.shape:
        raise IndexError("the mask does not have the array's shape")
    return int(np.count_nonzero(mask))


def get_item(array: Any, index: Any) -> Any:
    parts = _as_parts(index, array)
    kind = _kind(array, parts)
    if kind == "item":
        return get(view(array, parts), ())
    if kind == "view":
        return view(array, parts)
    if kind == "mask":
        found, count = empty((_count(array, parts[0]),), array.dtype), 0
        for each in Indices(array.shape):
            if get(parts[0], each):
                put(found, (count,), get(array, each))
                count += 1
        return found
    shape, offset = _picks(array, parts)
    found = empty(shape, array.dtype)
    for each in Indices(shape):
        put(found, each, get(_storage_of(array), offset(each)))
    return found


def set_item(array: Any, index: Any, value: Any) -> None:
    parts = _as_parts(index, array)
    kind = _kind(array, parts)
    if kind == "item":
        unwraps = isinstance(value, np.ndarray) and array.dtype.kind not in "bO"
        item = only_item(value, ValueError) if unwraps else as_stored(value, array.dtype)
        put(view(array, parts), (), item)
    elif kind == "view":
        assign(view(array, parts), value)
    elif kind == "mask" and is_number(value):
        _count(array, parts[0])
        mask = apart(parts[0], array)
        for each in Indices(array.shape):
            if get(mask, each):
                put(array, each, value)
    else:
        shape, offset = _picks(array, parts)
        values = broadcast(value if is_number(value) else np.array(value, array.dtype), shape)
        for each in Indices(shape):
            put(_storage_of(array), offset(each), get(values, each))


def update_at(ufunc: Any, array: Any, indices: Any, b: Any) -> None:
    """`ufunc.at`, which takes an index as often as it is given."""
    parts = _as_parts(indices, array)
    if _kind(array, parts) in ("item", "view"):
        return set_item(array, parts, ufunc(get_item(array, parts), b))
    (shape, offset), items = _picks(array, parts), _storage_of(array)
    values = broadcast(np.array(b), shape)
    for each in Indices(shape):
        put(items, offset(each), ufunc(get(items, offset(each)), get(values, each)))


Array.__getitem__, Array.__setitem__ = get_item, set_item
