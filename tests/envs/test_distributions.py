"""The `rng`'s distributions, compiled, against SciPy's."""

import numpy as np
import pytest
import scipy.stats as stats
import torch

import fastdqn
from fastdqn.envs import distributions
from fastdqn.envs.registry import make_task

COUNT = 200_000
WEIGHTS = torch.arange(100.0) % 7


def drawing(draw):
    class Drawing(fastdqn.Env):
        actions = 2

        def reset(self, rng):
            return (1.0,)

        def step(self, state, action, rng):
            return state, draw(rng, state[0]), False

    return Drawing


def sample(draw):
    """`draw(rng, one)`, where `one` is a 1 that is not known while tracing."""
    task = make_task(drawing(draw))
    task.verify()
    simulator = task.simulator(COUNT, 0)
    simulator.reset()
    return simulator.step(np.zeros(COUNT, int)).reward


def weighted(weights):
    return stats.rv_discrete(values=(range(len(weights)), np.divide(weights, sum(weights))))


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (lambda rng, one: rng.exponential(3 * one), stats.expon(scale=3)),
        (lambda rng, one: rng.bernoulli(0.3), stats.bernoulli(0.3)),
        (lambda rng, one: rng.choice([0, 2 * one, 0, 1, 0]), weighted([0, 2, 0, 1, 0])),
        (lambda rng, one: rng.choice([0, 2, 0, 1, 0]), weighted([0, 2, 0, 1, 0])),
        (lambda rng, one: rng.choice(WEIGHTS), weighted(WEIGHTS.tolist())),
        (lambda rng, one: rng.poisson(0), stats.poisson(0)),
        (lambda rng, one: rng.poisson(5), stats.poisson(5)),
        (lambda rng, one: rng.poisson(9000.5), stats.poisson(9000.5)),
        (lambda rng, one: rng.poisson(0.2 * one), stats.poisson(0.2)),
        (lambda rng, one: rng.poisson(17 * one), stats.poisson(17)),
        (lambda rng, one: rng.binomial(7 * one, 0.8), stats.binom(7, 0.8)),
        (lambda rng, one: rng.binomial(5000, 0.1 * one), stats.binom(5000, 0.1)),
    ],
)
def test_draws_have_scipys_distribution(draw, expected):
    drawn = np.sort(sample(draw))
    values = np.unique(drawn)
    shares = np.searchsorted(drawn, values, "right") / COUNT
    assert abs(shares - expected.cdf(values)).max() < 1.95 / COUNT**0.5  # Kolmogorov's 99.9%
    assert not hasattr(expected, "pmf") or expected.pmf(values).min() > 1e-9


def test_counts_are_within_the_stated_distance_of_their_distribution():
    levels = (np.arange(100_000) + 0.5) / 100_000
    uniform, normal = torch.tensor(levels).float(), torch.tensor(stats.norm.ppf(levels)).float()

    def distance(drawn, expected):
        values, counts = drawn.unique(return_counts=True)
        return abs(counts.cumsum(0).numpy() / len(drawn) - expected.cdf(values)).max()

    for mean in (0, 1e-4, 1, 15.9, 16, 40, 1e4, 1e6):
        drawn = distributions.poisson(uniform, normal, torch.tensor(float(mean)))
        assert distance(drawn, stats.poisson(mean)) < 2e-4
        for chance in (1e-3, 0.1, 0.5, 0.95, 1):
            trials = min(round(mean / min(chance, 1 - chance or 1)), 10**6)
            given = torch.tensor([trials, chance], dtype=torch.float32)
            drawn = distributions.binomial(uniform, normal, *given)
            assert distance(drawn, stats.binom(trials, chance)) < 2e-4


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, one: rng.poisson(-one),
        lambda rng, one: rng.poisson(-1),
        lambda rng, one: rng.binomial(2.5 * one, 0.5),
        lambda rng, one: rng.bernoulli(2 * one),
        lambda rng, one: rng.choice([0 * one, 0]),
        lambda rng, one: rng.choice([1, -1, 1]),
        lambda rng, one: rng.choice(5),
    ],
)
def test_an_argument_out_of_range_is_named_with_its_line(draw):
    with pytest.raises(fastdqn.FastDQNError, match=r"(?s)test_distributions.py:\d+.*rng.* needs"):
        sample(draw)
