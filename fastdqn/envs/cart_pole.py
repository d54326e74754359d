"""Gymnasium's CartPole-v1 (Barto, Sutton and Anderson 1983)."""

import math

import torch

from .env import Env, Random, State, Value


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
