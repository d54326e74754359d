"""Random numbers as a hash of (seed, stream, step, index, draw).

Every backend gets the same numbers, and resuming needs no generator state.
"""

import copy
import enum
import functools
import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import numpy as np

from fastdqn.envs import distributions
from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.kernels.tracing.arrays import Array, for_each_entry, is_array
from fastdqn.kernels.tracing.checks import forbid, recording
from fastdqn.kernels.tracing.symbol import Symbol, TraceError, Value, plain, within
from fastdqn.kernels.tracing.tables import is_table

MOST_INTEGERS = 2**31
MOST_COUNTED = 10**6  # so that float32 keeps a count's fractions


class Stream(enum.IntEnum):
    """What numbers are for. Streams are independent of each other."""

    RESET = 1
    NOISE = 2
    EXPLORE = 3
    SAMPLE = 4
    TIES = 5
    LEGAL = 6


def derive_seed(*numbers: int) -> int:
    """A 63-bit seed, independent for each combination of `numbers`."""
    return int(np.random.SeedSequence([*numbers, 1]).generate_state(1, np.uint64)[0]) >> 1


def _signed(number: int, bits: int) -> int:
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _fold(x: Value, shift: int, bits: int) -> Value:
    return x ^ ((x >> shift) & ((1 << bits - shift) - 1))  # >> keeps the sign, so mask it off


def _mix64(x: Value) -> Value:
    """The finalizer of SplitMix64 (Steele et al. 2014)."""
    x = _fold(x, 30, 64) * _signed(0xBF58476D1CE4E5B9, 64)
    return _fold(_fold(x, 27, 64) * _signed(0x94D049BB133111EB, 64), 31, 64)


def mix32(x: Value) -> Value:
    """The finalizer of MurmurHash3."""
    x = _fold(x, 16, 32) * _signed(0x85EBCA6B, 32)
    return _fold(_fold(x, 13, 32) * _signed(0xC2B2AE35, 32), 16, 32)


def _is_eager(value: Value) -> bool:
    """Whether `value` is a tensor of the subclass that marks what differs between environments."""
    kind = type(value)
    return issubclass(kind, Tensor) and kind not in (torch.Tensor, torch.nn.Parameter)


def _is_number(value: Value) -> bool:
    return isinstance(plain(value), numbers.Real) and not _is_eager(value)


def _require(valid: Value, problem: str) -> None:
    if type(valid) is Symbol:
        forbid(valid.logical_not(), problem)
    elif _is_number(valid) and not valid:
        raise TraceError(problem)


Draw = TypeVar("Draw", bound=Callable[..., Value])


def _entrywise(draw: Draw) -> Draw:
    """`draw`, which makes one draw for each entry if any argument is a vector."""

    @functools.wraps(draw)
    def for_vectors(rng: "Random", *args: Value, **kwargs: Value) -> Value:
        given = (*args, *kwargs.values())
        if type(rng._lane) is Symbol and any(map(is_array, given)):
            return for_each_entry(functools.partial(draw, rng), *args, **kwargs)
        if type(rng._lane) is Symbol or rng._lane.dim() or not any(map(is_array, given)):
            return draw(rng, *args, **kwargs)
        # On the tensors of one environment.
        tensors = torch.broadcast_tensors(*map(torch.as_tensor, given))
        rows = zip(
            *(tensor.flatten().as_subclass(type(rng._lane)) for tensor in tensors), strict=True
        )
        count = len(args)
        drawn = [
            draw(rng, *row[:count], **dict(zip(kwargs, row[count:], strict=True))) for row in rows
        ]
        return torch.stack(drawn).view(tensors[0].shape)

    return cast(Draw, for_vectors)


