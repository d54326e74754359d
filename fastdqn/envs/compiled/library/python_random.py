"""The stand-in for `random.Random`, and so for the module's functions. It also runs uncompiled."""

import math
import operator
import random
import sys
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import Immutable, fresh, model
from fastdqn.envs.compiled.library import distributions
from fastdqn.envs.compiled.library.distributions import require
from fastdqn.envs.compiled.library.intrinsics import unsupported
from fastdqn.envs.compiled.library.randomness import (
    below,
    distinct,
    reseed,
    shuffle,
    stand_in,
    unit,
    unseeded,
    weighted,
)

_TAKES_WHOLE_FLOATS = sys.version_info < (3, 12)


def _whole(bound: Any) -> int:
    if _TAKES_WHOLE_FLOATS and isinstance(bound, float):
        require(bound == int(bound))
        return int(bound)
    return operator.index(bound)


@model(random.Random)
class Random(Immutable):
    def seed(self, a: Any = None) -> None:
        reseed(a)

    def random(self) -> float:
        return unit()

    def getrandbits(self, k: Any) -> int:
        return below(1 << operator.index(k))

    def randrange(self, start: Any, stop: Any = None, step: Any = 1) -> int:
        if stop is None:
            return below(_whole(start))
        values = range(_whole(start), _whole(stop), _whole(step))
        return values[below(len(values))]

    def randint(self, a: Any, b: Any) -> int:
        return self.randrange(a, b + 1)

    def choice(self, seq: Any) -> Any:
        return seq[below(max(len(seq), 1))]

    @fresh
    def choices(
        self, population: Any, weights: Any = None, *, cum_weights: Any = None, k: int = 1
    ) -> Any:
        if cum_weights is not None:
            if weights is not None:
                raise TypeError("give the weights or their running sums, not both")
            each = [own - (cum_weights[n - 1] if n else 0) for n, own in enumerate(cum_weights)]
            return self.choices(population, each, k=k)
        if weights is None:
            return [self.choice(population) for _ in range(k)]
        shares = [float(weight) for weight in weights]
        total = sum(shares)
        if len(shares) != len(population) or not 0 < total < math.inf:
            raise ValueError("the weights must be one for each item, and not all zero")
        return [population[weighted(shares, total)] for _ in range(k)]

    def shuffle(self, x: Any) -> None:
        if isinstance(x, np.ndarray) and x.ndim > 1:
            unsupported("random.shuffle overwrites an array's rows; use numpy's shuffle")
        shuffle(x)

    @fresh
    def sample(self, population: Any, k: int) -> Any:
        return [population[int(index)] for index in distinct(len(population), operator.index(k))]

    def uniform(self, a: Any, b: Any) -> Any:
        return a + (b - a) * unit()

    def triangular(self, low: Any = 0.0, high: Any = 1.0, mode: Any = None) -> Any:
        if mode is not None and low == high:
            return low
        peak, chance = 0.5 if mode is None else (mode - low) / (high - low), unit()
        if chance > peak:
            return high + (low - high) * math.sqrt((1 - chance) * (1 - peak))
        return low + (high - low) * math.sqrt(chance * peak)

    def gauss(self, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
        return mu + distributions.standard_normal() * sigma

    normalvariate = gauss

    def lognormvariate(self, mu: Any, sigma: Any) -> float:
        return math.exp(self.gauss(mu, sigma))

    def expovariate(self, lambd: Any = 1.0) -> Any:
        return distributions.exponential(1.0) / lambd

    def gammavariate(self, alpha: Any, beta: Any) -> Any:
        require(alpha > 0 and beta > 0)
        return distributions.gamma(float(alpha), 1.0) * beta

    def betavariate(self, alpha: Any, beta: Any) -> float:
        return distributions.beta(float(alpha), float(beta))

    def paretovariate(self, alpha: Any) -> Any:
        return (1 - unit()) ** (-1 / alpha)

    def weibullvariate(self, alpha: Any, beta: Any) -> Any:
        return alpha * distributions.exponential(1.0) ** (1 / beta)

    def binomialvariate(self, n: Any = 1, p: Any = 0.5) -> int:
        return distributions.binomial(float(n), float(p))


stand_in(random.Random, lambda x=None: unseeded(Random, x))
