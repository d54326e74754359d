"""What each switch of the DQN family costs, and what it gains."""

import statistics
from collections.abc import Iterator
from typing import Any

from . import ours
from .report import Effort, Table, median_with_interval, peer_speed
from .solving import GOALS

PLAIN = {"dueling": False, "munchausen": False, "prioritized": False, "quantiles": 0}
SWITCHES: dict[str, dict[str, Any]] = {
    "none": {},
    "--dueling": {"dueling": True},
    "--munchausen": {"munchausen": True},
    "--prioritized": {"prioritized": True},
    "--quantiles 8": {"quantiles": 8},
}
PEER_QUANTILES = 32
FIRST_SEED = 1000
"""Presets adopt switches from this table, so the other parts use other seeds."""


def _costs(effort: Effort) -> Table:
    times: dict[str, list[float]] = {name: [] for name in SWITCHES}
    for _ in range(3 * effort.rounds):
        for name, switch in SWITCHES.items():
            times[name].append(ours.train(**PLAIN | switch, eval_every=0)["train_seconds"])
    rows = []
    for name, taken in times.items():
        ratio = statistics.median(a / b for a, b in zip(taken, times["none"], strict=True))
        rows.append({"switch": name, "seconds": statistics.median(taken), "ratio": ratio})
    return Table("The default MountainCar run with each switch", rows)


def _outcome(env: str, name: str, effort: Effort) -> dict[str, Any]:
    settings = PLAIN | SWITCHES[name] | {"env": env}
    seeds = range(FIRST_SEED, FIRST_SEED + effort.seeds)
    returns = [ours.train(**settings, seed=seed)["eval_return"] for seed in seeds]
    times = [ours.seconds_to_solve(**settings, seed=seed) for seed in seeds]
    return {
        "task": env,
        "switch": name,
        "final return": median_with_interval(returns),
        "worst": min(returns),
        "seconds to solve": median_with_interval(times),
    }


def measure(effort: Effort) -> Iterator[Table]:
    yield _costs(effort)
    work, args = ours.Work(), {"quantiles": PEER_QUANTILES, "seconds": effort.seconds}
    row = {
        "fastdqn": ours.throughput(work, **args) / 1e6,
        "sb3-contrib": peer_speed("sb3", "throughput", **vars(work), **args),
    }
    yield Table(f"QR-DQN with {PEER_QUANTILES} quantiles: million steps a second", [row])
    rows = [_outcome(env, name, effort) for env in GOALS for name in SWITCHES]
    yield Table(f"Each switch, {effort.seeds} seeds", rows)
