"""Swing a pendulum up in gusty wind: python -m fastdqn.train --env examples/pendulum.py:Pendulum"""

import math

import torch

import fastdqn


def wrap(angle):
    return (angle + math.pi) % (2 * math.pi) - math.pi


class Pendulum(fastdqn.Env):
    actions = 3  # turn left, rest, turn right
    max_steps = 200
    threshold = -200.0

    gravity = 10.0
    torque = 2.0
    gust = 0.3

    def reset(self, rng):
        return rng.uniform(-math.pi, math.pi), rng.uniform(-1, 1)

    def step(self, state, action, rng):
        angle, spin = state  # the angle is 0 at the top
        push = (action - 1) * self.torque + rng.normal(0, self.gust)
        for _ in range(5):
            spin += 0.01 * (1.5 * self.gravity * torch.sin(angle) + 3 * push)
            spin = spin.clamp(-8, 8)
            angle += 0.01 * spin
        cost = wrap(angle) ** 2 + 0.1 * spin**2
        return (angle, spin), -cost, False

    def observe(self, state):
        angle, spin = state
        return torch.cos(angle), torch.sin(angle), spin
