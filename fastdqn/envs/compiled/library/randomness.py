"""The one stream from which the stand-ins for all random generators draw.

It is a hash of a counter, and each environment has its own. The stand-ins also run uncompiled,
which is how the original class is given the very numbers that its compiled form draws.
"""

import threading
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.emitter import Value
from fastdqn.envs.compiled.compiler.registry import OVERLOADS, Staged
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.library.collector import COUNTER
from fastdqn.envs.compiled.library.intrinsics import context, peek, poke, unsupported

_GOLDEN, _FIRST, _SECOND = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)

STAND_INS: dict[Any, Any] = {}
"""The functions that make or seed a generator, or sample a space, with their uncompiled forms."""

stream = threading.local()
"""Its `counter` is that of the uncompiled code on this thread, as an `np.uint64`."""


def _mixed(x: np.uint64) -> int:
    """53 bits of SplitMix64 (Steele et al. 2014)."""
    x = (x ^ x >> 30) * _FIRST
    x = (x ^ x >> 27) * _SECOND
    return int((x ^ x >> 31) >> 11)


def _compiled_bits() -> int:
    counter = peek(context(), COUNTER, np.uint64) + _GOLDEN
    poke(context(), COUNTER, counter, np.uint64)
    return _mixed(counter)


def _uncompiled_bits() -> int:
    with np.errstate(over="ignore"):
        stream.counter += _GOLDEN
        return _mixed(stream.counter)


def _call_compiled(frame: Frame) -> Value:
    return frame.library(_compiled_bits)


bits = Staged(_call_compiled, _uncompiled_bits)


def stand_in(original: Any, function: Any) -> None:
    """Declare what takes the place of `original`, both compiled and uncompiled."""
    STAND_INS[original] = OVERLOADS[original] = function


def reseed(seed: Any) -> None:
    """Seeding with None changes nothing that could be seen. Any other seed is refused."""
    if seed is not None:
        unsupported(
            "a generator is seeded during an episode or at each reset; "
            "seed it only if `seed is not None`"
        )


def unseeded(cls: Any, seed: Any) -> Any:
    """A new generator of this class."""
    reseed(seed)
    return cls()


def unit() -> float:
    """From 0 up to 1."""
    return bits() * 2.0**-53


def inside_unit() -> float:
    """Between 0 and 1, and neither."""
    return (bits() | 1) * 2.0**-53


def below(count: int) -> int:
    """A whole number from 0 up to `count`. Draws that would bias it are rejected (Lemire 2019)."""
    if count <= 0:
        raise ValueError("there is nothing to draw from")
    while count < 2**24:
        product = (bits() >> 15) * count
        rest = product & (2**38 - 1)
        if rest >= count or rest >= 2**38 % count:
            return product >> 38
    while True:
        drawn = bits() << 10 | bits() >> 43
        if drawn - drawn % count <= 2**63 - 1 - (count - 1):
            return drawn % count


def weighted(weights: Any, total: Any) -> int:
    """An index, with a chance in proportion to its weight."""
    left, last = unit() * float(total), 0
    for index, weight in enumerate(weights):
        if weight > 0:
            left, last = left - float(weight), index
            if left < 0:
                break
    return last


def shuffle(items: Any) -> None:
    """A list, or an array's rows (Fisher and Yates)."""
    for index in range(len(items) - 1, 0, -1):
        other = below(index + 1)
        if isinstance(items, np.ndarray) and items.ndim > 1:
            items[index], items[other] = items[other], items[index].copy()
        else:
            items[index], items[other] = items[other], items[index]


def distinct(count: int, size: int) -> Any:
    """An array of `size` different indices below `count`, in random order."""
    if not 0 <= size <= count:
        raise ValueError("there are too few items to draw without replacement")
    if size * size > count:
        order = np.arange(count)
        for index in range(size):
            other = index + below(count - index)
            order[index], order[other] = order[other], order[index]
        return order[:size]
    drawn, found = np.empty(size, np.int64), 0
    while found < size:
        drawn[found] = below(count)
        found += all(drawn[index] != drawn[found] for index in range(found))
    return drawn
