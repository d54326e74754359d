"""Gymnasium's CartPole-v1 (Barto, Sutton and Anderson 1983)."""

import math

import numpy as np

from fastdqn.envs.env import Canvas, Env, Random, State, Value
from fastdqn.kernels.lazy_torch import torch


class CartPole(Env):
    """Push a cart left or right to keep the pole on it upright."""

    actions = 2
    max_steps = 500
    threshold = 475.0
    observation_names = ("position", "velocity", "angle", "angular velocity")
    action_names = ("left", "right")

    gravity = 9.8
    masscart = 1.0
    masspole = 0.1
    length = 0.5  # half the pole
    force_mag = 10.0
    tau = 0.02
    x_threshold = 2.4
    theta_threshold_radians = math.radians(12)

    @property
    def bounds(self) -> list[tuple[float, float]]:  # type: ignore[override]
        limits = (2 * self.x_threshold, math.inf, 2 * self.theta_threshold_radians, math.inf)
        return [(-limit, limit) for limit in limits]

    def reset(self, rng: Random) -> State:
        return [rng.uniform(-0.05, 0.05) for _ in range(4)]

    def step(self, state: State, action: Value, rng: Random) -> tuple[State, Value, Value]:
        _, velocity, angle, spin = state
        sin, cos = torch.sin(angle), torch.cos(angle)
        mass, moment = self.masscart + self.masspole, self.masspole * self.length
        push = ((2 * action - 1) * self.force_mag + moment * spin**2 * sin) / mass
        inertia = self.length * (4 / 3 - self.masspole * cos**2 / mass)
        spin_rate = (self.gravity * sin - cos * push) / inertia
        acceleration = push - moment * spin_rate * cos / mass
        rates = velocity, acceleration, spin, spin_rate
        state = [value + self.tau * rate for value, rate in zip(state, rates, strict=True)]
        fell = (state[0].abs() > self.x_threshold) | (state[2].abs() > self.theta_threshold_radians)
        return state, 1.0, fell

    def success(self, state: State, reward: Value, terminated: Value) -> Value:
        return ~terminated

    def draw(self, canvas: Canvas, state: State) -> None:
        x, angle, limit = state[0], state[2], self.x_threshold
        edge = max(np.max(limit) + 0.3, 2 * np.max(self.length))
        canvas.view(-edge, edge, -0.43 * edge, 0.9 * edge)
        canvas.box(-edge, edge, -edge, 0, "mist")
        canvas.line([(-edge, 0), (edge, 0)], "grey")
        for end in (-limit, limit):
            canvas.line([(end, -0.12), (end, 0.12)], "red", 3)
        canvas.box(x - 0.3, x + 0.3, 0.07, 0.35)
        for axle in (-0.18, 0.18):
            canvas.dot(x + axle, 0.07, "ink", 6)
        tip = x + 2 * self.length * np.sin(angle), 0.3 + 2 * self.length * np.cos(angle)
        canvas.line([(x, 0.3), tip], "orange", 7)
        canvas.dot(x, 0.3, "ink", 4)
