"""A larger simulator: python -m fastdqn.train --env examples/courier.py:Courier

A puck with four thrusters collects parcels in a square yard, where two balls bounce about. Each
parcel pays 1, and a new one appears. Touching a ball costs 1 and ends the episode.
"""

import math

import torch

import fastdqn

THRUST_X = torch.tensor([0.0, -1.0, 1.0, 0.0, 0.0])
THRUST_Y = torch.tensor([0.0, 0.0, 0.0, -1.0, 1.0])


def bounce(position, velocity):
    position = position + velocity
    return position.clamp(-1, 1), torch.where(position.abs() > 1, -velocity, velocity)


def move(body):
    x, y, vx, vy = body
    (x, vx), (y, vy) = bounce(x, vx), bounce(y, vy)
    return x, y, vx, vy


def distance(one, other):
    return torch.hypot(one[0] - other[0], one[1] - other[1])


def parts(state):
    """The 14 values: the puck, the parcel's place, and each ball. A body is (x, y, vx, vy)."""
    return state[:4], state[4:6], [state[6:10], state[10:]]


class Courier(fastdqn.Env):
    actions = 5
    action_names = ("coast", "left", "right", "down", "up")
    max_steps = 200
    threshold = 5.0

    thrust = 0.02
    drag = 0.15
    reach = 0.2
    ball_speed = 0.02
    ball_radius = 0.15

    def reset(self, rng):
        state = [0.0, 0.0, 0.0, 0.0, rng.uniform(-0.8, 0.8), rng.uniform(-0.8, 0.8)]
        for side in (-0.8, 0.8):
            heading = rng.uniform(0, 2 * math.pi)
            velocity = self.ball_speed * torch.cos(heading), self.ball_speed * torch.sin(heading)
            state += [side, rng.uniform(-1, 1), *velocity]
        return state

    def step(self, state, action, rng):
        (x, y, vx, vy), parcel, balls = parts(state)
        vx += self.thrust * THRUST_X[action] - self.drag * vx
        vy += self.thrust * THRUST_Y[action] - self.drag * vy
        puck, balls = move((x, y, vx, vy)), [move(ball) for ball in balls]
        collected = distance(puck, parcel) < self.reach
        parcel = [torch.where(collected, rng.uniform(-0.8, 0.8), place) for place in parcel]
        hit = torch.minimum(*(distance(puck, ball) for ball in balls)) < self.ball_radius
        return (*puck, *parcel, *balls[0], *balls[1]), collected.float() - hit.float(), hit

    def observe(self, state):
        """The other things as the puck sees them, which is easier to learn from."""
        puck, parcel, balls = parts(state)
        seen = list(puck)
        for x, y, *velocity in (parcel, *balls):
            seen += [x - puck[0], y - puck[1], *velocity]
        return seen
