"""Stand-ins for the generators of numpy and of `random`, which all draw from one stream.

That stream is a hash of a counter, and each environment has its own. These classes also run
uncompiled, which is how the original class is given the very numbers that its compiled form draws.
"""

import math
import random
import threading
from typing import Any

import gymnasium
import numpy as np

from fastdqn.envs.compiled.compiler.emitter import Value
from fastdqn.envs.compiled.compiler.registry import Immutable, Staged, model, overload
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.library.collector import COUNTER
from fastdqn.envs.compiled.library.intrinsics import context, peek, poke, unsupported

_GOLDEN, _FIRST, _SECOND = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_SEEDED = (
    "a generator is seeded during an episode or at each reset; seed it only if `seed is not None`"
)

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


def unit() -> float:
    """From 0 up to 1."""
    return bits() * 2.0**-53


def below(count: int) -> int:
    """A whole number from 0 up to `count`."""
    if count <= 0:
        raise ValueError("there is nothing to draw from")
    if count < 2**24:
        return (bits() >> 15) * count >> 38
    return (bits() << 10 | bits() >> 43) % count


def between(low: Any, high: Any) -> int:
    """A whole number from `low` up to `high`."""
    return int(low) + below(int(high) - int(low))


def uniform(low: Any, high: Any) -> float:
    return float(low) + (float(high) - float(low)) * unit()


def normal(mean: Any, deviation: Any) -> float:
    """Box and Muller 1958."""
    if deviation < 0:
        raise ValueError("a standard deviation cannot be negative")
    radius = math.sqrt(-2 * math.log(1 - unit()))
    return float(mean) + float(deviation) * radius * math.cos(2 * math.pi * unit())


def weighted(weights: Any, total: Any) -> int:
    """An index, with a chance in proportion to its weight."""
    left, last = unit() * float(total), 0
    for index, weight in enumerate(weights):
        if weight > 0:
            left, last = left - float(weight), index
            if left < 0:
                break
    return last


def many(draw: Any, dtype: Any, size: Any, *parameters: Any) -> Any:
    """One `draw`, or an array of them: of this size, or else of the parameters' shape."""
    shape = ()
    for parameter in parameters if size is None else ():
        shape = np.broadcast_shapes(shape, np.shape(parameter))
    if size is None and not shape:
        return draw(*parameters)
    drawn = np.empty(shape if size is None else size, dtype)
    views = tuple(np.broadcast_to(parameter, drawn.shape) for parameter in parameters)
    for index in np.ndindex(drawn.shape):
        drawn[index] = draw(*tuple(view[index] for view in views))
    return drawn


def _shuffle(items: Any) -> None:
    for index in range(len(items) - 1, 0, -1):
        other = below(index + 1)
        if isinstance(items, np.ndarray):
            items[index], items[other] = items[other].copy(), items[index].copy()
        else:
            items[index], items[other] = items[other], items[index]


def _distinct(count: int, size: Any, chances: Any) -> Any:
    """An array of indices below `count`, drawn without replacement."""
    drawn = np.empty(size, np.int64)
    flat, left = (
        drawn.reshape(-1),
        np.arange(count) if chances is None else np.array(chances, float),
    )
    if len(flat) > (count if chances is None else np.count_nonzero(left)):
        raise ValueError("there are too few items to draw without replacement")
    for index in range(len(flat)):
        if chances is None:
            other = between(index, count)
            flat[index], left[other] = left[other], left[index]
        else:
            flat[index] = chosen = weighted(left, sum(left))
            left[chosen] = 0
    return drawn


class NumpyGenerator(Immutable):
    """What `Generator` and `RandomState` share."""

    def random(self, size: Any = None, dtype: Any = float) -> Any:
        if np.dtype(dtype) == np.dtype(np.float32):
            return many(lambda: (bits() >> 29) * 2.0**-24, dtype, size)
        return many(unit, dtype, size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return many(uniform, float, size, low, high)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return many(normal, float, size, loc, scale)

    def standard_normal(self, size: Any = None) -> Any:
        return self.normal(0.0, 1.0, size)

    def shuffle(self, x: Any) -> None:
        _shuffle(x)

    def permutation(self, x: Any) -> Any:
        items = np.arange(x) if np.ndim(x) == 0 else np.array(x)
        _shuffle(items)
        return items

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        is_count = np.ndim(a) == 0
        count = int(a) if is_count else len(a)
        if p is not None and (len(p) != count or abs(sum(p) - 1) > 3.5e-4 or min(p) < 0):
            raise ValueError("the chances must be one for each item, and sum to 1")
        if size is not None and not replace:
            index = _distinct(count, size, p)
        else:
            index = many(lambda: below(count) if p is None else weighted(p, sum(p)), np.int64, size)
        return (
            index
            if is_count
            else np.asarray(a)[index].copy()
            if np.ndim(a) > 1
            else np.asarray(a)[index]
        )


@model(np.random.Generator)
class Generator(NumpyGenerator):
    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        first, stop = (0, low) if high is None else (low, high)
        cls = dtype if dtype is int or dtype is bool else np.dtype(dtype).type
        return many(lambda a, b: cls(between(a, int(b) + endpoint)), dtype, size, first, stop)


@model(np.random.RandomState)
class RandomState(NumpyGenerator):
    def seed(self, seed: Any = None) -> None:
        if seed is not None:
            unsupported(_SEEDED)

    def rand(self, *shape: Any) -> Any:
        return self.random(shape or None)

    def randn(self, *shape: Any) -> Any:
        return self.standard_normal(shape or None)

    def random_sample(self, size: Any = None) -> Any:
        return self.random(size)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        return Generator().integers(low, high, size, dtype)


@model(random.Random)
class Random(Immutable):
    def seed(self, a: Any = None) -> None:
        RandomState().seed(a)

    def random(self) -> float:
        return unit()

    def uniform(self, a: Any, b: Any) -> Any:
        return a + (b - a) * unit()

    def gauss(self, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
        return mu + normal(0.0, 1.0) * sigma

    normalvariate = gauss

    def randrange(self, start: Any, stop: Any = None, step: Any = 1) -> int:
        return self.choice(range(start) if stop is None else range(start, stop, step))

    def randint(self, a: Any, b: Any) -> int:
        return self.randrange(a, b + 1)

    def choice(self, seq: Any) -> Any:
        return seq[below(max(len(seq), 1))]

    def choices(self, population: Any, weights: Any = None, *, k: int = 1) -> Any:
        if weights is None:
            return [self.choice(population) for _ in range(k)]
        if len(weights) != len(population) or not sum(weights) > 0:
            raise ValueError("the weights must be one for each item, and not all zero")
        return [population[weighted(weights, sum(weights))] for _ in range(k)]

    def shuffle(self, x: Any) -> None:
        _shuffle(x)

    def sample(self, population: Any, k: int) -> Any:
        return [population[int(index)] for index in _distinct(len(population), k, None)]


def _unseeded(cls: Any) -> Any:
    def make(seed: Any = None) -> Any:
        RandomState().seed(seed)
        return cls()

    return make


STAND_INS = {
    np.random.default_rng: _unseeded(Generator),
    np.random.RandomState: _unseeded(RandomState),
    random.Random: _unseeded(Random),
    np.random.seed: lambda seed=None: RandomState().seed(seed),
    gymnasium.utils.seeding.np_random: lambda seed=None: (_unseeded_generator(seed), 0),
}
"""The functions that make or seed a generator, or sample a space, with their stand-ins."""

_unseeded_generator = STAND_INS[np.random.default_rng]
for _original, _stand_in in STAND_INS.items():
    overload(_original)(_stand_in)
