"""Environments alone: `step` called from Python."""

from collections.abc import Iterator

import gymnasium

import fastdqn  # noqa: F401 - registers the environments

from .peers.jobs import rate
from .peers.vector_env import steps_per_second
from .report import Effort, Table, peer_speed

PEERS = ("gymnasium", "envpool", "gymnax")


def _alone(name: str, seconds: float) -> float:
    """Million steps a second of one environment."""
    env = gymnasium.make(name)
    env.reset(seed=0)

    def advance(count: int) -> None:
        for _ in range(count):
            _, _, terminated, truncated, _ = env.step(1)
            if terminated or truncated:
                env.reset()

    return rate(advance, seconds) / 1e6


def measure(effort: Effort) -> Iterator[Table]:
    seconds = effort.seconds / 3
    for name in ("MountainCar-v0", "CartPole-v1"):
        rows = []
        for count in (1, 64, 4096, 65536, 2**20):
            envs = gymnasium.make_vec(f"fastdqn/{name}", count)
            row = {"environments": count, "fastdqn": steps_per_second(envs, count, seconds) / 1e6}
            for peer in PEERS:
                row[peer] = peer_speed(peer, "step", env=name, num_envs=count, seconds=seconds)
            rows.append(row)
        yield Table(f"{name}: million steps a second", rows, ("fastdqn", *PEERS))

    rows = [
        {"task": name}
        | {
            column: _alone(prefix + name, seconds)
            for column, prefix in (("fastdqn", "fastdqn/"), ("gymnasium", ""))
        }
        for name in ("MountainCar-v0", "CartPole-v1", "Acrobot-v1")
    ]
    yield Table("One environment from `gymnasium.make`: million steps a second", rows)
