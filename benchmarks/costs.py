"""What whole commands cost in time and memory, and how threads and seeds scale."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import fastdqn
from fastdqn.backends.choice import cores

from . import ours, processes
from .report import Effort, Table, peer_speed

SEEDS = 32


def _commands(effort: Effort, folder: str) -> Table:
    def cold() -> dict[str, str]:
        return dict.fromkeys(("NUMBA_CACHE_DIR", "FASTDQN_CACHE_DIR"), tempfile.mkdtemp(dir=folder))

    def train(*args: Any, **options: Any) -> processes.Cost:
        return processes.run(folder, "fastdqn.train", *args, **options)

    Path(folder, "imports.py").write_text(
        "import fastdqn.experiments.trainer, fastdqn.backends.numba"
    )
    steps = fastdqn.Trainer().plan.config.total_steps
    commands: dict[str, Callable[[], processes.Cost]] = {
        "the default run": train,
        "with an empty cache": lambda: train(**cold()),
        "ten times as long": lambda: train("--total-steps", 10 * steps),
        "--help": lambda: train("--help"),
        "a mistyped flag": lambda: train("--num-evns", 1, status=2),
        "the imports alone": lambda: processes.run(folder, "imports"),
    }
    train()
    rows = []
    for name, command in commands.items():
        seconds, megabytes = zip(*(command() for _ in range(effort.rounds)), strict=True)
        rows.append(
            {"command": name, "seconds": statistics.median(seconds), "peak MB": max(megabytes)}
        )
    return Table("Whole processes", rows)


def _wall(**settings: Any) -> float:
    with ours.trainer(**settings) as trainer:
        began = time.perf_counter()
        trainer.run()
        return time.perf_counter() - began


def _overheads(effort: Effort) -> Table:
    """`Trainer.run` with its defaults, against the same with each part off."""
    variants: dict[str, dict[str, Any]] = {
        "nothing": {},
        "the saved state": {"save_state": False},
        "logs, evaluations and the saved state": {
            "save_state": False,
            "eval_every": 0,
            "eval_episodes": 1,
            "log_every": 2**60,
        },
    }
    rounds = [[_wall(**v) for v in variants.values()] for _ in range(5 * effort.rounds)]
    rows = [
        {
            "left out": name,
            "seconds": statistics.median(taken[number] for taken in rounds),
            "share saved": f"{1 - statistics.median(t[number] / t[0] for t in rounds):.1%}",
        }
        for number, name in enumerate(variants)
    ]
    return Table("Overheads of the default run, imports aside", rows)


@contextlib.contextmanager
def _busy(count: int) -> Iterator[None]:
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def _threads(effort: Effort) -> Table:
    rows = []
    for others in (0, cores() // 2, cores(), 2 * cores()):
        with _busy(others):
            rounds = [
                [
                    ours.throughput(ours.Work(), effort.seconds, threads=n) / 1e6
                    for n in (1, cores())
                ]
                for _ in range(effort.rounds)
            ]
        one, every = map(statistics.median, zip(*rounds, strict=True))
        rows.append({"busy processes": others, "one thread": one, "all threads": every})
    return Table("Threads on a busy machine: million steps a second", rows)


def _seeds(effort: Effort) -> Table:
    def lone() -> list[float]:
        return [ours.train(threads=1, seed=seed)["train_seconds"] for seed in range(4)]

    before, together = lone(), _wall(num_seeds=SEEDS)
    ideal = statistics.median(before + lone()) * SEEDS / cores()
    work, iterations = ours.Work(), 1000
    steps = iterations * work.num_envs
    equal = _wall(**work.settings(), total_steps=steps, num_seeds=SEEDS, save_state=False)
    jax = peer_speed("jax", "throughput", **vars(work), num_seeds=SEEDS, seconds=3 * effort.seconds)
    row = {
        "seconds": together,
        "one-thread training time over the cores": ideal,
        "ratio": together / ideal,
        "million steps a second on equal work": SEEDS * steps / equal / 1e6,
        "vmapped JAX DQN": jax,
    }
    return Table(f"{SEEDS} MountainCar seeds in one launch", [row])


def measure(effort: Effort) -> Iterator[Table]:
    with tempfile.TemporaryDirectory() as folder:
        yield _commands(effort, folder)
    yield _overheads(effort)
    yield _threads(effort)
    yield _seeds(effort)
