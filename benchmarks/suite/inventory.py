"""Lost-sales inventory (Zipkin 2008), with its least long-run cost and that of any policy."""

import math

import numpy as np

import fastdqn

ORDERS, MEAN_DEMAND = 21, 5.0
DEMAND = np.array([math.exp(-MEAN_DEMAND) * MEAN_DEMAND**k / math.factorial(k) for k in range(26)])
MOST_STOCK = 63
"""Only in the calculations. A useful policy never comes near it."""


class LostSales(fastdqn.Env):
    """An order arrives after `lead` periods. An item left over costs 1, a lost sale `penalty`."""

    max_steps = 200

    def __init__(self, lead=4, penalty=4.0, orders=ORDERS):
        self.lead, self.penalty, self.actions = lead, penalty, orders

    def reset(self, rng):
        return (MEAN_DEMAND,) * self.lead

    def step(self, state, action, rng):
        stock, *due = *state, action.float()
        wanted = rng.poisson(MEAN_DEMAND)
        left, lost = (stock - wanted).clamp(min=0), (wanted - stock).clamp(min=0)
        return (left + due[0], *due[1:]), -left - self.penalty * lost, False


def _period(penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """What is left of each stock after each demand, and each stock's expected cost."""
    spare = np.arange(MOST_STOCK + 1)[:, None] - np.arange(len(DEMAND))
    return spare.clip(0), (spare.clip(0) + penalty * (-spare).clip(0)) @ DEMAND


def least_cost(lead: int, penalty: float, orders: int = 16) -> float:
    """By relative value iteration, with fewer than `orders` items in an order."""
    left, cost = _period(penalty)
    chances = np.array([np.bincount(row, DEMAND, len(left)) for row in left])
    arrived = (np.arange(len(left))[:, None] + np.arange(orders)).clip(max=MOST_STOCK)
    values = np.zeros((len(left), *(orders,) * (lead - 1)))
    while True:
        new = (np.tensordot(chances, values[arrived], 1).min(-1).T + cost).T
        gains, values = new - values, new - new.min()
        if np.ptp(gains) < 1e-4:
            return float(gains.mean())


def cost_of(policy: fastdqn.Policy, lead: int, penalty: float) -> float:
    """The expected cost of periods 60 to 119, from the exact distribution of the state."""
    shape, (left, cost) = (MOST_STOCK + 1, *(ORDERS,) * (lead - 1)), _period(penalty)
    chances, costs = np.zeros(math.prod(shape)), []
    orders = np.full(len(chances), -1)
    chances[np.ravel_multi_index((int(MEAN_DEMAND),) * lead, shape)] = 1
    for _ in range(120):
        codes = np.flatnonzero(chances > 1e-10)
        if len(new := codes[orders[codes] < 0]):
            orders[new] = policy.act(np.stack(np.unravel_index(new, shape), 1).astype(np.float32))
        stock, *due = *np.unravel_index(codes, shape), orders[codes]
        costs.append(np.average(cost[stock], weights=chances[codes]))
        after = left[stock] + due[0][:, None], *(order[:, None] for order in due[1:])
        flat = np.ravel_multi_index(after, shape, mode="clip").ravel()
        chances = np.bincount(flat, np.outer(chances[codes], DEMAND).ravel(), len(chances))
    return float(np.mean(costs[60:]))
