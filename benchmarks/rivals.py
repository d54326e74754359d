"""The time to solve beside the peers, each with its published settings."""

import statistics
from collections.abc import Iterator
from typing import Any

import fastdqn

from . import ours, peers
from .report import FIRST_SEED, Effort, Table, median_with_interval, peer

LIMIT_SECONDS = 150
TASKS = ("MountainCar-v0", "Flyer-v0", "CartPole-v1", "Acrobot-v1", "LunarLander-v3")


def _our_recipe() -> dict[str, Any]:
    """The MountainCar preset, as far as the JAX DQN has its options."""
    plan = fastdqn.Trainer().plan
    shared = "num_envs batch_size updates_per_step hidden buffer_size total_steps learning_starts"
    shared += " gamma n_step advantage learning_rate polyak max_hold epsilon_end"
    recipe = {
        name: getattr(plan.config, name) for name in [*shared.split(), "exploration_fraction"]
    }
    center, scale, reward_scale = plan.start.scales
    return recipe | {
        "obs_center": list(center),
        "obs_scale": list(scale),
        "reward_scale": reward_scale,
    }


def _row(env: str, trainer: str, runs: list[Any]) -> dict[str, Any]:
    row: dict[str, Any] = {"task": env, "trainer": trainer}
    if isinstance(runs[0], str):
        return row | {"seconds to solve": runs[0]}
    times = [run["solve_seconds"] for run in runs]
    extra = statistics.median(run["startup_seconds"] + run["compile_seconds"] for run in runs)
    solving = median_with_interval(times)
    return row | {
        "solved": f"{sum(time is not None for time in times)} of {len(times)}",
        "seconds to solve": solving,
        "with start-up and compiling": solving[0] + extra,
        "return when stopped": statistics.median(run["final_return"] for run in runs),
    }


def _seconds_a_step(runs: list[Any]) -> float:
    if isinstance(runs[0], str):
        return 0.0
    return statistics.median(run["train_seconds"] / run["env_steps"] for run in runs)


def _ours(env: str, seed: int, startup: float) -> dict[str, Any]:
    run = ours.solve(env=env, seed=seed)
    return run | {
        "solve_seconds": ours.time_to(run, run["threshold"]),
        "startup_seconds": startup,
        "compile_seconds": 0.0,
        "final_return": run["eval_return"],
    }


def measure(effort: Effort) -> Iterator[Table]:
    trainers = {
        "JAX DQN with our recipe": ("jax", _our_recipe()),
        "Rejax": ("rejax", {}),
        "Rejax with hard targets": ("rejax", {"settings": {"polyak": 0.0}}),
        "Stable-Baselines3": ("sb3", {}),
    }
    seeds = range(FIRST_SEED, FIRST_SEED + effort.peer_seeds)
    for env in TASKS:
        try:
            startup = ours.startup_seconds(env)
        except fastdqn.ConfigError:
            yield Table(env, [{"task": env, "seconds to solve": "missing"}])
            continue
        own_seeds = range(FIRST_SEED, FIRST_SEED + max(5, effort.peer_seeds))
        rows = [_row(env, "fastdqn", [_ours(env, seed, startup) for seed in own_seeds])]
        goal = {"env": "fastdqn/" * env.startswith("Flyer") + env, "limit": LIMIT_SECONDS}
        for trainer, (name, args) in trainers.items() if seeds else ():
            tries = (
                [peer(name, "solve", cores=limit, seed=seed, **goal, **args) for seed in seeds]
                for limit in peers.core_limits(name)
            )
            runs = min(tries, key=_seconds_a_step)
            rows += [_row(env, trainer, runs)] * (runs[0] != "n/a")
        yield Table(f"Time to solve {env}", rows)
