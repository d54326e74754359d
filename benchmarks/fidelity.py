"""How closely the built-in environments follow Gymnasium's."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
import scipy.stats

import fastdqn
from fastdqn.envs.registry import make_task

from . import ours
from .report import FIRST_SEED, Effort, Table

EPISODES, STARTS = 50, 5000


def _compare(name: str, policy: fastdqn.Policy) -> dict[str, Any]:
    """Follow Gymnasium's episodes twice: from its state before each step, and from its start."""
    stock: Any = gymnasium.make(name)
    simulator: Any = make_task(name).simulator(2, 0)
    step_error, drifts, agreed, steps = 0.0, [], 0, 0
    for seed in range(EPISODES):
        observation, done, drift = stock.reset(seed=seed)[0], False, 0.0
        simulator.reset()
        simulator.state[:, 1], alive = stock.unwrapped.state, True
        while not done:
            simulator.state[:, 0], action = stock.unwrapped.state, policy.act(observation)
            observation, _, terminated, truncated, _ = stock.step(action)
            step = simulator.step(np.full(2, action))
            copied, free = abs(step.next_obs - observation).max(1)
            step_error, drift = max(step_error, copied), max(drift, free * alive)
            alive &= not step.terminated[1]
            agreed, steps = agreed + (step.terminated[0] == terminated), steps + 1
            done = terminated or truncated
        drifts.append(drift)
    return {
        "largest one-step error": float(step_error),
        "median drift in an episode": float(np.median(drifts)),
        "same termination": f"{agreed:,} of {steps:,}",
    }


def measure(_effort: Effort) -> Iterator[Table]:
    rows = []
    for name in ("MountainCar-v0", "CartPole-v1", "Acrobot-v1"):
        policy = ours.learn(env=name, seed=FIRST_SEED)[1]
        stock = gymnasium.make(name)
        theirs = np.array([stock.reset(seed=seed)[0] for seed in range(STARTS)])
        distance = scipy.stats.ks_2samp(make_task(name).simulator(STARTS, 0).reset(), theirs)
        row = {"task": name, **_compare(name, policy)}
        row["start distance (KS)"] = float(distance.statistic.max())
        for column, in_stock in (("return here", False), ("return in Gymnasium", True)):
            score = fastdqn.evaluate_policy(policy, episodes=1000, gymnasium=in_stock)
            row[column] = (score.mean_return, *(score.interval or ()))
        rows.append(row)
    yield Table("Behaviour against Gymnasium", rows)