class Random:
    """The `rng` that `reset` and `step` get. Each call gives every environment a new number."""

    def __init__(self, seed: Value, stream: Stream, step: Value, index: Value) -> None:
        golden = _signed(0x9E3779B97F4A7C15, 64)
        key = _mix64(_mix64(_mix64(seed) + int(stream)) + step * golden)
        self._lane = mix32(index + key.int())
        self._key = (key >> 32).int()

    def _bits(self, count: int) -> Value:
        self._key = self._key + _signed(0x9E3779B9, 32)
        return mix32(self._lane ^ self._key) & ((1 << count) - 1)

    @_entrywise
    def uniform(self, low: Value = 0.0, high: Value = 1.0) -> Value:
        """A float between `low` and `high`."""
        return low + (high - low) * (self._bits(24).float() * 2.0**-24)

    @_entrywise
    def normal(self, mean: Value = 0.0, std: Value = 1.0) -> Value:
        """A normally distributed float (Box and Muller 1958)."""
        with recording(on=False):  # these arguments need no checks
            radius = torch.sqrt(-2 * torch.log(1 - self.uniform()))
            wave = torch.cos(self.uniform(0, 2 * math.pi))
        return mean + std * radius * wave

    @_entrywise
    def exponential(self, mean: Value = 1.0) -> Value:
        """An exponentially distributed float, such as a waiting time."""
        _require(mean >= 0, "rng.exponential(mean) needs a mean of 0 or more")
        return mean * (0.0 - torch.log(1 - self.uniform()))

    @_entrywise
    def bernoulli(self, chance: Value = 0.5) -> Value:
        """A condition that holds with this chance."""
        _require((chance >= 0) & (chance <= 1), "rng.bernoulli(chance) needs a chance from 0 to 1")
        return self.uniform() < chance

    def choice(self, weights: Sequence[Value] | Tensor) -> Value:
        """An int64 index, with a chance in proportion to its weight."""
        problem = "rng.choice(weights) needs a row of finite weights of 0 or more, not all 0"
        if isinstance(weights, Array):
            weights = list(weights) if weights.ndim == 1 else ()
        elif _is_eager(weights):
            weights = torch.as_tensor(weights).unbind(-1)
        if not (isinstance(weights, tuple | list) or is_table(weights)) or not len(weights):
            raise TraceError(f"{problem}; for equal chances write rng.integers(count)")
        if isinstance(weights, tuple | list) and not all(map(_is_number, weights)):
            sums = list(itertools.accumulate(1.0 * weight for weight in weights))
            for valid in (*(w >= 0 for w in weights), sums[-1] > 0, sums[-1] < math.inf):
                _require(valid, problem)
            drawn = self.uniform() * sums[-1]
            return sum(((drawn >= below).long() for below in sums[:-1]), 0 * drawn.long())
        given = torch.as_tensor(weights, dtype=torch.float64, device="cpu")
        _require(given.dim() == 1 and given.min() >= 0 and 0 < given.sum() < math.inf, problem)
        below = given.cumsum(0)
        edges = (below * (2**31 / below[-1])).round().long()[:-1]
        return torch.searchsorted(edges, self._bits(31).long(), right=True)

    @_entrywise
    def poisson(self, mean: Value) -> Value:
        """An int64 count of events, of which there are `mean` on average."""
        _require(
            (mean >= 0) & (mean <= MOST_COUNTED), "rng.poisson(mean) needs a mean from 0 to 1e6"
        )
        if _is_number(mean):
            least, chances = distributions.poisson_chances(float(mean))
            return least + self.choice(chances)
        with recording(on=False):
            return distributions.poisson(self.uniform(), self.normal(), mean.float()).long()

    @_entrywise
    def binomial(self, count: Value, chance: Value) -> Value:
        """An int64: how many of `count` trials succeed, if each has this chance."""
        problem = "rng.binomial(count, chance) needs a whole count from 0 to 1e6"
        _require((count >= 0) & (count <= MOST_COUNTED) & (count % 1 == 0), problem)
        _require(
            (chance >= 0) & (chance <= 1), "rng.binomial(count, chance) needs a chance from 0 to 1"
        )
        uniform, normal = self.uniform(), self.normal()
        count, chance = ((value + 0 * uniform).float() for value in (count, chance))
        with recording(on=False):
            return distributions.binomial(uniform, normal, count, chance).long()

    @_entrywise
    def integers(self, count: Value) -> Value:
        """An int64 from 0 to `count - 1`. The count is a whole number from 1 to 2^31."""
        count, most = _whole_count(count)
        high, low = self._bits(31).long(), self._bits(31).long()
        return within((high * count + ((low * count) >> 31)) >> 31, 0, most - 1)


def uniform_at(rng: Random, position: Value) -> Value:
    """What `rng.uniform()` would give after `position` other draws. It draws nothing itself."""
    ahead = copy.copy(rng)
    ahead._key = rng._key + position * _signed(0x9E3779B9, 32)
    return ahead.uniform()


def _whole_count(count: Value) -> tuple[Value, int]:
    """The count in a whole type, and the most that it can be."""
    problem = "rng.integers(count) needs a whole number from 1 to 2^31"
    if type(count) is Symbol:
        low, high = count.limits
        if low < 1 or high > MOST_INTEGERS:
            whole = count.long()
            forbid((whole < 1) | (whole > MOST_INTEGERS) | (whole != count), problem)
        return count.long(), max(1, min(high, MOST_INTEGERS))
    if isinstance(count := plain(count), Tensor):
        return count.long(), MOST_INTEGERS
    if not 1 <= count <= MOST_INTEGERS or count % 1:
        raise TraceError(f"{problem}, not {count}")
    return int(count), int(count)
