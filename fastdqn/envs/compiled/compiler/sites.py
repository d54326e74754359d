"""What is known of the objects on the heap. It only ever widens, until all code agrees with it.

A *site* is a set of objects that share one layout: those that one expression makes, or those that
existed before compiling. Two sites become one when a variable may hold an object of either.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import Storage, field_names
from fastdqn.envs.compiled.compiler.types import NEVER, UNBOUND, Ref, Struct, Type, join

ITEM = "item"
"""The one field of a `Storage` of anything."""


EVERY = "*"
"""Among the fields of an allocation: a copy, which gets each that code names."""


class Fact:
    """A type. When it widens, each function that has read it becomes `stale`."""

    def __init__(self) -> None:
        self.type = NEVER
        self.readers: set[Any] = set()

    def read(self, reader: Any) -> Type:
        """The type so far."""
        self.readers.add(reader)
        return self.type

    def widen(self, kind: Type) -> None:
        """Make room for values of this type too."""
        if (wider := join(self.type, kind)) is not self.type:
            self.type = wider
            for reader in self.readers:
                reader.stale = True


class Sites:
    """All those of one program. `field_type` gives the type of a field of Python objects."""

    def __init__(self, field_type: Callable[[Any, list[Any], str], Type]) -> None:
        self.field_type = field_type
        self.pending: list[Callable[[], None]] = []
        self._settling = False

    def settle(self) -> None:
        """Finish the joins that `Site.unite` has put off, since types may refer to themselves."""
        if self.pending and not self._settling:
            self._settling = True
            try:
                while self.pending:
                    self.pending.pop()()
            finally:
                self._settling = False


class Site:
    """`objects` are Python's own. `allocations` are the sets of fields that code gives new ones."""

    def __init__(self, sites: Sites, cls: Any, dtype: np.dtype[Any] | None = None) -> None:
        self._sites, self.cls, self.dtype = sites, cls, dtype
        self.objects: list[Any] = []
        self.allocations: set[frozenset[str]] = set()
        self.fields: dict[str, Fact] = {}
        self.flags: dict[str, Fact] = {}
        self.written: tuple[str, int] | None = None  # a line that changes one of its objects
        self._parent: Site | None = None
        self.ref = Ref(self)

    @property
    def root(self) -> "Site":
        """The site that this one has become part of."""
        site = self
        while site._parent:
            site = site._parent
        return site

    def _first_type(self, name: str, objects: list[Any], allocations: Iterable[Any]) -> Type:
        declared = self.cls is Storage or name in field_names(self.cls)
        lacking = not declared and any(not given & {name, EVERY} for given in allocations)
        return join(self._sites.field_type(self.cls, objects, name), UNBOUND if lacking else NEVER)

    def field(self, name: str) -> Fact:
        """The type of an attribute."""
        self._sites.settle()
        if name not in (site := self.root).fields:
            site.fields[name] = Fact()
            site._changed_names()
            site._include(name, list(site.objects), site.allocations)
            self._sites.settle()
        return self.root.fields[name]

    def _changed_names(self) -> None:
        for reader in self.flags[EVERY].readers if EVERY in self.flags else ():
            reader.stale = True

    def names(self, reader: Any) -> list[str]:
        """Those of the fields that code names."""
        self.flag(EVERY).read(reader)
        return list(self.root.fields)

    def flag(self, name: str) -> Fact:
        """Something that the library notes about all these objects. It is `NEVER` until set."""
        self._sites.settle()
        return self.root.flags.setdefault(name, Fact())

    def _include(self, name: str, objects: list[Any], allocations: Iterable[Any]) -> None:
        self._widen("fields", name, self._first_type(name, objects, allocations))

    def _widen(self, table: str, name: str, kind: Type) -> None:
        getattr(self.root, table)[name].widen(kind)

    def _absorb(self, table: str, name: str, fact: Fact) -> None:
        kept = getattr(self.root, table)[name]
        kept.widen(fact.type)
        fact.widen(kept.type)
        kept.readers |= fact.readers

    def allocate(self, given: frozenset[str]) -> None:
        """Note that code makes an object with only these fields."""
        if given not in (site := self.root).allocations:
            site.allocations.add(given)
            for name in list(site.fields):
                site._include(name, [], [given])

    def unite(self, other: "Site") -> None:
        """Become one site with `other`."""
        kept, gone = self.root, other.root
        if kept is gone:
            return
        if len(gone.objects) > len(kept.objects):
            kept, gone = gone, kept
        for one, other in ((kept, gone), (gone, kept)):
            if other.fields.keys() - one.fields.keys():
                one._changed_names()
        gone._parent, later = kept, self._sites.pending.append
        for one, lacking in ((kept, gone), (gone, kept)):
            for name in (name for name in one.fields if name not in lacking.fields):
                made = list(lacking.objects), set(lacking.allocations)
                later(functools.partial(kept._include, name, *made))
        for table in ("fields", "flags"):
            for name, fact in getattr(gone, table).items():
                if getattr(kept, table).setdefault(name, fact) is not fact:
                    later(functools.partial(kept._absorb, table, name, fact))
        kept.objects += gone.objects
        kept.allocations |= gone.allocations
        kept.written = kept.written or gone.written

    @functools.cached_property
    def layout(self) -> tuple[dict[str, list[int]], int, int]:
        """Once all is known: each field's word for each slot; the words; the leading pointers."""
        slots = {name: fact.type.slots for name, fact in self.root.fields.items()}
        flat = places([slot for own in slots.values() for slot in own])
        words = iter(flat)
        pointers = sum(own.count("ptr") for own in slots.values())
        return (
            {name: [next(words) for _ in own] for name, own in slots.items()},
            len(flat),
            pointers,
        )


def places(slots: Iterable[str]) -> list[int]:
    """The word of each slot in memory, where pointers come first."""
    slots = list(slots)
    pointers, others = iter(range(len(slots))), iter(range(slots.count("ptr"), len(slots)))
    return [next(pointers if slot == "ptr" else others) for slot in slots]


def sites_in(kind: Type) -> Iterator[Site]:
    """Those to which a value of this type may point."""
    for member in kind.members:
        if isinstance(member, Ref):
            yield member.site.root
        elif isinstance(member, Struct):
            for item in member.items:
                yield from sites_in(item)


def reachable(kind: Type) -> list[Site]:
    """`sites_in` the type, in their fields, and so on."""
    found = list(dict.fromkeys(sites_in(kind)))
    for site in found:
        for fact in site.fields.values():
            found += [one for one in dict.fromkeys(sites_in(fact.type)) if one not in found]
    return found
