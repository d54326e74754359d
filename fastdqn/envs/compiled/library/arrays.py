"""numpy's arrays: what one is, and how it is indexed.

An array is a value that points into a storage, so views share memory as numpy's do. Its dtype and
its number of axes are part of its type, and so are the sizes that never change.
"""

import math
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler import memory, scalars
from fastdqn.envs.compiled.compiler.emitter import Unsplit, Value, const, packed
from fastdqn.envs.compiled.compiler.registry import (
    OVERLOADS,
    Immutable,
    Indices,
    Item,
    Storage,
    Unsupported,
    constant,
    model,
    staged,
)
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.compiler.types import NONE, NUMBERS, Const, Struct, class_of
from fastdqn.envs.compiled.library.intrinsics import (
    along,
    checked_position,
    give_up,
    is_fixed,
    is_number,
    new_storage,
    position,
    same_object,
)
from fastdqn.envs.compiled.library.numbers import Scalar
from fastdqn.envs.compiled.library.sequences import View

_BOOL_INDEX = "a single bool as an array's index adds an axis; write int(...)"


def _plus(frame: Frame, offset: Value, count: Value, step: Value) -> Value:
    return scalars.unchecked(frame, "add", offset, scalars.unchecked(frame, "mul", count, step))


def _offset(frame: Frame, array: Value, index: Value) -> Value:
    offset = array.items[1]
    for count, step in zip(index.items, array.items[3].items, strict=True):
        offset = _plus(frame, offset, count, step)
    return offset


@staged
def get(frame: Frame, array: Value, index: Value) -> Value:
    """The item at a tuple of `int`s, which are not checked. A number stands for itself."""
    if getattr(array.type, "cls", None) is not Array:
        return array
    return memory.load_item(frame, array.items[0], _offset(frame, array, index))


@staged
def put(frame: Frame, array: Value, index: Value, item: Value) -> None:
    """Cast an item, and set it at a tuple of `int`s, which are not checked."""
    dtype = array.items[4].constant
    if dtype.kind in "SU":
        item = const(scalars.folded(frame, np.array, item.constant, dtype).item())
    elif dtype.kind != "O":
        item = scalars.as_number(item) or frame.call(const(float), [item])
    memory.store_item(frame, array.items[0], _offset(frame, array, index), item)


def _is(part: Value, cls: type) -> bool:
    return not hasattr(part.type, "by_key") and class_of(part.type) is cls


@staged
def view(frame: Frame, array: Value, parts: Value) -> Value:
    """Basic indexing, by a tuple of integers, slices, `None` and `...`. It is always an array."""
    storage, offset, shape, steps, dtype = array.items
    axes, kept = list(zip(shape.items, steps.items, strict=True)), []
    spare = len(axes) - sum(part.type not in (NONE, Const.of(...)) for part in parts.items)
    if spare < 0:
        frame.fail(IndexError, "too many indices for the array")
    for part in parts.items:
        if NUMBERS.get(part.type.key) == "i1":
            raise Unsupported(_BOOL_INDEX)
        for member in part.type.members:
            if NUMBERS.get(member.key) == "i1":
                frame.check(
                    frame.emit(f"xor i1 {frame.has_tag(part, member)}, 1"), None, _BOOL_INDEX
                )
        if part.type is NONE:
            kept.append((const(1), const(0)))
        elif part.type is Const.of(...):
            kept, axes = kept + axes[:spare], axes[spare:]
        elif _is(part, slice):
            size, step = axes.pop(0)
            start, size, by = frame.call_method(part, "_range", size).items
            offset = _plus(frame, offset, start, step)
            kept.append((size, scalars.unchecked(frame, "mul", step, by)))
        else:
            size, step = axes.pop(0)
            offset = _plus(frame, offset, checked_position(frame, part, size), step)
    shape, steps = (packed(axis[n] for axis in kept + axes) for n in (0, 1))
    return packed([storage, offset, shape, steps, dtype], Array)


def _is_list_like(part: Value) -> bool:
    members = [one for one in part.type.members if one.key not in NUMBERS]
    arrays = [one for one in members if isinstance(one, Struct) and one.cls is Array]
    others = any(issubclass(class_of(one), list | tuple | range) for one in members)
    return others or any(one.items[2].items for one in arrays)


@staged
def _is_advanced(_frame: Frame, parts: Value) -> Value:
    return const(any(map(_is_list_like, parts.items)))


