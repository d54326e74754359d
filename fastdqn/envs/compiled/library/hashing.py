"""Hashes that are the same in compiled code and in Python, and in every process.

Those of whole numbers, and of tuples of them, are Python's own.
"""

import dataclasses
import math
import zlib
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import constant
from fastdqn.envs.compiled.library.intrinsics import is_constant, is_number, unsupported

_MODULUS = 2**61 - 1
_PRIMES = tuple(map(np.uint64, (11400714785074694791, 14029467366897019727, 2870177450012600261)))


def _whole(number: Any) -> int:
    """A float as the whole number that stands for it."""
    if not math.fabs(number) < 2**52:
        return 0
    return int(number) if number == int(number) else int(float(number) * 1024)


@constant
def _compared_fields(cls: Any) -> Any:
    if not dataclasses.is_dataclass(cls):
        return None
    return tuple(field.name for field in dataclasses.fields(cls) if field.compare)


def _in_whole_numbers(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_in_whole_numbers, key))
    if isinstance(key, int | float | np.number | np.bool_):
        return _whole(key) if isinstance(key, float | np.floating) else int(key)
    if (names := _compared_fields(type(key))) is not None:
        return _in_whole_numbers(tuple(getattr(key, name) for name in names))
    text = "".join(key) if isinstance(key, str) else getattr(key, "name", key)
    return zlib.crc32(repr(bytes(key) if isinstance(key, bytes) else text).encode())


@constant
def python_hash(key: Any) -> int:
    """`key_hash`, for an object of Python's."""
    return hash(_in_whole_numbers(key))


def key_hash(key: Any) -> int:
    """The hash of a key of a dict or a set. It is never -1."""
    if is_constant(key):
        return python_hash(key)
    if is_number(key):
        whole = _whole(key) if isinstance(key, float | np.floating) else int(key)
        if not -1 < whole < _MODULUS:
            whole = whole % _MODULUS if whole > 0 else -(-whole % _MODULUS)
        return -2 if whole == -1 else whole
    if not isinstance(key, tuple):
        names = _compared_fields(type(key))
        if names is None:
            unsupported("a key must be a number, a string, an enum, or a tuple of those")
        return key_hash(tuple(getattr(key, name) for name in names))
    total = _PRIMES[2]
    for item in key:
        total += np.uint64(np.int64(key_hash(item))) * _PRIMES[1]
        total = (total << 31 | total >> 33) * _PRIMES[0]
    mixed = int(np.int64(total + (len(key) ^ (_PRIMES[2] ^ 3527539))))
    return 1546275796 if mixed == -1 else mixed
