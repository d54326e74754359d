"""Strings that are put together at run time from constants and whole numbers, such as keys.

Their characters are not kept: only their number, and a 64-bit polynomial hash that stands for them.
"""

from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import Item, Text, constant, overload
from fastdqn.envs.compiled.library.intrinsics import is_constant, unsupported

_BASE = 0x9E3779B97F4A7C55
_ZERO, _ONE, _FACTOR = map(np.uint64, (0, 1, _BASE))
ONLY_SHOWN = "this string is made at run time, and can only be shown; use numbers or tuples"


@constant
def spelling(text: str) -> tuple[Any, Any, int]:
    """The fields of a constant as a `Spelled`."""
    code = 0
    for character in text:
        code = (code * _BASE + ord(character)) % 2**64
    return np.uint64(code), np.uint64(pow(_BASE, len(text), 2**64)), len(text)


class Spelled(Text):
    """`scale` is the base to the power of `size`."""

    code: Any
    scale: Any
    size: int

    def __len__(self) -> int:
        return self.size

    def __bool__(self) -> bool:
        return self.size > 0

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, str):
            return NotImplemented
        if not isinstance(own := spelled(other), Spelled):
            unsupported(ONLY_SHOWN)
        return bool(self.code == own.code) and self.size == own.size

    __hash__ = object.__hash__

    def __add__(self, other: Any) -> Any:
        return concatenated(self, other) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return concatenated(other, self) if isinstance(other, str) else NotImplemented


def _digits(number: int) -> Spelled:
    code, scale, size, rest = _ZERO, _ONE, 0, abs(number)
    for size in range(1, 20):  # noqa: B007
        code, scale, rest = (
            code + np.uint64(ord("0") + rest % 10) * scale,
            scale * _FACTOR,
            rest // 10,
        )
        if not rest:
            break
    if number < 0:
        return Spelled(code + ord("-") * scale, scale * _FACTOR, size + 1)
    return Spelled(code, scale, size)


def spelled(value: Any) -> Any:
    """`str(value)` as a `Spelled`, or else as a `Text`."""
    if isinstance(value, Text):
        return value
    if type(value) is int or isinstance(value, np.integer):
        return _digits(int(value))
    return Spelled(*spelling(value)) if type(value) is str and is_constant(value) else Text()


def _joined(a: Any, b: Any) -> Any:
    if not (isinstance(a, Spelled) and isinstance(b, Spelled)):
        return Text()
    return Spelled(a.code * b.scale + b.code, a.scale * b.scale, a.size + b.size)


@overload("concatenated")
def concatenated(a: Item, b: Item) -> Any:
    """`str(a) + str(b)`."""
    return _joined(spelled(a), spelled(b))
