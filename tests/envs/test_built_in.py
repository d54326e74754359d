"""The built-in environments against Gymnasium's, and the flyer against a plain reference."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from scipy import stats

import fastdqn  # noqa: F401 - registers the ids
from fastdqn.envs.registry import make_task
from tests.envs.flyer_reference import ReferenceFlyer

CHANGED = {
    "MountainCar-v0": {"force": 0.002, "gravity": 0.003, "max_speed": 0.05, "min_position": -1.0,
                       "max_position": 0.45, "goal_position": 0.4, "goal_velocity": 0.02},
    "CartPole-v1": {"gravity": 5.0, "masscart": 2.0, "masspole": 0.3, "length": 0.8, "tau": 0.03,
                    "force_mag": 7.0, "x_threshold": 1.5, "theta_threshold_radians": 0.15},
    "Acrobot-v1": {"dt": 0.1, "link_length_1": 1.3, "link_mass_1": 0.7, "link_mass_2": 1.2,
                   "link_com_pos_1": 0.6, "link_com_pos_2": 0.4, "link_moi": 0.9,
                   "max_vel_1": 3.0, "max_vel_2": 5.0},
}  # fmt: skip
STATES = {  # they reach past the walls and the goals
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "CartPole-v1": ([-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3]),
    "Acrobot-v1": ([-math.pi, -math.pi, -6, -9], [math.pi, math.pi, 6, 9]),
}
CLOSE = {"MountainCar-v0": 2e-7, "CartPole-v1": 2e-6, "Acrobot-v1": 1e-4}
COUNT = 1500


def gymnasiums(name, parameters):
    env = gymnasium.make(name).unwrapped
    for key, value in parameters.items():
        key = key if hasattr(env, key) else key.upper()
        assert hasattr(env, key)
        setattr(env, key, value)
    if name == "CartPole-v1":
        env.total_mass, env.polemass_length = env.masspole + env.masscart, env.masspole * env.length
    return env


def compiled(task, states, actions):
    simulator = task.simulator(len(actions), seed=0)
    simulator.reset()
    simulator.state[:] = states.T
    return simulator.step(actions)[:3]


def on_plain_tensors(task, states, actions):
    state, reward, terminated = task.env.step(
        torch.tensor(states).unbind(1), torch.tensor(actions), None
    )
    observation = torch.stack(list(task.env.observe(state)), 1)
    return observation.numpy(), np.broadcast_to(reward, len(actions)), terminated.numpy()


@pytest.mark.parametrize("way", [compiled, on_plain_tensors])
@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.parametrize("name", STATES)
def test_a_step_from_anywhere_is_gymnasiums(name, changed, way):
    parameters = CHANGED[name] if changed else {}
    task, theirs = make_task(name, [f"{k}={v}" for k, v in parameters.items()]), []
    rng, env = np.random.default_rng(0), gymnasiums(name, parameters)
    states = rng.uniform(*STATES[name], (COUNT, task.state_size)).astype(np.float32)
    actions = rng.integers(task.actions, size=COUNT)
    for state, action in zip(states, actions, strict=True):
        env.reset()
        env.state = state.astype(float)
        theirs.append(env.step(action)[:3])
    observations, rewards, terminated = map(np.array, zip(*theirs, strict=True))

    ours = way(task, states, actions)
    np.testing.assert_allclose(ours[0], observations, rtol=CLOSE[name], atol=CLOSE[name])
    np.testing.assert_array_equal(ours[1], rewards)
    np.testing.assert_array_equal(ours[2], terminated)
    assert 0 < terminated.mean() < 1
    if name == "MountainCar-v0":
        assert (observations[:, 1] == 0).any()  # the wall stopped some


POLICIES = {
    "MountainCar-v0": [lambda o: 1, lambda o: 2 * int(o[1] >= 0)],
    "CartPole-v1": [lambda o: int(o @ [0.1, 0.5, 10, 2] > 0), lambda o: 1],
    "Acrobot-v1": [lambda o: 1, lambda o: 2 * int(o[5] > 0)],
}


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("name", STATES)
def test_whole_episodes_end_as_gymnasiums_do(name, terminates):
    theirs, ours = gymnasium.make(name), gymnasium.make(f"fastdqn/{name}")
    simulator = make_task(name).simulator(1, seed=0)  # it has the time limit that training uses
    observation, over = theirs.reset(seed=1)[0], False
    ours.reset(), simulator.reset()
    while not over:
        ours.unwrapped.state = simulator.state[:, 0] = theirs.unwrapped.state
        action = POLICIES[name][terminates](observation)
        observation, *expected, _ = theirs.step(action)
        for seen, *rest in ours.step(action)[:4], [x[0] for x in simulator.step([action])[:4]]:
            np.testing.assert_allclose(seen, observation, rtol=CLOSE[name], atol=CLOSE[name])
            assert rest == expected
        over = any(expected[1:])
    assert expected[1:] == [terminates, not terminates]


@pytest.mark.parametrize("name", STATES)
def test_spaces_and_limits_are_gymnasiums(name):
    theirs, ours = gymnasium.make(name), gymnasium.make(f"fastdqn/{name}")
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space
    assert ours.spec.max_episode_steps == theirs.spec.max_episode_steps
    assert ours.spec.reward_threshold == theirs.spec.reward_threshold


@pytest.mark.parametrize("name", [*STATES, "Flyer-v0"])
def test_episodes_start_as_the_references_do(name):
    env = ReferenceFlyer() if name == "Flyer-v0" else gymnasium.make(name)
    env.reset(seed=0)
    theirs = np.array([env.reset()[0] for _ in range(4000)])
    simulator = make_task(name, max_steps=1).simulator(4000, seed=0)
    first, second = simulator.reset(), simulator.step(np.zeros(4000)).autoreset_obs
    for ours in (first, second):
        assert min(stats.ks_2samp(ours, theirs).pvalue) > 1e-3
    varied = np.hstack([first, second])[:, np.tile(first.std(0) > 0, 2)]
    assert abs(np.triu(np.corrcoef(varied.T), 1)).max() < 0.08


@pytest.mark.parametrize(
    "parameters", [{}, {"speed": 0.03, "gravity": 0.05, "jump": 0.1, "start_deviation": 0.3}]
)
def test_the_flyer_follows_its_reference(parameters):
    task = make_task("Flyer-v0", [f"{key}={value}" for key, value in parameters.items()])
    theirs, rng = ReferenceFlyer(**parameters), np.random.default_rng(0)
    states, actions, steps, flights = [], [], [], set()
    for episode in range(300):
        theirs.reset(seed=episode)
        age, terminated = 0, False
        while not terminated:
            states.append([age, theirs.y, theirs.vy])
            sensible = episode % 2 and rng.random() < 0.9
            actions.append(int(theirs.y + theirs.vy < 0 if sensible else rng.integers(2)))
            observation, reward, terminated, *_ = theirs.step(actions[-1])
            steps.append((observation, reward, terminated))
            age += 1
        flights |= {age} if reward > 0 else set()
    observations, rewards, terminated = map(np.array, zip(*steps, strict=True))
    assert flights == {67 if parameters else 40} and set(rewards) == {-1, 0, 1}
    for way in (compiled, on_plain_tensors):
        ours = way(task, np.float32(states), np.array(actions))
        np.testing.assert_allclose(ours[0], observations, atol=2e-7)
        np.testing.assert_array_equal(ours[1], rewards)
        np.testing.assert_array_equal(ours[2], terminated)
