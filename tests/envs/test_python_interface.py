"""Gymnasium environments that bend the interface: what trains, and what is refused by name."""

import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers

import fastdqn
from fastdqn.envs.registry import make_task
from fastdqn.policy.spaces import describe, flattener
from tests.envs.cue_game import Echo, echo, learn, rollout
from tests.policies import Nested, Pair


@pytest.mark.parametrize(
    "space", [Nested.SPACE, Pair.SPACE, spaces.MultiDiscrete([[2, 3], [4, 2]])]
)
def test_flattening_agrees_with_gymnasium(space):
    space.seed(0)
    samples, flatten = [space.sample() for _ in range(20)], flattener(describe(space))
    expected = np.float32([spaces.flatten(space, sample) for sample in samples])
    np.testing.assert_array_equal(flatten(samples), expected)
    np.testing.assert_array_equal(flatten(samples[0]), expected[0])


def test_fractions_in_a_space_of_bytes_and_text_beside_them():
    space = spaces.Tuple([spaces.Text(9), spaces.Dict(cue=spaces.Box(0, 255, (1,), np.uint8))])
    env = echo(space, lambda cue: ("repeat", {"cue": np.float32([cue / 3]), "extra": None}))
    assert make_task(env).notes == (
        "left out observation.0 (Text): a network reads only arrays of a fixed size",
    )
    result = learn(env)
    shown = [env.show(cue) for cue in range(3)]
    assert result.eval_return == 8
    assert (
        [result.policy.act(one) for one in shown] == result.policy.act(shown).tolist() == [0, 1, 2]
    )


def test_a_number_stands_for_a_vector_of_one():
    result = learn(echo(show=float))
    assert [result.policy.act(float(cue)) for cue in range(3)] == [0, 1, 2]


@pytest.mark.parametrize("value", [-1, 3, 0.5, np.nan])
@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.MultiDiscrete([3])])
def test_a_value_outside_a_discrete_space_is_named(space, value):
    message = rf"observation is {value}, .*Discrete\(\[?3"
    with pytest.raises(fastdqn.TrainingError, match=message):
        rollout(echo(space, lambda cue: value if cue == 2 else cue))
    with pytest.raises(fastdqn.ConfigError, match=message):
        flattener(describe(space))(value)


def test_a_short_observation_in_step_is_not_broadcast():
    def step(self, action):
        return np.zeros(1), 0.0, False, False, {}

    env = echo(spaces.Box(0, 1, (3,)), lambda cue: np.zeros(3), step=step)
    with pytest.raises(fastdqn.TrainingError, match=r"shape \(1,\), but .* has 3"):
        rollout(env)


@pytest.mark.parametrize(
    "loosen",
    [
        lambda o, r, done: (o.tolist(), [r], int(done), 0, None),
        lambda o, r, done: (o[None], np.array([r]), np.array([done]), np.False_, {}),
        lambda o, r, done: (o[0], np.array(r), np.bool_(done), None, {}),
        lambda o, r, done: (
            torch.tensor(o).requires_grad_(),
            torch.tensor(r),
            torch.tensor(done),
            False,
            {},
        ),
    ],
)
def test_loose_types_give_the_same_steps(loosen):
    class Loose(Echo):
        def reset(self, seed=None):
            return super().reset(seed=seed)[0], None

        def step(self, action):
            return loosen(*super().step(action)[:3])

    np.testing.assert_equal(rollout(lambda: wrappers.TimeLimit(Loose(), 99)), rollout(Echo))


def test_rewards_keep_their_precision():
    env = echo(step=lambda self, action: (self.show(0), 0.1, False, False, {}))
    assert (rollout(env)[1] == 0.1).all()


FOUR_VALUES = echo(step=lambda self, action: (self.show(0), 0.0, False, {}))


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (echo(reset=lambda self: self.show(0)), "reset takes no seed"),
        (echo(reset=lambda self, **_: self.show(0)), "pair from reset"),
        (FOUR_VALUES, "four values"),
        (lambda: wrappers.TimeLimit(FOUR_VALUES(), 5), "four values"),
        (type("Env", (), {"__module__": "gym.core"}), "is a gym.Env"),
    ],
)
def test_the_old_gym_interface_is_named(env, cause):
    with pytest.raises(fastdqn.FastDQNError, match=rf"{cause}.*old Gym.*terminated, truncated"):
        learn(env)


