"""Training on Gymnasium environments, as ratios to what the environments manage alone."""

import contextlib
import functools
import importlib
import itertools
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np

import fastdqn

from . import ours
from .peers.jobs import rate
from .report import Effort, Table, peer

LIGHT = {"num_envs": 32, "hidden": (64,), "batch_size": 32, "updates_per_step": 0.25}
"""A learner that costs little beside the simulator."""
QUIET = {"eval_every": 0, "eval_episodes": 1, "simulator": "python"}
TASKS: dict[str, tuple[str, dict[str, Any]]] = {  # the package that each needs, and its keywords
    "LunarLander-v3": ("Box2D", {}),
    "MiniGrid-Empty-8x8-v0": ("minigrid", {}),
    "ALE/Pong-v5": ("ale_py", {"obs_type": "ram"}),
}
POOL_TASK, POOL_SIZE = "LunarLander-v3", 64
Measure = Callable[[], float]


def make(num_envs: int = POOL_SIZE) -> Any:
    """EnvPool with one thread, for `--env benchmarks/gymnasium_tasks.py:make`."""
    envpool = importlib.import_module("envpool")
    return envpool.make_gymnasium(POOL_TASK, num_envs=num_envs, num_threads=1)


def _installed(package: str) -> bool:
    try:
        importlib.import_module(package)
    except ImportError:
        return False
    return True


def _bare_loop(maker: Callable[[], Any], seconds: float) -> float:
    """Steps a second of one environment under random actions, with nothing else to do."""
    with maker() as env:
        env.reset(seed=0)
        actions = np.random.default_rng(0).integers(env.action_space.n, size=4999).tolist()
        endless = itertools.cycle(actions)

        def advance(steps: int) -> None:
            for action in itertools.islice(endless, steps):
                result = env.step(action)
                if result[2] or result[3]:
                    env.reset()

        return rate(advance, seconds)


def _vector_loop(maker: Callable[[], Any], count: int, choices: int, seconds: float) -> float:
    """The same for a vector environment."""
    with contextlib.closing(maker()) as envs:
        envs.reset()
        endless = itertools.cycle(np.random.default_rng(0).integers(choices, size=(499, count)))

        def advance(steps: int) -> None:
            for actions in itertools.islice(endless, steps):
                envs.step(actions)

        return count * rate(advance, seconds)


def _training(steps: float | None = None, **settings: Any) -> float:
    """Steps a second of a run. With `steps`, it learns from the start and acts at random, so that
    it meets the states that a bare loop does."""
    if steps:
        settings |= {"total_steps": int(steps), "learning_starts": 0, "max_hold": 1}
        settings |= {"epsilon_end": 1.0}
    summary = ours.train(**QUIET | settings)
    return float(summary["env_steps"] / summary["train_seconds"])


def _medians(effort: Effort, *measures: Measure) -> list[float]:
    rounds = [[measure() for measure in measures] for _ in range(effort.rounds)]
    return [statistics.median(speeds) for speeds in zip(*rounds, strict=True)]


def _beside_a_bare_loop(task: str, effort: Effort) -> dict[str, Any]:
    package, keywords = TASKS[task]
    if not _installed(package):
        return {"task": task, "bare loop": "missing"}
    maker = functools.partial(gymnasium.make, task, disable_env_checker=True, **keywords)
    bare = functools.partial(_bare_loop, maker, effort.seconds)
    steps = 2 * effort.seconds * bare()
    train = functools.partial(_training, steps, env=task, env_params=keywords, **LIGHT)
    alone, with_workers = _medians(effort, bare, train)
    in_process = train(workers=0)
    with maker() as env:
        choices = int(env.action_space.n)

    def asynchronous() -> Any:  # shared memory cannot hold MiniGrid's text
        return gymnasium.vector.AsyncVectorEnv([maker] * 8, shared_memory=package != "minigrid")

    return {
        "task": task,
        "bare loop": round(alone),
        "fastdqn": round(with_workers),
        "ratio": with_workers / alone,
        "ratio with --workers 0": in_process / alone,
        "AsyncVectorEnv of 8, not learning": (
            _vector_loop(asynchronous, 8, choices, effort.seconds) / alone
        ),
    }


def _envpool(effort: Effort) -> dict[str, Any]:
    row: dict[str, Any] = {"fastdqn": f"a light learner on EnvPool's {POOL_TASK}"}
    row["beside"] = "EnvPool alone, on one thread"
    if not _installed("envpool"):
        return row | {"theirs": "missing"}
    bare = functools.partial(_vector_loop, make, POOL_SIZE, 4, effort.seconds)
    settings = LIGHT | {"env": make, "num_envs": POOL_SIZE}
    train = functools.partial(_training, 2 * effort.seconds * bare(), **settings)
    theirs, speed = _medians(effort, bare, train)
    return row | {"ours": round(speed), "theirs": round(theirs), "ratio": speed / theirs}


def _taxi(effort: Effort) -> dict[str, Any]:
    task = max(name for name in gymnasium.registry if name.startswith("Taxi-"))
    maker = functools.partial(gymnasium.make, task, disable_env_checker=True)
    speed, theirs = _training(env=task), _bare_loop(maker, effort.seconds)
    row = {"fastdqn": f"--simulator python on {task}", "beside": "a bare loop"}
    return row | {"ours": round(speed), "theirs": round(theirs), "ratio": speed / theirs}


def _stable_baselines(effort: Effort) -> dict[str, Any]:
    task = "LunarLander-v3"
    row: dict[str, Any] = {"fastdqn": f"default flags on {task}"}
    row["beside"] = "Stable-Baselines3's DQN, with the same shape and replay ratio"
    if not _installed("Box2D"):
        return row | {"theirs": "missing"}
    config = fastdqn.Trainer(fastdqn.Config(env=task)).plan.config
    names = "num_envs", "batch_size", "updates_per_step", "hidden", "buffer_size"
    shape = {name: getattr(config, name) for name in names}
    result = peer("sb3", "throughput", env=task, seconds=2 * effort.seconds, **shape)
    if isinstance(result, str):
        return row | {"theirs": result}
    speed, theirs = _training(env=task), result["steps_per_second"]
    return row | {"ours": round(speed), "theirs": round(theirs), "ratio": speed / theirs}


def measure(effort: Effort) -> Iterator[Table]:
    rows = [_beside_a_bare_loop(task, effort) for task in TASKS]
    yield Table("Steps a second with a light learner, beside one env.step loop", rows)
    rows = [_envpool(effort), _taxi(effort), _stable_baselines(effort)]
    yield Table("Steps a second on Gymnasium environments", rows)
