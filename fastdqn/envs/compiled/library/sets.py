"""Sets and frozensets. Each operation takes CPython's own steps, which decide the order."""

from typing import Any

from fastdqn.envs.compiled.compiler.registry import (
    Immutable,
    Item,
    constant,
    fresh,
    model,
    overload,
)
from fastdqn.envs.compiled.library.hashing import require_stable
from fastdqn.envs.compiled.library.intrinsics import give_up, load, new_storage, store
from fastdqn.envs.compiled.library.sequences import View
from fastdqn.envs.compiled.library.set_table import FEWEST_SLOTS, SetTable, empty_set

_NO_ORDER = "only a set of numbers has the same order in every process; use sorted(), or a list"


class SetView(Immutable, View):
    """The `slots` that were in use when a loop began."""

    owner: Any
    slots: Any
    size: int
    fill: int

    def __len__(self) -> int:
        return self.size

    def _has(self, index: int) -> bool:
        if self.owner.size != self.size:
            raise RuntimeError("the set changed size during the loop")
        if self.owner.fill != self.fill or (
            index < self.size and not self.owner._is_used(load(self.slots, index))
        ):
            give_up("the set changed during the loop; loop over a list of it")
        return index < self.size

    def _at(self, index: int) -> Any:
        return load(self.owner.key_data, load(self.slots, index))


def _of_sets(method: Any) -> Any:
    """The operator for a method."""
    return lambda a, b: method(a, b) if isinstance(b, set | frozenset) else NotImplemented


def _in_place(method: Any) -> Any:
    return _of_sets(lambda a, b: method(a, b) or a)


@constant
def _stand_in(cls: Any) -> Any:
    return Set if cls is set else FrozenSet


@model(frozenset)
class FrozenSet(SetTable):
    def _iterate(self) -> Any:
        slots, count = new_storage(self.size), 0
        for slot in range(self.mask + 1):
            if self._is_used(slot):
                store(slots, count, slot)
                count += 1
        return SetView(self, slots, self.size, self.fill)

    def _in_order(self) -> Any:
        view = self._iterate()
        if self.size:
            require_stable(view._at(0), _NO_ORDER)
        return view

    def _update(self, other: Any) -> None:
        if isinstance(other, set | frozenset):
            return self._merge(other)
        if type(other) is dict:
            self._reserve(len(other))
        for key in other:
            self._add(key)

    def _like(self, items: Any = ()) -> Any:
        made = empty_set(_stand_in(type(self)))
        made._update(items)
        return made

    def copy(self) -> Any:
        return self._like(self) if isinstance(self, set) else self

    def union(self, *others: Any) -> Any:
        made = self._like(self)
        for other in others:
            if other is not self:
                made._update(other)
        return made

    def intersection(self: Any, *others: Any) -> Any:
        if not others:
            return self._like(self)
        other = others[0]
        made = self._like()
        if other is self:
            made._merge(self)
        elif isinstance(other, set | frozenset) and len(other) > self.size:
            made._add_common(self, other, True)
        else:
            made._add_common(other, self, True)
        return made.intersection(*others[1:]) if others[1:] else made

    def _add_common(self, items: Any, other: Any, wanted: bool) -> None:
        for key in items:
            if (key in other) == wanted:
                self._add(key)

    def _subtract(self, other: Any) -> None:
        if other is self:
            return self._start_over(FEWEST_SLOTS)
        for key in other:
            self._discard(key)
        if self.fill - self.size > self.mask // 4:
            self._resize_to_fit()

    def difference(self, *others: Any) -> Any:
        made, rest = self._like(), others[1:]
        is_table = others and (isinstance(others[0], set | frozenset) or type(others[0]) is dict)
        if is_table and self.size >> 2 <= len(others[0]):
            made._add_common(self, others[0], False)
        else:
            made._merge(self)
            for other in others[:1]:
                made._subtract(other)
        for other in rest:
            made._subtract(other)
        return made

    def _toggle(self, other: Any) -> None:
        if other is self:
            return self._start_over(FEWEST_SLOTS)
        is_table = isinstance(other, set | frozenset) or type(other) is dict
        for key in other if is_table else self._like(other):
            if not self._discard(key):
                self._add(key)

    def symmetric_difference(self, other: Any) -> Any:
        made = self._like(other)
        made._toggle(self)
        return made

    def isdisjoint(self, other: Any) -> bool:
        return not any(key in self for key in other)

    def issuperset(self, other: Any) -> bool:
        return all(key in self for key in other)

    def issubset(self, other: Any) -> bool:
        return (other if isinstance(other, set | frozenset) else set(other)).issuperset(self)

    __or__, __and__, __sub__ = _of_sets(union), _of_sets(intersection), _of_sets(difference)
    __xor__ = _of_sets(symmetric_difference)
    __le__, __ge__ = _of_sets(issubset), _of_sets(issuperset)
    __lt__ = _of_sets(lambda a, b: len(a) < len(b) and a <= b)
    __eq__ = _of_sets(lambda a, b: len(a) == len(b) and a <= b)


@model(set)
class Set(FrozenSet):
    def add(self, key: Item) -> None:
        self._add(key)

    def discard(self, key: Item) -> None:
        self._discard(key)

    def remove(self, key: Item) -> None:
        if not self._discard(key):
            raise KeyError("the set has no such item")

    def pop(self) -> Any:
        if not self.size:
            raise KeyError("the set is empty")
        slot = self.finger & self.mask
        while not self._is_used(slot):
            slot = (slot + 1) & self.mask
        require_stable(key := load(self.key_data, slot), _NO_ORDER)
        self._discard(key)
        self.finger = slot + 1
        return key

    def clear(self) -> None:
        self._start_over(FEWEST_SLOTS)

    def update(self, *others: Any) -> None:
        for other in others:
            self._update(other)

    def difference_update(self, *others: Any) -> None:
        for other in others:
            self._subtract(other)

    def intersection_update(self, *others: Any) -> None:
        kept = self.intersection(*others)
        self.hashes, self.key_data = kept.hashes, kept.key_data
        self.size, self.fill, self.mask = kept.size, kept.fill, kept.mask

    symmetric_difference_update = FrozenSet._toggle
    __ior__, __iand__ = _in_place(update), _in_place(intersection_update)
    __isub__, __ixor__ = _in_place(difference_update), _in_place(symmetric_difference_update)


@overload(set)
@fresh
def make_set(iterable: Any = ()) -> Any:
    made = empty_set(Set)
    made._update(iterable)
    return made


@overload(frozenset)
@fresh
def make_frozenset(iterable: Any = ()) -> Any:
    if isinstance(iterable, frozenset):
        return iterable
    made = empty_set(FrozenSet)
    made._update(iterable)
    return made
