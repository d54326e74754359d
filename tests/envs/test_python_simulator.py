"""Gymnasium environments that share something: random number generators, or a single licence."""

import random
import threading
import types

import numpy as np
import pytest
import torch

import fastdqn
from fastdqn.envs.python.task import PythonTask
from fastdqn.envs.registry import make_task
from tests.envs.cue_game import QUICK, Echo, echo, last_weights, learn, rollout
from tests.support import train

MODULE_RNG = np.random.default_rng()


class Global(Echo):
    def __init__(self):
        self.offset = random.random() + np.random.normal()

    def deal(self):
        draws = (
            random.randrange(3),
            np.random.normal() > 0,
            torch.randint(3, ()),
            MODULE_RNG.integers(3),
        )
        return sum(map(int, draws), int(self.action_space.sample())) % 3

    def show(self, cue):
        return np.float32([cue + self.offset])


class Reseeding(Global):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)
            random.seed(seed)
        return super().reset(seed=seed)


class OwnGenerator(Echo):
    """Ignores the seed, and draws from a helper's generator as well as from `np_random`."""

    def __init__(self):
        self.game = types.SimpleNamespace(rng=np.random.RandomState())

    def reset(self, *, seed=None, options=None):
        return super().reset()

    def deal(self):
        return (self.game.rng.randint(3) + super().deal()) % 3


def next_draws():
    return random.random(), np.random.normal(), float(torch.rand(())), MODULE_RNG.random()


def seed_caller(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    MODULE_RNG.bit_generator.state = np.random.PCG64(seed).state


@pytest.mark.parametrize(
    ("env", "num_envs"), [(Global, 4), (Reseeding, 4), (OwnGenerator, 4), (Global, 1)]
)
def test_a_seed_gives_one_run_and_leaves_the_callers_generators(env, num_envs):
    seed_caller(1)
    quiet = last_weights(env, num_envs=num_envs, eval_every=0)
    seed_caller(2)
    drawn = [next_draws()]
    often = last_weights(
        env, lambda _: drawn.append(next_draws()), num_envs=num_envs, eval_every=101
    )
    drawn.append(next_draws())
    np.testing.assert_array_equal(quiet, often)
    seed_caller(2)
    assert len(drawn) > 4 and drawn == [next_draws() for _ in drawn]


def test_an_episode_does_not_depend_on_those_beside_it():
    np.testing.assert_array_equal(rollout(Global, 1)[0][:, 0], rollout(Global, 3)[0][:, 0])


def test_a_legacy_np_random_is_seeded_and_keeps_its_type():
    class Legacy(OwnGenerator):
        def __init__(self):
            self.np_random = np.random.RandomState()

        def deal(self):
            return self.np_random.randint(3)

    np.testing.assert_equal(rollout(Legacy), rollout(Legacy))


def test_seeds_are_small_and_distinct():
    seeds = []

    def reset(self, *, seed=None, options=None):
        seeds.append(seed)
        return self.show(0), {}

    simulator = make_task(echo(reset=reset)).simulator(300, 2**63 - 1)
    seeds.clear()
    simulator.reset()
    simulator.close()
    assert len(set(seeds)) == 300 and 0 <= min(seeds) <= max(seeds) < 2**31


class Licensed(Echo):
    """Its cue depends on all the steps that this copy has taken."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    taken, refusals, limit = 0, 0, 1

    def __init__(self, render_mode=None):
        if Licensed.taken >= self.limit:
            Licensed.refusals += 1
            raise RuntimeError("no licence is free")
        Licensed.taken += 1
        self.render_mode, self.deals = render_mode, 0

    def deal(self):
        self.deals += 1
        return (super().deal() + self.deals) % 3

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)

    def close(self):
        Licensed.taken -= 1


@pytest.fixture(autouse=True)
def _all_are_closed():
    Licensed.taken = Licensed.refusals = 0
    yield
    assert Licensed.taken == 0


def test_one_environment_means_one_at_a_time(monkeypatch):
    settings = QUICK | {"num_envs": 1, "total_steps": 600, "eval_every": 203, "video_every": 300}
    train(env=Licensed, run_dir="run", **settings)
    assert train(env=Licensed, resume="run", total_steps=900).env_steps == 900
    assert Licensed.refusals == 0
    assert fastdqn.record_video("run", env=Licensed, show="many").frames > 0
    policy = fastdqn.load("run")
    noisy = fastdqn.Policy(
        [(w * 0, b) for w, b in policy.trained], policy.center, policy.scale, policy.info
    )
    alone = fastdqn.evaluate_policy(noisy, env=Licensed, episodes=40).played.returns
    monkeypatch.setattr(Licensed, "limit", PythonTask.eval_batch)
    together = fastdqn.evaluate_policy(noisy, env=Licensed, episodes=40).played.returns
    assert alone.std() > 0 and alone.tolist() == together.tolist()


class Remote(Licensed):
    """Keeps its state where no attribute shows it."""

    def __init__(self):
        super().__init__()
        self.lock, state = threading.Lock(), [0]

        def deal():
            state[0] = (state[0] * (self.age > 0) + Echo.deal(self)) % 3
            return state[0]

        self.age, self.deal = 0, deal

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return super().reset(seed=seed)


@pytest.mark.parametrize("env", [Licensed, Remote])
def test_closing_for_an_evaluation_does_not_change_training(env):
    quiet, often = (last_weights(env, num_envs=1, eval_every=every) for every in (0, 101))
    np.testing.assert_array_equal(quiet, often)


def test_an_episode_that_cannot_be_replayed_starts_again():
    class Unrepeatable(Remote):
        def show(self, cue):
            return np.float32([cue + np.random.default_rng().uniform(0, 0.1)])

    assert learn(Unrepeatable, num_envs=1, total_steps=1200, eval_every=101).eval_return == 8


def test_several_of_a_licensed_environment_are_refused_with_the_remedy():
    with pytest.raises(fastdqn.ConfigError, match=r"--num-envs 1.*no licence is free"):
        learn(Licensed)
