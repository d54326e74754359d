"""What the library cannot write in Python. Each takes the frame first, which callers leave out."""

import operator
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler import memory, scalars
from fastdqn.envs.compiled.compiler.calls import described
from fastdqn.envs.compiled.compiler.emitter import NOT_ASSIGNED, Unsplit, Value, const, packed
from fastdqn.envs.compiled.compiler.flow import STATUS
from fastdqn.envs.compiled.compiler.objects import is_users_object
from fastdqn.envs.compiled.compiler.registry import MODELS, Item, Unsupported, overload, staged
from fastdqn.envs.compiled.compiler.sites import ITEM
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.compiler.types import BOOL, INT, NEVER, NONE, NUMBERS, UNBOUND, Struct


@staged
def unsupported(_frame: Frame, reason: Value) -> None:
    """Refuse the code that leads here. The reason is a constant, and says what to write."""
    raise Unsupported(reason.constant)


@staged
def give_up(frame: Frame, reason: Value) -> None:
    """Stop at run time, where Python would go on."""
    frame.fail(None, reason.constant)


@staged
def is_constant(_frame: Frame, value: Unsplit) -> Value:
    """Whether the value is known while compiling."""
    return const(value.is_constant)


@staged
def is_fixed(_frame: Frame, value: Value) -> Value:
    """Whether it is a tuple whose length is part of its type."""
    return const(isinstance(value.type, Struct) and issubclass(value.type.cls, tuple))


@staged
def is_number(_frame: Frame, value: Value) -> Value:
    """Whether it is one of Python's or numpy's numbers, or the member of an `IntEnum`."""
    return const(bool(scalars.as_number(value)))


@staged
def has_method(frame: Frame, value: Value, name: Value) -> Value:
    """Whether its class, or the stand-in for that, has this method."""
    return const(bool(frame.method(value, name.constant)))


@staged
def is_lazy(frame: Frame, value: Value) -> Value:
    """Whether a loop over it may run the user's code between the items."""
    lazy = (getattr(one, "cls", None) is MODELS["generator"] for one in value.type.members)
    return const(any(lazy) or is_users_object(value))


@staged
def copy_fields(frame: Frame, made: Value, original: Value, change: Value) -> None:
    """Give an object that was made with no fields `change` of each that code names on it."""
    for name in made.type.site.names(frame.function):
        if is_users_object(made) or name.startswith("["):
            field = memory.load_field(frame, original, name)
            field = frame.unless(
                field, UNBOUND, lambda: NOT_ASSIGNED, lambda v: frame.call(change, [v])
            )
            memory.store_field(frame, made, name, field, is_new=True)


@staged
def fixed(frame: Frame, values: Value) -> Value:
    """A sequence whose length is a constant, as a tuple."""
    return packed(frame.unpacked(values))


@staged
def new(frame: Frame, cls: Value, **fields: Unsplit) -> Value:
    """An object of a library class, with these fields."""
    return memory.new_object(frame, cls.constant, fields)


@staged
def new_storage(frame: Frame, count: Value, dtype: Value | None = None) -> Value:
    """Memory for `count` items, or for numbers of a `dtype`. None of them is set."""
    numeric = dtype and dtype.constant.kind in "biuf"
    return memory.new_storage(frame, count, dtype.constant if dtype and numeric else None)


@staged
def load(frame: Frame, storage: Value, index: Value) -> Value:
    """An item of a storage. The index is not checked."""
    return memory.load_item(frame, storage, index)


@staged
def store(frame: Frame, storage: Value, index: Value, item: Unsplit) -> None:
    """Set an item of a storage. The index is not checked."""
    memory.store_item(frame, storage, index, item)


def item_type(frame: Frame, storage: Value) -> Any:
    """The type of a storage's items."""
    return storage.type.site.field(ITEM).read(frame.function)


@staged
def flag(frame: Frame, owner: Value, name: Value, set_it: Value) -> Value:
    """Whether something is noted of all the objects of this one's site. Once set, it stays."""
    if set_it.constant:
        owner.type.site.flag(name.constant).widen(BOOL)
    return const(owner.type.site.flag(name.constant).read(frame.function) is not NEVER)


def index_of(frame: Frame, value: Value) -> Value:
    """`operator.index(value)`."""

    def once(one: Value) -> Value:
        if not (number := scalars.as_number(one)):
            return index_of(frame, frame.call_method(one, "__index__"))
        if scalars.is_float(number.type.key) or number.type.key is np.bool_:
            frame.fail(TypeError, f"a {described(one)} is no index")
        return scalars.cast(frame, number, int)

    return frame.cases(value, once)


overload(operator.index)(as_index := staged(index_of))


def checked_position(frame: Frame, index: Value, size: Value) -> Value:
    """An index from 0. One that is negative counts from the end."""
    index = index_of(frame, index)
    if index.is_constant and size.is_constant:
        return const(scalars.folded(frame, range(size.constant).__getitem__, index.constant))
    negative = frame.emit(f"icmp slt i64 {index.register}, 0")
    wrapped = frame.emit(f"add i64 {index.register}, {size.register}")
    place = frame.select(negative, "i64", wrapped, index.register)
    frame.check(
        frame.emit(f"icmp ult i64 {place}, {size.register}"), IndexError, "index out of range"
    )
    return index if index.is_constant and index.constant >= 0 else Value(INT, (place,))


