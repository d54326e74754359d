"""Random numbers as a hash of (seed, stream, step, index, draw).

Every backend gets the same numbers, and resuming needs no generator state.
"""

import copy
import enum
import math

import numpy as np
import torch

from fastdqn.kernels.tracing.checks import forbid, recording
from fastdqn.kernels.tracing.symbol import Symbol, TraceError, Value, plain, within

MOST_INTEGERS = 2**31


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


def _mix32(x: Value) -> Value:
    """The finalizer of MurmurHash3."""
    x = _fold(x, 16, 32) * _signed(0x85EBCA6B, 32)
    return _fold(_fold(x, 13, 32) * _signed(0xC2B2AE35, 32), 16, 32)


class Random:
    """The `rng` that `reset` and `step` get. Each call gives every environment a new number."""

    def __init__(self, seed: Value, stream: Stream, step: Value, index: Value) -> None:
        golden = _signed(0x9E3779B97F4A7C15, 64)
        key = _mix64(_mix64(_mix64(seed) + int(stream)) + step * golden)
        self._lane = _mix32(index + key.to(torch.int32))
        self._key = (key >> 32).to(torch.int32)

    def _bits(self, count: int) -> Value:
        self._key = self._key + _signed(0x9E3779B9, 32)
        return _mix32(self._lane ^ self._key) & ((1 << count) - 1)

    def uniform(self, low: Value = 0.0, high: Value = 1.0) -> Value:
        """A float between `low` and `high`."""
        return low + (high - low) * (self._bits(24).float() * 2.0**-24)

    def normal(self, mean: Value = 0.0, std: Value = 1.0) -> Value:
        """A normally distributed float (Box and Muller 1958)."""
        with recording(on=False):  # these arguments need no checks
            radius = torch.sqrt(-2 * torch.log(1 - self.uniform()))
            wave = torch.cos(self.uniform(0, 2 * math.pi))
        return mean + std * radius * wave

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
    if isinstance(count := plain(count), torch.Tensor):
        return count.long(), MOST_INTEGERS
    if not 1 <= count <= MOST_INTEGERS or count % 1:
        raise TraceError(f"{problem}, not {count}")
    return int(count), int(count)
