"""Lists, and tuples whose length is not part of their type."""

import collections
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler import memory
from fastdqn.envs.compiled.compiler.emitter import Value
from fastdqn.envs.compiled.compiler.registry import (
    MODELS,
    Item,
    Storage,
    fresh,
    model,
    overload,
    staged,
)
from fastdqn.envs.compiled.library.intrinsics import (
    as_index,
    fixed,
    is_constant,
    is_fixed,
    load,
    new,
    new_storage,
    position,
    store,
    unsupported,
)
from fastdqn.envs.compiled.library.sequences import Sequence, view_of

FIRST_CAPACITY = 8
INT64 = np.dtype(np.int64)


@fresh
def copied(view: Any, size: int, capacity: int) -> Any:
    """New storage, which begins with the first `size` items of a view."""
    data = new_storage(capacity)
    for index in range(size):
        store(data, index, view._at(index))
    return data


class Stored(Sequence):
    """A sequence whose items lie in a storage."""

    size: int
    data: Any

    __len__ = staged(lambda frame, own: memory.load_field(frame, own, "size"))

    @staged
    def _at(frame: Any, own: Value, index: Value) -> Value:
        place = frame.call_method(own, "_place", index)
        return memory.load_item(frame, memory.load_field(frame, own, "data"), place)

    _place = staged(lambda _frame, _own, index: index)
    """Where an item lies in the storage."""

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self._at(position(index, self.size))
        part = index._range(self.size)
        data = new_storage(part.size)
        for number, place in enumerate(part):
            store(data, number, self._at(place))
        return self._like(data, part.size)

    def _like(self, data: Any, size: int) -> Any:
        return unsupported("a deque cannot be sliced or repeated; put it in list()")

    def __add__(self: Any, other: Any) -> Any:
        if not isinstance(other, self._family):
            return NotImplemented
        data = copied(self, self.size, self.size + len(other))
        for index, item in enumerate(other):
            store(data, self.size + index, item)
        return self._like(data, self.size + len(other))

    def __mul__(self, times: Any) -> Any:
        if isinstance(times, np.ndarray):
            return NotImplemented
        size = self.size * max(0, as_index(times))
        data = new_storage(size)
        for index in range(size):
            store(data, index, self._at(index % self.size))
        return self._like(data, size)

    __rmul__ = __mul__

    @classmethod
    def from_python(cls, original: Any, name: str) -> Any:
        if name == "data":
            return Storage(("items", id(original)), list(original))
        return {"first": 0, "maxlen": getattr(original, "maxlen", None)}.get(name, len(original))

    @classmethod
    def to_python(cls, fields: dict[str, Any]) -> Any:
        if "size" not in fields:
            return NotImplemented
        first, capacity = fields.get("first", 0), fields.get("capacity")
        places = [
            (first + n) % capacity if first and capacity else n for n in range(fields["size"])
        ]
        return cls.models(fields["data"][n] if "data" in fields else NotImplemented for n in places)


class LongTuple(Stored):
    models = _family = tuple

    def _like(self, data: Any, size: int) -> Any:
        return new(LongTuple, size=size, data=data)


MODELS["long tuple"] = LongTuple


