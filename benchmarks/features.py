"""Every feature from the command line and from Python, at one size and at ten times that."""

import itertools
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fastdqn
from fastdqn import sweep
from fastdqn.config.validators import flag

from . import processes
from .report import Effort, Table

Job = tuple[str, list[str], dict[str, Any]]
"""A command, its runs, and its settings."""

STEPS = 1_500_000
COURIER = f"{processes.ROOT}/examples/courier.py:Courier"
TRAINING: dict[str, tuple[int, dict[str, Any]]] = {
    **{
        env: (STEPS, {"env": env})
        for env in ("MountainCar-v0", "Flyer-v0", "CartPole-v1", "Acrobot-v1")
    },
    "a user's environment": (STEPS, {"env": COURIER}),
    "Gymnasium's CartPole": (20_000, {"env": "gymnasium:CartPole-v1"}),
    **{flag(name): (STEPS, {name: True}) for name in ("dueling", "munchausen", "prioritized")},
    "--quantiles 8": (STEPS, {"quantiles": 8}),
    "--preset q-learning": (300_000, {"preset": "q-learning"}),
}


def _jobs(run: str, scale: int, fresh: Callable[[str], str]) -> dict[str, Job]:
    jobs: dict[str, Job] = {
        f"train {name}": (
            "train",
            [],
            {**settings, "total_steps": steps * scale, "run_dir": fresh("")},
        )
        for name, (steps, settings) in TRAINING.items()
    }
    seeds = {"num_seeds": 2 * scale, "total_steps": STEPS, "run_dir": fresh("")}
    search = {"trials": 10 * scale, "total_steps": STEPS // 3, "final_seeds": 2}
    return jobs | {
        "train --num-seeds 2": ("train", [], seeds),
        "sweep 10 trials": ("sweep", [], search | {"run_dir": fresh("")}),
        "resume a finished run": ("train", [], {"resume": run}),
        "evaluate 100,000 episodes": ("evaluate", [run], {"episodes": 100_000 * scale}),
        "evaluate 100 in Gymnasium": (
            "evaluate",
            [run],
            {"episodes": 100 * scale, "gymnasium": True},
        ),
        "100 trajectories": (
            "evaluate",
            [run],
            {"episodes": 100 * scale, "trajectories": fresh(".csv")},
        ),
        "video of 10": (
            "evaluate",
            [run],
            {"episodes": 10 * scale, "show": "many", "video": fresh(".gif")},
        ),
        "export ONNX": ("export", [run], {"output": fresh(".onnx")}),
        "export C": ("export", [run], {"output": fresh(".h")}),
        "plot 1 run": ("plot", [run] * scale, {"output": fresh(".png")}),
    }


def _from_python(command: str, runs: list[str], settings: dict[str, Any]) -> float:
    began = time.perf_counter()
    if command == "train":
        fastdqn.Trainer(fastdqn.Config(quiet=True, **settings)).run()
    elif command == "sweep":
        sweep.run(sweep.Sweep(quiet=True, **settings))
    elif "video" in settings:
        fastdqn.record_video(*runs, settings.pop("video"), **settings)
    elif command == "plot":
        fastdqn.plot_curves(runs, **settings)
    else:
        getattr(fastdqn, f"{command}_policy")(*runs, **settings)
    return time.perf_counter() - began


def _from_a_shell(command: str, runs: list[str], settings: dict[str, Any]) -> float:
    flags = [[flag(name)] + [value] * (value is not True) for name, value in settings.items()]
    return processes.run(".", f"fastdqn.{command}", *runs, *itertools.chain(*flags)).seconds


def measure(_effort: Effort) -> Iterator[Table]:
    with tempfile.TemporaryDirectory() as folder:
        numbers = itertools.count()

        def fresh(suffix: str) -> str:
            return str(Path(folder, f"{next(numbers)}{suffix}"))

        rows: dict[str, dict[str, Any]] = {}
        for scale in (1, 10):
            # The larger run has ten times the replay and about ten times the weights.
            size = {"buffer_size": STEPS * scale, "total_steps": STEPS * scale}
            size |= {"hidden": (208, 208), "updates_per_step": 1} if scale > 1 else {}  # type: ignore[dict-item]
            _from_python("train", [], {**size, "run_dir": (run := fresh(""))})
            for way, timer in (("command", _from_a_shell), ("Python", _from_python)):
                for name, job in _jobs(run, scale, fresh).items():
                    rows.setdefault(name, {"job": name})[f"{way}, x{scale}"] = timer(*job)
            if scale == 1:
                policy, observation = fastdqn.load(run), np.array([-0.5, 0.0], np.float32)
        yield Table("Seconds for each feature, and for ten times the size", list(rows.values()))

        act = min(timeit.repeat(lambda: policy.act(observation), number=10_000, repeat=5)) * 100
        search = processes.run(folder, "fastdqn.sweep", "--trials", 100).seconds
        yield Table(
            "Others", [{"policy.act, microseconds": act, "100 sweep trials, seconds": search}]
        )
