"""Stand-ins for numpy's `Generator` and `RandomState`. They also run uncompiled."""

import math
from typing import Any

import gymnasium
import numpy as np

from fastdqn.envs.compiled.compiler.registry import Immutable, constant, model
from fastdqn.envs.compiled.library import distributions
from fastdqn.envs.compiled.library.distributions import require
from fastdqn.envs.compiled.library.intrinsics import unsupported
from fastdqn.envs.compiled.library.randomness import (
    below,
    bits,
    distinct,
    reseed,
    shuffle,
    stand_in,
    unit,
    unseeded,
    weighted,
)

_NUMBER = int | float | np.number | np.bool_


def many(draw: Any, dtype: Any, size: Any, *parameters: Any, given_as: Any = float) -> Any:
    """One `draw`, or an array of them: of this size, or else of the parameters' shape."""
    if size is None and all(isinstance(each, _NUMBER) for each in parameters):
        return draw(*tuple(given_as(each) for each in parameters))
    arrays = tuple(np.asarray(each) for each in parameters)
    shape = np.broadcast_shapes(*tuple(each.shape for each in arrays)) if size is None else size
    if size is None and not shape:
        return draw(*tuple(given_as(each) for each in arrays))
    drawn = np.empty(shape, dtype)
    views = tuple(np.broadcast_to(each, drawn.shape) for each in arrays)
    for index in np.ndindex(drawn.shape):
        drawn[index] = draw(*tuple(given_as(view[index]) for view in views))
    return drawn


def _rows(fill: Any, dtype: Any, size: Any, length: int) -> Any:
    """An array of `size` rows, each set by `fill`."""
    shape = () if size is None else (size,) if isinstance(size, _NUMBER) else tuple(size)
    drawn = np.zeros((*shape, length), dtype)
    for index in np.ndindex(drawn.shape[:-1]):
        fill(drawn[index])
    return drawn


@constant
def _integer_class(dtype: Any) -> tuple[Any, int, int]:
    """The class of one draw, and the least and the most that it holds, within int64."""
    if np.dtype(dtype).kind == "b":
        return bool if dtype is bool else np.bool_, 0, 1
    limits = np.iinfo(dtype)
    return int if dtype is int else np.dtype(dtype).type, limits.min, min(limits.max, 2**63 - 1)


def _integers(low: Any, high: Any, size: Any, dtype: Any, endpoint: bool) -> Any:
    cls, least, most = _integer_class(dtype)

    def draw(first: int, stop: int) -> Any:
        require(first >= least and stop - (not endpoint) <= most)
        return cls(first + below(stop - first + bool(endpoint)))

    bounds = (0, low) if high is None else (low, high)
    return many(draw, dtype, size, *bounds, given_as=int)


def _checked_chances(p: Any, count: int) -> Any:
    chances = np.asarray(p, float)
    is_coarse = isinstance(p, np.ndarray) and p.dtype == np.dtype(np.float32)
    total, tolerance = chances.sum(), 2.0**-11.5 if is_coarse else 2.0**-26
    if chances.shape != (count,) or not abs(total - 1) <= tolerance or chances.min() < 0:
        raise ValueError("the chances must be one for each item, and sum to 1")
    return chances


def _picks(count: int, size: Any, replace: bool, p: Any) -> Any:
    """The indices for `choice`."""
    chances = None if p is None else _checked_chances(p, count)
    if size is None or replace:
        return many(lambda: below(count) if p is None else weighted(chances, 1), np.int64, size)
    drawn = np.empty(size, np.int64)
    if p is None:
        return distinct(count, drawn.size).reshape(drawn.shape)
    flat, left = drawn.reshape(-1), chances.copy()
    if len(flat) > np.count_nonzero(left):
        raise ValueError("there are too few items to draw without replacement")
    for index in range(len(flat)):
        flat[index] = chosen = weighted(left, left.sum())
        left[chosen] = 0
    return drawn


def _cholesky(cov: Any) -> Any:
    """A triangular root of a covariance matrix, which may be singular."""
    root = np.zeros(cov.shape)
    for row in range(len(cov)):
        for column in range(row + 1):
            rest = cov[row, column] - (root[row] * root[column]).sum()
            if row == column:
                root[row, row] = math.sqrt(rest) if rest > 1e-14 * cov[row, row] > 0 else 0.0
            elif root[column, column]:
                root[row, column] = rest / root[column, column]
    if not np.allclose(root @ root.T, cov, 1e-6, 1e-8):
        raise ValueError("the covariance must be symmetric and positive semidefinite")
    return root


