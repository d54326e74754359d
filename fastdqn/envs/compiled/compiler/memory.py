"""Makes, reads and writes the objects on the heap.

An object is a header word and its fields; a `Storage` is a header and its items. The header holds
the object's age, the words and the leading pointers in each item, and its words in all.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler import scalars
from fastdqn.envs.compiled.compiler.emitter import Value
from fastdqn.envs.compiled.compiler.flow import Flow
from fastdqn.envs.compiled.compiler.registry import Storage, Unsupported
from fastdqn.envs.compiled.compiler.sites import EVERY, ITEM, Site, places
from fastdqn.envs.compiled.compiler.types import KEPT_ITERATOR, NUMBERS, Number, Type, runs_out

WORD = 8
YOUNG, OLD, REMEMBERED, SHARED, MOVED = range(5)
"""Ages: made in this step; in an environment's heap; there, and now pointing to a young object;
one for all environments; copied by the collector, to the address in the header's other bits."""

AGE, STRIDE_SHIFT, POINTERS_SHIFT, WORDS_SHIFT, MOST_IN_AN_ITEM = 7, 3, 17, 32, 2**14 - 1
MOST_BYTES = 2**31

ALLOCATE, REMEMBER = "fastdqn_allocate", "fastdqn_remember"
"""The functions of the collector that compiled code calls."""

_ALLOCATOR = (
    'nounwind willreturn allockind("alloc,uninitialized") allocsize(1) "alloc-family"="fastdqn" '
    "memory(inaccessiblemem: readwrite)"
)
"""So LLVM drops an object that never leaves its function, and keeps the fields in registers."""

SHARED_WRITE = (
    "this changes an object that all copies of the environment share; "
    "give each its own copy in __init__ or reset"
)


def header(words: int, stride: int, pointers: int, age: int = YOUNG) -> int:
    """The first word of an object that has `words` more."""
    if stride > MOST_IN_AN_ITEM:
        raise Unsupported(f"an object has over {MOST_IN_AN_ITEM:,} numbers; keep them in an array")
    return words << WORDS_SHIFT | pointers << POINTERS_SHIFT | stride << STRIDE_SHIFT | age


def _alias(flow: Flow, name: str) -> str:
    return f", !tbaa !{2 * flow.program.aliases[name] + 3}"


def _late(flow: Flow, number: Callable[[], int]) -> str:
    flow.program.late.append(number)
    return f"«{len(flow.program.late) - 1}»"


def _at(flow: Flow, pointer: str, word: int | str, slot: str = "i64") -> str:
    return flow.emit(f"getelementptr inbounds {slot}, ptr {pointer}, i64 {word}")


def _read(flow: Flow, kind: Type, pointers: list[str], alias: str) -> Value:
    registers = []
    for slot, pointer in zip(kind.slots, pointers, strict=True):
        word = flow.emit(f"load {'i64' if slot == 'i1' else slot}, ptr {pointer}{alias}")
        registers.append(flow.from_word(slot, word) if slot == "i1" else word)
    return Value(kind, tuple(registers))


def _write(flow: Flow, value: Value, pointers: list[str], alias: str) -> None:
    for slot, register, pointer in zip(value.type.slots, value.registers, pointers, strict=True):
        if slot == "i1":
            slot, register = "i64", flow.to_word(slot, register)
        flow.do(f"store {slot} {register}, ptr {pointer}{alias}")


def _before_writing(flow: Flow, owner: Value, kind: Type) -> None:
    """Refuse a shared object, and tell the collector of an old one that gets a pointer."""
    site = owner.type.site.root
    site.written = site.written or flow.program.users_place
    first = flow.emit(f"load i64, ptr {owner.register}{_alias(flow, 'header')}")
    age = flow.emit(f"and i64 {first}, {AGE}")
    flow.check(flow.emit(f"icmp ne i64 {age}, {SHARED}"), None, SHARED_WRITE)
    if "ptr" in kind.slots:
        old, young = flow.fork(scalars.number(bool, flow.emit(f"icmp eq i64 {age}, {OLD}")))
        operands = "ptr %context", f"ptr {owner.register}"
        flow.merge(flow.attempt(old, lambda: flow.external("void", REMEMBER, *operands)) + young)


def _allocate(flow: Flow, size: str, first: str) -> str:
    """It is zeroed, for the collector, and so that equal states have equal images."""
    operands = "ptr %context", f"i64 {size}"
    flow.program.declarations[f"declare noalias nonnull ptr @{ALLOCATE}(ptr, i64) {_ALLOCATOR}"] = (
        None
    )
    pointer = flow.emit(f"call align 8 ptr @{ALLOCATE}({', '.join(operands)})")
    flow.external("void", "llvm.memset.p0.i64", f"ptr {pointer}", "i8 0", f"i64 {size}", "i1 0")
    flow.do(f"store i64 {first}, ptr {pointer}{_alias(flow, 'header')}")
    return pointer


def site_here(flow: Flow, cls: Any, role: str = "") -> Site:
    sites = flow.function.sites
    if (key := (flow.node, cls, role)) not in sites:
        sites[key] = Site(flow.program.world.sites, cls)
    return sites[key]


def _fields(flow: Flow, owner: Value, name: str, kind: Type) -> list[str]:
    site = owner.type.site

    def word(slot: int) -> str:
        return _late(flow, lambda: 1 + site.root.layout[0][name][slot])

    return [_at(flow, owner.register, word(slot)) for slot in range(len(kind.slots))]


def load_field(flow: Flow, owner: Value, name: str) -> Value:
    """An attribute, which may be `UNBOUND`."""
    kind = flow.existing(owner.type.site.field(name).read(flow.function))
    return _read(flow, kind, _fields(flow, owner, name, kind), _alias(flow, f".{name}"))


