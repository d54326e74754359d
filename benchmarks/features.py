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

STEPS = 1_000_000
EXAMPLES, CART_POLE = processes.ROOT / "examples", "gymnasium:CartPole-v1"
OWN = processes.ROOT / "benchmarks" / "user_code.py"
TRAINING: dict[str, tuple[int, dict[str, Any]]] = {
    **{
        env: (STEPS, {"env": env})
        for env in ("MountainCar-v0", "Flyer-v0", "CartPole-v1", "Acrobot-v1")
    },
    "a traced simulator": (STEPS, {"env": f"{EXAMPLES}/courier.py:Courier"}),
    "a compiled simulator": (STEPS, {"env": CART_POLE}),
    "a Python simulator": (10_000, {"env": CART_POLE, "simulator": "python"}),
    "a vector simulator": (10_000, {"env": f"{OWN}:cart_poles"}),
    "a convolution": (100_000, {"env": f"{EXAMPLES}/snake.py:Snake", "num_envs": 1024}),
    "a module": (STEPS, {"network": f"{OWN}:sequential"}),
    "a module on torch": (100_000, {"network": f"{OWN}:residual"}),
    **{
        flag(name): (STEPS, {name: True})
        for name in ("munchausen", "prioritized", "deep_exploration")
    },
    **{
        f"{flag(name)} {value}": (STEPS, {name: value})
        for name, value in {"algorithm": "pqn", "quantiles": 8, "history": 4}.items()
    },
    "--preset q-learning": (300_000, {"preset": "q-learning"}),
}


def _jobs(run: str, large: str, scale: int, fresh: Callable[[str], str]) -> dict[str, Job]:
    """`large` has `scale` times the weights and the replay of `run`."""
    training = {
        name: {**settings, "total_steps": steps * scale}
        for name, (steps, settings) in TRAINING.items()
    }
    training["--num-seeds 2"] = {"num_seeds": 2 * scale, "total_steps": STEPS}
    search = {"trials": 5 * scale, "total_steps": STEPS // 4, "final_seeds": 2}
    gravities = ",".join(map(str, np.linspace(0.002, 0.003, 5 * scale).round(6)))
    playing: dict[str, tuple[int, dict[str, Any]]] = {
        "100,000 episodes": (100_000, {}),
        "10,000 compiled": (10_000, {"env": "gymnasium:MountainCar-v0"}),
        "100 in Gymnasium": (100, {"gymnasium": True}),
        "10,000 of a function": (10_000, {"policy": f"{OWN}:swing"}),
        "100 trajectories": (100, {"trajectories": fresh(".csv")}),
        "a video of 10": (10, {"show": "many", "video": fresh(".gif")}),
    }
    return {
        **{f"train {n}": ("train", [], {**s, "run_dir": fresh("")}) for n, s in training.items()},
        "sweep 5 trials": ("sweep", [], search | {"run_dir": fresh("")}),
        "resume a finished run": ("train", [], {"resume": large}),
        **{
            f"evaluate {name}": ("evaluate", [run], {"episodes": count * scale, **settings})
            for name, (count, settings) in playing.items()
        },
        "evaluate a grid of 5": ("evaluate", [run], {"grid": f"gravity={gravities}"}),
        "export ONNX": ("export", [large], {"output": fresh(".onnx")}),
        "export C": ("export", [large], {"output": fresh(".h")}),
        "plot 1 run": ("plot", [run] * scale, {"output": fresh(".png")}),
    }


def _from_python(command: str, runs: list[str], settings: dict[str, Any]) -> float:
    began = time.perf_counter()
    if command == "train":
        fastdqn.Trainer(fastdqn.Config(quiet=True, **settings)).run()
    elif command == "sweep":
        sweep.run(sweep.Sweep(quiet=True, **settings))
    elif "video" in settings:
        fastdqn.record_video(runs[0], settings.pop("video"), **settings)
    elif command == "plot":
        fastdqn.plot_curves(runs, **settings)
    else:
        getattr(fastdqn, f"{command}_policy")(*runs, **settings)
    return time.perf_counter() - began


def _from_a_shell(command: str, runs: list[str], settings: dict[str, Any]) -> processes.Cost:
    flags = [[flag(name)] + [value] * (value is not True) for name, value in settings.items()]
    return processes.run(".", f"fastdqn.{command}", *runs, *itertools.chain(*flags))


def measure(_effort: Effort) -> Iterator[Table]:
    """The call from Python goes first, so the commands find their machine code in the cache."""
    with tempfile.TemporaryDirectory() as folder:
        numbers = itertools.count()

        def fresh(suffix: str) -> str:
            return str(Path(folder, f"{next(numbers)}{suffix}"))

        run, large = fresh(""), fresh("")
        wide = {"hidden": (208, 208), "updates_per_step": 1}
        for path, steps, size in ((run, STEPS, {}), (large, 10 * STEPS, wide)):
            _from_python(
                "train", [], {**size, "buffer_size": steps, "total_steps": steps, "run_dir": path}
            )
        rows = {
            name: {"job": name, "first call from Python": _from_python(*job)}
            for name, job in _jobs(run, run, 1, fresh).items()
        }
        for scale, stored in ((1, run), (10, large)):
            for name, job in _jobs(run, stored, scale, fresh).items():
                seconds, megabytes = _from_a_shell(*job)
                rows[name] |= {f"command, x{scale}": seconds, f"MB, x{scale}": megabytes}
        yield Table("Seconds and peak memory, and at ten times the size", list(rows.values()))

        policy, observation = fastdqn.load(run), np.array([-0.5, 0.0], np.float32)
        act = min(timeit.repeat(lambda: policy.act(observation), number=10_000, repeat=5)) * 100
        yield Table("Others", [{"policy.act, microseconds": act}])
