"""Three tasks whose scales are unlike those of the built-in ones. None has a preset.

python -m fastdqn.train --env examples/untuned.py:Airliner
"""

import torch

import fastdqn


class Airliner(fastdqn.Env):
    """Observations in the thousands: reach an assigned height in feet, and hold it."""

    actions = 3
    max_steps = 200
    threshold = 150.0

    def reset(self, rng):
        return rng.uniform(30_000, 36_000), 0.0, rng.uniform(30_000, 36_000)

    def step(self, state, action, rng):
        height, climb, assigned = state  # the climb is in feet a minute, and a step is 2 s
        climb = (climb + 500 * (action - 1) + rng.normal(0, 50)).clamp(-4000, 4000)
        height += climb / 30
        return (height, climb, assigned), (height - assigned).abs() < 200, False


class Thermostat(fastdqn.Env):
    """Rewards of 0.001: one for each step in which a slow radiator keeps the room near 21 C."""

    actions = 2
    max_steps = 300
    threshold = 0.25

    def reset(self, rng):
        room = rng.uniform(15, 25)
        return room, room, rng.uniform(-5, 10)

    def step(self, state, action, rng):
        room, radiator, outside = state
        radiator += 0.1 * (torch.where(action == 1, 70.0, room) - radiator)
        room += 0.02 * (radiator - room) + 0.02 * (outside - room) + rng.normal(0, 0.02)
        return (room, radiator, outside), 0.001 * ((room - 21).abs() < 0.5), False


class TwoRooms(fastdqn.Env):
    """A sparse goal: the only reward is in a corner of the next room, behind a narrow door."""

    actions = 4
    max_steps = 200
    threshold = 0.95

    stride = 0.05

    def reset(self, rng):
        return rng.uniform(-0.9, -0.7), rng.uniform(-0.9, -0.7)

    def step(self, state, action, rng):
        x, y = state
        new_x = (x + self.stride * torch.tensor([-1, 1, 0, 0])[action]).clamp(-1, 1)
        y = (y + self.stride * torch.tensor([0, 0, -1, 1])[action]).clamp(-1, 1)
        at_the_door = (y - 0.5).abs() < 0.15
        x = torch.where(((x < 0) == (new_x < 0)) | at_the_door, new_x, x)
        arrived = (x > 0.7) & (y < -0.7)
        return (x, y), arrived, arrived
