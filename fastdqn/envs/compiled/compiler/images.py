"""Copies Python objects into the layout of the heap, and reads them back.

An image is an array of words, whose first object is the root. A pointer in it is an offset in
bytes, plus `OWN` within the image, or `ELSEWHERE` within the image of the shared objects.
"""

import struct
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastdqn.envs.compiled.compiler import memory
from fastdqn.envs.compiled.compiler.link import NotCompilable
from fastdqn.envs.compiled.compiler.memory import OLD, SHARED, WORD
from fastdqn.envs.compiled.compiler.program import Program
from fastdqn.envs.compiled.compiler.registry import Immutable, Model, Storage, field_names
from fastdqn.envs.compiled.compiler.sites import ITEM, Site, places, reachable
from fastdqn.envs.compiled.compiler.types import (
    NUMBERS,
    UNBOUND,
    Const,
    Number,
    Ref,
    Struct,
    Type,
    Union,
)
from fastdqn.envs.compiled.compiler.world import Opaque, as_object, as_struct, field_of

OWN, ELSEWHERE = 2**60, 2**61
_PACKING = {"double": "<d", "float": "<f4x"}


class Misfit(Exception):
    """A Python value is not of the type that compiled code has for it."""


def _word(number: Any) -> int:
    if (slot := NUMBERS[type(number)]) in _PACKING:
        return struct.unpack("<q", struct.pack(_PACKING[slot], number))[0]
    if type(number) is int and not -(2**63) <= number < 2**63:
        raise Misfit(f"{number:.3g} does not fit in 64 bits")
    return (int(number) + 2**63) % 2**64 - 2**63


class Image:
    """Grows by whole objects."""

    def __init__(self, base: int, age: int) -> None:
        self.base, self.age, self.size = base, age, 0
        self.addresses: dict[Hashable, int] = {}
        self.objects: list[Any] = []  # so that their ids stay theirs
        self._parts: list[np.ndarray] = []

    def add(
        self, identity: Hashable, value: Any, words: int, stride: int, pointers: int
    ) -> np.ndarray:
        """The words of a new object, to fill."""
        self.addresses[identity] = self.base + WORD * self.size
        self.objects.append(value)
        self._parts.append(part := np.zeros(1 + words, np.int64))
        part[0], self.size = memory.header(words, stride, pointers, self.age), self.size + 1 + words
        return part[1:]

    def words(self) -> np.ndarray:
        """All of it."""
        return np.concatenate(self._parts)


