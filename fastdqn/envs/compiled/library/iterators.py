"""Lazy iterators: the built-in ones, and those of `itertools`."""

import itertools
import operator
from typing import Any

from fastdqn.envs.compiled.compiler.emitter import Value, const, packed
from fastdqn.envs.compiled.compiler.registry import MODELS, OVERLOADS, Immutable, overload, staged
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
        return [item for item in self]  # noqa: C416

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


@overload(itertools.chain.from_iterable)
def flattened(iterables: Any) -> Any:
    for iterable in iterables:
        yield from iter(iterable)


def _product(pools: Any) -> Any:
    if not pools:
        yield ()
    else:
        for first in _product(pools[:-1]):
            for item in pools[-1]:
                yield (*first, item)


def _pool(iterable: Any) -> Any:
    return iterable if isinstance(iterable, range | tuple) else list(iterable)


def _fixed_length(length: Any) -> int:
    if not is_constant(length):
        unsupported("itertools needs a constant for the length of its tuples; write the loops")
    return as_index(length)


@overload(itertools.product)
def product(*iterables: Any, repeat: Any = 1) -> Any:
    return _product(tuple(_pool(one) for one in iterables) * _fixed_length(repeat))


def _choices(size: int, length: int, gap: Any) -> Any:
    """Tuples of indices, each `gap` or more after the last; or just different, if that is None."""
    if not length:
        yield ()
    else:
        for first in _choices(size, length - 1, gap):
            for index in range(first[-1] + gap if first and gap is not None else 0, size):
                if gap is not None or index not in first:
                    yield (*first, index)


def _chooser(gap: int | None) -> Any:
    def choose(iterable: Any, r: Any = None) -> Any:
        pool = _pool(iterable)
        chosen = _choices(len(pool), _fixed_length(len(pool) if r is None else r), gap)
        return (tuple(pool[index] for index in indices) for indices in chosen)

    return choose


@overload(itertools.accumulate)
def accumulate(iterable: Any, func: Any = operator.add, *, initial: Any = None) -> Any:
    before = () if initial is None else (initial,)
    yield from before
    for item in iter(iterable):
        before = (func(before[0], item) if before else item,)
        yield before[0]


@overload(itertools.pairwise)
def pairwise(iterable: Any) -> Any:
    before: Any = ()
    for item in iter(iterable):
        if before:
            yield before[0], item
        before = (item,)


@overload(itertools.islice)
def sliced(iterable: Any, *bounds: Any) -> Any:
    part = slice(*bounds)
    start, step = part.start or 0, 1 if part.step is None else part.step
    if start < 0 or step < 1 or (part.stop or 0) < 0:
        raise ValueError("islice takes no negative numbers")
    return _sliced(
        iter(iterable), start, None if part.stop is None else max(start, part.stop), step
    )


def _sliced(iterator: Any, start: int, stop: Any, step: int) -> Any:
    if stop != 0:
        for index, item in enumerate(iterator):
            if index >= start and (index - start) % step == 0:
                yield item
            if index + 1 == stop:
                return


@overload(itertools.count)
def count(start: Any = 0, step: Any = 1) -> Any:
    while True:
        yield start
        start = start + step


@overload(itertools.repeat)
def repeat(item: Any, times: Any = None) -> Any:
    return (item for _ in range(2**62 if times is None else times))


@overload(itertools.takewhile)
def take_while(holds: Any, iterable: Any) -> Any:
    for item in iter(iterable):
        if not holds(item):
            return
        yield item


OVERLOADS.update(
    {
        itertools.chain: lambda *iterables: flattened(iterables),
        itertools.combinations: _chooser(1),
        itertools.combinations_with_replacement: _chooser(0),
        itertools.permutations: _chooser(None),
        itertools.starmap: lambda function, rows: (function(*row) for row in iter(rows)),
    }
)
