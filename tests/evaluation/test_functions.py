"""Functions as policies, and comparisons on the same starts and noise."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import scipy.stats
import torch
from gymnasium import spaces

import fastdqn
from fastdqn import ConfigError, compare_policies, evaluate, evaluate_policy
from fastdqn.evaluation import verdict
from tests.policies import swinger


class Gamble(fastdqn.Env):
    """Action 1 ends the episode. Otherwise it has four steps, each of which pays noise."""

    actions, max_steps = 2, 4

    def reset(self, rng):
        return (rng.uniform(0, 1),)

    def step(self, state, action, rng):
        return state, rng.normal(0, 1), action == 1


class PlainGamble(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, shared=False):
        self.shared = shared

    def draw(self):
        return (np.random if self.shared else self.np_random).random()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start, self.steps = np.float32([self.draw()]), 0
        return self.start, {}

    def step(self, action):
        self.steps += 1
        return self.start, self.draw(), action == 1, self.steps == 4, {}


def synced(num_envs):
    return gymnasium.vector.SyncVectorEnv([PlainGamble] * num_envs)


class VectorGamble(gymnasium.vector.VectorEnv):
    single_observation_space, single_action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, num_envs, shared=False):
        self.num_envs, self.shared = num_envs, shared
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}

    def draw(self, count):
        return (np.random if self.shared else self.np_random).random(count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.starts, self.steps = self.draw(self.num_envs), np.zeros(self.num_envs)
        return self.starts[:, None].copy(), {}

    def step(self, actions):
        self.steps += 1
        rewards, ended = self.draw(self.num_envs), (actions == 1) | (self.steps == 4)
        self.starts[ended], self.steps[ended] = self.draw(ended.sum()), 0
        return self.starts[:, None].copy(), rewards, ended, np.zeros_like(ended), {}


def stay(observations):
    return np.zeros(len(observations), int)


def leave_if_high(observations):
    np.random.random(len(observations))  # which must not shift an environment's noise
    return observations[:, 0] > 0.5


@pytest.mark.parametrize(
    ("env", "parameters"),
    [
        (Gamble, ()),
        (PlainGamble, ()),
        (PlainGamble, "shared=True"),
        (synced, ()),
        (VectorGamble, ()),
        (VectorGamble, "shared=True"),
    ],
)
def test_the_noise_is_common_whatever_happens_in_other_episodes(env, parameters):
    settings = {"env": env, "env_params": parameters, "episodes": 70}
    one, other = (evaluate_policy(f, **settings).played for f in (stay, leave_if_high))
    stayed = other.lengths == 4
    assert 20 < stayed.sum() < 50 and len(set(one.returns)) == 70
    np.testing.assert_array_equal(one.returns[stayed], other.returns[stayed])


def test_a_function_meets_the_episodes_of_a_trained_policy():
    policy = swinger()
    trained = evaluate_policy(policy, episodes=50, seed=3)
    wrapped = evaluate_policy(lambda seen: policy.act(seen), env=trained.env, episodes=50, seed=3)
    np.testing.assert_array_equal(wrapped.played.returns, trained.played.returns)
    assert len(set(trained.played.returns)) > 5


def test_the_difference_has_the_paired_t_interval():
    one, other = (evaluate_policy(f, env=Gamble).played.returns for f in (stay, leave_if_high))
    compared = compare_policies(stay, leave_if_high, env=Gamble)
    expected = scipy.stats.ttest_rel(one, other).confidence_interval()
    np.testing.assert_allclose(compared.interval, expected, rtol=1e-4)
    assert (compared.difference, compared.wins) == ((one - other).mean(), (one > other).sum())


def test_the_interval_over_seeds_covers_the_true_difference():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        common = 9 * rng.normal(size=40)
        sides = (
            common + rng.normal(size=40) * 3 + rng.normal(size=(n, 1)) + rng.normal(size=(n, 40))
            for n in (4, 7)
        )
        low, high = verdict.interval_over_seeds(*sides)
        covered += low < 0 < high
    assert 930 < covered < 980


class Knobs(gymnasium.Env):
    """The second knob pays its setting, but only those up to the cue are legal."""

    observation_space = spaces.Dict(
        cue=spaces.Discrete(3, start=5),
        pair=spaces.Tuple([spaces.MultiDiscrete([2, 4]), spaces.Box(0, 9, (2, 1), np.int64)]),
    )
    action_space = spaces.MultiDiscrete([2, 3], start=[-1, 5])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(5, 8))
        self.seen = {"cue": self.cue, "pair": (np.array([1, 2]), np.full((2, 1), self.cue))}
        return self.seen, {}

    def action_masks(self):
        return [True, True, *(np.arange(5, 8) <= self.cue)]

    def step(self, action):
        return self.seen, float(action[1] - self.cue + 10 * action[0]), True, False, {}


def test_observations_masks_and_actions_are_in_the_environments_own_terms():
    def highest(seen, mask):
        digits, grid = seen["pair"]
        assert (digits == [1, 2]).all() and grid.dtype == np.int64
        assert (grid[:, 1, 0] == seen["cue"]).all()
        return torch.tensor([[-1, 4 + legal[0].sum()] for legal in mask])

    assert set(evaluate_policy(highest, env=Knobs, episodes=20).played.returns) == {-10}
    with pytest.raises(ConfigError, match=r"action \[0 7\], which is illegal.*named `mask`"):
        evaluate_policy(lambda seen: [[0, 7]] * len(seen["cue"]), env=Knobs)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda seen: 0, r"shape \(1000,\); it returned shape \(\)"),
        (lambda seen: None, "it returned None"),
        (lambda seen: np.zeros((len(seen), 2)), r"returned shape \(1000, 2\)"),
        (lambda seen: stay(seen) - 1, "action -1, but .* from 0 to 1"),
        (lambda seen: stay(seen) + 0.5, "action 0.5"),
        (lambda seen: stay(seen) * np.nan, "action nan"),
        (lambda seen: seen[:, 3], r"test_functions.py:\d+: IndexError"),
    ],
)
def test_a_bad_function_is_explained(function, message):
    with pytest.raises(ConfigError, match=message):
        evaluate_policy(function, env=Gamble)


def test_the_command_scores_and_compares_a_function_in_a_file(capsys):
    Path("rules.py").write_text("def push(seen):\n    return 2 * (seen[:, 1] > 0)\n")
    swinger().save("swinger.safetensors")
    printed = []
    for args in ("--policy rules.py:push", "swinger.safetensors --against rules.py:push"):
        evaluate.main([*args.split(), "--json", "--episodes", "30"])
        printed.append(json.loads(capsys.readouterr().out))
    assert -200 < printed[0]["mean_return"] == printed[1]["baseline_return"]
    assert printed[1]["mean_return"] == evaluate_policy(swinger(), episodes=30).mean_return
