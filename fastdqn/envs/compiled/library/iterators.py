"""Python's built-in iterators. Each is a view if it can be, and else a generator."""

from typing import Any

from fastdqn.envs.compiled.compiler.emitter import Value, const, packed
from fastdqn.envs.compiled.compiler.registry import MODELS, Immutable, overload, staged
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.library.intrinsics import (
    along,
    as_index,
    has_method,
    is_constant,
    is_fixed,
    is_lazy,
    unsupported,
)
from fastdqn.envs.compiled.library.sequences import Iterator, matches, paired, view_of


class Enumerated(Iterator):
    view: Any
    start: Any

    def __len__(self) -> int:
        return len(self.view)

    def _has(self, index: int) -> bool:
        return self.view._has(index)

    def _at(self, index: int) -> Any:
        return along(self.start, index, 1), self.view._at(index)


class Zipped(Iterator):
    views: Any

    def __len__(self) -> int:
        return min(tuple(len(view) for view in self.views))

    def _has(self, index: int) -> bool:
        return all(view._has(index) for view in self.views)

    def _at(self, index: int) -> Any:
        return tuple(view._at(index) for view in self.views)


class Reversed(Iterator):
    """It stops if the list has become shorter than where it is."""

    view: Any
    size: int

    def __len__(self) -> int:
        return self.size

    def _has(self, index: int) -> bool:
        return index < self.size and self.view._has(along(self.size - 1, index, -1))

    def _at(self, index: int) -> Any:
        return self.view._at(along(self.size - 1, index, -1))


class Mapped(Iterator):
    function: Any
    view: Any

    def __len__(self) -> int:
        return len(self.view)

    def _has(self, index: int) -> bool:
        return self.view._has(index)

    def _at(self, index: int) -> Any:
        return self.function(*self.view._at(index))


@staged
def _numbered(_frame: Frame, items: Value) -> Value:
    return packed(packed([const(number), item]) for number, item in enumerate(items.items))


@staged
def _all_fixed(frame: Frame, values: Value) -> Value:
    return const(all(is_fixed.function(frame, one).constant for one in values.items))


@staged
def _any_lazy(frame: Frame, values: Value) -> Value:
    return const(any(is_lazy.function(frame, one).constant for one in values.items))


def _enumerated_lazily(iterable: Any, number: int) -> Any:
    for item in iterable:
        yield number, item
        number += 1


@overload(enumerate)
def enumerated(iterable: Any, start: Any = 0) -> Any:
    if is_lazy(iterable):
        return _enumerated_lazily(iterable, as_index(start))
    if is_fixed(iterable) and is_constant(start) and start == 0:
        return _numbered(iterable)
    return Enumerated(view_of(iterable), as_index(start))


def _zipped_lazily(before: Any, iterable: Any, after: Any) -> Any:
    if before._has(0):
        for index, item in enumerate(iterable):
            if not after._has(index):
                return
            yield *before._at(index), item, *after._at(index)
            if not before._has(index + 1):
                return


def _split_at_lazy(iterables: Any, place: int) -> Any:
    if not is_lazy(iterables[place]):
        return _split_at_lazy(iterables, place + 1)
    if _any_lazy(iterables[place + 1 :]):
        unsupported("zip takes only one generator; put the others in list()")
    return _side_by_side(iterables[:place]), iterables[place], _side_by_side(iterables[place + 1 :])


def _side_by_side(iterables: Any) -> Zipped:
    return Zipped(tuple(view_of(one) for one in iterables))


@overload(zip)
def zipped(*iterables: Any, strict: bool = False) -> Any:
    if _any_lazy(iterables):
        if strict:
            unsupported("a strict zip takes no generator; put it in list()")
        return _zipped_lazily(*_split_at_lazy(iterables, 0))
    if _all_fixed(iterables) and not strict:
        return paired(iterables)
    result = _side_by_side(iterables)
    if strict and any(len(view) != len(result.views[0]) for view in result.views):
        raise ValueError("zip's arguments differ in length")
    return paired(iterables) if _all_fixed(iterables) else result


@overload(reversed)
def backward(sequence: Any) -> Any:
    if has_method(sequence, "__reversed__"):
        return sequence.__reversed__()
    if isinstance(sequence, Iterator) or is_lazy(sequence):
        unsupported("an iterator cannot be reversed; put it in list()")
    return sequence[::-1] if is_fixed(sequence) else Reversed(view_of(sequence), len(sequence))


@overload(map)
def mapped(function: Any, *iterables: Any) -> Any:
    if _any_lazy(iterables):
        return (function(*args) for args in zipped(*iterables))
    return Mapped(function, _side_by_side(iterables))


class Listed(Iterator):
    """An iterator over a view."""

    view: Any

    def __len__(self) -> int:
        return len(self.view)

    def _has(self, index: int) -> bool:
        return self.view._has(index)

    def _at(self, index: int) -> Any:
        return self.view._at(index)


class Generator(Immutable):
    """A call of a generator function: its `Source`, and its parameters. Nothing has run yet."""

    source: Any
    names: Any
    given: Any

    runs_out = True

    def _iterate(self: Any) -> Any:
        """For what uses it up at once."""
        return [item for item in self]

    def __contains__(self: Any, wanted: Any) -> bool:
        return any(matches(item, wanted) for item in self)


MODELS["generator"], MODELS["iterator"] = Generator, Listed


@overload(iter)
def iterator_of(iterable: Any) -> Any:
    if is_lazy(iterable):
        return (item for item in iterable)
    return Listed(view_of(iterable))


@overload(next)
def first_item(iterator: Any, *default: Any) -> Any:
    """An iterator is used only once, so it is a new one."""
    for item in iterator:
        return item
    if not default:
        raise StopIteration
    return default[0]


@overload(filter)
def filtered(function: Any, iterable: Any) -> Any:
    return (item for item in iter(iterable) if (item if function is None else function(item)))


@overload("transposed")
def transposed(rows: Any) -> Any:
    """`zip(*rows)`, for any number of rows."""
    views = [view_of(row) for row in rows]
    size = min([len(view) for view in views], default=0)
    return (tuple([view._at(index) for view in views]) for index in range(size))
