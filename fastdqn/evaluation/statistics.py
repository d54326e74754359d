"""Summaries of scores over seeds, as Agarwal et al. (2021) advise for few runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 2000
_MOST_AT_ONCE = 2**22  # numbers in one block of resamples


def interquartile_mean(values: ArrayLike, axis: int = 0) -> Any:
    """The mean along `axis`, without the lowest and the highest quarter (rounded down)."""
    ordered = np.sort(np.moveaxis(np.asarray(values, float), axis, 0), axis=0)
    cut = len(ordered) // 4
    return ordered[cut : len(ordered) - cut].mean(axis=0)


def bootstrap_interval(
    values: ArrayLike, statistic: Callable[..., Any] = interquartile_mean, axis: int = 0
) -> tuple[Any, Any]:
    """The 95% percentile interval of `statistic(values, axis=axis)`; the same on every call."""
    samples = np.moveaxis(np.asarray(values, float), axis, 0)
    picks = np.random.default_rng(0).integers(len(samples), size=(RESAMPLES, len(samples)))
    block = max(1, _MOST_AT_ONCE // max(1, samples.size))
    estimates = [
        statistic(samples[picks[start : start + block]], axis=1)
        for start in range(0, RESAMPLES, block)
    ]
    low, high = np.percentile(np.concatenate(estimates), [2.5, 97.5], axis=0)
    return low, high
