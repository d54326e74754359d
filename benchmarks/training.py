"""Training speed on equal work, against the JAX DQN and against numpy's float32 product."""

import itertools
import statistics
import timeit
from collections.abc import Iterator
from typing import Any

import numpy as np

from .ours import Work, throughput
from .report import Effort, Table, peer_speed

MAIN = [Work(4096, 4096, 1), Work(4096, 256, 8), Work(4096, 256, 1), Work(64, 256, 1)]
OTHERS = [
    Work(64, 32, 1, (32, 32)),
    Work(256, 64, 4, (128, 128)),
    Work(4096, 1024, 2, (32, 32)),
    Work(4096, 1024, 2, (128, 128)),
    Work(65536, 4096, 1, (32, 32)),
    Work(65536, 4096, 4, (64, 64)),
    Work(65536, 256, 1, (128, 128)),
    Work(1000, 333, 3, (100, 50)),
    Work(777, 33, 2, (40, 72)),
    Work(512, 128, 2, (120, 84)),
    Work(2000, 500, 1, (50, 50, 50)),
    Work(300, 100, 1, (20, 20)),
    Work(4096, 4096, 1, (256, 256)),
]
SHAPE, SHARE = "envs, batch, updates, hidden", "share of numpy"


def numpy_flops() -> float:
    """Floating-point operations a second in numpy's best float32 product, on all cores."""

    def rate(rows: int, side: int) -> float:
        x, w, y = (np.ones((count, side), np.float32) for count in (rows, side, rows))
        seconds = min(timeit.repeat(lambda: np.matmul(x, w, y), number=2, repeat=10)) / 2
        return 2 * rows * side**2 / seconds

    return max(rate(4096, 256), rate(1024, 1024), rate(2048, 2048))


def flops_a_step(work: Work) -> float:
    """One pass to act; three forward and two backward for each sample. Zeros count too."""
    one_pass = 2 * sum(a * b for a, b in itertools.pairwise((2, *work.hidden, 3)))
    return one_pass * (1 + 5 * work.batch_size * work.updates_per_step / work.num_envs)


def label(work: Work) -> dict[str, Any]:
    """The first columns of its row."""
    shape = f"{work.num_envs}, {work.batch_size}, {work.updates_per_step:g}"
    return {
        SHAPE: f"{shape}, {'x'.join(map(str, work.hidden))}",
        "replay ratio": work.batch_size * work.updates_per_step / work.num_envs,
    }


def peer_throughput(name: str, work: Work, effort: Effort, **args: Any) -> float | str:
    """Million steps a second, or the word for why there is no figure."""
    return peer_speed(name, "throughput", **vars(work) | args, seconds=effort.seconds)


def _against_jax(work: Work, effort: Effort) -> dict[str, Any]:
    """JAX is slow to start, so its rounds are in one process, and ours lie on both sides of it."""
    own = [throughput(work, effort.seconds) for _ in range(effort.rounds // 2)]
    precisions = ["float32"] if effort.avx2 else ["float32", "bfloat16"]
    jax = peer_throughput("jax", work, effort, precisions=precisions, rounds=effort.rounds)
    own += [throughput(work, effort.seconds) for _ in range(effort.rounds - len(own))]
    speed = statistics.median(own) / 1e6
    ratio = {} if isinstance(jax, str) else {"ratio": speed / jax}
    return label(work) | {"fastdqn": speed, "JAX DQN": jax} | ratio


def _summary(name: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
    found = {"widest layer": name, "shapes": len(rows)}
    if ratios := [row["ratio"] for row in rows if "ratio" in row]:
        found |= {"worst ratio": min(ratios), "geometric mean": statistics.geometric_mean(ratios)}
    return found | {f"least {SHARE}": min(row[SHARE] for row in rows)}


def measure(effort: Effort) -> Iterator[Table]:
    best = numpy_flops()
    rows = {work: _against_jax(work, effort) for work in (*MAIN, *OTHERS)}
    best = max(best, numpy_flops())
    for work, row in rows.items():
        row[SHARE] = row["fastdqn"] * 1e6 * flops_a_step(work) / best
    title = f"Training: million steps a second; numpy's best product is {best / 1e9:.0f} GFLOP/s"
    yield Table(title, list(rows.values()), ("fastdqn", "JAX DQN"))
    ranges = {"up to 64": (0, 64), "65 to 128": (64, 128), "up to 128": (0, 128), "256": (128, 256)}
    yield Table(
        "Training, by width",
        [
            _summary(name, [row for work, row in rows.items() if low < max(work.hidden) <= high])
            for name, (low, high) in ranges.items()
        ],
    )
