"""Measures fastdqn through its public interface."""

import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fastdqn

from . import processes
from .peers.jobs import Shape


@contextlib.contextmanager
def trainer(**settings: Any) -> Iterator[fastdqn.Trainer]:
    """A quiet trainer whose folder is thrown away after the block."""
    with tempfile.TemporaryDirectory() as folder:
        yield fastdqn.Trainer(fastdqn.Config(run_dir=folder, quiet=True, **settings))


def learn(**settings: Any) -> tuple[dict[str, Any], fastdqn.Policy]:
    """The summary and policy of a run that saves no state."""
    with trainer(save_state=False, **settings) as ready:
        result = ready.run()
        return result.summary, result.policy


def train(**settings: Any) -> dict[str, Any]:
    """The summary of such a run."""
    return learn(**settings)[0]


def solve(**settings: Any) -> dict[str, Any]:
    """The summary of a run that is evaluated often, and stops at the task's threshold."""
    plan = fastdqn.Trainer(fastdqn.Config(**settings)).plan
    every = 4000 if plan.task.hosted else 10 * plan.config.num_envs
    return train(**settings, eval_every=every, stop_at_return=plan.task.threshold)


def seconds_to_solve(**settings: Any) -> float | None:
    """Training seconds until the greedy policy first meets the task's threshold."""
    summary = solve(**settings)
    return time_to(summary, summary["threshold"])


def startup_seconds(env: str) -> float:
    """All that a warm command takes apart from training and evaluating."""
    steps = 50 * fastdqn.Trainer(fastdqn.Config(env=env)).plan.config.num_envs
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            flags = "--env", env, "--total-steps", steps, "--run-dir", "run"
            seconds = processes.run(folder, "fastdqn.train", *flags).seconds
            summary = json.loads(Path(folder, "run/summary.json").read_text())
    return seconds - summary["train_seconds"] - summary["eval_seconds"]


@dataclasses.dataclass(frozen=True)
class Work(Shape):
    """Equal work for any trainer: Double DQN on MountainCar with one-step returns."""

    def settings(self) -> dict[str, Any]:
        """The same work as fastdqn's settings. Learning starts at once."""
        plain = {"n_step": 1, "advantage": 0.0, "learning_starts": 0, "learning_rate": 1e-3}
        plain |= {"double": True, "dueling": False, "prioritized": False, "max_grad_norm": 0}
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
