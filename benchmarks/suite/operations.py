"""Small problems of operations research. Each is written as a table, and traced from it."""

import itertools
import math

import numpy as np
import torch

import fastdqn
from benchmarks.suite.tables import Table

PAYS = (1, 2, 4, 8)


class Tabulated(fastdqn.Env):
    """Plays the `table()` of a subclass, whose states are tuples of numbers."""

    def __init__(self):
        table = self.table()
        self.actions, self.max_steps = table.chance.shape[1], table.horizon
        self.seen = torch.tensor(table.observations).float()
        self.starts = int(np.count_nonzero(table.start))  # they come first, and are equally likely
        self.bounds_of_chance = torch.tensor(table.chance.cumsum(2)).float()
        self.last_outcome = torch.tensor((table.chance > 0).sum(2) - 1).clamp(min=0)
        self.next_state = torch.tensor(table.next_state)
        self.reward = torch.tensor(table.reward).float()
        self.terminated, self.allowed = (
            torch.tensor(table.terminated > 0),
            torch.tensor(table.legal),
        )

    def reset(self, rng):
        return (rng.integers(self.starts),)

    def step(self, state, action, rng):
        passed = (rng.uniform()[..., None] >= self.bounds_of_chance[state[0], action]).sum(-1)
        at = state[0], action, torch.minimum(passed, self.last_outcome[state[0], action])
        return (self.next_state[at],), self.reward[at], self.terminated[at]

    def observe(self, state):
        return (self.seen[state[0]],)


class Masked(Tabulated):
    def legal(self, state):
        return self.allowed[state[0]]


class Replacement(Tabulated):
    """Costs only. A worn machine costs more to run, and now and then breaks at a high price."""

    @staticmethod
    def table():
        def outcomes(state, replace):
            wear = 0 if replace else state[0]
            cost, failure = 60 * replace + 0.1 * wear, 2e-5 * wear**2
            worn = [((1 - failure) / 3, (min(wear + k, 60),), -cost, False) for k in range(3)]
            return [*worn, (failure, (0,), -cost - 300, False)]

        return Table.of({(0,): 1}, 2, outcomes, 500)


class Fishery(Tabulated):
    """A long horizon: the stock grows slowly, and the greedy catch wipes it out."""

    @staticmethod
    def table():
        def outcomes(state, quota):
            left = max(state[0] - quota, 0)
            growth = 0.08 * left * (1 - left / 200)
            for weather in (0.5, 1.5):
                whole, part = divmod(left + weather * growth, 1)
                yield (1 - part) / 2, (int(whole),), state[0] - left, False
                yield part / 2, (min(int(whole) + 1, 200),), state[0] - left, False

        return Table.of({(stock,): 1 for stock in range(20, 60)}, 9, outcomes, 500)


class Admission(Masked):
    """Ten servers, and customers who pay 1, 2, 4 or 8 (Sutton and Barto 2018, example 10.2)."""

    @staticmethod
    def table():
        def outcomes(state, accept):
            busy, pay = state[0] + accept, state[1]
            for done, offer in itertools.product(range(busy + 1) if busy <= 10 else (), PAYS):
                chance = math.comb(busy, done) * 0.06**done * 0.94 ** (busy - done)
                yield chance / len(PAYS), (busy - done, offer), accept * pay, False

        return Table.of({(0, pay): 1 for pay in PAYS}, 2, outcomes, 400)


class Gambler(Masked):
    """One reward, for reaching 50 with a coin that wins 4 times in 10. Stakes are 1 to 25."""

    @staticmethod
    def table():
        def outcomes(state, action):
            if action < min(state[0], 50 - state[0]):
                for chance, money in ((0.4, state[0] + action + 1), (0.6, state[0] - action - 1)):
                    yield chance, (money,), money == 50, money in (0, 50)

        return Table.of({(money,): 1 for money in range(1, 50)}, 25, outcomes, 200)


class Put(Tabulated):
    """When to exercise an American put with a strike of 100, on a binomial tree of 50 steps."""

    @staticmethod
    def table():
        def outcomes(state, exercise):
            day, ups = state
            if exercise or day == 50:
                return [(1, None, 0.998**day * max(100 - 100 * 1.03**ups, 0), True)]
            return [(0.526, (day + 1, ups + 1), 0, False), (0.474, (day + 1, ups - 1), 0, False)]

        return Table.of({(0, ups): 1 for ups in range(-3, 4)}, 2, outcomes, 51)


class Seats(Tabulated):
    """What to charge for 15 seats in each of the 60 days before a flight. Late buyers pay more."""

    @staticmethod
    def table():
        def outcomes(state, action):
            (day, seats), price = state, 40 + 20 * action
            sale = 0.9 * math.exp(-price / (60 + day))
            for chance, sold in ((sale, 1), (1 - sale, 0)):
                yield chance, (day + 1, seats - sold), sold * price, day == 59 or seats == sold

        return Table.of({(0, 15): 1}, 10, outcomes, 60)


class Knapsack(Masked):
    """Thirty items of random weight and value come one by one, to be taken or left."""

    @staticmethod
    def table():
        items = list(itertools.product((1, 3, 6), (1, 4, 9)))

        def outcomes(state, take):
            to_come, room, weight, value = state
            for item in items if take * weight <= room else ():
                after = to_come - 1, room - take * weight, *item
                yield 1 / len(items), after, take * value, not to_come

        return Table.of({(29, 25, *item): 1 for item in items}, 2, outcomes, 30)
