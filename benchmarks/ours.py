"""Measures fastdqn through its public interface."""

import dataclasses
import tempfile
from typing import Any

import fastdqn


def train(**settings: Any) -> dict[str, Any]:
    """The summary of a quiet run whose folder is thrown away."""
    with tempfile.TemporaryDirectory() as folder:
        config = fastdqn.Config(run_dir=folder, quiet=True, save_state=False, **settings)
        return fastdqn.Trainer(config).run().summary


@dataclasses.dataclass(frozen=True)
class Work:
    """Equal work for any trainer: Double DQN on MountainCar with one-step returns."""

    num_envs: int = 4096
    batch_size: int = 256
    updates_per_step: float = 8
    hidden: tuple[int, ...] = (64, 64)
    buffer_size: int = 2**20

    def settings(self) -> dict[str, Any]:
        """The same work as fastdqn's settings. Learning starts at once."""
        plain = {"n_step": 1, "advantage": 0.0, "learning_starts": 0, "learning_rate": 1e-3}
        return dataclasses.asdict(self) | plain | {"eval_every": 0, "eval_episodes": 1}


def throughput(work: Work, seconds: float = 1.0, **settings: Any) -> float:
    """Steps a second in a whole run, logging included, that trains for about `seconds`."""
    iterations = 8
    while True:
        total = iterations * work.num_envs
        summary = train(**work.settings() | {"total_steps": total} | settings)
        taken = summary["train_seconds"]
        if taken > seconds / 2:
            return summary["env_steps"] / taken
        iterations = int(iterations * min(seconds / taken, 20)) + 1


def time_to(summary: dict[str, Any], threshold: float) -> float | None:
    """Training seconds until an evaluation first met `threshold`."""
    met = (e["train_seconds"] for e in summary["evaluations"] if e["eval_return"] >= threshold)
    return next(met, None)
