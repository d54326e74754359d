"""The confidence interval of a mean return, and whether it meets a threshold."""

import math

import numpy as np

FEWEST_TO_SOLVE = 100
"""Fewer episodes can all miss a failure that one in ten would meet, and so show no spread."""


def _t_quantile(freedom: int) -> float:
    """The 97.5% point of Student's t: its series in 1 / `freedom` is good to 0.01% from 5 on."""
    first = {1: 12.7062, 2: 4.3027, 3: 3.1824, 4: 2.7764}
    series = (1.959964, 2.372271, 2.822499, 2.555850, 1.589534)
    return first.get(freedom) or sum(term / freedom**power for power, term in enumerate(series))


def interval(returns: np.ndarray) -> tuple[float, float] | None:
    """The 95% interval of the mean, by Student's t; None for one episode."""
    if len(returns) < 2:
        return None
    half_width = _t_quantile(len(returns) - 1) * returns.std(ddof=1) / math.sqrt(len(returns))
    return float(returns.mean() - half_width), float(returns.mean() + half_width)


def interval_over_seeds(
    returns: np.ndarray, baseline: np.ndarray | None = None
) -> tuple[float, float] | None:
    """The 95% interval of the mean of `[seeds, episodes]` returns, less that of `baseline`.

    All rows played the same episodes, which are paired. The spread over episodes and over each
    side's seeds add up, with Welch's degrees of freedom. With one seed a side, it is the paired t.
    """
    sides = [returns] if baseline is None else [returns, -baseline]
    by_episode = np.sum([side.mean(0) for side in sides], 0)
    if len(by_episode) < 2:
        return None
    samples = [by_episode, *(side.mean(1) for side in sides if len(side) > 1)]
    counts = np.array([len(sample) for sample in samples])
    parts = np.array([sample.var(ddof=1) for sample in samples]) / counts
    shares = parts / parts.sum() if parts.sum() else 1.0
    freedom = max(1, int(1 / (shares**2 / (counts - 1)).sum() + 1e-6))
    half_width = _t_quantile(freedom) * math.sqrt(parts.sum())
    return float(by_episode.mean() - half_width), float(by_episode.mean() + half_width)


def is_clear(returns: np.ndarray, threshold: float) -> bool:
    """Whether these episodes are enough to tell on which side of `threshold` the mean lies."""
    low, high = interval(returns) or (returns[0], returns[0])
    return bool(high < threshold or (low >= threshold and len(returns) >= FEWEST_TO_SOLVE))


def is_promising(returns: np.ndarray, threshold: float) -> bool:
    """Whether these are too few to be `solved`, but enough episodes like them would be."""
    half_width = _t_quantile(FEWEST_TO_SOLVE - 1) * returns.std() / math.sqrt(FEWEST_TO_SOLVE)
    return bool(len(returns) < FEWEST_TO_SOLVE and returns.mean() - half_width >= threshold)


def solved(returns: np.ndarray, threshold: float | None) -> bool | None:
    """Whether the mean is shown to meet `threshold`; None if there is none."""
    if threshold is None:
        return None
    return is_clear(returns, threshold) and bool(returns.mean() >= threshold)
