"""The stand-ins for random generators.

The oracle feeds the original class from these same stand-ins, so it cannot see a mistake in one.
They are held to SciPy's distributions and to the real generators' classes here.
"""

import collections
import itertools
import random

import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from fastdqn.envs.compiled.library.numpy_random import Generator, RandomState
from fastdqn.envs.compiled.library.python_random import Random
from fastdqn.envs.compiled.library.randomness import STAND_INS, stream
from tests.envs.compiled.harness import assert_same, compiled

DRAWS, SMALLEST_P = 1500, 1e-4
G, R, P = Generator(), RandomState(), Random()


@pytest.fixture(autouse=True)
def _seeded():
    stream.counter = np.uint64(0)


CONTINUOUS = [
    (G.random, (), stats.uniform()),
    (G.uniform, (-2, 3), stats.uniform(-2, 5)),
    (G.normal, (1, 2), stats.norm(1, 2)),
    (G.lognormal, (1, 0.5), stats.lognorm(0.5, scale=np.e)),
    (G.exponential, (3,), stats.expon(scale=3)),
    (G.gamma, (0.3, 2), stats.gamma(0.3, scale=2)),
    (G.gamma, (1.5, 2), stats.gamma(1.5, scale=2)),
    (G.beta, (0.4, 3), stats.beta(0.4, 3)),
    (G.chisquare, (3,), stats.chi2(3)),
    (G.standard_t, (2,), stats.t(2)),
    (G.standard_cauchy, (), stats.cauchy()),
    (G.laplace, (1, 2), stats.laplace(1, 2)),
    (G.logistic, (1, 2), stats.logistic(1, 2)),
    (G.gumbel, (1, 2), stats.gumbel_r(1, 2)),
    (G.pareto, (3,), stats.lomax(3)),
    (G.weibull, (1.5,), stats.weibull_min(1.5)),
    (G.rayleigh, (2,), stats.rayleigh(scale=2)),
    (G.triangular, (1, 2, 5), stats.triang(0.25, 1, 4)),
    (lambda: G.dirichlet([0.5, 2, 1])[1], (), stats.beta(2, 1.5)),
    (lambda: G.multivariate_normal([1, 2], [[2, 1], [1, 3]]).sum(), (), stats.norm(3, 7**0.5)),
    (lambda: G.integers(3 * 2**61) / 2**61, (), stats.uniform(0, 3)),
    (P.gauss, (1, 2), stats.norm(1, 2)),
    (P.triangular, (1, 5, 2), stats.triang(0.25, 1, 4)),
    (P.expovariate, (4,), stats.expon(scale=0.25)),
    (P.gammavariate, (2, 3), stats.gamma(2, scale=3)),
    (P.betavariate, (2, 5), stats.beta(2, 5)),
    (P.paretovariate, (3,), stats.pareto(3)),
    (P.weibullvariate, (2, 1.5), stats.weibull_min(1.5, scale=2)),
    (P.lognormvariate, (1, 0.5), stats.lognorm(0.5, scale=np.e)),
]
WEIGHTED = stats.rv_discrete(values=(range(4), [0.1, 0, 0.6, 0.3]))
DISCRETE = [
    (G.integers, (-2, 5), stats.randint(-2, 5)),
    (lambda: G.integers(3, endpoint=True), (), stats.randint(0, 4)),
    (G.poisson, (3.5,), stats.poisson(3.5)),
    (G.poisson, (31,), stats.poisson(31)),
    (G.poisson, (1e6,), stats.poisson(1e6)),
    (G.binomial, (20, 0.8), stats.binom(20, 0.8)),
    (G.binomial, (500, 0.3), stats.binom(500, 0.3)),
    (G.geometric, (0.3,), stats.geom(0.3)),
    (G.negative_binomial, (2.5, 0.4), stats.nbinom(2.5, 0.4)),
    (G.hypergeometric, (5, 7, 4), stats.hypergeom(12, 5, 4)),
    (G.zipf, (2.5,), stats.zipf(2.5)),
    (lambda: G.multinomial(9, [0.2, 0.5, 0.3])[1], (), stats.binom(9, 0.5)),
    (lambda: G.choice(4, p=[0.1, 0, 0.6, 0.3]), (), WEIGHTED),
    (lambda: P.choices(range(4), cum_weights=[1, 1, 7, 10])[0], (), WEIGHTED),
    (P.randint, (1, 6), stats.randint(1, 7)),
    (P.getrandbits, (3,), stats.randint(0, 8)),
]


@pytest.mark.parametrize(("draw", "args", "expected"), CONTINUOUS)
def test_continuous_distributions(draw, args, expected):
    assert stats.kstest([draw(*args) for _ in range(DRAWS)], expected.cdf).pvalue > SMALLEST_P


@pytest.mark.parametrize(("draw", "args", "expected"), DISCRETE)
def test_discrete_distributions(draw, args, expected):
    """Spread at random over their own chances, the draws are uniform."""
    values, counts = np.unique([draw(*args) for _ in range(DRAWS)], return_counts=True)
    below, own = (np.repeat(f, counts) for f in (expected.cdf(values - 1), expected.pmf(values)))
    spread = below + own * np.random.default_rng(0).random(DRAWS)
    assert own.all() and stats.kstest(spread, "uniform").pvalue > SMALLEST_P


