"""Hashes that are the same in compiled code and in Python, and in every process.

Those of numbers, and of tuples and dataclasses of them, are Python's own. They are *stable*.
Python's hashes of strings, enums, None and other objects differ from process to process.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.calls import is_generated
from fastdqn.envs.compiled.compiler.emitter import Value
from fastdqn.envs.compiled.compiler.registry import constant, overload, staged
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.compiler.types import INT
from fastdqn.envs.compiled.compiler.world import is_compilable
from fastdqn.envs.compiled.library.intrinsics import is_constant, is_number, unsupported
from fastdqn.envs.compiled.library.spelling import ONLY_SHOWN, Spelled, spelling

_MODULUS, _OF_INFINITY = 2**61 - 1, hash(math.inf)
_PRIMES = tuple(map(np.uint64, (11400714785074694791, 14029467366897019727, 2870177450012600261)))


@constant
def _hashed_fields(cls: Any) -> Any:
    """Their names, if `dataclasses` wrote the class's hash."""
    if not (dataclasses.is_dataclass(cls) and is_generated(cls.__hash__)):
        return None
    fields = dataclasses.fields(cls)
    return tuple(one.name for one in fields if (one.compare if one.hash is None else one.hash))


@constant
def _has_own_hash(cls: Any) -> bool:
    return hasattr(cls.__hash__, "__code__") and is_compilable(cls.__hash__)


@constant
def _is_hashable(cls: Any) -> bool:
    return cls.__hash__ is not None


@constant
def python_hash(key: Any) -> int:
    """`key_hash`, for an object of Python's."""
    if isinstance(key, tuple):
        return hash(tuple(_Hashed(python_hash(item)) for item in key))
    if isinstance(key, int | float | np.number | np.bool_):
        return hash(key) if key == key else 0
    if (names := _hashed_fields(type(key))) is not None:
        return python_hash(tuple(getattr(key, name) for name in names))
    if isinstance(key, frozenset):
        return sum(python_hash(item) % 2**32 for item in key)
    if _has_own_hash(type(key)):
        return hash(key)
    name = key if isinstance(key, str | bytes) else getattr(key, "_name_", None) or ""
    return int(_mixed(spelling(name.hex() if isinstance(name, bytes) else "".join(name))[0]))


def _mixed(code: Any) -> Any:
    return (code ^ code >> 32) >> 1


class _Hashed(int):
    """It is its own hash, however large."""

    def __hash__(self) -> int:
        return int(self)


@staged
def _bits(frame: Frame, number: Value) -> Value:
    return Value(INT, (frame.to_word("double", number.register),))


def _float_hash(number: float) -> int:
    """Its value modulo 2^61 - 1, where a power of two is a rotation."""
    if not math.isfinite(number):
        return 0 if number != number else _OF_INFINITY if number > 0 else -_OF_INFINITY
    exponent, digits = _bits(number) >> 52 & 2047, _bits(number) & 2**52 - 1
    if exponent:
        digits |= 2**52
    turn = (max(exponent, 1) - 1075) % 61
    size = (digits & _MODULUS >> turn) << turn | digits >> 61 - turn
    return size if number >= 0 else -size


def _tuple_hash(key: Any) -> int:
    total = _PRIMES[2]
    for item in key:
        total += np.uint64(np.int64(key_hash(item))) * _PRIMES[1]
        total = (total << 31 | total >> 33) * _PRIMES[0]
    mixed = int(np.int64(total + (len(key) ^ (_PRIMES[2] ^ 3527539))))
    return 1546275796 if mixed == -1 else mixed


def key_hash(key: Any) -> int:
    """The hash of a key of a dict or a set. It is never -1."""
    if is_constant(key):
        return python_hash(key)
    if isinstance(key, tuple):
        return _tuple_hash(key)
    if not _is_hashable(type(key)):
        raise TypeError("a list, a dict, a set or an array cannot be a key")
    if (names := _hashed_fields(type(key))) is not None:
        return _tuple_hash(tuple(getattr(key, name) for name in names))
    if isinstance(key, frozenset):
        return sum(key_hash(item) % 2**32 for item in key)
    if is_number(key):
        whole = _float_hash(float(key)) if isinstance(key, float | np.floating) else int(key)
        if not -1 < whole < _MODULUS:
            whole = whole % (_MODULUS if whole > 0 else -_MODULUS)
    elif _has_own_hash(type(key)):
        whole = int(key.__hash__())
    elif isinstance(key, Spelled):
        whole = int(_mixed(key.code))
    elif isinstance(key, str):
        unsupported(ONLY_SHOWN)
    else:
        whole = 0  # it has no lasting address
    return -2 if whole == -1 else whole


def require_stable(key: Any, reason: str) -> None:
    """Refuse a key whose hash is not stable."""
    if isinstance(key, tuple):
        for item in key:
            require_stable(item, reason)
    elif (names := _hashed_fields(type(key))) is not None:
        require_stable(tuple(getattr(key, name) for name in names), reason)
    elif not (is_number(key) or _has_own_hash(type(key))):
        unsupported(reason)


@overload(hash)
def stable_hash(key: Any) -> int:
    require_stable(key, "this hash differs from process to process; hash only numbers")
    return key_hash(key)