@staged
def _has_ellipsis(_frame: Frame, parts: Value) -> Value:
    return const(any(part.type is Const.of(...) for part in parts.items))


@staged
def packed_steps(frame: Frame, shape: Unsplit) -> Value:
    """The steps of a new array, and its size."""
    steps = [const(1)]
    for size in reversed(shape.items):
        steps.insert(0, scalars.unchecked(frame, "mul", steps[0], size))
    return packed([packed(steps[1:]), steps[0]])


def empty(shape: Any, dtype: Any) -> "Array":
    """A new array, for a tuple of `int`s and an `np.dtype`. Its items are not set."""
    steps, size = packed_steps(shape)
    return Array(new_storage(size, dtype), 0, shape, steps, dtype)


def broadcast(array: Any, shape: Any) -> Any:
    """A view with this shape. Anything but an array is left as it is."""
    if not isinstance(array, np.ndarray):
        return array
    own: Any = array
    extra = len(shape) - len(own.shape)
    if extra < 0:
        if own.shape[0] != 1:
            raise ValueError("the shapes cannot be broadcast")
        return broadcast(view(own, (0,)), shape)
    steps = (0,) * extra
    for size, step, wanted in zip(own.shape, own.steps, shape[extra:], strict=True):
        if size != wanted and size != 1:
            raise ValueError("the shapes cannot be broadcast")
        steps += (step if size == wanted else 0,)
    return Array(own.storage, own.offset, shape, steps, own.dtype)


def common_shape(a: Any, b: Any) -> Any:
    """What two shapes broadcast to, if they do. `broadcast` checks that."""
    if len(a) < len(b):
        return common_shape(b, a)
    extra = len(a) - len(b)
    return a[:extra] + tuple(_larger(x, y) for x, y in zip(a[extra:], b, strict=True))


def _larger(a: int, b: int) -> int:
    if b == 1 or a == 1:
        return a if b == 1 else b
    return a


def assign(target: "Array", value: Any) -> None:
    """`target[...] = value`."""
    if not is_number(value) and not isinstance(value, np.ndarray | str | bytes):
        return assign(target, np.asarray(value, target.dtype))
    source: Any = value
    if isinstance(value, np.ndarray) and same_object(source.storage, target.storage):
        source = source.copy()
    source = broadcast(source, target.shape)
    for index in Indices(target.shape):
        put(target, index, get(source, index))


@constant
def _picked_axes(kinds: tuple[str, ...], ndim: int) -> Any:
    """For an index of "pick", "slice", "none" and "...": the axes picked, the rest, and a place."""
    spare = ndim - sum(kind in ("pick", "slice") for kind in kinds)
    axes = [k for kind in kinds for k in (["slice"] * spare if kind == "..." else [kind])]
    axes += ["slice"] * (0 if "..." in kinds else spare)
    picked = tuple(axis for axis, kind in enumerate(axes) if kind == "pick")
    rest = tuple(axis for axis in range(len(axes)) if axis not in picked)
    return picked, rest, picked[0] if picked[-1] - picked[0] < len(picked) else 0


def _places(array: "Array", parts: Any) -> Any:
    """Advanced indexing: the offset of each item of the result in the array's storage."""
    kinds, basic, picks, sizes = (), (), (), ()
    for part in parts:
        if part is None or part is ... or isinstance(part, slice):
            kinds += ("none" if part is None else "..." if part is ... else "slice",)
            basic += (part,)
            continue
        own = np.asarray(part)
        each = np.nonzero(own) if own.dtype.kind == "b" else (own,)
        sizes += own.shape if own.dtype.kind == "b" else (-1,)
        kinds, basic, picks = (
            kinds + ("pick",) * len(each),
            basic + (slice(None),) * len(each),
            picks + each,
        )
    whole = view(array, basic)
    picked, rest, first = _picked_axes(kinds, array.ndim)
    shape = ()
    for pick, size, axis in zip(picks, sizes, picked, strict=True):
        if size >= 0 and size != whole.shape[axis]:
            raise IndexError("the mask does not have the array's shape")
        shape = common_shape(shape, pick.shape)
    picks, others = (
        tuple(broadcast(pick, shape) for pick in picks),
        tuple(whole.shape[n] for n in rest),
    )
    places = empty(others[:first] + shape + others[first:], np.dtype(np.int64))
    for index in Indices(places.shape):
        place, inner = whole.offset, index[first : first + len(shape)]
        for pick, axis in zip(picks, picked, strict=True):
            place += position(get(pick, inner), whole.shape[axis]) * whole.steps[axis]
        for count, axis in zip(index[:first] + index[first + len(shape) :], rest, strict=True):
            place += count * whole.steps[axis]
        put(places, index, place)
    return places


