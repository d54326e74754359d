"""What all sequences have in common; and tuples, ranges and slices."""

from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.emitter import Unsplit, Value, const, packed
from fastdqn.envs.compiled.compiler.registry import (
    MODELS,
    Immutable,
    Item,
    Model,
    model,
    overload,
    staged,
)
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.library.intrinsics import (
    along,
    as_index,
    has_method,
    is_constant,
    is_fixed,
    position,
    same_object,
    select,
    unsupported,
)


def matches(a: Item, b: Item) -> bool:
    """How containers compare their items."""
    return same_object(a, b) or bool(a == b)


class View(Model):
    """What a `for` loops over. A subclass has `__len__`, and `_at` for an index within that."""

    # The smallest methods are staged, which spares a function for each type of view.
    _iterate = staged(lambda _frame, view: view)
    _has = staged(
        lambda frame, view, at: frame.operate("lt", at, frame.call_method(view, "__len__"))
    )

    def __contains__(self: Any, wanted: Item) -> bool:
        return any(matches(item, wanted) for item in self)


class Sequence(View):
    """It compares with those of the same `_family`."""

    def index(self: Any, wanted: Item, start: int = 0, stop: Any = None) -> int:
        for index in Slice(start, stop, None)._range(len(self)):
            if matches(self._at(index), wanted):
                return index
        raise ValueError("the item is not there")

    def count(self: Any, wanted: Item) -> int:
        return sum(matches(item, wanted) for item in self)

    def __eq__(self: Any, other: Any) -> Any:
        if not isinstance(other, self._family):
            return NotImplemented
        return len(self) == len(other) and all(
            matches(self._at(n), other._at(n)) for n in range(len(self))
        )

    def _precedes(self: Any, other: Any, if_equal: bool) -> Any:
        if not isinstance(other, self._family):
            return NotImplemented
        for index in range(min(len(self), len(other))):
            if not matches(a := self._at(index), b := other._at(index)):
                return a < b
        return len(self) < len(other) + if_equal

    def __lt__(self, other: Any) -> Any:
        return self._precedes(other, False)

    def __le__(self, other: Any) -> Any:
        return self._precedes(other, True)


@model(slice)
class Slice(Immutable):
    start: Any
    stop: Any
    step: Any

    def indices(self, size: int) -> tuple[int, int, int]:
        step = 1 if self.step is None else as_index(self.step)
        if step == 0:
            raise ValueError("a slice's step cannot be zero")
        low, high = (0, size) if step > 0 else (-1, size - 1)
        start = _within(self.start, size, low, high, low if step > 0 else high)
        return start, _within(self.stop, size, low, high, high if step > 0 else low), step

    def _range(self, size: int) -> "Range":
        return make_range(*self.indices(size))

    @classmethod
    def to_python(cls, fields: dict[str, Any]) -> Any:
        return slice(*fields.values())


def _within(given: Any, size: int, low: int, high: int, default: int) -> int:
    if given is None:
        return default
    index = as_index(given)
    return max(index + size, low) if index < 0 else min(index, high)


@overload(slice)
def make_slice(*args: Any) -> Slice:
    return Slice(None, args[0], None) if len(args) == 1 else Slice(*(*args, None)[:3])


@model(range)
class Range(Immutable, Sequence):
    start: int
    size: int
    step: int

    _family = range

    def __len__(self) -> int:
        return self.size

    def _at(self, index: int) -> int:
        return along(self.start, index, self.step)

    def __contains__(self, wanted: Any) -> bool:
        if not isinstance(wanted, int | np.integer):
            return super().__contains__(wanted)
        count, rest = divmod(int(wanted) - self.start, self.step)
        return rest == 0 and 0 <= count < self.size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            part = index._range(self.size)
            return Range(self._at(part.start), part.size, self.step * part.step)
        return self._at(position(index, self.size))

    @classmethod
    def from_python(cls, original: range, name: str) -> Any:
        return len(original) if name == "size" else getattr(original, name)


@overload(range)
def make_range(first: Any, stop: Any = None, step: Any = 1) -> Range:
    start, end = (0, as_index(first)) if stop is None else (as_index(first), as_index(stop))
    by = as_index(step)
    if by == 0:
        raise ValueError("a range's step cannot be zero")
    span = end - start if by > 0 else start - end
    return Range(start, max(0, span if abs(by) == 1 else (span - 1) // abs(by) + 1), by)


@staged
def _sliced(_frame: Frame, items: Value, part: Value) -> Value:
    return packed(items.items[slice(*(one.constant for one in part.items))])


@staged
def joined(_frame: Frame, first: Value, second: Value, times: Value) -> Value:
    """`(first + second) * times`, for fixed tuples."""
    return packed((first.items + second.items) * times.constant)


@staged
def paired(_frame: Frame, tuples: Value) -> Value:
    """`tuple(zip(*tuples))`, for fixed tuples."""
    return packed(map(packed, zip(*(one.items for one in tuples.items), strict=False)))


class FixedTuple(Sequence):
    """The methods of a tuple whose length is part of its type."""

    _family = tuple

    __len__ = staged(lambda _frame, items: const(len(items.items)))
    _at = select

    @staged
    def _replace(frame: Any, items: Value, /, **changes: Unsplit) -> Value:
        fields = dict(zip(items.type.cls._fields, items.items, strict=True))
        return frame.call(const(items.type.cls), (), fields | changes)

    def _asdict(self: Any) -> Any:
        return dict(zip(self._fields, self, strict=True))

    def __getitem__(self: Any, index: Any) -> Any:
        if not isinstance(index, slice):
            return select(self, position(index, len(self)))
        if is_constant((index.start, index.stop, index.step)):
            return _sliced(self, index)
        return tuple(list(self)[index])

    def __add__(self: Any, other: Any) -> Any:
        if not isinstance(other, tuple):
            return NotImplemented
        return joined(self, other, 1) if is_fixed(other) else tuple([*self, *other])

    def __mul__(self: Any, times: Any) -> Any:
        if is_constant(times) and times * len(self) <= 32:
            return joined(self, (), as_index(times))
        return tuple(list(self) * times)

    __rmul__ = __mul__

    def __eq__(self: Any, other: Any) -> Any:
        if not is_fixed(other):
            return super().__eq__(other)
        return len(self) == len(other) and all(matches(a, b) for a, b in paired((self, other)))

    def _precedes(self: Any, other: Any, if_equal: bool) -> Any:
        if not is_fixed(other):
            return super()._precedes(other, if_equal)
        for a, b in paired((self, other)):
            if not matches(a, b):
                return a < b
        return len(self) < len(other) + if_equal


MODELS["tuple"] = FixedTuple


class Iterator(Immutable, View):
    """A view that Python could go through only once."""

    runs_out = True


@staged
def view_of(frame: Frame, iterable: Value) -> Value:
    """Its `View`, for a use that depends on the order."""
    return frame.view_of(iterable)


class UsersObject(Model):
    """What Python derives from the methods of a user's class."""

    def _iterate(self: Any) -> Any:
        if not has_method(self, "__iter__"):
            unsupported("looping over this object is not supported; give its class __iter__")
        return [item for item in self]

    def __contains__(self: Any, wanted: Item) -> bool:
        return any(matches(item, wanted) for item in self)


MODELS["object"] = UsersObject