position = staged(checked_position)


@staged
def along(frame: Frame, start: Value, count: Value, step: Value) -> Value:
    """`start + count * step`, for sizes and indices, with no test for overflow."""
    return scalars.unchecked(frame, "add", start, scalars.unchecked(frame, "mul", count, step))


@staged
def select(frame: Frame, items: Value, index: Value) -> Value:
    """An item of a fixed tuple. The index is not checked."""
    if not items.items:
        frame.fail(IndexError, "index out of range")
    if index.is_constant:
        return items.items[index.constant]
    paths = zip(frame.switch(index.register, range(len(items.items))), items.items, strict=True)
    return frame.result_of(
        p for path, item in paths for p in frame.attempt([path], lambda v=item: v)
    )


@staged
def cast(frame: Frame, value: Value, cls: Value) -> Value:
    """A number as one of another class."""
    if not (number := scalars.as_number(value)):
        if value.type is NONE:
            frame.fail(TypeError, "None is no number")
        raise Unsupported(f"a {described(value)} cannot be made a number in compiled code")
    return scalars.cast(frame, number, cls.constant)


@staged
def c_function(frame: Frame, name: Value, args: Value) -> Value:
    """A function of the C library, on a tuple of floats of one class."""
    assert all(one.type.key in NUMBERS for one in args.items)
    return scalars.call_c(frame, name.constant, *args.items)


@staged
def c_call(frame: Frame, name: Value, *args: Value) -> Value:
    """`malloc`, `free` or `memcpy`, on addresses and sizes."""
    pointers = {"malloc": 0, "free": 1, "memcpy": 2}[name.constant]
    operands = [f"ptr {_pointer(frame, one)}" for one in args[:pointers]]
    operands += [f"i64 {one.register}" for one in args[pointers:]]
    result = frame.external("void" if pointers == 1 else "ptr", name.constant, *operands)
    return Value(INT, (frame.emit(f"ptrtoint ptr {result} to i64"),)) if result else const(None)


def _pointer(frame: Frame, address: Value, index: Value | None = None, slot: str = "i64") -> str:
    pointer = frame.emit(f"inttoptr i64 {address.register} to ptr")
    return (
        frame.emit(f"getelementptr {slot}, ptr {pointer}, i64 {index.register}")
        if index
        else pointer
    )


@staged
def peek(frame: Frame, address: Value, index: Value, cls: Value | None = None) -> Value:
    """Number `index` of those at an address: an int64 as an `int`, or one of this class."""
    dtype = np.dtype(cls.constant if cls else np.int64)
    found = memory.load_number(
        frame, _pointer(frame, address, index, memory.stored_as(dtype)), dtype, ", align 1"
    )
    return scalars.number(cls.constant if cls else int, found.register)


@staged
def poke(
    frame: Frame, address: Value, index: Value, value: Value, cls: Value | None = None
) -> None:
    """The inverse of `peek`."""
    dtype = np.dtype(cls.constant if cls else np.int64)
    memory.store_number(
        frame, _pointer(frame, address, index, memory.stored_as(dtype)), value, dtype, ", align 1"
    )


@staged
def address_of(frame: Frame, storage: Value) -> Value:
    """That of a storage's first item, until the end of the step."""
    header = frame.emit(f"ptrtoint ptr {storage.register} to i64")
    return Value(INT, (frame.emit(f"add i64 {header}, {memory.WORD}"),))


@staged
def context(frame: Frame) -> Value:
    """The address of the running code's context. See `collector`."""
    return Value(INT, (frame.emit(f"ptrtoint ptr {frame.context} to i64"),))


@staged
def object_at(frame: Frame, address: Value, kind: Value) -> Value:
    """The object at an address, whose `Ref` is the constant `kind`."""
    return Value(kind.constant, (_pointer(frame, address),))


@staged
def status_of(frame: Frame, own_context: Value, function: Value, *args: Unsplit) -> Value:
    """Call `function` with another context. Returns 0, or the status of whatever it raised."""
    outer, frame.context = frame.context, _pointer(frame, own_context)
    returned, raised, _ = frame.guarded(lambda: frame.call(function, args) and const(0))
    frame.context = outer
    return frame.result_of(returned + frame.attempt(raised, lambda: frame.variables.pop(STATUS)))


@staged
def _operate_once(frame: Frame, name: Value, a: Value, b: Value, in_place: Value) -> Value:
    return frame.operate_once(name.constant, a, b, in_place.constant)


@overload("operate")
def operate(name: str, a: Item, b: Item, in_place: bool = False) -> Any:
    """`operator.<name>(a, b)`."""
    return _operate_once(name, a, b, in_place)


@staged
def same_object(frame: Frame, a: Value, b: Value) -> Value:
    """Whether both point to one object. It is false for values that have no address."""
    both = a.type.slots == b.type.slots == ("ptr",) and a.type.key == b.type.key
    return frame.identical(a, b) if both and not isinstance(a.type, Struct) else const(False)


def nothing(*_args: Any, **_keywords: Any) -> None:
    """Stands for a function whose effect is only on the screen or in a log."""


MODELS["nothing"] = nothing
