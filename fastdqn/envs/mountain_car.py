"""Gymnasium's MountainCar-v0 (Moore 1990)."""

import torch

from .env import Env, Random, State, Value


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
