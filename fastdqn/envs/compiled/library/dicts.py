"""Dicts.

While a dict is only used with constant strings, each key is a field with a type of its own. Once
code does anything else with it, such as a loop, it is a hash table throughout the program.
"""

import collections
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler import memory
from fastdqn.envs.compiled.compiler.emitter import Unsplit, Value, const
from fastdqn.envs.compiled.compiler.registry import (
    OVERLOADS,
    Item,
    Model,
    Storage,
    constant,
    fresh,
    model,
    overload,
    staged,
)
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.compiler.types import UNBOUND
from fastdqn.envs.compiled.library.dict_views import DictView
from fastdqn.envs.compiled.library.hashing import key_hash, python_hash
from fastdqn.envs.compiled.library.intrinsics import (
    copy_fields,
    flag,
    is_constant,
    is_fixed,
    load,
    new_storage,
    store,
)
from fastdqn.envs.compiled.library.sequences import matches

INT32 = np.dtype(np.int32)
SLOTS_PER_ITEM = 2


@constant
def _field(key: str) -> str:
    return "".join(("[", key))  # also for the member of an enum


def _same(value: Item) -> Any:
    return value


def _capacity_for(size: int) -> int:
    """A power of two."""
    return 1 << max(size - 1, 1).bit_length()


@staged
def new_dict(frame: Frame, cls: Value, pairs: Unsplit) -> Value:
    """With a field for each of `pairs`, if all their keys are constant strings."""
    keys = [pair.items[0] for pair in pairs.items]
    named = all(key.is_constant and isinstance(key.constant, str) for key in keys)
    site = memory.site_here(frame, cls.constant)
    if flag.function(frame, Value(site.ref), const("table"), const(not named)).constant:
        made = memory.new_object(frame, cls.constant, {"size": const(0), "capacity": const(0)})
        frame.call_method(made, "_start_table", pairs)
        return made
    fields = {_field(pair.items[0].constant): pair.items[1] for pair in pairs.items}
    return memory.new_object(frame, cls.constant, {"size": const(len(fields)), **fields})


@staged
def _blank_dict(frame: Frame, like: Value) -> Value:
    return memory.new_object(frame, like.type.cls, None)


