"""The module `itertools`, as generators."""

import itertools
import operator
from typing import Any

from fastdqn.envs.compiled.compiler.registry import OVERLOADS, overload
from fastdqn.envs.compiled.library.intrinsics import (
    as_index,
    is_constant,
    unsupported,
)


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


@overload(itertools.cycle)
def cycle(iterable: Any) -> Any:
    seen = []
    for item in iter(iterable):
        seen.append(item)
        yield item
    while seen:
        yield from seen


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
