"""Tiny environments whose values and statistics are known exactly."""

import torch

import fastdqn


class Endless(fastdqn.Env):
    """One state that pays 1 forever, cut off after five steps."""

    actions = 2
    max_steps = 5

    def reset(self, rng):
        return (0.0,)

    def step(self, state, action, rng):
        return state, 1.0, False


class Corridor(fastdqn.Env):
    """The state counts the steps, step t pays t, and step `length` terminates."""

    actions = 2
    max_steps = 50
    length = 3

    def reset(self, rng):
        return (0.0,)

    def step(self, state, action, rng):
        steps = state[0] + 1
        return (steps,), steps, steps >= self.length


class Lottery(fastdqn.Env):
    """One step, which pays a uniform number from 0 to 1, plus the action."""

    actions = 2

    def reset(self, rng):
        return (0.0,)

    def step(self, state, action, rng):
        return state, rng.uniform() + action, True


class Tickets(fastdqn.Env):
    """One step, which pays the number that the episode started with."""

    actions = 1

    def reset(self, rng):
        return (rng.uniform(),)

    def step(self, state, action, rng):
        return state, state[0] ** 3 * 4, True


class Explodes(fastdqn.Env):
    """Its state becomes NaN in step `fuse` of an episode."""

    actions = 2
    fuse = 100

    def reset(self, rng):
        return (0.0,)

    def step(self, state, action, rng):
        steps = state[0] + 1
        return (steps + 0 * torch.sqrt(self.fuse - 0.5 - steps),), 1.0, False


class Wide(fastdqn.Env):
    """Enough actions and observations for loops, and a mask of several words."""

    actions = 53

    def reset(self, rng):
        return (rng.uniform(),)

    def step(self, state, action, rng):
        return (rng.uniform(),), state[0] * action / self.actions, rng.uniform() < 0.1

    def observe(self, state):
        return [state[0] * (1 + number) for number in range(35)]

    def legal(self, state):
        return [(state[0] * (7 + a)) % 1 < 0.5 if a else True for a in range(self.actions)]


class JustWide(Wide):
    """The fewest actions that are still looped over, for tests that pay for each."""

    actions = 33


PRICES = torch.rand(365, 24, generator=torch.Generator().manual_seed(0))


class Market(fastdqn.Env):
    """Action 1 earns this hour's price less a half, from a table too large to write out."""

    actions, max_steps = 2, 24

    def reset(self, rng):
        return rng.integers(365), 0

    def step(self, state, action, rng):
        day, hour = state
        return (day, (hour + 1) % 24), action * (PRICES[day.long(), hour.long()] - 0.5), False

    def observe(self, state):
        return (PRICES[state[0].long(), state[1].long()],)
