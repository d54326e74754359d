"""Masks and joint actions in stepwise play, trajectories, pictures and the scale measurement."""

import csv
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import fastdqn
from fastdqn import ConfigError, evaluate_policy
from fastdqn.envs.registry import make_task, name_of
from fastdqn.envs.shaping import make_shaping
from fastdqn.networks import scaling
from fastdqn.policy import actions
from fastdqn.policy.spaces import describe
from tests.envs.test_traced_masks import Shelf
from tests.policies import Offset, linear_policy


class Hidden(Shelf):
    def observe(self, state):
        return (state[0] + 0,)


class Knobs(Offset):
    SPACE = spaces.Box(0, 1, (1,))

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.action_space = spaces.MultiDiscrete([2, 3], start=[5, -1])

    def step(self, action):
        assert action in self.action_space
        return self._observe(), 0.0, True, False, {}


class Observed(gymnasium.Env):
    """Action 1 is legal only where x is below 0."""

    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(2), x=spaces.Box(-1, 1, (1,)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        return {"action_mask": np.int8([1, self.x < 0]), "x": np.float32([self.x])}, {}

    def step(self, action):
        assert action == 0 or self.x < 0
        return self.reset()[0], 0.0, True, False, {}


def greedy(env=Shelf, **info):
    """Takes as many items as it may."""
    return linear_policy(name_of(env), [[0, 0, 0]], [1, 2, 3], **{"masked": True} | info)


@pytest.mark.parametrize("random", [False, True])
def test_stepwise_and_fused_play_take_the_same_legal_actions(random):
    settings = {"env": Shelf, "random": random, "episodes": 200}
    stepwise = evaluate_policy(greedy(), trajectories="steps.csv", **settings)
    table = np.genfromtxt("steps.csv", delimiter=",", names=True)
    most = np.minimum(table["observation0"], 2)
    assert (table["action"] <= most).all()
    assert (table["action"] == most).all() != random
    np.testing.assert_equal(tuple(evaluate_policy(greedy(), **settings).played), stepwise.played)


def test_a_policy_trained_without_masks_plays_without_them():
    with pytest.raises(fastdqn.TrainingError, match="index"):
        evaluate_policy(greedy(masked=False), env=Shelf, trajectories="steps.csv")
    with pytest.raises(fastdqn.TrainingError, match="index"):
        evaluate_policy(random=True, env=Shelf, action_masks=False, trajectories="steps.csv")


def test_a_policy_refuses_an_environment_with_no_mask_or_other_actions():
    with pytest.raises(ConfigError, match="gives none"):
        evaluate_policy(greedy(), env=type("Free", (Shelf,), {"legal": None}))
    other = actions.describe(spaces.MultiDiscrete([3, 2]))
    with pytest.raises(ConfigError, match="another action space"):
        evaluate_policy(linear_policy("x", np.zeros((1, 6)), action_space=other), env=Knobs)


def test_trajectories_and_maps_show_each_part_of_an_action():
    space = actions.describe(Knobs().action_space)
    policy = linear_policy("x", np.zeros((1, 6)), np.arange(6) == 3, action_space=space)
    evaluate_policy(policy, env=Knobs, episodes=2, trajectories="steps.csv")
    rows = csv.DictReader(Path("steps.csv").read_text().splitlines())
    assert [(row["action.0"], row["action.1"]) for row in rows] == [("6", "-1")] * 2
    legend = fastdqn.plot_values(policy, env=Knobs).axes[-1]
    assert legend.get_yticklabels()[3].get_text() == "[6, -1]"


def test_a_video_takes_legal_actions():
    assert fastdqn.record_video(greedy(), env=Shelf, show="many", episodes=9).frames == 4


def action_map(policy, env):
    image = fastdqn.plot_values(policy, env=env).axes[1].images[0]
    return np.linspace(*image.get_extent()[:2], 200), image.get_array()[0]


@pytest.mark.parametrize(("env", "edge"), [(Shelf, 2), (Hidden, 1.5)])
def test_a_value_map_shows_legal_actions(env, edge):
    x, shown = action_map(greedy(env), env)
    assert set(shown[x < edge - 0.05]) == {1}
    assert set(shown[x > edge + 0.05]) == {2}


def test_a_value_map_follows_a_mask_in_the_observation():
    info = {"masked": True, "mask_start": 0, "space": describe(Observed.observation_space)}
    x, shown = action_map(linear_policy("x", np.zeros((3, 2)), [0, 1], **info), Observed)
    assert (set(shown[x < -0.05]), set(shown[x > 0.05])) == ({1}, {0})


def test_scales_are_measured_under_legal_actions():
    sample = scaling.sample(make_task(Shelf))
    assert sample.masks.tolist() == (sample.observations >= [1, 1, 2]).tolist()
    assert set(sample.rewards.flat) == {0, 1, 2}


def test_scales_skip_idle_steps():
    def vector():
        return gymnasium.make_vec("CartPole-v1", 4, "sync", max_episode_steps=3)

    task = make_task(vector)
    assert scaling.for_rewards(task, None, 1.0) == pytest.approx(scaling.TYPICAL_RETURN / 3)
    sample = scaling.sample(task, make_shaping(lambda step: step.steps + 1, ()))
    assert len(sample.observations) == np.count_nonzero(sample.rewards)
    assert sample.rewards[sample.rewards != 0].mean() == pytest.approx(2, abs=0.01)


def test_only_some_wide_observations_are_kept(monkeypatch):
    whole = scaling.sample(make_task(Hidden))
    monkeypatch.setattr(scaling, "MOST_BYTES", 70_000)
    thinned = scaling.sample(make_task(Hidden))
    assert 60_000 < thinned.observations.nbytes + thinned.masks.nbytes <= 70_000
    assert thinned.observations.mean() == pytest.approx(whole.observations.mean(), rel=0.02)
    np.testing.assert_equal(thinned.rewards, whole.rewards)
