"""Deques."""

import collections
from typing import Any

from fastdqn.envs.compiled.compiler.registry import (
    Item,
    fresh,
    model,
    overload,
)
from fastdqn.envs.compiled.library.intrinsics import (
    new,
    new_storage,
    same_object,
)
from fastdqn.envs.compiled.library.lists import FIRST_CAPACITY, Growing


@model(collections.deque)
class Deque(Growing):
    """A ring, whose first item lies at `first`."""

    first: int
    maxlen: Any

    _family = collections.deque

    def _place(self, index: int) -> int:
        place = self.first + index
        return place - self.capacity if place >= self.capacity else place

    def _grow(self) -> None:
        super()._grow()
        self.first = 0

    def append(self, item: Item) -> None:
        super().append(item)
        if self.maxlen is not None and self.size > self.maxlen:
            self.popleft()

    def appendleft(self, item: Item) -> None:
        if self.size == self.capacity:
            self._grow()
        self.first, self.size = self._place(self.capacity - 1), self.size + 1
        self._put(0, item)
        if self.maxlen is not None and self.size > self.maxlen:
            self.size -= 1

    def extend(self, iterable: Any) -> None:
        if same_object(iterable, self):  # whose items move, if it is full
            return super().extend(list(self))
        return super().extend(iterable)

    def extendleft(self, iterable: Any) -> None:
        for item in list(iterable):
            self.appendleft(item)

    def insert(self, index: Any, item: Item) -> None:
        if self.size == self.maxlen:
            raise IndexError("the deque is at its largest size")
        super().insert(index, item)

    def popleft(self) -> Any:
        item = self[0]
        self.first, self.size = self._place(1), self.size - 1
        return item

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, collections.deque):
            return NotImplemented
        (made := self.copy()).extend(other)
        return made

    def rotate(self, steps: Any = 1) -> None:
        for _ in range(steps % self.size if self.size else 0):
            self.appendleft(self.pop())

    @fresh
    def copy(self) -> Any:
        return make_deque(self, self.maxlen)


@overload(collections.deque)
@fresh
def make_deque(iterable: Any = (), maxlen: Any = None) -> Any:
    data = new_storage(FIRST_CAPACITY)
    made = new(Deque, size=0, capacity=FIRST_CAPACITY, data=data, first=0, maxlen=maxlen)
    made.extend(iterable)
    return made
