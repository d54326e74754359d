"""Counts from uniform and normal numbers, with no loop. Works on tensors and on symbols.

A small mean is inverted term by term. A large one takes the Cornish-Fisher expansion, with
Sheppard's correction for rounding to whole numbers.
"""

import math
from collections.abc import Callable

from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.kernels.tracing.symbol import Value

LARGE_MEAN, TERMS = 16, 48
NEGLIGIBLE = 1e-10
"""A count with a smaller chance is not reached, even if rounding keeps their sum below 1."""


def _inverted(uniform: Value, first: Value, ratio: Callable[[int], Value]) -> Value:
    """`first` is the chance of 0, and `ratio(k)` that of k over that of k - 1."""
    chance, below, count = first, first, torch.zeros_like(uniform)
    for k in range(1, TERMS):
        chance = chance * ratio(k)
        count = count + ((uniform >= below) & (chance > NEGLIGIBLE))
        below = below + chance
    return count


def _expanded(z: Value, mean: Value, variance: Value, third: Value, fourth: Value) -> Value:
    """`third` and `fourth` are those cumulants over the variance."""
    deviation, square = torch.sqrt(variance.clamp(min=1)), z * z
    small = z * ((fourth * (square - 3) - 1) / 24 - third * third * (2 * square - 5) / 36)
    offset = deviation * z + third * (square - 1) / 6 + small / deviation
    return torch.floor(mean + offset + 0.5).clamp(min=0)


def poisson(uniform: Value, normal: Value, mean: Value) -> Value:
    """A count with this `mean`, as a float."""
    inverted = _inverted(uniform, torch.exp(-mean), lambda k: mean * (1 / k))
    return torch.where(mean < LARGE_MEAN, inverted, _expanded(normal, mean, mean, 1, 1))


def binomial(uniform: Value, normal: Value, trials: Value, chance: Value) -> Value:
    """The successes in `trials` that each have this `chance`, as a float."""
    p = torch.minimum(chance, 1 - chance)
    mean, odds, none = trials * p, p / (1 - p), torch.exp(trials * torch.log1p(-p))
    inverted = _inverted(uniform, none, lambda k: (trials - (k - 1)) * odds * (1 / k))
    expanded = _expanded(normal, mean, mean * (1 - p), 1 - 2 * p, 1 - 6 * p * (1 - p))
    count = torch.minimum(torch.where(mean < LARGE_MEAN, inverted, expanded), trials)
    return torch.where(chance > 0.5, trials - count, count)


def poisson_chances(mean: float) -> tuple[int, Tensor]:
    """The least count that is worth considering, and the chances from it on."""
    reach = 6 * math.sqrt(mean) + 8
    least = max(0, math.floor(mean - reach))
    counts = torch.arange(least, mean + reach, dtype=torch.float64, device="cpu")
    return least, torch.exp(torch.xlogy(counts, mean) - mean - torch.lgamma(counts + 1))