class NumpyGenerator(Immutable):
    """What `Generator` and `RandomState` share."""

    def random(self, size: Any = None, dtype: Any = float) -> Any:
        if np.dtype(dtype) == np.dtype(np.float32):
            return many(lambda: (bits() >> 29) * 2.0**-24, dtype, size)
        return many(unit, dtype, size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return many(self._uniform, float, size, low, high)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return many(distributions.normal, float, size, loc, scale)

    def standard_normal(self, size: Any = None, dtype: Any = float) -> Any:
        return many(
            lambda: float(np.dtype(dtype).type(distributions.standard_normal())), dtype, size
        )

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return many(distributions.lognormal, float, size, mean, sigma)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return many(distributions.exponential, float, size, scale)

    def standard_exponential(self, size: Any = None) -> Any:
        return many(distributions.exponential, float, size, 1.0)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return many(distributions.gamma, float, size, shape, scale)

    def standard_gamma(self, shape: Any, size: Any = None) -> Any:
        return many(distributions.gamma, float, size, shape, 1.0)

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        return many(distributions.beta, float, size, a, b)

    def chisquare(self, df: Any, size: Any = None) -> Any:
        return many(distributions.chisquare, float, size, df)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        return many(distributions.standard_t, float, size, df)

    def standard_cauchy(self, size: Any = None) -> Any:
        return many(distributions.standard_cauchy, float, size)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return many(distributions.laplace, float, size, loc, scale)

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return many(distributions.logistic, float, size, loc, scale)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return many(distributions.gumbel, float, size, loc, scale)

    def pareto(self, a: Any, size: Any = None) -> Any:
        return many(distributions.pareto, float, size, a)

    def weibull(self, a: Any, size: Any = None) -> Any:
        return many(distributions.weibull, float, size, a)

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Any:
        return many(distributions.rayleigh, float, size, scale)

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
        return many(distributions.triangular, float, size, left, mode, right)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        return many(distributions.poisson, int, size, lam)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return many(distributions.binomial, int, size, n, p)

    def geometric(self, p: Any, size: Any = None) -> Any:
        return many(distributions.geometric, int, size, p)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return many(distributions.negative_binomial, int, size, n, p)

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        return many(distributions.hypergeometric, int, size, ngood, nbad, nsample)

    def zipf(self, a: Any, size: Any = None) -> Any:
        return many(distributions.zipf, int, size, a)

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        chances = np.asarray(pvals, float)
        if chances.ndim != 1 or np.ndim(n):
            unsupported("multinomial is supported for one count and one row of chances")
        require(n >= 0 and chances.min() >= 0 and chances.max() <= 1)
        require(chances[:-1].sum() <= 1 + 1e-12)

        def fill(row: Any) -> None:
            trials, left = int(n), 1.0
            for index in range(len(row) - 1):
                chance = float(chances[index])
                row[index] = distributions.binomial(
                    float(trials), chance / left if chance < left else 1.0
                )
                trials, left = trials - int(row[index]), left - chance
            row[-1] = trials

        return _rows(fill, int, size, len(chances))

    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        def fill(row: Any) -> None:
            for index, shape in enumerate(alpha):
                row[index] = distributions.log_of_gamma(float(shape))
            largest = float(row.max())
            for index, log in enumerate(row):
                row[index] = math.exp(log - largest)
            row /= row.sum()

        return _rows(fill, float, size, len(alpha))

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None) -> Any:
        center, matrix = np.asarray(mean, float), np.asarray(cov, float)
        require(center.ndim == 1 and matrix.shape == center.shape * 2)
        root = _cholesky(matrix)

        def fill(row: Any) -> None:
            row[:] = center + (root * self.standard_normal(len(row))).sum(1)

        return _rows(fill, float, size, len(center))

    def shuffle(self, x: Any) -> None:
        shuffle(x)

    def permutation(self, x: Any) -> Any:
        items = np.arange(x) if isinstance(x, int | np.integer) else np.array(x)
        shuffle(items)
        return items

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        if isinstance(a, int | np.integer):
            return _picks(int(a), size, replace, p)
        items = np.asarray(a)
        if not items.ndim and items.dtype.kind in "iu":
            return _picks(int(items), size, replace, p)
        if not items.ndim or (items.ndim > 1 and not self._chooses_rows):
            raise ValueError("choice takes an integer, or a row of items")
        chosen = items[_picks(len(items), size, replace, p)]
        return chosen.copy() if size is None and items.ndim > 1 else chosen


@model(np.random.Generator)
class Generator(NumpyGenerator):
    _chooses_rows = True

    def _uniform(self, low: float, high: float) -> float:
        require(not high < low)
        return distributions.uniform(low, high)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        return _integers(low, high, size, dtype, endpoint)


@model(np.random.RandomState)
class RandomState(NumpyGenerator):
    _chooses_rows, _uniform = False, staticmethod(distributions.uniform)

    random_sample = NumpyGenerator.random

    def seed(self, seed: Any = None) -> None:
        reseed(seed)

    def rand(self, *shape: Any) -> Any:
        return self.random(shape or None)

    def randn(self, *shape: Any) -> Any:
        return self.standard_normal(shape or None)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        return _integers(low, high, size, dtype, False)


stand_in(np.random.seed, lambda seed=None: reseed(seed))
stand_in(np.random.default_rng, lambda seed=None: unseeded(Generator, seed))
stand_in(np.random.RandomState, lambda seed=None: unseeded(RandomState, seed))
stand_in(gymnasium.utils.seeding.np_random, lambda seed=None: (unseeded(Generator, seed), 0))
