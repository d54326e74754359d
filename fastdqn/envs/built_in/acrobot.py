"""Gymnasium's Acrobot-v1 (Sutton 1996, with the equations of Sutton and Barto's book)."""

import math

import numpy as np

from fastdqn.envs.env import Canvas, Env, Random, State, Value
from fastdqn.kernels.lazy_torch import torch


def _wrap(angle: Value) -> Value:
    return angle - 2 * math.pi * torch.round(angle / (2 * math.pi))


def _moved(state: State, rates: State, time: Value) -> State:
    return [value + time * rate for value, rate in zip(state, rates, strict=True)]


class Acrobot(Env):
    """Swing the tip of a two-link pendulum above a line, with a motor at the elbow only."""

    actions = 3
    max_steps = 500
    threshold = -100.0
    observation_names = ("cos 1", "sin 1", "cos 2", "sin 2", "velocity 1", "velocity 2")
    action_names = ("-1", "0", "+1")

    dt = 0.2
    gravity = 9.8
    torque = 1.0
    link_length_1 = 1.0
    link_mass_1 = 1.0
    link_mass_2 = 1.0
    link_com_pos_1 = 0.5
    link_com_pos_2 = 0.5
    link_moi = 1.0
    max_vel_1 = 4 * math.pi
    max_vel_2 = 9 * math.pi

    @property
    def bounds(self) -> list[tuple[float, float]]:  # type: ignore[override]
        return [(-limit, limit) for limit in (1, 1, 1, 1, self.max_vel_1, self.max_vel_2)]

    def reset(self, rng: Random) -> State:
        return [rng.uniform(-0.1, 0.1) for _ in range(4)]

    def _rates(self, state: State, torque: Value) -> State:
        shoulder, elbow, shoulder_spin, elbow_spin = state
        m1, m2, length = self.link_mass_1, self.link_mass_2, self.link_length_1
        c1, c2 = self.link_com_pos_1, self.link_com_pos_2
        coupling, outer = m2 * length * c2, m2 * c2**2 + self.link_moi
        cross, swing = coupling * torch.cos(elbow), coupling * torch.sin(elbow)
        whole = m1 * c1**2 + m2 * length**2 + self.link_moi + outer + 2 * cross
        shared = outer + cross
        outer_load = m2 * c2 * self.gravity * torch.sin(shoulder + elbow)
        inner_load = (m1 * c1 + m2 * length) * self.gravity * torch.sin(shoulder)
        load = inner_load + outer_load - swing * elbow_spin * (elbow_spin + 2 * shoulder_spin)
        drive = torque + shared / whole * load - swing * shoulder_spin**2 - outer_load
        elbow_rate = drive / (outer - shared**2 / whole)
        return shoulder_spin, elbow_spin, -(shared * elbow_rate + load) / whole, elbow_rate

    def step(self, state: State, action: Value, rng: Random) -> tuple[State, Value, Value]:
        torque = (action - 1) * self.torque
        slopes = [self._rates(state, torque)]
        for fraction in (0.5, 0.5, 1.0):  # one Runge-Kutta step
            slopes.append(self._rates(_moved(state, slopes[-1], fraction * self.dt), torque))
        rates = [a + 2 * (b + c) + d for a, b, c, d in zip(*slopes, strict=True)]
        shoulder, elbow, shoulder_spin, elbow_spin = _moved(state, rates, self.dt / 6)
        state = (
            _wrap(shoulder),
            _wrap(elbow),
            shoulder_spin.clamp(-self.max_vel_1, self.max_vel_1),
            elbow_spin.clamp(-self.max_vel_2, self.max_vel_2),
        )
        above = -torch.cos(state[0]) - torch.cos(state[0] + state[1]) > 1
        return state, torch.where(above, 0.0, -1.0), above

    def observe(self, state: State) -> State:
        shoulder, elbow, *spins = state
        return shoulder.cos(), shoulder.sin(), elbow.cos(), elbow.sin(), *spins

    def success(self, state: State, reward: Value, terminated: Value) -> Value:
        return terminated

    def draw(self, canvas: Canvas, state: State) -> None:
        canvas.view(-3.6, 3.6, -2.2, 2.6)
        canvas.box(-4, 4, 1, 3, "mist")
        canvas.line([(-4, 1), (4, 1)], "green")
        elbow = np.sin(state[0]), -np.cos(state[0])
        tip = elbow[0] + np.sin(state[0] + state[1]), elbow[1] - np.cos(state[0] + state[1])
        canvas.line([(0, 0), elbow, tip], "blue", 9)
        canvas.dot(0, 0, "ink", 7)
        canvas.dot(*elbow, "ink", 7)
        canvas.dot(*tip, "orange", 7)
