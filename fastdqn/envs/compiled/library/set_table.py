"""CPython's hash table for sets, slot for slot, so that loops give the items in its order."""

import ctypes
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import Item, Model, Storage, fresh
from fastdqn.envs.compiled.compiler.types import UNBOUND
from fastdqn.envs.compiled.library.hashing import key_hash, python_hash
from fastdqn.envs.compiled.library.intrinsics import load, new, new_storage, store
from fastdqn.envs.compiled.library.lists import INT64
from fastdqn.envs.compiled.library.sequences import matches

EMPTY, REMOVED = -(2**63), -1
"""In place of a hash."""

FEWEST_SLOTS, LINEAR_PROBES, PERTURB_SHIFT = 8, 9, 5


def _empty_hashes(slots: int) -> Any:
    hashes = new_storage(slots, INT64)
    for slot in range(slots):
        store(hashes, slot, EMPTY)
    return hashes


@fresh
def empty_set(cls: Any) -> Any:
    """A new object of a subclass of `SetTable`."""
    hashes, keys, mask = _empty_hashes(FEWEST_SLOTS), new_storage(FEWEST_SLOTS), FEWEST_SLOTS - 1
    return new(cls, size=0, fill=0, mask=mask, finger=0, hashes=hashes, key_data=keys)


class SetTable(Model):
    """`fill` counts the slots that are not `EMPTY`, and `finger` is where `pop` goes on."""

    size: int
    fill: int
    mask: int
    finger: int
    hashes: Any
    key_data: Any

    def _hash_at(self, slot: int) -> int:
        return int(load(self.hashes, slot))

    def _is_used(self, slot: int) -> bool:
        return self._hash_at(slot) != EMPTY and self._hash_at(slot) != REMOVED

    def _slot(self, key: Item, code: int) -> int:
        """That of `key`, whose hash is `code`; or else the one where it belongs."""
        first, perturb, spare = code & self.mask, np.uint64(np.int64(code)), -1
        while True:
            probes = LINEAR_PROBES if first + LINEAR_PROBES <= self.mask else 0
            for slot in range(first, first + probes + 1):
                if (own := self._hash_at(slot)) == EMPTY:
                    return slot if spare < 0 else spare
                if own == code and matches(load(self.key_data, slot), key):
                    return slot
                if own == REMOVED:
                    spare = slot
            perturb >>= PERTURB_SHIFT
            first = (5 * first + 1 + int(perturb)) & self.mask

    def __len__(self) -> int:
        return self.size

    def __contains__(self, key: Item) -> bool:
        return self._is_used(self._slot(key, key_hash(key)))

    def _put(self, key: Item, code: int) -> bool:
        """Add a key, and return whether it has taken an `EMPTY` slot."""
        if self._is_used(slot := self._slot(key, code)):
            return False
        was_empty = self._hash_at(slot) == EMPTY
        store(self.hashes, slot, code)
        store(self.key_data, slot, key)
        self.size, self.fill = self.size + 1, self.fill + was_empty
        return was_empty

    def _add(self, key: Item) -> None:
        if self._put(key, key_hash(key)) and 5 * self.fill >= 3 * self.mask:
            self._resize_to_fit()

    def _discard(self, key: Item) -> bool:
        """Remove a key, and return whether it was there."""
        if found := self._is_used(slot := self._slot(key, key_hash(key))):
            store(self.hashes, slot, REMOVED)
            self.size -= 1
        return found

    def _start_over(self, slots: int) -> None:
        self.hashes, self.key_data = _empty_hashes(slots), new_storage(slots)
        self.size, self.fill, self.mask = 0, 0, slots - 1

    def _put_all(self, hashes: Any, keys: Any, mask: int) -> None:
        for slot in range(mask + 1):
            if (code := int(load(hashes, slot))) != EMPTY and code != REMOVED:
                self._put(load(keys, slot), code)

    def _resize(self, size: int) -> None:
        hashes, keys, mask, slots = self.hashes, self.key_data, self.mask, FEWEST_SLOTS
        while slots <= size:
            slots *= 2
        if not (slots == mask + 1 == FEWEST_SLOTS and self.fill == self.size):
            self._start_over(slots)
            self._put_all(hashes, keys, mask)

    def _resize_to_fit(self) -> None:
        self._resize(self.size * (2 if self.size > 50_000 else 4))

    def _reserve(self, more: int) -> None:
        if 5 * (self.fill + more) >= 3 * self.mask:
            self._resize(2 * (self.size + more))

    def _merge(self, other: Any) -> None:
        if other is self or not other.size:
            return
        self._reserve(other.size)
        if self.fill or self.mask != other.mask or other.fill != other.size:
            return self._put_all(other.hashes, other.key_data, other.mask)
        for slot in range(self.mask + 1):
            if other._is_used(slot):
                store(self.hashes, slot, other._hash_at(slot))
                store(self.key_data, slot, load(other.key_data, slot))
        self.size = self.fill = other.size

    @classmethod
    def from_python(cls, original: Any, name: str) -> Any:
        if name == "size":
            return len(original)
        table = _table_of(original)
        if name in ("hashes", "key_data"):
            return Storage((name, id(original)), table[name])
        return table[name]

    @classmethod
    def to_python(cls, fields: dict[str, Any]) -> Any:
        if not fields.keys() >= {"hashes", "key_data"}:
            return NotImplemented
        hashes = fields["hashes"]
        items = [
            fields["key_data"][n] for n in np.nonzero((hashes != EMPTY) & (hashes != REMOVED))[0]
        ]
        return cls.models(items) if all(map(_is_plain, items)) else NotImplemented


def _is_plain(item: Any) -> bool:
    """Whether an item that was read from an image equals its original."""
    if isinstance(item, tuple):
        return type(item) is tuple and all(map(_is_plain, item))
    return item is not NotImplemented


class _Hashed:
    """A key, with the hash that compiled code gives it."""

    def __init__(self, key: Any) -> None:
        self.key = key

    def __hash__(self) -> int:
        return python_hash(self.key)


def _table_of(original: Any) -> dict[str, Any]:
    """The fields for a set. Its slots follow from its history, so they are read from its memory."""
    own, keys = original, list(original)
    if any(python_hash(key) != hash(key) for key in keys):
        own = {_Hashed(key) for key in sorted(keys, key=python_hash)}
        keys = [one.key for one in own]
    header = (ctypes.c_ssize_t * 6).from_address(id(own) + object.__basicsize__)
    fill, _, mask, address, _, finger = header
    pointers, hashes = np.array((ctypes.c_ssize_t * 2 * (mask + 1)).from_address(address)).T
    hashes, in_order = np.where(pointers, hashes, EMPTY), iter(keys)
    key_data = [UNBOUND.value if code in (EMPTY, REMOVED) else next(in_order) for code in hashes]
    return {"fill": fill, "mask": mask, "finger": finger, "hashes": hashes, "key_data": key_data}
