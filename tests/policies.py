"""Environments and policies for the tests of evaluation, pictures and export."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

import fastdqn
from fastdqn.policy.info import PolicyInfo
from fastdqn.policy.policy import Policy
from tests.support import IN_PYTHON, train

TINY = IN_PYTHON | {
    "num_envs": 4,
    "total_steps": 400,
    "learning_starts": 40,
    "buffer_size": 400,
    "batch_size": 16,
    "updates_per_step": 1.0,
    "eval_episodes": 2,
    "eval_every": 0,
    "threads": 1,
}


def tiny_run(run_dir, **settings):
    return train(run_dir=run_dir, **TINY | settings).run_dir


def linear_policy(env, weights, biases=0.0, **info):
    """A policy written by hand, with `weights` `[observations, actions]`."""
    weights = np.array(weights, np.float32)
    size, actions = weights.shape
    usual = {"env_params": (), "max_steps": None, "env_steps": 7, "first_action": 0, "space": None}
    head = {"grid": (), "atoms": 1, "dueling": False, "reward_scale": 1.0}
    layer = weights, np.broadcast_to(np.float32(biases), actions)
    info = PolicyInfo(env=env, actions=actions, **usual | head | info)
    return Policy([layer], np.zeros(size), np.ones(size), info)


def swinger(**info):
    """Pushes the car the way it is going, which nearly always reaches the goal."""
    return linear_policy("MountainCar-v0", [[0, 0, 0], [-1, 0, 1]], [0, 0, 1e-9], **info)


class ShortOrLong(fastdqn.Env):
    """An episode lasts 1 step or 100, at even odds, and each step pays 1."""

    actions = 2

    def reset(self, rng):
        return (torch.where(rng.uniform() < 0.5, 1.0, 100.0),)

    def step(self, state, action, rng):
        return (state[0] - 1,), 1.0, state[0] < 1.5


class HostedShortOrLong(gymnasium.Env):
    observation_space = spaces.Box(0, 100, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.choice([1, 100])
        return np.float32([self.left]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([self.left]), 1.0, bool(self.left == 0), False, {}


class Offset(gymnasium.Env):
    """Three steps of random observations. Actions are -1, 0 and 1, and each pays its number."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    SPACE = spaces.Discrete(6, start=10)

    def __init__(self, render_mode=None):
        self.render_mode, self.action_space = render_mode, spaces.Discrete(3, start=-1)
        self.observation_space = self.SPACE

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._observe(), {}

    def step(self, action):
        assert action in self.action_space
        self.age += 1
        return self._observe(), float(action), self.age == 3, False, {}

    def render(self):
        return np.full((41, 501, 3), 64 * self.age, np.uint8)


class Nested(Offset):
    SPACE = spaces.Dict(
        {
            "grid */": spaces.Box(-3, 3, (2, 3)),
            "pair": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 9, (1,))]),
            "dials": spaces.MultiDiscrete([2, 4], start=[5, -2]),
            "flags": spaces.MultiBinary(2),
        }
    )


class Pair(Offset):
    SPACE = spaces.Tuple([spaces.Discrete(4, start=2), spaces.Discrete(2)])
