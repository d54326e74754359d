"""Gymnasium's MountainCar-v0 (Moore 1990)."""

import numpy as np

from fastdqn.envs.env import Canvas, Env, Random, State, Value
from fastdqn.kernels.lazy_torch import torch


class MountainCar(Env):
    """A car too weak for the hill must swing back and forth to reach the top."""

    actions = 3
    max_steps = 200
    threshold = -110.0
    observation_names = ("position", "velocity")
    action_names = ("left", "coast", "right")

    force = 0.001
    gravity = 0.0025
    max_speed = 0.07
    min_position = -1.2
    max_position = 0.6
    goal_position = 0.5
    goal_velocity = 0.0

    @property
    def bounds(self) -> tuple[tuple[float, float], ...]:  # type: ignore[override]
        return (self.min_position, self.max_position), (-self.max_speed, self.max_speed)

    def reset(self, rng: Random) -> State:
        return rng.uniform(-0.6, -0.4), 0.0

    def step(self, state: State, action: Value, rng: Random) -> tuple[State, Value, Value]:
        position, velocity = state
        velocity = velocity + ((action - 1) * self.force - torch.cos(3 * position) * self.gravity)
        velocity = velocity.clamp(-self.max_speed, self.max_speed)
        position = (position + velocity).clamp(self.min_position, self.max_position)
        velocity = torch.where((position <= self.min_position) & (velocity < 0), 0.0, velocity)
        arrived = (position >= self.goal_position) & (velocity >= self.goal_velocity)
        return (position, velocity), -1.0, arrived

    def success(self, state: State, reward: Value, terminated: Value) -> Value:
        return terminated

    def statistics(self, state: State) -> dict[str, Value]:
        return {"position": state[0]}

    def draw(self, canvas: Canvas, state: State) -> None:
        def hill(x: Value) -> Value:
            return 0.3 * np.sin(3 * x)

        left, right = np.min(self.min_position) - 0.1, np.max(self.max_position) + 0.1
        canvas.view(left, right, -0.55, 0.78)
        road = [(x, hill(x)) for x in np.linspace(left, right, 80)]
        canvas.polygon([(left, -1), *road, (right, -1)], "mist")
        canvas.line(road, "grey")
        goal, tip = self.goal_position, hill(self.goal_position) + 0.2
        canvas.polygon([(goal, tip), (goal + 0.11, tip - 0.04), (goal, tip - 0.08)], "green")
        canvas.line([(goal, hill(goal)), (goal, tip)])

        x, slope = state[0], np.arctan(0.9 * np.cos(3 * state[0]))

        def on_car(ahead: float, up: float) -> tuple[Value, Value]:
            cos, sin = np.cos(slope), np.sin(slope)
            return x + ahead * cos - up * sin, hill(x) + ahead * sin + up * cos

        body = (-8, 2), (8, 2), (8, 6), (4.5, 7), (2, 10.5), (-5, 10.5), (-8, 6.5)
        canvas.polygon([on_car(ahead / 100, up / 100) for ahead, up in body])
        for axle in (-0.045, 0.045):
            canvas.dot(*on_car(axle, 0.022), "ink", 5)
