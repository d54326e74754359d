"""A battery that trades on hourly prices: python -m fastdqn.train --env examples/battery.py:Battery

Each hour it buys, waits or sells, and sees the prices of the next hours. The prices that come with
it are invented. For your own, add `--env-params prices=mine.csv`: a file with a row for each hour,
and a column whose heading has the word "price". The return is a week's profit in their unit.

The heuristic to beat buys if the price is among the cheapest third of those in sight, and sells if
it is among the dearest third. `python examples/battery.py [mine.csv]` scores it, and
`python -m fastdqn.evaluate RUN --against examples/battery.py:heuristic` compares a run with it.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import fastdqn
from price_file import read_prices

INVENTED = Path(__file__).with_name("invented_prices.csv")
HOURS_IN_SIGHT = 12


class Battery(fastdqn.Env):
    actions = 3
    action_names = ("sell", "wait", "buy")
    max_steps = 168

    capacity = 4  # in hours of charging
    efficiency = 0.9  # the share of what was bought that can be sold

    def __init__(self, prices=INVENTED):
        self.prices = read_prices(prices, fewest=HOURS_IN_SIGHT)

    def reset(self, rng):
        return rng.integers(len(self.prices)), 0

    def step(self, state, action, rng):
        hour, charge = state
        change = (charge + action - 1).clamp(0, self.capacity) - charge
        bought = torch.where(change > 0, change, self.efficiency * change)
        next_hour = (hour + 1) % len(self.prices)  # after the last row comes the first
        return (next_hour, charge + change), -bought * self.prices[hour], False

    def observe(self, state):
        """The charge, the price, and how far above it each later price is."""
        hour, charge = state
        ahead = self.prices[(hour[..., None] + torch.arange(HOURS_IN_SIGHT)) % len(self.prices)]
        return charge, ahead[..., 0], ahead[..., 1:] - ahead[..., :1]


def heuristic(observations):
    """The rule of thirds, for a batch of observations."""
    cheaper, dearer = (observations[:, 2:] < 0).sum(1), (observations[:, 2:] > 0).sum(1)
    third = HOURS_IN_SIGHT // 3
    return np.select([cheaper < third, dearer < third], [2, 0], 1)


if __name__ == "__main__":
    try:
        print(fastdqn.evaluate_policy(heuristic, env=Battery(*sys.argv[1:2]), episodes=10_000))
    except fastdqn.ConfigError as error:
        sys.exit(str(error))