@model(dict)
class Dict(Model):
    """As a table, `slots` has the number of an item, or -1, where its key's hash leads."""

    size: int
    capacity: int
    key_data: Any
    value_data: Any
    slots: Any

    def _by_name(self, key: Any) -> bool:
        return not flag(self, "table", not (is_constant(key) and isinstance(key, str)))

    def _start_table(self, pairs: Any) -> None:
        self.capacity = capacity = _capacity_for(len(pairs))
        self.key_data, self.value_data = new_storage(capacity), new_storage(capacity)
        self.slots = new_storage(SLOTS_PER_ITEM * capacity, INT32)
        self._reindex()
        for key, value in pairs:
            self[key] = value

    def _slot(self, key: Item) -> int:
        """That of `key`, or the free one where it belongs."""
        mask = SLOTS_PER_ITEM * self.capacity - 1
        slot = key_hash(key) & mask
        while (item := int(load(self.slots, slot))) >= 0 and not matches(
            load(self.key_data, item), key
        ):
            slot = (slot + 1) & mask
        return slot

    def _find(self, key: Item) -> int:
        return int(load(self.slots, self._slot(key)))

    def _reindex(self) -> None:
        for slot in range(SLOTS_PER_ITEM * self.capacity):
            store(self.slots, slot, -1)
        for item in range(self.size):
            store(self.slots, self._slot(load(self.key_data, item)), item)

    def _grow(self) -> None:
        self.capacity *= 2
        keys, values = new_storage(self.capacity), new_storage(self.capacity)
        for item in range(self.size):
            store(keys, item, load(self.key_data, item))
            store(values, item, load(self.value_data, item))
        self.key_data, self.value_data = keys, values
        self.slots = new_storage(SLOTS_PER_ITEM * self.capacity, INT32)
        self._reindex()

    def __len__(self) -> int:
        return self.size

    def __contains__(self, key: Any) -> bool:
        return hasattr(self, _field(key)) if self._by_name(key) else self._find(key) >= 0

    def __missing__(self, _key: Any) -> Any:
        raise KeyError("the dict has no such key")

    def __getitem__(self, key: Any) -> Any:
        if self._by_name(key):
            return getattr(self, _field(key)) if key in self else self.__missing__(key)
        item = self._find(key)
        return load(self.value_data, item) if item >= 0 else self.__missing__(key)

    def get(self, key: Any, default: Item = None) -> Any:
        if self._by_name(key):
            return getattr(self, _field(key), default)
        item = self._find(key)
        return load(self.value_data, item) if item >= 0 else default

    def __setitem__(self, key: Any, value: Item) -> None:
        if self._by_name(key):
            if key not in self:
                self.size += 1
            return setattr(self, _field(key), value)
        if (item := self._find(key)) < 0:
            if self.size == self.capacity:
                self._grow()
            item = self.size
            store(self.slots, self._slot(key), item)
            store(self.key_data, item, key)
            self.size += 1
        store(self.value_data, item, value)

    def _pop_at(self, found: int) -> Any:
        pair = load(self.key_data, found), load(self.value_data, found)
        self.size -= 1
        for item in range(found, self.size):
            store(self.key_data, item, load(self.key_data, item + 1))
            store(self.value_data, item, load(self.value_data, item + 1))
        self._reindex()
        return pair

    def __delitem__(self, key: Any) -> None:
        flag(self, "table", True)
        if (found := self._find(key)) < 0:
            raise KeyError("the dict has no such key")
        self._pop_at(found)

    def popitem(self) -> Any:
        flag(self, "table", True)
        if not self.size:
            raise KeyError("the dict is empty")
        return self._pop_at(self.size - 1)

    def pop(self, key: Any, *default: Any) -> Any:
        if key not in self:
            if not default:
                raise KeyError("the dict has no such key")
            return default[0]
        value = self[key]
        del self[key]
        return value

    def setdefault(self, key: Any, default: Item = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def clear(self) -> None:
        flag(self, "table", True)
        self.size = 0
        self._reindex()

    def update(self, other: Any = (), /, **more: Any) -> None:
        for key, value in other.items() if isinstance(other, dict) else iter(other):
            self[key] = value
        for key, value in more.items():
            self[key] = value

    @fresh
    def _blank(self) -> Any:
        """For `_fill_from`."""
        return _blank_dict(self)

    def _fill_from(self: Any, original: Any, change: Any) -> None:
        if isinstance(self, collections.defaultdict):
            self.default_factory = original.default_factory
        if flag(original, "table", flag(self, "table", flag(original, "table", False))):
            self.size = 0
            self._start_table(())
            for key, value in original.items():
                self[change(key)] = change(value)
        else:
            self.size = original.size
            copy_fields(self, original, change)

    @fresh
    def copy(self) -> Any:
        (made := self._blank())._fill_from(self, _same)
        return made

    @fresh
    def __or__(self, other: Any) -> Any:
        (made := self.copy()).update(other)
        return made

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, dict):
            return NotImplemented
        return len(self) == len(other) and all(
            k in other and matches(v, other[k]) for k, v in self.items()
        )

    def _view(self, part: str) -> Any:
        flag(self, "table", True)
        return DictView(self, part)

    def keys(self) -> Any:
        return self._view("keys")

    def values(self) -> Any:
        return self._view("values")

    def items(self) -> Any:
        return self._view("items")

    def _iterate(self) -> Any:
        return self.keys()._iterate()

    @classmethod
    def from_python(cls, original: Any, name: str) -> Any:
        capacity = _capacity_for(len(original))
        if name.startswith("["):
            return dict.get(original, name[1:], UNBOUND.value)
        if name == "default_factory":
            return original.default_factory
        if name in ("size", "capacity"):
            return len(original) if name == "size" else capacity
        if name != "slots":
            items = list(original if name == "key_data" else original.values())
            return Storage((name, id(original)), items + [UNBOUND.value] * (capacity - len(items)))
        slots = [-1] * (SLOTS_PER_ITEM * capacity)
        for item, key in enumerate(original):
            slot = python_hash(key) % len(slots)
            while slots[slot] >= 0:
                slot = (slot + 1) % len(slots)
            slots[slot] = item
        return Storage((name, id(original)), np.array(slots, INT32))

    @classmethod
    def to_python(cls, fields: dict[str, Any]) -> Any:
        """Its (key, value) pairs, of which a dict with fields knows only those that code names."""
        if "key_data" not in fields or "size" not in fields:
            by_name = "slots" not in fields and "value_data" not in fields
            return {name[1:]: value for name, value in fields.items() if name[0] == "[" and by_name}
        values = fields.get("value_data")
        items = range(fields["size"])
        return Pairs(
            (fields["key_data"][n], values[n] if values else NotImplemented) for n in items
        )


class Pairs(list[tuple[Any, Any]]):
    """All the items of a dict, as read from an image."""


@overload("dict display")
@fresh
def dict_of(*pairs: Any) -> Any:
    return new_dict(Dict, pairs)


@fresh
def filled_dict(cls: Any, other: Any, more: Any) -> Any:
    """What a call of a class of dicts gives."""
    if is_fixed(other) and len(other) == 0:
        return new_dict(cls, more.items())
    made = other.copy() if cls is Dict and type(other) is dict else new_dict(cls, ())
    if not (cls is Dict and type(other) is dict):
        made.update(other)
    made.update(more)
    return made


@overload(dict)
@fresh
def make_dict(other: Any = (), /, **more: Any) -> Any:
    return filled_dict(Dict, other, more)


OVERLOADS[dict.fromkeys] = fresh(lambda keys, value=None: {key: value for key in iter(keys)})