def _as_parts(index: Any, array: "Array") -> Any:
    if not isinstance(index, tuple):
        return (index,)
    if len(index) != array.ndim and not is_fixed(index):
        give_up("a tuple of varying length must have an item for each axis, as an index")
    return index if is_fixed(index) else tuple(index[axis] for axis in range(array.ndim))


@model(np.ndarray)
class Array(Immutable, View):
    """Item `index` lies at `offset + sum(index * steps)`. Other modules add its other methods."""

    storage: Any
    offset: int
    shape: Any
    steps: Any
    dtype: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return packed_steps(self.shape)[1]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def _at(self, index: int) -> Any:
        if self.ndim == 1:
            return get(self, (index,))
        offset = along(self.offset, index, self.steps[0])
        return Array(self.storage, offset, self.shape[1:], self.steps[1:], self.dtype)

    def _all(self) -> "Array":
        """The whole storage, as a row."""
        return Array(self.storage, 0, (0,), (1,), self.dtype)

    def __getitem__(self, index: Any) -> Any:
        parts = _as_parts(index, self)
        if not _is_advanced(parts):
            found = view(self, parts)
            return found if found.shape or _has_ellipsis(parts) else get(found, ())
        places = _places(self, parts)
        found = empty(places.shape, self.dtype)
        for each in Indices(places.shape):
            put(found, each, get(self._all(), (int(get(places, each)),)))
        return found

    def __setitem__(self, index: Any, value: Item) -> None:
        parts = _as_parts(index, self)
        if _is_advanced(parts):
            places = _places(self, parts)
            values = broadcast(
                value if is_number(value) else np.array(value, self.dtype), places.shape
            )
            for each in Indices(places.shape):
                put(self._all(), (int(get(places, each)),), get(values, each))
        elif (target := view(self, parts)).shape:
            assign(target, value)
        else:
            put(target, (), value)

    def __contains__(self, wanted: Item) -> bool:
        return bool(np.any(self == wanted))

    def item(self, *index: Any) -> Any:
        if not index and self.size != 1:
            raise ValueError("only an array of one item is a number")
        found = (
            np.ravel(self)[index]
            if len(index) == 1 and is_number(index[0])
            else self[(index[0] if len(index) == 1 else index) or (0,) * self.ndim]
        )
        return found.item() if is_number(found) else found

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.shape:
            raise TypeError("only an array with no axes is an index")
        return get(self, ())

    @classmethod
    def from_python(cls, original: np.ndarray, name: str) -> Any:
        owner = original
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if owner.dtype != original.dtype or not owner.flags.forc or not original.dtype.isnative:
            flat = original.astype(original.dtype.newbyteorder("="), order="C")
            identity, owner, original = id(original), flat, flat
        else:
            identity = id(owner)
        if name == "storage":
            items = owner.ravel("K")
            return Storage(
                ("array", identity), items if items.dtype.kind in "biuf" else items.tolist()
            )
        if name == "offset":
            return (original.ctypes.data - owner.ctypes.data) // original.itemsize
        if name == "steps":
            usual = (math.prod(original.shape[n + 1 :]) for n in range(original.ndim))
            steps = (stride // original.itemsize for stride in original.strides)
            return tuple(usual if original.flags.c_contiguous else steps)
        return getattr(original, name)

    @classmethod
    def to_python(cls, fields: dict[str, Any]) -> Any:
        shape, storage = fields["shape"], fields["storage"]
        if isinstance(storage, np.ndarray):
            strides = [step * storage.itemsize for step in fields["steps"]]
            return np.lib.stride_tricks.as_strided(storage[fields["offset"] :], shape, strides)
        items = np.empty(shape, object)
        for index in np.ndindex(shape):
            items[index] = storage[fields["offset"] + int(np.dot(index, fields["steps"]))]
        return items


def array_function(*originals: Any, method: bool = True) -> Any:
    """Declare the stand-in for numpy's functions, and for the arrays' method of the first's name."""

    def register(function: Any) -> Any:
        OVERLOADS.update(dict.fromkeys(originals, function))
        if method and hasattr(np.ndarray, name := originals[0].__name__):
            setattr(Array, name, function)
            setattr(Scalar, name, vars(Scalar).get(name, function))
        return function

    return register
