"""What a user's own rule costs beside the built-in one, and the study of docs/research.md."""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from . import ours
from .report import Effort, Table

PAGE = Path(__file__).parents[1] / "docs" / "research.md"
PLAIN = {"n_step": 1, "advantage": 0.0, "max_hold": 1, "reward_scale": 1.0, "loss": "huber"}
"""With these, each rule below is the algorithm that is built in."""


def huber(q: Any, target: Any) -> Any:
    return functional.huber_loss(q, target)


def double_dqn(reward: Any, discount: Any, next_q: Any, next_target_q: Any) -> Any:
    return reward + discount * next_target_q[torch.stack(next_q).argmax(0)]


def epsilon_greedy(q: Any, epsilon: Any, rng: Any) -> Any:
    return torch.where(rng.uniform() < epsilon, rng.integers(len(q)), torch.stack(q).argmax(0))


OWN = {"loss": huber, "td_target": double_dqn, "explore": epsilon_greedy}
VARIANTS = {"built in": {}} | {name: {name: rule} for name, rule in OWN.items()} | {"all": OWN}


def _costs(effort: Effort) -> Table:
    times: dict[str, list[float]] = {name: [] for name in VARIANTS}
    for seed in range(3 * effort.rounds):
        for name, rules in VARIANTS.items():
            run = ours.train(**PLAIN | rules, env="CartPole-v1", eval_every=0, seed=seed)
            times[name].append(run["train_seconds"])
    rows = []
    for name, taken in times.items():
        ratio = statistics.median(a / b for a, b in zip(taken, times["built in"], strict=True))
        rows.append({"your own": name, "seconds": statistics.median(taken), "ratio": ratio})
    return Table("CartPole with rules that are written out", rows)


def _study() -> Table:
    code = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[0]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mellow.py").write_text(code, "utf-8")
        began = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "mellow.py"], cwd=folder, text=True)
        seconds = time.perf_counter() - began
    scores = dict(line.split(": ") for line in printed.splitlines())
    return Table("The Mellowmax study, 30 seeds each", [scores | {"seconds in all": seconds}])


def measure(effort: Effort) -> Iterator[Table]:
    yield _costs(effort)
    yield _study()
