"""Training speed on equal work, and the share of the CPU's arithmetic peak."""

import concurrent.futures
import ctypes
import dataclasses
import itertools
import statistics
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastdqn.backends.choice import cores
from fastdqn.kernels import VECTOR
from fastdqn.kernels.llvm import jit
from fastdqn.kernels.llvm.builder import Builder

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
]
WIDE = Work(4096, 4096, 1, (256, 256))
REJAX_REPLAY = 2**14  # its sampling slows with the size of the replay


def peak_flops() -> float:
    """Floating-point operations a second on all cores, from fused multiply-adds in registers."""
    chains, repeats = 12 if jit.has_wide_registers() else 6, 30_000_000
    b = Builder(1)
    data = b.pointer(b.parameters[0])
    factor, *sums = (b.read(b.at(data, i, VECTOR)) for i in range(chains + 1))

    def body(_: Any, *sums: Any) -> list[Any]:
        return [b.intrinsic("fmuladd", factor, factor, total) for total in sums]

    for i, total in enumerate(b.loop(0, repeats, 1, body, sums)[1:]):
        b.write(b.at(data, i, VECTOR), total)
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(jit.load(b.finish()))
    arrays = np.zeros((cores(), 16 * VECTOR), np.float32)
    with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
        began = time.perf_counter()
        list(pool.map(lambda array: spin(array.ctypes.data), arrays))
        return 2 * VECTOR * chains * repeats * cores() / (time.perf_counter() - began)


def flops_a_step(work: Work) -> float:
    """One pass to act; three forward and two backward for each sample. Zeros count too."""
    one_pass = 2 * sum(a * b for a, b in itertools.pairwise((2, *work.hidden, 3)))
    return one_pass * (1 + 5 * work.batch_size * work.updates_per_step / work.num_envs)


def _label(work: Work) -> dict[str, Any]:
    shape = f"{work.num_envs}, {work.batch_size}, {work.updates_per_step:g}"
    return {
        "envs, batch, updates, hidden": f"{shape}, {'x'.join(map(str, work.hidden))}",
        "replay ratio": work.batch_size * work.updates_per_step / work.num_envs,
    }


def _peer(name: str, work: Work, effort: Effort, **args: Any) -> float | str:
    return peer_speed(name, "throughput", **vars(work) | args, seconds=effort.seconds)


def _against_jax(work: Work, effort: Effort) -> dict[str, Any]:
    rounds = [
        (throughput(work, effort.seconds) / 1e6, peak_flops(), _peer("jax", work, effort))
        for _ in range(effort.rounds)
    ]
    own, peaks, jax = zip(*rounds, strict=True)
    row = _label(work) | {"fastdqn": statistics.median(own), "JAX DQN": jax[0]}
    if not isinstance(jax[0], str):
        row["JAX DQN"] = statistics.median(jax)
        row["ratio"] = statistics.median(a / b for a, b in zip(own, jax, strict=True))
    return row | {
        "GFLOP/s": row["fastdqn"] * flops_a_step(work) / 1e3,
        "peak": statistics.median(peaks) / 1e9,
    }


def measure(effort: Effort) -> Iterator[Table]:
    rows = [_against_jax(work, effort) for work in (*MAIN, *OTHERS)]
    if "ratio" in rows[0]:
        mean = statistics.geometric_mean(row["ratio"] for row in rows)
        rows.append({"envs, batch, updates, hidden": "geometric mean", "ratio": mean})
    rows.append(_against_jax(WIDE, effort))
    peak = max(row.pop("peak", 0) for row in rows)
    for row in rows:
        row |= {"share of peak": f"{row['GFLOP/s'] / peak:.0%}"} if "GFLOP/s" in row else {}
    yield Table(
        f"Training: million steps a second; the peak is {peak:.0f} GFLOP/s",
        rows,
        ("fastdqn", "JAX DQN"),
    )

    rows = [
        _label(work)
        | {
            "fastdqn": throughput(work, effort.seconds) / 1e6,
            "torch backend": throughput(work, effort.seconds, backend="torch") / 1e6,
            "Rejax": _peer("rejax", work, effort, buffer_size=REJAX_REPLAY),
            "Stable-Baselines3": _peer("sb3", work, effort),
        }
        for work in MAIN
    ]
    yield Table("The other trainers: million steps a second", rows, list(rows[0])[2:])

    rows = []
    for work in MAIN[:2]:  # long enough to fill the large ring twice over
        sized = (dataclasses.replace(work, buffer_size=2**power) for power in (20, 24))
        small, large = (throughput(w, 0, total_steps=2**25) / 1e6 for w in sized)
        rows.append(_label(work) | {"2^20": small, "2^24": large, "ratio": large / small})
    yield Table("Replay size: million steps a second", rows)
