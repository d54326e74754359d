"""Compiled Gymnasium classes beside themselves in Python, and beside numba written by hand."""

import functools
import statistics
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

import fastdqn
from fastdqn.envs.compiled.executable import Executable

from . import ours, processes
from .peers import numba_simulators
from .peers.jobs import rate
from .report import Effort, Table

COUNT = 1024
TASKS = {
    "CartPole": "gymnasium:CartPole-v1",
    "Snake": f"{processes.ROOT}/examples/snake.py:Snake",
    "2048": f"{processes.ROOT}/examples/game_2048.py:Game2048",
}
WORK = {"num_envs": COUNT, "hidden": (64,), "conv": (), "batch_size": 256, "updates_per_step": 0.25}
WORK |= {"learning_starts": 0, "epsilon_end": 1.0, "max_hold": 1, "scale_observations": False}
WORK |= {"eval_every": 0, "eval_episodes": 1, "buffer_size": 2**18, "reward_scale": 1.0}
"""A light learner, which acts at random so that all three meet the same states."""

_BUILDING = """import time
from fastdqn.envs.registry import make_task, stepped_as
task, began = make_task({env!r}), time.perf_counter()
stepped_as(task, "auto")
print(time.perf_counter() - began)"""


def _training(env: str, simulator: str, iterations: int) -> float:
    summary = ours.train(env=env, simulator=simulator, total_steps=iterations * COUNT, **WORK)
    return summary["env_steps"] / summary["train_seconds"]


def _training_by_hand(env: str, stage: Any, iterations: int) -> float:
    """The same run, with the hand-written stage in the compiled one's place while it trains."""
    with ours.trainer(env=env, total_steps=iterations * COUNT, save_state=False, **WORK) as ready:
        executable: Executable = ready.plan.task.build.executable
        with (
            mock.patch.dict(vars(executable), address=stage.address),
            mock.patch("fastdqn.evaluation.episodes.play_fused", return_value=None),
        ):
            summary = ready.run().summary
    return summary["env_steps"] / summary["train_seconds"]


def _alone(task: Any, stage: Any, seconds: float) -> float:
    """Steps a second on one thread with no learner: of `stage`, or else of the compiled class."""
    lanes = task.lanes(COUNT, 0)
    lanes.set(KEEPS_LAST=0)
    actions = np.random.default_rng(0).integers(task.actions, size=(97, COUNT)).astype(np.float32)
    bindings = np.array([lanes.job.ctypes.data])
    arguments = bindings.ctypes.data + bindings.itemsize, 0, lanes.tiles, 0
    step = functools.partial(stage.ctypes, *arguments) if stage else lanes.advance

    def advance(steps: int) -> None:
        for number in range(steps):
            lanes.actions[:] = actions[number % len(actions)]
            step()

    return COUNT * rate(advance, seconds)


def _rows(name: str, effort: Effort) -> tuple[dict[str, Any], dict[str, Any]]:
    env = TASKS[name]
    task = fastdqn.Trainer(fastdqn.Config(env=env, simulator="compiled", **WORK)).plan.task
    simulator = numba_simulators.SIMULATORS[name]
    began = time.perf_counter()
    stage, _states = numba_simulators.stage(simulator, COUNT, task.frame_format.words)
    numba_seconds, iterations = time.perf_counter() - began, int(100 * effort.seconds)
    measures = [
        functools.partial(_training, env, "python", iterations),
        functools.partial(_training, env, "compiled", 50 * iterations),
        functools.partial(_training_by_hand, env, stage, 50 * iterations),
        *(functools.partial(_alone, task, one, effort.seconds) for one in (None, stage)),
    ]
    rounds = [[measure() for measure in measures] for _ in range(effort.rounds)]
    python, compiled, by_hand, alone, alone_by_hand = map(
        statistics.median, zip(*rounds, strict=True)
    )
    speeds = {
        "class": name,
        "--simulator python": round(python),
        "compiled": round(compiled),
        "ratio": compiled / python,
        "of numba by hand": compiled / by_hand,
        "the same, with no learner": alone / alone_by_hand,
    }
    with tempfile.TemporaryDirectory() as folder:
        script, cache = _BUILDING.format(env=env), {"FASTDQN_CACHE_DIR": folder}
        cold, cached = (float(processes.output(script, **cache)) for _ in range(2))
    return speeds, {
        "class": name,
        "cold": cold,
        "cached": cached,
        "numba, on the hand-written one": numba_seconds,
    }


def measure(effort: Effort) -> Iterator[Table]:
    speeds, seconds = zip(*(_rows(name, effort) for name in TASKS), strict=True)
    yield Table(f"Steps a second of training at {COUNT} environments", list(speeds))
    yield Table("Seconds to compile a class, and to check it against Python", list(seconds))
