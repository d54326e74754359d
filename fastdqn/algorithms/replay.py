"""Which records a batch is made of."""

import itertools
from collections.abc import Sequence

import torch

from fastdqn.algorithms import schedules
from fastdqn.envs.random import Random, Stream
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.kernels.tracing.symbol import Value

MOST_LEVELS = 8


def draw(clock: Fields, _settings: Fields, index: Value) -> Value:
    """Any filled slot, with equal chance."""
    return Random(clock.seed, Stream.SAMPLE, clock.updates, index).integers(schedules.stored(clock))


def descend(
    clock: Fields,
    settings: Fields,
    index: Value,
    level: Value,
    children: Sequence[Value],
    node: Value,
) -> tuple[Value, Value]:
    """A child of `node`, in proportion to its priority; and, for a leaf, its importance weight.

    Each level draws a new number, so the 24 bits of a float32 suffice at any replay size, and an
    empty child is never taken however the sums round.
    """
    rng = Random(clock.seed, Stream.SAMPLE, clock.updates * MOST_LEVELS + level, index)
    ends = list(itertools.accumulate(children))
    mass = rng.uniform() * ends[-1]
    chosen, priority = torch.zeros_like(node), children[0]
    for position, (child, start) in enumerate(zip(children[1:], ends, strict=False), 1):
        reached = (start <= mass) & (child > 0)
        chosen = torch.where(reached, position, chosen)
        priority = torch.where(reached, child, priority)
    importance = torch.exp(-schedules.importance_exponent(clock, settings) * torch.log(priority))
    return node * len(children) + chosen, importance
