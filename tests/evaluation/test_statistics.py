"""The summaries over seeds, against SciPy's."""

import numpy as np
import pytest
import scipy.stats

from fastdqn.evaluation.statistics import bootstrap_interval, interquartile_mean


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 32])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_interquartile_mean_is_a_trimmed_mean(count, axis):
    values = np.moveaxis(np.random.default_rng(count).normal(size=(count, 5)), 0, axis)
    expected = scipy.stats.trim_mean(values, 0.25, axis=axis)
    np.testing.assert_allclose(interquartile_mean(values, axis), expected)


@pytest.mark.parametrize("statistic", [interquartile_mean, np.mean])
def test_the_interval_is_the_percentile_bootstrap(statistic):
    values = np.random.default_rng(0).normal(size=(120, 32)) + np.arange(120)[:, None]
    expected = scipy.stats.bootstrap(
        (values,), statistic, axis=1, method="percentile", n_resamples=3000, random_state=1
    ).confidence_interval
    found = bootstrap_interval(values, statistic, axis=1)
    np.testing.assert_allclose(found, expected, atol=0.07)
    np.testing.assert_array_equal(found, bootstrap_interval(values, statistic, axis=1))


def test_one_value_is_its_own_interval():
    assert bootstrap_interval([-99.5]) == (-99.5, -99.5)
