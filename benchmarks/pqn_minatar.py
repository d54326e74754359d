"""`--preset pqn-minatar` on Breakout, beside PyTorch doing the network's work alone."""

import importlib.util
import statistics
from collections.abc import Iterator
from typing import Any

from . import ours
from .report import FIRST_SEED, Effort, Table, peer

BREAKOUT = {"preset": "pqn-minatar", "env_params": {"game": "breakout"}}


def _round(seed: int, effort: Effort) -> tuple[float, ...]:
    """A whole run, since the speed follows how sparse the network has become; then the peer."""
    run, theirs = (
        ours.train(**BREAKOUT, seed=seed),
        peer("torch", "throughput", seconds=5 * effort.seconds),
    )
    assert not isinstance(theirs, str)
    speeds = run["env_steps"] / run["train_seconds"], theirs["steps_per_second"]
    return *speeds, run["train_seconds"], run["eval_return"]


def measure(effort: Effort) -> Iterator[Table]:
    row: dict[str, Any] = {"fastdqn, with the simulator": "missing"}
    if importlib.util.find_spec("minatar"):
        rounds = [_round(FIRST_SEED + number, effort) for number in range(effort.rounds)]
        speed, theirs, seconds, score = map(statistics.median, zip(*rounds, strict=True))
        row = {
            "fastdqn, with the simulator": round(speed),
            "PyTorch, the network alone": round(theirs),
            "ratio": speed / theirs,
            "seconds for the whole run": seconds,
            "greedy return": score,
        }
    yield Table(f"Steps a second of PQN on MinAtar's Breakout, {effort.rounds} seeds", [row])
