"""Look-ups in a constant tensor or array: selections if it is tiny, and else a read of memory.

That is the primitive `lookup`. Compiled code gets the table's address as an argument, so it does
not depend on the values.
"""

import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..dtypes import BOOL, INT32, INT64, SHORT, DType
from ..lazy_torch import Tensor, torch
from .checks import forbid
from .symbol import Symbol, TraceError, Value, cast, constant, dtype_of, where, within

LONGEST_CHAIN, LONGEST_SCAN = 8, 32
LARGE = 2**16
"""Beyond this many entries, a table is not read through each time that it is traced."""
MOST_REMEMBERED = 16

_WIDENED = {"uint16": "int32", "uint32": "int64", "uint64": "int64", "float16": "float32"}


@dataclasses.dataclass(frozen=True)
class StoredTable:
    """A flat copy of a table, equal to any other with the same entries."""

    digest: str
    entries: Tensor = dataclasses.field(compare=False, repr=False)
    _copies: dict[Any, Tensor] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    def on(self, device: "torch.device") -> Tensor:
        """The entries on `device`, to which they are copied once."""
        if device not in self._copies:
            self._copies[device] = self.entries.to(device)
        return self._copies[device]

    @functools.cached_property
    def rises(self) -> bool:
        """Whether no entry is below the one before."""
        return bool((self.entries[1:] >= self.entries[:-1]).all())


Snapshots = dict[Any, tuple[np.ndarray, StoredTable]]
"""The copies of large tables by their address, which the original keeps from being reused."""

_snapshots = contextvars.ContextVar[Snapshots | None]("snapshots", default=None)
_by_digest = weakref.WeakValueDictionary[str, StoredTable]()


@contextlib.contextmanager
def remembered_in(snapshots: Snapshots) -> Iterator[None]:
    """Inside, a large table keeps the values that it had when `snapshots` first saw it."""
    token = _snapshots.set(snapshots)
    try:
        yield
    finally:
        _snapshots.reset(token)


def is_table(value: Any) -> bool:
    """Whether `value` is a constant tensor or array. To `isinstance`, a symbol may pass for one."""
    return issubclass(type(value), Tensor | np.ndarray)


def as_numpy(table: Tensor | np.ndarray) -> tuple[np.ndarray, DType]:
    """A constant's entries, not copied, and the type that they are computed in."""
    entries = table.numpy(force=True) if isinstance(table, Tensor) else np.asarray(table)
    if entries.dtype.kind not in "biuf" or entries.itemsize > 8:
        raise TraceError(
            f"a table must hold plain numbers, not {entries.dtype}; "
            "to make a vector of values, write torch.stack([x, y])"
        )
    if isinstance(table, np.ma.MaskedArray):
        raise TraceError("a table cannot have masked entries; write table.filled(value)")
    return entries, DType.of(getattr(torch, _WIDENED.get(entries.dtype.name, entries.dtype.name)))


def _held_in(dtype: DType) -> DType:
    return INT32 if dtype in (BOOL, *SHORT) else dtype


def _store(table: Tensor | np.ndarray) -> StoredTable:
    entries, dtype = as_numpy(table)
    if entries.size >= 2**31:
        raise TraceError("a table may have at most 2^31 - 1 entries")
    if (known := _snapshots.get()) is None or entries.size <= LARGE:
        known = {}
    writes = table._version if isinstance(table, Tensor) and not table.is_inference() else 0
    place = entries.ctypes.data, entries.shape, entries.strides, entries.dtype, writes
    if (found := known.pop(place, None)) is None:
        flat = entries.astype(_held_in(dtype).name, order="C").ravel()
        digest = f"{flat.dtype}-{hashlib.sha256(flat.data).hexdigest()}"
        found = entries, _by_digest.setdefault(digest, StoredTable(digest, torch.from_numpy(flat)))
    known[place] = found
    if len(known) > MOST_REMEMBERED:
        del known[next(iter(known))]
    return found[1]


def position(index: Value, size: int) -> Value:
    """The index counted from the start: an int, or an int32 symbol.

    A negative one counts from the end, and one out of range stops the run.
    """
    if dtype_of(index) not in (INT32, INT64):
        raise TraceError("an index must be a whole number; write table[x.long()]")
    problem = f"an index is out of range for an axis of size {size}"
    index = cast(index, INT64)
    low, high = index.limits
    if high < -size or low >= size or not size:
        raise TraceError(problem)
    if index.op == "constant":
        return low % size
    if low < -size or high >= size:
        forbid((index < -size) | (index >= size), problem)
    index = cast(within(index, -size, size - 1), INT32)
    return where(index < 0, index + size, index) if low < 0 else index


def choose(entry: Callable[..., Symbol], positions: Sequence[Value], shape: Sequence[int]) -> Value:
    """`entry(*positions)`, as selections among all that symbolic positions can stand for."""
    for axis, place in enumerate(positions):
        if type(place) is Symbol:
            before, after = positions[:axis], positions[axis + 1 :]
            result, *rest = (choose(entry, [*before, i, *after], shape) for i in range(shape[axis]))
            for number, option in enumerate(rest, 1):
                result = where(place.ge(number), option, result)
            return result
    return entry(*positions)


def reader(table: Tensor | np.ndarray) -> Callable[[Sequence[Value]], Value]:
    """A function from a `position` on each axis to the table's entry."""
    entries, dtype = as_numpy(table)
    if entries.size <= LONGEST_CHAIN:
        return lambda at: choose(lambda *i: constant(entries[i].item(), dtype), at, entries.shape)
    stored = _store(table)

    def read(positions: Sequence[Value]) -> Value:
        flat: Value = constant(0, INT32)
        for place, size in zip(positions, entries.shape, strict=True):
            flat = cast(flat * size + place, INT32)
        # A position out of range, which a check reports, must still read some entry.
        for op, end in (("maximum", 0), ("minimum", entries.size - 1)):
            flat = Symbol(op, (flat, constant(end, INT32)), INT32)
        return cast(Symbol("lookup", (flat,), _held_in(dtype), stored), dtype)

    return read


def searcher(edges: Any, right: bool) -> Callable[[Value], Value]:
    """A function that counts the rising, constant `edges` below a value; with `right`, or equal."""
    if not is_table(edges) or edges.ndim != 1 or not _store(edges).rises:
        raise TraceError("searchsorted needs a constant tensor with one axis, in rising order")
    size, read, kind = len(edges), reader(edges), as_numpy(edges)[1]

    def search(value: Value) -> Value:
        def passes(edge: Value) -> Value:  # a NaN passes all, as in torch
            return ~(value < edge) if right else ~(value <= edge)

        found: Value = constant(0, INT64)
        if size <= LONGEST_SCAN:
            return sum((passes(constant(edge, kind)).long() for edge in edges.tolist()), found)
        for bit in reversed(range(size.bit_length())):
            further = (found + 2**bit).clamp(max=size)
            found = where(passes(read([further - 1])), further, found)
        return found

    return search
