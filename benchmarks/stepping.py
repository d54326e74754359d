"""Environments alone: `step` called from Python."""

import time
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

import fastdqn  # noqa: F401 - registers the environments

from .report import Effort, Table, peer_speed

PEERS = ("gymnasium", "envpool", "gymnax")


def speed(env: Any, action: Any, count: int, seconds: float) -> float:
    """Million steps a second."""
    env.reset(seed=0)
    calls, began = 0, time.perf_counter()
    while (taken := time.perf_counter() - began) < seconds:
        for _ in range(20):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated is True or truncated is True:  # a single environment
                env.reset()
        calls += 20
    return calls * count / taken / 1e6


def measure(effort: Effort) -> Iterator[Table]:
    seconds = effort.seconds / 3
    for name in ("MountainCar-v0", "CartPole-v1"):
        rows = []
        for count in (1, 64, 4096, 65536, 2**20):
            envs = gymnasium.make_vec(f"fastdqn/{name}", count)
            actions = np.random.default_rng(0).integers(2, size=count)
            row = {"environments": count, "fastdqn": speed(envs, actions, count, seconds)}
            for peer in PEERS:
                row[peer] = peer_speed(peer, "step", env=name, num_envs=count, seconds=seconds)
            rows.append(row)
        yield Table(f"{name}: million steps a second", rows, ("fastdqn", *PEERS))

    rows = [
        {"task": name}
        | {
            column: speed(gymnasium.make(prefix + name), 1, 1, seconds)
            for column, prefix in (("fastdqn", "fastdqn/"), ("gymnasium", ""))
        }
        for name in ("MountainCar-v0", "CartPole-v1", "Acrobot-v1")
    ]
    yield Table("One environment from `gymnasium.make`: million steps a second", rows)
