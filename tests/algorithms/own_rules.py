"""Rules as a user writes them."""

import math

import torch


def expectile(q, target, tau=0.8):
    return torch.where(target > q, tau, 1 - tau) * (target - q) ** 2


def mellowmax(reward, discount, next_q, next_target_q, omega=2.0):
    values = torch.stack(next_target_q)
    return reward + discount * (torch.logsumexp(omega * values, 0) - math.log(len(values))) / omega


def boltzmann(q, epsilon, rng, temperature=1.0):
    return rng.choice(torch.softmax(torch.stack(q) / temperature, 0))


ALL = {"loss": expectile, "td_target": mellowmax, "explore": boltzmann, "max_hold": 1}
