"""One draw from each distribution, for parameters that are floats, named as numpy names them."""

import math

from fastdqn.envs.compiled.library.randomness import below, inside_unit, unit

_SEARCHED = 30
"""Counts with a smaller mean are drawn by adding up their chances from 0."""


def require(holds: bool) -> None:
    """Raise what numpy raises for a bad parameter."""
    if not holds:
        raise ValueError("a parameter of the distribution is out of range")


def _exp(x: float) -> float:
    return math.inf if x > 709.78 else math.exp(x)


def uniform(low: float, high: float) -> float:
    if not math.isfinite(high - low):
        raise OverflowError("the range is not finite")
    return low + (high - low) * unit()


def standard_normal() -> float:
    """Box and Muller 1958."""
    radius = math.sqrt(-2 * math.log(inside_unit()))
    return radius * math.cos(2 * math.pi * unit())


def normal(loc: float, scale: float) -> float:
    require(not scale < 0)
    return loc + scale * standard_normal()


def lognormal(mean: float, sigma: float) -> float:
    return _exp(normal(mean, sigma))


def exponential(scale: float) -> float:
    require(not scale < 0)
    return -math.log(inside_unit()) * scale


def log_of_gamma(shape: float) -> float:
    """The logarithm of a gamma variate, which cannot underflow (Marsaglia and Tsang 2000)."""
    require(not shape < 0)
    if not 0 < shape < math.inf:
        return -math.inf if shape == 0 else shape
    size = (shape if shape >= 1 else shape + 1) - 1 / 3
    while True:
        x = standard_normal()
        root = 1 + x / math.sqrt(9 * size)
        if root > 0:
            log, cube = 3 * math.log(root), root * root * root
            if math.log(inside_unit()) < x * x / 2 + size * (1 - cube + log):
                break
    return math.log(size) + log + (0.0 if shape >= 1 else math.log(inside_unit()) / shape)


def gamma(shape: float, scale: float) -> float:
    require(not scale < 0)
    return _exp(log_of_gamma(shape)) * scale


def beta(a: float, b: float) -> float:
    require(not a <= 0 and not b <= 0)
    return 1 / (1 + _exp(log_of_gamma(b) - log_of_gamma(a)))


def chisquare(df: float) -> float:
    require(not df <= 0)
    return gamma(df / 2, 2.0)


def standard_t(df: float) -> float:
    require(not df <= 0)
    return standard_normal() * math.sqrt(df / 2) * _exp(-log_of_gamma(df / 2) / 2)


def standard_cauchy() -> float:
    return math.tan(math.pi * (unit() - 0.5))


def laplace(loc: float, scale: float) -> float:
    return loc + exponential(scale) * (2 * below(2) - 1)


def logistic(loc: float, scale: float) -> float:
    require(not scale < 0)
    chance = inside_unit()
    return loc + scale * math.log(chance / (1 - chance))


def gumbel(loc: float, scale: float) -> float:
    require(not scale < 0)
    return loc - scale * math.log(exponential(1.0))


def pareto(a: float) -> float:
    require(not a <= 0)
    power = exponential(1 / a)
    return math.expm1(power) if power < 1 else _exp(power) - 1


def weibull(a: float) -> float:
    require(not a < 0)
    return _exp(math.log(exponential(1.0)) / a) if a else 0.0


def rayleigh(scale: float) -> float:
    require(not scale < 0)
    return scale * math.sqrt(exponential(2.0))


def triangular(left: float, mode: float, right: float) -> float:
    require(left <= mode <= right and left < right)
    width, chance = right - left, unit()
    if chance * width <= mode - left:
        return left + math.sqrt(chance * width * (mode - left))
    return right - math.sqrt((1 - chance) * width * (right - mode))


def _large_poisson(lam: float) -> int:
    """Transformed rejection with a squeeze (Hormann 1993)."""
    b = 0.931 + 2.53 * math.sqrt(lam)
    a, height = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4)
    while True:
        u, v = inside_unit() - 0.5, inside_unit()
        edge = 0.5 - abs(u)
        count = ((2 * a / edge + b) * u + lam + 0.43) // 1
        if edge >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
            return int(count)
        if count >= 0:
            bound = math.log(v * height / (a / (edge * edge) + b))
            if bound <= count * math.log(lam) - lam - math.lgamma(count + 1):
                return int(count)


def poisson(lam: float) -> int:
    require(0 <= lam < 9.2e18)
    if lam >= _SEARCHED:
        return _large_poisson(lam)
    count, chance, left = 0, math.exp(-lam), unit()
    while left >= chance > 1e-18:
        count += 1
        left, chance = left - chance, chance * lam / count
    return count


def binomial(n: float, p: float) -> int:
    """Many trials are halved at their median, which has a beta distribution (Devroye 1986)."""
    require(n >= 0 and 0 <= p <= 1)
    trials, known = int(n), 0
    while trials * min(p, 1 - p) >= _SEARCHED:
        rank = trials // 2 + 1
        median = beta(float(rank), float(trials + 1 - rank))
        if median <= p:
            known, trials, p = known + rank, trials - rank, (p - median) / (1 - median)
        else:
            trials, p = rank - 1, p / median
    rare = min(p, 1 - p)
    count, chance, left = 0, math.exp(trials * math.log1p(-rare)), unit()
    while left >= chance > 1e-22 and count < trials:
        left, chance = left - chance, chance * (trials - count) * rare / ((count + 1) * (1 - rare))
        count += 1
    return known + (count if p <= 0.5 else trials - count)


def geometric(p: float) -> int:
    require(0 < p <= 1)
    return 1 if p == 1 else 1 + int(min(exponential(-1 / math.log1p(-p)), 9.2e18))


def negative_binomial(n: float, p: float) -> int:
    require(n > 0 and 0 < p <= 1)
    return poisson(gamma(n, (1 - p) / p))


def hypergeometric(ngood: float, nbad: float, nsample: float) -> int:
    require(ngood >= 0 and nbad >= 0 and 0 <= nsample <= ngood + nbad)
    found = 0
    for drawn in range(int(nsample)):
        found += below(int(ngood) + int(nbad) - drawn) < int(ngood) - found
    return found


def zipf(a: float) -> int:
    """By rejection (Devroye 1986), among the numbers that fit in 64 bits."""
    require(a > 1)
    while True:
        x = _exp(exponential(1 / (a - 1)))
        if x < 9.2e18:
            rank = int(x)
            ratio = -math.expm1((1 - a) * math.log1p(1 / rank))
            if unit() * rank * ratio <= 1 - 2 ** (1 - a):
                return rank
