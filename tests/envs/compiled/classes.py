"""Gymnasium classes in the styles that people write, each small enough to compile at once."""

import random
from typing import ClassVar

import gymnasium as gym
import numpy as np

SETTINGS = {"goal": 3}
SHARED_GRID = np.zeros(4)
HIGH_SCORES = []


class Walk(gym.Env):
    """Right is best. It draws from all three kinds of generator, and keeps a growing list."""

    observation_space = gym.spaces.Box(-9, 9, (2,))
    action_space = gym.spaces.Discrete(2, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.trail = [[int(self.np_random.integers(-2, 1))]]
        return self.observe(), {}

    def observe(self):
        return np.array([self.trail[-1][0], random.random()], np.float32)

    def reward(self):
        return 0.1 * np.random.rand()

    def step(self, action):
        self.trail.append([self.trail[-1][0] + (1 if action == 0 else -1)])
        arrived = self.trail[-1][0] >= SETTINGS["goal"]
        info = {"is_success": arrived}
        return self.observe(), arrived + self.reward(), arrived, len(self.trail) > 8, info


class Parts(gym.Env):
    """Every kind of part, joint actions, and a mask for each of their choices."""

    action_space = gym.spaces.MultiDiscrete([2, 3], start=[0, 5])
    observation_space = gym.spaces.Dict(
        bits=gym.spaces.Box(0, 1, (5, 11), bool),
        bytes=gym.spaces.Box(-128, 127, (4,), np.int8),
        choices=gym.spaces.Tuple([gym.spaces.Discrete(30, start=2), gym.spaces.MultiBinary(3)]),
        floats=gym.spaces.Box(0, 9, (2,)),
        text=gym.spaces.Text(9),
    )

    def reset(self, *, seed=None, options=None):
        self.steps, self.last = 0, np.array([0, 5])
        return self.observe(), {}

    def action_masks(self):
        return [True, self.steps % 2 == 0, True, False, self.steps > 1]

    def observe(self):
        return {
            "bits": np.arange(55).reshape(5, 11) % (self.steps + 2) == 0,
            "bytes": np.array([-128, 127, self.steps, -self.last[1]], np.int8),
            "choices": (2 + 7 * self.steps, np.array([1, 0, self.last[0]], np.int8)),
            "floats": self.last / 3,
            "text": "hello",
        }

    def step(self, action):
        self.steps, self.last = self.steps + 1, action
        return self.observe(), action.sum(), False, self.steps == 4, {}


class OwnGoal(Walk):
    """Each copy draws its prize once."""

    def __init__(self):
        self.prize = random.random()

    def reward(self):
        return self.prize


class RarelyWritesAGlobal(Walk):
    def reward(self):
        if random.random() < 1e-9:
            HIGH_SCORES.append(1)  # the line that is named
        return 0.0


class RarelyWritesItsClass(Walk):
    best: ClassVar[int] = 0

    def reward(self):
        if random.random() < 1e-9:
            type(self).best += 1  # the line that is named
        return 0.0


class CallsALibrary(Walk):
    def reward(self):
        return float(np.fft.fft([1.0, 2.0])[0].real)  # the line that is named


class Reseeds(Walk):
    def reward(self):
        np.random.seed(3)  # the line that is named
        return 0.0


class SharesAnArray(Walk):
    def __init__(self):
        self.grid = SHARED_GRID

    def reward(self):
        if random.random() < 1e-9:
            self.grid[0] += 1
        return 0.0


class FailsLate(Walk):
    steps = 0

    def reward(self):
        self.steps += 1
        assert self.steps < 600, "worn out"  # the line that is named
        return 0.0
