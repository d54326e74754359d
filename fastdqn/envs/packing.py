"""Small whole numbers, several to a *word*: a float32, which holds 24 bits exactly.

So they pass through every buffer and backend as any other number does.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastdqn.kernels import count_of
from fastdqn.kernels.tracing import vectors
from fastdqn.kernels.tracing.symbol import Value, primitive

WORD_BITS = 24


@dataclasses.dataclass(frozen=True)
class Packing:
    """`count` numbers from 0 to `2**bits - 1`. The first has a word's lowest bits."""

    count: int
    bits: int = 1

    @property
    def to_a_word(self) -> int:
        """How many numbers share a word."""
        return WORD_BITS // self.bits

    @property
    def words(self) -> int:
        """How many words all of them take."""
        return count_of(self.count, self.to_a_word)

    @property
    def powers(self) -> np.ndarray:
        """What each number of a word is multiplied by."""
        return (2.0 ** np.arange(0, WORD_BITS, self.bits)).astype(np.float32)

    def pack(self, values: Sequence[Value]) -> list[Value]:
        """The words for traced values."""
        starts, powers = range(0, self.count, self.to_a_word), self.powers.tolist()
        return [sum(v * p for v, p in zip(values[i:], powers, strict=False)) for i in starts]

    def pack_batch(self, values: Any, powers: Any, words: Any) -> None:
        """Fill `[batch, words]` from `[batch, count]`: all of them arrays, or all tensors."""
        whole, rest = divmod(self.count, self.to_a_word)
        if whole:
            words[:, :whole] = (
                values[:, : self.count - rest].reshape(-1, whole, len(powers)) @ powers
            )
        if rest:
            words[:, whole] = values[:, -rest:] @ powers[:rest]

    def unpack(self, words: Sequence[Value]) -> list[Value]:
        """The numbers in a rule's input rows, as int32 and as a list of `tracing.vectors`."""

        def number(position: Value) -> Value:
            size = self.to_a_word
            word = (
                position // size if type(position) is int else primitive("quotient", position, size)
            )
            shift = (position - word * size) * self.bits
            return primitive("shr", vectors.at(words, word).int(), shift) & 2**self.bits - 1

        return [number(position) for position in vectors.positions(self.count)]