class Writer:
    """What compiled code never changes goes to `shared`, once for all environments."""

    def __init__(self, program: Program) -> None:
        self._program, self._world = program, program.world
        self._kept: list[Any] = []  # so that their ids stay theirs
        self._frozen: dict[Site, bool] = {}
        self._queue: list[tuple[Any, Site, np.ndarray, Image]] = []
        self.shared, self.is_closed = Image(ELSEWHERE, SHARED), False
        """Once it `is_closed`, objects that it lacks go to their environment's own image."""
        self._write(self._world.shared, self._world.globals, id(self), self.shared)
        for site in reachable(self._world.globals.ref):
            found = (as_object(one) for one in site.objects)
            only_shared = all(one and one[1] in self.shared.addresses for one in found)
            if site.written and only_shared and not site.allocations:
                raise NotCompilable(memory.SHARED_WRITE, [site.written])

    def image(self, root: Any, kind: Ref) -> Image:
        """The image of an environment."""
        self._write(root, kind.site.root, id(root), image := Image(OWN, OLD))
        return image

    def changed_objects(self, root: Any, kind: Ref) -> set[Hashable]:
        """The identities of those that an environment holds, and compiled code may change."""
        found, stack = set[tuple[Hashable, Site]](), list[tuple[Any, Type]]([(root, kind)])
        while stack:
            value, own = stack.pop()
            member: Any = next((one for one in own.members if one.key == self._key(value)), None)
            if isinstance(member, Struct):
                stack += zip((as_struct(value) or ((), ()))[1], member.items, strict=True)
            elif isinstance(member, Ref) and not self.is_frozen(site := member.site.root):
                identity = (as_object(value) or (None, None))[1]
                if (identity, site) in found or identity in self.shared.addresses:
                    continue
                found.add((identity, site))
                self._kept.append(value)
                for name, fact in site.fields.items():
                    parts = (
                        value.items if site.cls is Storage else [field_of(site.cls, value, name)]
                    )
                    stack += [(part, fact.type) for part in parts if "ptr" in fact.type.slots]
        return {identity for identity, site in found if site.written}

    def _write(self, value: Any, site: Site, identity: Hashable, image: Image) -> None:
        self._queue = []
        self._reserve(value, site, identity, image)
        for each in self._queue:  # it grows meanwhile
            self._fill(*each)

    def is_frozen(self, site: Site) -> bool:
        """Whether compiled code changes none of its objects, nor any that they hold."""
        if site not in self._frozen:
            self._frozen[site] = not any(one.written for one in reachable(site.ref))
        return self._frozen[site]

    def _reserve(self, value: Any, site: Site, identity: Hashable, image: Image) -> int:
        if site.cls is not Storage:
            shape = site.layout[1], *site.layout[1:]
        elif site.dtype is not None:
            shape = -(-value.items.nbytes // WORD), 0, 0
        else:
            slots = site.fields[ITEM].type.slots if ITEM in site.fields else ()
            shape = len(value.items) * len(slots), len(slots), slots.count("ptr")
        self._queue.append((value, site, image.add(identity, value, *shape), image))
        return image.addresses[identity]

    def _fill(self, value: Any, site: Site, words: np.ndarray, image: Image) -> None:
        if site.cls is not Storage:
            for name, where in site.layout[0].items():
                field = field_of(site.cls, value, name)
                words[where] = self._slots(field, site.fields[name].type, image)
        elif site.dtype is not None:
            words.view(site.dtype)[: len(value.items)] = value.items
        elif ITEM in site.fields:
            kind = site.fields[ITEM].type
            rows = words.reshape(len(value.items), len(kind.slots))
            where = [n for n, item in enumerate(value.items) if item is not UNBOUND.value]
            if where:
                each = [self._slots(value.items[n], kind, image) for n in where]
                rows[np.ix_(where, places(kind.slots))] = each

    def _key(self, value: Any) -> Hashable:
        if found := as_struct(value):
            alike = issubclass(found[0], Immutable)
            return found[0], tuple(map(self._key, found[1])) if alike else len(found[1])
        if held := as_object(value):
            return held[0], getattr(value.items, "dtype", None) if held[0] is Storage else None
        return self._world.constant(value).key

    def _slots(self, value: Any, kind: Type, image: Image) -> list[int]:
        if isinstance(kind, Number) and type(value) is kind.cls:
            return [_word(value)]
        key = type(value) if type(value) in NUMBERS else self._key(value)
        if isinstance(kind, Union) and key in kind.by_key:
            member = kind.by_key[key]
            pairs = list(zip(member.slots, self._slots(value, member, image), strict=True))
            numbers = [word for slot, word in pairs if slot != "ptr"]
            pointers = [word for slot, word in pairs if slot == "ptr"]
            numbers += [0] * (kind.words - len(numbers))
            pointers += [0] * (kind.pointers - len(pointers))
            return [self._program.tags[key], *numbers, *pointers]
        if key != kind.key or (isinstance(kind, Const) and self._world.constant(value) is not kind):
            raise Misfit(f"compiled code has no room for the value {value!r:.80}")
        if isinstance(kind, Struct):
            items = zip((as_struct(value) or ((), ()))[1], kind.items, strict=True)
            return [word for item, own in items for word in self._slots(item, own, image)]
        if not isinstance(kind, Ref):
            return []
        identity, site = (as_object(value) or (None, None))[1], kind.site.root
        if address := self.shared.addresses.get(identity) or image.addresses.get(identity):
            return [address]
        shares = self.is_frozen(site) and not self.is_closed
        return [self._reserve(value, site, identity, self.shared if shares else image)]


class Attributes(NamedTuple):
    """An object of a user's class, as read from an image: the attributes that code names."""

    cls: type
    fields: dict[str, Any]


class Reader:
    """Reads images as Python values. What has no counterpart to compare is `NotImplemented`."""

    def __init__(self, program: Program, shared: np.ndarray) -> None:
        self._tags, self._shared = program.tags, shared
        self._shared_objects: dict[int, Any] = {}

    def read(self, words: np.ndarray, kind: Ref, with_shared: bool = True) -> Any:
        """The root of an image."""
        self._own, self._objects, self._with_shared = words, dict[int, Any](), with_shared
        return self._object(OWN, kind.site.root)

    def _object(self, pointer: int, site: Site) -> Any:
        is_shared = pointer >= ELSEWHERE
        if is_shared and not self._with_shared and site.cls is not Storage:
            return NotImplemented
        known = self._shared_objects if is_shared else self._objects
        if pointer in known:
            return known[pointer]
        words = (self._shared if is_shared else self._own)[pointer % OWN // WORD :]
        words = words[1 : 1 + (words[0] >> memory.WORDS_SHIFT)]
        if site.cls is Storage:
            return words.view(site.dtype) if site.dtype is not None else _Items(self, words, site)
        fields: dict[str, Any] = {}
        known[pointer] = (
            NotImplemented if issubclass(site.cls, Model) else Attributes(site.cls, fields)
        )
        for name, where in site.layout[0].items():
            fields[name] = self.value(words[where].tolist(), site.fields[name].type)
        if issubclass(site.cls, Model):
            known[pointer] = site.cls.to_python(fields)
        return known[pointer] if self._with_shared or not is_shared else known.pop(pointer)

    def value(self, slots: Sequence[int], kind: Type) -> Any:
        """The value that has these words in its slots."""
        if isinstance(kind, Const):
            unknown = isinstance(kind.value, Opaque) or callable(kind.value)
            return NotImplemented if unknown else kind.value
        if isinstance(kind, Number):
            if (slot := kind.slots[0]) in _PACKING:
                return kind.cls(struct.unpack(_PACKING[slot], struct.pack("<q", slots[0]))[0])
            return kind.cls(
                slots[0] % 2**64 if issubclass(kind.cls, np.unsignedinteger) else slots[0]
            )
        if isinstance(kind, Ref):
            return self._object(slots[0], kind.site.root)
        if isinstance(kind, Union):
            member = next((one for one in kind.members if self._tags[one.key] == slots[0]), UNBOUND)
            numbers, pointers = iter(slots[1 : 1 + kind.words]), iter(slots[1 + kind.words :])
            return self.value(
                [next(pointers if s == "ptr" else numbers) for s in member.slots], member
            )
        assert isinstance(kind, Struct)
        rest = iter(slots)
        items = [self.value([next(rest) for _ in item.slots], item) for item in kind.items]
        if issubclass(kind.cls, tuple):
            return tuple(items)
        return kind.cls.to_python(dict(zip(field_names(kind.cls), items, strict=True)))


class _Items:
    """Those of a `Storage`. Only the ones in use may be read."""

    def __init__(self, reader: Reader, words: np.ndarray, site: Site) -> None:
        self._reader, self._words, self._site = reader, words, site

    def __getitem__(self, index: int) -> Any:
        if ITEM not in self._site.fields:
            return NotImplemented
        kind = self._site.fields[ITEM].type
        row = self._words[index * len(kind.slots) :][places(kind.slots)]
        return self._reader.value(row.tolist(), kind)
