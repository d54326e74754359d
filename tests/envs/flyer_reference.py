"""The flyer as a plain Gymnasium environment, in double precision. It shares no code with ours."""

from fractions import Fraction

import gymnasium
import numpy as np


class ReferenceFlyer(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, speed=0.05, gravity=0.2, jump=0.2, start_deviation=0.1):
        # Exact sums, with a nudge: a flight of 2 / speed steps counts as past the edge.
        self.speed = Fraction(str(speed)) * (1 + Fraction(1, 10**12))
        self.gravity, self.jump, self.start_deviation = gravity, jump, start_deviation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.y, self.vy = Fraction(-1), 0.0, self.np_random.normal(0, self.start_deviation)
        return np.float32([self.y, self.vy]), {}

    def step(self, action):
        self.x += self.speed
        self.y += self.vy
        if self.x > 1:
            reward = 1.0
        elif abs(self.y) > 1:
            reward = -1.0
        else:
            reward = 0.0
        self.vy = self.jump if action == 1 else self.vy - self.gravity
        return np.float32([self.y, self.vy]), reward, reward != 0, False, {}