def clean_rl():
    env = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(Echo()))
    env = wrappers.TransformObservation(env, lambda x: np.clip(x, -10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda r: np.clip(r, -10, 10))


def test_a_normalized_environment_gives_a_policy_and_a_score_in_raw_units():
    result = learn(clean_rl)
    assert result.eval_return == 8
    assert result.policy.act([[300], [301], [302]]).tolist() == [0, 1, 2]
    assert (
        "NormalizeObservation, TransformObservation, NormalizeReward"
        in make_task(clean_rl).notes[0]
    )


class Standardize(gymnasium.ObservationWrapper):
    def __init__(self, env, then=lambda x: x):
        super().__init__(env)
        self.seen, self.then = [], then

    def observation(self, observation):
        self.seen.append(observation)
        return self.then((observation - np.mean(self.seen, 0)) / (np.std(self.seen, 0) + 1e-8))


class ScaleRewards(gymnasium.RewardWrapper):
    squares, count = 1e-4, 0

    def reward(self, reward):
        self.squares, self.count = self.squares + reward**2, self.count + 1
        return reward / np.sqrt(self.squares / self.count)


class Bonus(gymnasium.RewardWrapper):
    count = 0

    def reward(self, reward):
        self.count += 1
        return reward + self.count**-0.5


class Logging(gymnasium.Wrapper):
    def step(self, action):
        *result, info = self.env.step(action)
        return *result, info | {"action": action}


class Twice(gymnasium.Wrapper):
    def step(self, action):
        earlier = self.env.step(action)[1]
        observation, reward, *rest = self.env.step(action)
        return observation, earlier + reward, *rest


def stacked(env):
    return wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 2))


@pytest.mark.parametrize(
    ("env", "raw"),
    [
        (lambda: Logging(stacked(wrappers.NormalizeObservation(Echo()))), lambda: stacked(Echo())),
        (lambda: wrappers.ClipReward(wrappers.NormalizeReward(Echo()), -0.5, 0.5), Echo),
        (lambda: stacked(ScaleRewards(Standardize(Echo()))), lambda: stacked(Echo())),
        (lambda: Bonus(Echo()), Echo),
        (lambda: Twice(wrappers.NormalizeObservation(Echo())), lambda: Twice(Echo())),
    ],
)
def test_scoring_sees_no_learned_statistics(env, raw):
    np.testing.assert_equal(rollout(env), rollout(raw))


def test_a_normalizer_is_found_over_an_environment_that_never_repeats():
    env = echo(show=lambda cue: np.random.default_rng().uniform(300, 301, 1))
    assert rollout(lambda: Standardize(env()))[0].min() >= 300


def test_training_keeps_a_bonus():
    simulator = make_task(lambda: Bonus(Echo())).simulator(2, 0)
    simulator.use_for_training()
    simulator.reset()
    assert (simulator.step(np.zeros(2, int)).reward >= 1).all()


class Noisy(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation + np.random.default_rng().normal(0, 0.01)


def test_wrappers_that_learn_nothing_stay():
    def make():
        frozen = wrappers.NormalizeObservation(Echo())
        frozen.update_running_mean, frozen.obs_rms.mean[:] = False, 300
        return Noisy(wrappers.TransformReward(frozen, lambda r: r - 5))

    (seen, rewards), (raw, raw_rewards) = rollout(make), rollout(Echo)
    assert 0 < abs(seen - (raw - 300)).max() < 0.1
    np.testing.assert_array_equal(rewards, raw_rewards - 5)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: Standardize(Echo(), np.square), "Standardize carries statistics"),
        (
            echo(__init__=lambda self: setattr(self, "game", wrappers.NormalizeReward(Echo()))),
            "NormalizeReward learns statistics inside the attribute `game`",
        ),
        (
            lambda: wrappers.TransformObservation(
                wrappers.NormalizeObservation(Echo()), np.cos, None
            ),
            "TransformObservation transforms the observations of NormalizeObservation",
        ),
    ],
)
def test_statistics_that_cannot_be_left_out_are_refused(env, message):
    with pytest.raises(fastdqn.ConfigError, match=message):
        make_task(env)


def test_parameters_are_the_given_ones_over_the_defaults():
    def make(size=3, mode="easy", code="1", table=(1, 2), render_mode=None, rate=0.5):
        return Echo()

    task = make_task(functools.partial(make, rate=0.25), ["size=4"])
    assert task.parameters == {"size": 4, "mode": "easy", "rate": 0.25}
    lake = make_task("FrozenLake8x8-v1")
    assert lake.parameters.items() >= {"map_name": "8x8", "is_slippery": True}.items()
    again = make_task("FrozenLake8x8-v1", [f"{k}={v}" for k, v in lake.parameters.items()])
    assert again.source_digest() == lake.source_digest()
    assert make_task("FrozenLake8x8-v1", max_steps=7).source_digest() != lake.source_digest()
