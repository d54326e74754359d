"""Inventory with lost sales: python -m fastdqn.train --env examples/lost_sales.py:LostSales

Each day a shop orders up to 8 items, which arrive 4 days later. Demand is Poisson. An item left on
the shelf overnight costs 1, and a customer who finds none costs 4 and does not come back.

The heuristic to beat is the base-stock rule: order what brings the stock and all open orders up
to 25, the best such level. `python examples/lost_sales.py` scores each level.
"""

from functools import partial

import torch

import fastdqn


class LostSales(fastdqn.Env):
    actions = 9  # the size of the order
    max_steps = 100

    lead_time = 4
    demand = 5.0
    penalty = 4.0
    shelf = 30  # what does not fit is thrown away

    def reset(self, rng):
        """The stock, and the orders that arrive in 1, 2, ... days. All are whole numbers."""
        return 5, torch.full((self.lead_time - 1,), 5)

    def step(self, state, action, rng):
        stock, due = state
        wanted = rng.poisson(self.demand)
        left, lost = (stock - wanted).clamp(min=0), (wanted - stock).clamp(min=0)
        due = torch.cat([due, action[..., None]], -1)
        stock = (left + due[..., 0]).clamp(max=self.shelf)
        return (stock, due[..., 1:]), -left - self.penalty * lost, False


def heuristic(observations, level=25):
    """The base-stock rule, for a batch of observations."""
    return (level - observations.sum(1)).clip(0, LostSales.actions - 1)


if __name__ == "__main__":
    for level in range(20, 29):
        rule = partial(heuristic, level=level)
        score = fastdqn.evaluate_policy(rule, env=LostSales, episodes=10_000)
        print(f"base-stock level {level}: {score.mean_return:.1f}")
