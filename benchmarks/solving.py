"""Final returns and the time to solve, with default flags."""

import statistics
from collections.abc import Iterator
from typing import Any

import fastdqn

from . import ours
from .report import FIRST_SEED, Effort, Table, median_with_interval

GOALS = {"MountainCar-v0": -100.0, "Flyer-v0": 0.998, "CartPole-v1": 500.0, "Acrobot-v1": -65.0}
"""What a final policy should reach; the thresholds for "solved" are the environments' own."""

STOCK_EPISODES = {"MountainCar-v0": 1000, "CartPole-v1": 100, "Acrobot-v1": 300}


def _final_return(policy: fastdqn.Policy) -> float:
    """In stock Gymnasium, if it has the task."""
    episodes = STOCK_EPISODES.get(policy.info.env)
    score = fastdqn.evaluate_policy(policy, episodes=episodes or 100_000, gymnasium=bool(episodes))
    return score.mean_return


def _task(env: str, effort: Effort) -> dict[str, Any]:
    runs = [ours.learn(env=env, seed=seed) for seed in effort.seed_range]
    returns = [_final_return(policy) for _, policy in runs]
    times = [ours.seconds_to_solve(env=env, seed=seed) for seed in effort.seed_range]
    return {
        "task": env,
        "final return": median_with_interval(returns),
        "worst": min(returns),
        "seeds at the goal": f"{sum(r >= GOALS[env] for r in returns)} at {GOALS[env]:g}",
        "seconds to solve": median_with_interval(times),
        "seconds for the whole run": statistics.median(run["train_seconds"] for run, _ in runs),
    }


def measure(effort: Effort) -> Iterator[Table]:
    yield Table(f"Default runs, {effort.seeds} seeds", [_task(env, effort) for env in GOALS])

    rows = []
    for count in (1, 7, 64, 4096, 65536):
        runs = [ours.train(num_envs=count, seed=FIRST_SEED + n) for n in range(effort.rounds)]
        rows.append(
            {
                "--num-envs": count,
                "worst return": min(run["eval_return"] for run in runs),
                "seconds": statistics.median(run["train_seconds"] for run in runs),
            }
        )
    yield Table(f"MountainCar with no other flag, {effort.rounds} seeds", rows)
