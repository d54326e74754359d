"""numpy's arrays: what one is, and how its items are read and written.

An array is a value that points into a storage, so views share memory as numpy's do. Its dtype and
its number of axes are part of its type, and so are the sizes that never change.
"""

import math
import warnings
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
from fastdqn.envs.compiled.compiler.types import INT, NONE, NUMBERS, Const, class_of
from fastdqn.envs.compiled.library.intrinsics import (
    along,
    checked_position,
    is_number,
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
    """Cast an item as `astype` does, and set it at a tuple of `int`s, which are not checked."""
    dtype = array.items[4].constant
    if dtype.kind in "SU":
        if not item.is_constant:
            raise Unsupported("an array of strings can only take constants; use numbers")
        item = const(scalars.folded(frame, np.array, item.constant, dtype).item())
    elif dtype.kind == "b":
        item = frame.truth(item)
    elif dtype.kind == "f" and item.type is NONE:
        item = const(math.nan)
    elif dtype.kind != "O":
        item = scalars.as_number(item) or frame.call(
            const(float if dtype.kind == "f" else int), [item]
        )
    memory.store_item(frame, array.items[0], _offset(frame, array, index), item)


@staged
def as_stored(frame: Frame, item: Value, dtype: Value) -> Value:
    """numpy assigns its own numbers to signed arrays as it does Python's: only if they fit."""
    cls, wanted = item.type.key, dtype.constant
    if wanted.kind == "i" and cls in NUMBERS and not np.can_cast(cls, wanted):
        return scalars.cast(frame, item, int)
    return item


@staged
def at_run_time(_frame: Frame, count: Value) -> Value:
    """An `int` that is no constant, so that a function is not compiled anew for each value."""
    return Value(INT, (count.register,))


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


@staged
def packed_steps(frame: Frame, shape: Unsplit) -> Value:
    """The steps of a new array, and its size."""
    steps = [const(1)]
    for size in reversed(shape.items):
        steps.insert(0, scalars.unchecked(frame, "mul", steps[0], size))
    return packed([packed(steps[1:]), steps[0]])


@staged
def empty(frame: Frame, shape: Value, dtype: Value) -> Value:
    """A new array, for a tuple of `int`s and an `np.dtype`. Its items are not set."""
    size, own = const(1), dtype.constant
    for count in shape.items:
        size = frame.operate("mul", size, count)  # stops if it overflows
    storage = memory.new_storage(frame, size, own if own.kind in "biuf" else None)
    steps = packed_steps.function(frame, shape).items[0]
    return packed([storage, const(0), shape, steps, dtype], Array)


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


def apart(source: Any, target: "Array") -> Any:
    """`source`, or a copy if writing `target` item by item could change what is yet to be read."""
    if not isinstance(source, np.ndarray) or not same_object(source.storage, target.storage):
        return source
    alike = source.offset == target.offset and source.steps == target.steps
    return source if alike and source.shape == target.shape else source.copy()


def assign(target: "Array", value: Any) -> None:
    """`target[...] = value`."""
    if is_number(value) or isinstance(value, str | bytes):
        source = as_stored(value, target.dtype)
    elif isinstance(value, np.ndarray):
        source = broadcast(apart(value, target), target.shape)
    else:
        source = broadcast(np.asarray(value, target.dtype), target.shape)
    for index in Indices(target.shape):
        put(target, index, get(source, index))


@constant
def _one_item_is_a_number() -> bool:
    """Whether this version of numpy takes an array with axes for its only item."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return float(np.ones(1)) == 1
        except TypeError:
            return False


def only_item(array: Any, error: Any) -> Any:
    """The item of an array that stands where a number should."""
    if array.ndim and (array.size != 1 or not _one_item_is_a_number()):
        raise error("an array with axes is no number")
    return get(array, (0,) * array.ndim)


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

    def __contains__(self, wanted: Item) -> bool:
        return bool(np.any(self == wanted))

    def item(self, *index: Any) -> Any:
        if not index and self.size != 1:
            raise ValueError("only an array of one item is a number")
        if len(index) == 1:
            found = self.flat[index[0]] if is_number(index[0]) else self[index[0]]
        else:
            found = self[index or (0,) * self.ndim]
        if isinstance(found, np.ndarray):
            raise ValueError("item takes an index for each axis")
        return found.item() if isinstance(found, np.generic) else found

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(only_item(self, TypeError))

    def __float__(self) -> float:
        return float(only_item(self, TypeError))

    def __index__(self) -> int:
        if self.shape:
            raise TypeError("only an array with no axes is an index")
        return get(self, ())

    @classmethod
    def from_python(cls, original: np.ndarray, name: str) -> Any:
        if name in ("shape", "dtype"):
            return original.dtype.newbyteorder("=") if name == "dtype" else original.shape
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
            if items.dtype.kind not in "biuf":  # dates and records stay numpy's, and are refused
                items = items.tolist() if items.dtype.kind in "SUO" else list(items)
            return Storage(("array", identity), items)
        if name == "offset":
            return (original.ctypes.data - owner.ctypes.data) // original.itemsize
        if original.flags.c_contiguous:
            return tuple(math.prod(original.shape[n + 1 :]) for n in range(original.ndim))
        return tuple(stride // original.itemsize for stride in original.strides)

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


def array_function(*originals: Any) -> Any:
    """Declare the stand-in for numpy's functions, and for the method of the first one's name."""

    def register(function: Any) -> Any:
        OVERLOADS.update(dict.fromkeys(originals, function))
        if hasattr(np.ndarray, name := originals[0].__name__):
            setattr(Array, name, function)
            OVERLOADS[getattr(np.ndarray, name)] = function
            setattr(Scalar, name, vars(Scalar).get(name, function))
        return function

    return register
