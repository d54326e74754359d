"""Random generators, wherever a class keeps them and whenever it draws."""

import dataclasses
import functools
import random
import warnings

import gymnasium
import numpy as np

from fastdqn.envs.registry import make_task, stepped_as

NAMED = {"noise": np.random.default_rng(0)}


class Bandit(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, np.array([self.reward()]), True, False, {}


@dataclasses.dataclass(frozen=True)
class Settings:
    rng: np.random.Generator


class Scattered(Bandit):
    def __init__(self):
        enclosed = np.random.default_rng()
        self.listed, self.pair = [np.random.default_rng()], (random.Random(), 2)
        self.settings, self.closure = Settings(np.random.default_rng()), lambda: enclosed.random()
        self.partial, self.table = functools.partial(np.random.uniform, 0, 1), {0: random.random}

    def reward(self, default=random.Random()):  # noqa: B008
        rngs = self.listed[0], self.pair[0], self.settings.rng, default, NAMED["noise"]
        return sum(rng.random() for rng in rngs) + self.closure() + self.partial() + self.table[0]()


class RarelyRich(Bandit):
    def __init__(self):
        self.rich = random.random() < 0.04

    def reward(self):
        return float(self.rich)


def rewards(cls):
    simulator = stepped_as(make_task(cls), "compiled").simulator(2000, 0)
    simulator.reset()
    return simulator.step(np.zeros(2000, int)).reward


def test_generators_in_containers_closures_and_defaults_agree_with_python():
    found = rewards(Scattered)
    assert abs(found.mean() - 8 / 2) < 0.1 and abs(found.var() - 8 / 12) < 0.1


def test_a_constructor_that_differs_only_now_and_then():
    assert 0 < rewards(RarelyRich).mean() < 0.15


def test_gymnasiums_checker_sees_that_reset_takes_a_seed():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        make_task(lambda: gymnasium.make("CartPole-v1"))
    assert not caught
