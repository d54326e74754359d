"""Operations over a value for each action, among the legal ones. Lists are `tracing.vectors`.

Illegal actions are left out by selecting, so their values may be anything.
"""

import math
from collections.abc import Sequence

from fastdqn.envs.packing import Packing
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.tracing import vectors
from fastdqn.kernels.tracing.symbol import Value

NO_ACTION = -1.0


class Actions:
    """`count` actions. `mask` is the packed words that say which are legal; with none, all are."""

    def __init__(self, count: int, mask: Sequence[Value] = ()) -> None:
        self.count, self.numbers = count, vectors.positions(count)
        self.legal = [bit > 0 for bit in Packing(count).unpack(mask)] if mask else None

    def only_legal(self, values: Sequence[Value], otherwise: float) -> list[Value]:
        """`values`, with `otherwise` for each illegal action."""
        if not self.legal:
            return vectors.each(values)
        pairs = zip(self.legal, vectors.each(values), strict=True)
        return [torch.where(legal, value, otherwise) for legal, value in pairs]

    def max(self, values: Sequence[Value]) -> Value:
        """The largest legal value; minus infinity if there is none."""
        return vectors.largest(self.only_legal(values, -math.inf))

    def argmax(self, values: Sequence[Value]) -> Value:
        """The first action with that value, as a float. It is legal even if values are NaN."""
        largest, last = self.max(values), self.count - 1.0
        pairs = zip(self.numbers, vectors.each(values), strict=True)
        negated = [torch.where(value < largest, -last, -1.0 * action) for action, value in pairs]
        return 0.0 - vectors.largest(self.only_legal(negated, -last))

    def one_hot(self, action: Value, value: Value) -> list[Value]:
        """`value` for `action`, and 0 for the others."""
        return [torch.where(action == number, value, 0.0) for number in self.numbers]

    def take(self, values: Sequence[Value], action: Value) -> Value:
        """`values[action]`, or 0 if there is no such action."""
        pairs = zip(self.numbers, vectors.each(values), strict=True)
        return vectors.total([torch.where(action == a, value, 0.0) for a, value in pairs])

    def allow(self, action: Value) -> Value:
        """Whether `action` is legal."""
        return (
            self.take([legal.float() for legal in self.legal], action) > 0 if self.legal else True
        )