def _fitted(flow: Flow, site: Site, name: str, value: Value) -> Value:
    if runs_out(value.type):
        raise Unsupported(KEPT_ITERATOR)
    site.field(name).widen(value.type)
    return flow.convert(value, site.field(name).read(flow.function))


def store_field(flow: Flow, owner: Value, name: str, value: Value, is_new: bool = False) -> None:
    """Set an attribute."""
    value = _fitted(flow, owner.type.site, name, value)
    if not is_new:
        _before_writing(flow, owner, value.type)
    _write(flow, value, _fields(flow, owner, name, value.type), _alias(flow, f".{name}"))


def new_object(flow: Flow, cls: Any, fields: Mapping[str, Value] | None, role: str = "") -> Value:
    """An object with these attributes. Each `role` at one node of the code has its own site.

    With `None`, the caller sets each field that code names.
    """
    site = site_here(flow, cls, role)
    site.allocate(frozenset([EVERY] if fields is None else fields))
    size = _late(flow, lambda: WORD * (1 + site.root.layout[1]))
    first = _late(flow, lambda: header(site.root.layout[1], *site.root.layout[1:]))
    made = Value(site.ref, (_allocate(flow, size, first),))
    for name, value in (fields or {}).items():
        store_field(flow, made, name, value, is_new=True)
    return made


def new_storage(flow: Flow, count: Value, dtype: np.dtype[Any] | None = None) -> Value:
    """Room for `count` numbers of one `dtype`, or for items of any type."""
    if dtype is None:
        site = site_here(flow, Storage)
        slots = site.field(ITEM).read(flow.function).slots
        item_bytes = WORD * len(slots)
    else:
        sites, slots, item_bytes = flow.program.number_sites, (), dtype.itemsize
        site = sites.setdefault(dtype, Site(flow.program.world.sites, Storage, dtype))
    site.allocate(frozenset())
    fits = flow.emit(f"icmp ult i64 {count.register}, {MOST_BYTES // max(item_bytes, 1)}")
    flow.check(fits, None, "an array or a list has a negative size, or takes over 2 GB")
    size = flow.emit(f"add i64 {flow.emit(f'mul i64 {count.register}, {item_bytes}')}, {WORD - 1}")
    words = flow.emit(f"lshr i64 {size}, 3")
    first = flow.emit(f"shl i64 {words}, {WORDS_SHIFT}")
    first = flow.emit(f"or i64 {first}, {header(0, len(slots), slots.count('ptr'))}")
    size = flow.emit(f"shl i64 {flow.emit(f'add i64 {words}, 1')}, 3")
    return Value(site.ref, (_allocate(flow, size, first),))


def _items(flow: Flow, storage: Value, index: Value, kind: Type) -> list[str]:
    first = _at(flow, _at(flow, storage.register, 1), index.register, f"[{len(kind.slots)} x i64]")
    return [_at(flow, first, word) for word in places(kind.slots)]


def stored_as(dtype: np.dtype[Any]) -> str:
    """The LLVM type of a number in an array."""
    return NUMBERS[dtype.type] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"


def load_number(flow: Flow, pointer: str, dtype: np.dtype[Any], alias: str = "") -> Value:
    """The number at an address."""
    slot, stored = Number.of(dtype.type).slots[0], stored_as(dtype)
    x = flow.emit(f"load {stored}, ptr {pointer}{alias}")
    how = "trunc" if slot == "i1" else "sext" if dtype.kind == "i" else "zext"
    return scalars.number(
        dtype.type, x if stored == slot else flow.emit(f"{how} {stored} {x} to {slot}")
    )


def store_number(
    flow: Flow, pointer: str, value: Value, dtype: np.dtype[Any], alias: str = ""
) -> None:
    """Cast a number, and put it at an address."""
    value, stored = scalars.cast(flow, value, dtype.type), stored_as(dtype)
    slot, x = scalars.slot_of(value), value.register
    if stored != slot:
        x = flow.emit(f"{'zext' if slot == 'i1' else 'trunc'} {slot} {x} to {stored}")
    flow.do(f"store {stored} {x}, ptr {pointer}{alias}")


def _number_at(flow: Flow, storage: Value, index: Value) -> tuple[str, np.dtype[Any], str]:
    dtype = storage.type.site.dtype
    pointer = _at(flow, _at(flow, storage.register, 1), index.register, stored_as(dtype))
    return pointer, dtype, _alias(flow, dtype.name)


def load_item(flow: Flow, storage: Value, index: Value) -> Value:
    """An item. The index is not checked."""
    if storage.type.site.dtype is not None:
        return load_number(flow, *_number_at(flow, storage, index))
    kind = flow.existing(storage.type.site.field(ITEM).read(flow.function))
    return _read(flow, kind, _items(flow, storage, index, kind), _alias(flow, ITEM))


def store_item(flow: Flow, storage: Value, index: Value, value: Value) -> None:
    """Set an item. The index is not checked."""
    if storage.type.site.dtype is not None:
        _before_writing(flow, storage, value.type)
        pointer, dtype, alias = _number_at(flow, storage, index)
        return store_number(flow, pointer, value, dtype, alias)
    value = _fitted(flow, storage.type.site, ITEM, value)
    _before_writing(flow, storage, value.type)
    _write(flow, value, _items(flow, storage, index, value.type), _alias(flow, ITEM))


def shared_value(flow: Flow, value: Any) -> Value:
    """A Python object that is the same for all environments, such as a global."""
    world = flow.program.world
    if not (kind := world.type_of(value)).slots:
        return Value(kind)
    pointer = flow.emit("load ptr, ptr %context, !invariant.load !{}")
    return load_field(flow, Value(world.globals.ref, (pointer,)), world.share(value))