@pytest.mark.parametrize(
    ("draw", "weights", "size"),
    [
        (lambda: G.permutation(3), [1, 1, 1], 3),
        (lambda: G.permutation(np.eye(3)).argmax(1), [1, 1, 1], 3),
        (lambda: P.sample(range(3), 2), [1, 1, 1], 2),
        (lambda: G.choice(5, 2, replace=False), [1] * 5, 2),
        (lambda: R.choice(3, 2, replace=False, p=[0.2, 0.3, 0.5]), [2, 3, 5], 2),
    ],
)
def test_each_order_has_its_chance(draw, weights, size):
    seen = collections.Counter(tuple(draw()) for _ in range(DRAWS))
    orders = list(itertools.permutations(range(len(weights)), size))
    taken = np.array(weights)[orders]
    chances = np.prod(taken / (sum(weights) - taken.cumsum(1) + taken), 1)
    assert stats.chisquare([seen[one] for one in orders], DRAWS * chances).pvalue > SMALLEST_P


def _form(call, generator):
    def described(value):
        if isinstance(value, list):
            return [described(one) for one in value]
        return type(value), getattr(value, "dtype", None), np.shape(value)

    try:
        return described(eval(f"generator.{call}", {"generator": generator, "np": np}))
    except Exception as error:
        return type(error)


NUMPY_CALLS = """random() random(()) random((2,3)) uniform(0,[1,2]) uniform(2,1) uniform(0,np.inf)
    uniform(np.float32(1),2) normal(np.array(1.)) normal([0,1],1,(3,2)) normal([0,1],1,3)
    normal(0,-1) standard_normal(2) poisson(2) poisson([1,2]) poisson(-1) poisson(np.nan)
    binomial(3,.5) binomial([3,4],1) binomial(3,1.5) geometric(1) geometric(0) gamma(0)
    gamma(np.nan) beta(0,1) exponential(-1) triangular(0,2,1) multinomial(3,[.5,.5])
    multinomial(3,[.2,.2],(2,1)) multinomial(3,[.9,.9,0]) dirichlet([1,2],3)
    multivariate_normal([0,0],np.ones((2,2)),3) choice(3) choice(3,p=[0,0,1]) choice(3,())
    choice([1.5,2]) choice(['a','b'],2) choice([None,1],1) choice([(1,2),(3,4)])
    choice(range(4),(2,2),False) choice(2,3,False) choice([]) choice([],0) choice(2.5)
    choice(2,p=[.5,.5001]) choice(2,p=np.float32([.5,.5001])) choice(2,p=[2,-1]) choice(2,p=[1])
    choice(2,2,False,[1,0]) permutation(3) permutation([[1.,2]]) random(-1)"""
INTEGER_CALLS = """(3) (1,3,2) ([1,2],5) (0) (2,2) (0,size=0) (3,dtype=np.int8) (300,dtype=np.int8)
    (-1,3,dtype=np.uint8) (2,dtype=bool) (3,dtype=int) (3,size=2,dtype='int32') (1.5,3.5)
    (2**63-1)"""
PYTHON_CALLS = """random() uniform(1,2) randint(1,3) randint(3,1) randint(np.int64(1),3)
    randint(1.,3) randrange(0) randrange(9,0,-2) choice([]) choice('ab') choices([1,2],[1,3],k=2)
    choices([1],[0]) choices([1],[1,2]) sample([1.,2.],2) sample([1],2) sample([1],-1) gauss(0,1)
    expovariate(0) triangular() getrandbits(0) getrandbits(-1) gammavariate(0,1)
    betavariate(1,0)"""


@pytest.mark.filterwarnings("ignore:non-integer arguments")
def test_classes_shapes_and_errors_are_those_of_the_real_generators():
    integers = INTEGER_CALLS.split()
    for own, real, calls in [
        (G, np.random.default_rng(0), NUMPY_CALLS.split() + [f"integers{c}" for c in integers]),
        (R, np.random.RandomState(0), NUMPY_CALLS.split() + [f"randint{c}" for c in integers]),
        (P, random.Random(0), PYTHON_CALLS.split()),
    ]:
        assert {c: _form(c, own) for c in calls} == {c: _form(c, real) for c in calls}


def _draws(rng, legacy, plain, n):
    rows, items = np.arange(6).reshape(3, 2), [1, 2, n]
    rng.shuffle(rows)
    plain.shuffle(items)
    return (
        (rng.poisson([1, 40 * n]), rng.binomial(100 * n, 0.7), rng.gamma(0.5, n), rng.zipf(2)),
        (rng.choice(items, 2, replace=False, p=[0.2, 0.3, 0.5]), rng.choice(rows), rows, items),
        (rng.multinomial(n, [0.5, 0.5]), rng.dirichlet([1, n]), rng.integers(2**40, size=n)),
        (legacy.randint(n), legacy.rand(2), legacy.uniform(0, n), legacy.geometric(0.3)),
        (plain.sample(items, 2), plain.choices(items, [1, 2, n]), plain.expovariate(n)),
    )


def test_compiled_draws_are_the_uncompiled_ones():
    real = np.random.default_rng(), np.random.RandomState(), random.Random()
    for n, got in zip((1, 3), compiled(_draws, (*real, 1), (*real, 3)), strict=True):
        assert_same(got, _draws(G, R, P, n))


SPACE = spaces.Dict(
    move=spaces.Discrete(4, start=1),
    rest=spaces.Tuple((spaces.Box(0, np.array([1, np.inf]), dtype=float), spaces.MultiBinary(2))),
    knobs=spaces.MultiDiscrete([2, 3]),
)


def _samples(n):
    drawn, mask = SPACE.sample(), np.array([0, 1, n, 0], np.int8)
    flat = spaces.flatten(SPACE, drawn)
    drawn["move"] = n
    return flat, SPACE["move"].sample(mask), drawn in SPACE, SPACE["knobs"].contains([n, 3 * n])


def test_spaces_sample_flatten_and_contain_as_gymnasium_does(monkeypatch):
    results = compiled(_samples, (0,), (1,))
    for cls in (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete):
        monkeypatch.setattr(cls, "sample", STAND_INS[cls.sample])
    for n, got in enumerate(results):
        assert_same(got, _samples(n))