class Growing(Stored):
    """What lists and deques share."""

    capacity: int

    def _put(self, index: int, item: Item) -> None:
        store(self.data, self._place(index), item)

    def _grow(self) -> None:
        capacity = max(FIRST_CAPACITY, 2 * self.size)
        self.data, self.capacity = copied(self, self.size, capacity), capacity

    def append(self, item: Item) -> None:
        if self.size == self.capacity:
            self._grow()
        self._put(self.size, item)
        self.size += 1

    def extend(self, iterable: Any) -> None:
        if not isinstance(iterable, list | collections.deque):
            for item in iter(iterable):
                self.append(item)
            return
        for index in range(len(iterable)):  # it may be this one
            self.append(iterable._at(index))

    def __iadd__(self, iterable: Any) -> Any:
        if isinstance(iterable, np.ndarray):
            return NotImplemented  # the array's own + comes first
        self.extend(iterable)
        return self

    def insert(self, index: Any, item: Item) -> None:
        start = slice(index, None).indices(self.size)[0]
        self.append(item)
        for later in range(self.size - 1, start, -1):
            self._put(later, self._at(later - 1))
        self._put(start, item)

    def _drop(self, start: int, count: int) -> None:
        for index in range(start, self.size - count):
            self._put(index, self._at(index + count))
        self.size -= count

    def pop(self, index: Any = -1) -> Any:
        place = position(index, self.size)
        item = self._at(place)
        self._drop(place, 1)
        return item

    def remove(self, item: Item) -> None:
        self._drop(self.index(item), 1)

    def clear(self) -> None:
        self.size = 0

    def reverse(self) -> None:
        for index in range(self.size // 2):
            self[index], self[-1 - index] = self[-1 - index], self[index]

    def __setitem__(self, index: Any, item: Item) -> None:
        if not isinstance(index, slice):
            return self._put(position(index, self.size), item)
        part, items = index._range(self.size), list(item)
        if part.size == len(items):
            for place, one in zip(part, items, strict=True):
                self._put(place, one)
        elif part.step != 1:
            raise ValueError("an extended slice takes as many items as it has")
        else:
            self._drop(part.start, part.size)
            for number, one in enumerate(items):
                self.insert(part.start + number, one)

    def __delitem__(self, index: Any) -> None:
        if not isinstance(index, slice):
            return self._drop(position(index, self.size), 1)
        part = index._range(self.size)
        if part.step == 1:
            return self._drop(part.start, part.size)
        for place in part[::-1] if part.step > 0 else part:
            self._drop(place, 1)


@model(list)
class List(Growing):
    _family = list

    def _like(self, data: Any, size: int) -> Any:
        return new(List, size=size, capacity=size, data=data)

    @fresh
    def copy(self) -> Any:
        return list(self)

    def __imul__(self, times: Any) -> Any:
        self[:] = self * times
        return self

    def sort(self, *, key: Any = None, reverse: bool = False) -> None:
        for index, item in enumerate(make_sorted(self, key=key, reverse=reverse)):
            self._put(index, item)


@overload("list display")
@fresh
def list_of(*items: Any) -> Any:
    capacity = len(items) or FIRST_CAPACITY
    data = new_storage(capacity)
    for index, item in enumerate(items):
        store(data, index, item)
    return new(List, size=len(items), capacity=capacity, data=data)


@overload(list)
@fresh
def make_list(iterable: Any = ()) -> Any:
    if is_fixed(iterable):
        return list_of(*iterable)
    view = view_of(iterable)
    size = len(view)
    return new(List, size=size, capacity=size, data=copied(view, size, size))


@overload("growing tuple")
def growing_tuple(items: Any) -> Any:
    return tuple([*items]) if isinstance(items, tuple) else items


@overload("starred target")
@fresh
def around_star(iterable: Any, before: int, after: int) -> Any:
    """The items for targets, of which `before` precede the one with a star, and `after` follow."""
    items = iterable if is_fixed(iterable) else list(iterable)
    if len(items) < before + after:
        raise ValueError("not enough values to unpack")
    first, last = tuple(items[n] for n in range(before)), tuple(items[n] for n in range(-after, 0))
    return *first, list(items[before : len(items) - after]), *last


@overload(tuple)
@fresh
def make_tuple(iterable: Any = ()) -> Any:
    view = view_of(iterable)
    size = len(view)
    if is_constant(size) and size <= 32:
        return fixed(view)
    return new(LongTuple, size=size, data=copied(view, size, size))


def sorting_order(keys: Any, reverse: bool = False) -> Any:
    """A storage of the indices that sort a view. Equal keys keep their order."""
    size, width = len(keys), 1
    order, spare = new_storage(size, INT64), new_storage(size, INT64)
    for index in range(size):
        store(order, index, index)
    while width < size:
        for start in range(0, size, 2 * width):
            left, right = start, min(start + width, size)
            middle, stop = right, min(start + 2 * width, size)
            for index in range(start, stop):
                takes_right = left == middle
                if left < middle and right < stop:
                    a, b = keys._at(int(load(order, left))), keys._at(int(load(order, right)))
                    takes_right = bool(a < b if reverse else b < a)
                store(spare, index, load(order, right if takes_right else left))
                left, right = left + (not takes_right), right + takes_right
        order, spare, width = spare, order, 2 * width
    return order


@overload(sorted)
@fresh
def make_sorted(iterable: Any, *, key: Any = None, reverse: bool = False) -> Any:
    items = make_list(iterable._iterate() if key is None else iterable)
    order = sorting_order(items if key is None else [key(item) for item in items], reverse)
    data = new_storage(items.size)
    for index in range(items.size):
        store(data, index, items._at(int(load(order, index))))
    return items._like(data, items.size)
