"""Tests and times fastdqn on an NVIDIA card, in under 10 minutes: `python -m benchmarks.gpu`.

Each part is a process of its own with a deadline, so one that fails or hangs does not stop the
rest, and what it had measured is kept.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import fastdqn
from benchmarks import ours, peers
from benchmarks.peers.jobs import THRESHOLDS, rate

Row = dict[str, Any]

ROOT = Path(__file__).parents[1]
GOAL = THRESHOLDS["MountainCar-v0"]
CONTENDERS = ("triton", "jax", "eager torch", "compiled torch")
OTHER_WORK = ("pqn", "convolutions", "module")
DEADLINES = {
    "machine": 20,
    "tests": 180,
    "triton": 220,
    "jax": 265,
    "pqn": 295,
    "eager torch": 320,
    "compiled torch": 400,
    "convolutions": 480,
    "module": 530,
    "whole run": 545,
    "solve triton": 565,
    "solve jax": 585,
}
"""Seconds from the start by which each part must end. Time that one leaves goes to the next."""


class Scale(NamedTuple):
    """How much to measure. The sizes that matter most come first, in case time runs out."""

    device: str
    sizes: tuple[int, ...]
    seconds: float
    seeds: int
    budget: Row  # of a run that is to solve the task; none leaves each recipe its own
    settings: Row


CARD = Scale("cuda", (4096, 2**20, 64, 65536), 0.5, 5, {}, {})
REHEARSAL = Scale(
    "cpu",
    (8,),
    0.01,
    1,
    {"num_envs": 8, "total_steps": 32, "learning_starts": 16, "batch_size": 8, "n_step": 1},
    {"max_steps": 2, "eval_episodes": 1, "updates_per_step": 1},
)


def _work(num_envs: int) -> ours.Work:
    return ours.Work(num_envs, min(num_envs, 4096), 1, buffer_size=max(2**20, 4 * num_envs))


def _other_settings(part: str, num_envs: int) -> Row:
    """Those of one of `OTHER_WORK`."""
    from benchmarks import gpu_work

    if part == "pqn":
        rollout = {"rollout_steps": 8, "epochs": 2, "batch_size": min(2 * num_envs, 32768)}
        layers = {"hidden": (64, 64), "layer_norm": True}
        return {"backend": "triton", "algorithm": "pqn", "num_envs": num_envs} | rollout | layers
    settings = _work(num_envs).settings() | {"backend": "torch", "hidden": ()}
    if part == "module":
        return settings | {"network": gpu_work.Residual}
    return settings | {"env": gpu_work.Chase, "network": gpu_work.convolutional}


def _loop_rate(settings: Row, scale: Scale, **options: Any) -> float:
    """Steps a second of a backend's loop alone, as the JAX DQN is timed."""
    from fastdqn.kernels.state import allocate
    from fastdqn.training import initial_state

    trainer = fastdqn.Trainer(fastdqn.Config(total_steps=2**50, device=scale.device, **settings))
    plan, choice = trainer.plan, trainer.choices[0]
    state = allocate(plan.program, plan.sizes, 1, choice.device)
    initial_state.make_valid(plan, state[0], 0)
    build: Callable[..., Any] = choice.module.build
    loop = build(plan.program, plan.sizes, state, 1, **options)
    loop.prepare(plan.timetable.update_counts)
    initial_state.initialize(plan, state[0], 0)
    loop.start()
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        stop = done + count
        while done < stop:
            done += loop.run(plan.timetable.updates_in(done, stop))

    period = plan.config.rollout_steps if plan.config.algorithm == "pqn" else 1
    return period * plan.config.num_envs * rate(lambda n: advance(n * period), scale.seconds)


def _jax(job: str, **args: Any) -> Row:
    result = peers.measure("jax", job, **args)
    if "missing" in result:
        sys.exit(f"{result['missing']} is not installed")
    return result


def measure(part: str, scale: Scale) -> Iterator[Row]:
    """The rows of any part but the tests."""
    common = {"backend": "triton", "device": scale.device, **scale.settings}
    if part == "machine":
        import torch
        import triton

        card = torch.cuda.get_device_name() if scale.device == "cuda" else "the CPU (a rehearsal)"
        yield {"card": card, "torch": torch.__version__, "triton": triton.__version__}
    for work in map(_work, scale.sizes if part in CONTENDERS else ()):
        shape = dataclasses.asdict(work)
        if part == "jax":
            yield shape | _jax("throughput", **shape, seconds=scale.seconds)
        else:
            settings = work.settings() | {"backend": part.split()[-1]}
            options = {"eager": True} if part == "eager torch" else {}
            yield shape | {"steps_per_second": _loop_rate(settings, scale, **options)}
    for size in scale.sizes[: None if part == "pqn" else 1] if part in OTHER_WORK else ():
        yield {"num_envs": size, "steps_per_second": _loop_rate(_other_settings(part, size), scale)}
    if part == "whole run":
        work = _work(scale.sizes[0])
        speed = ours.throughput(work, scale.seconds, **common)
        yield dataclasses.asdict(work) | {"steps_per_second": speed}
    for seed in range(scale.seeds if part.startswith("solve") else 0):
        if part == "solve jax":
            yield _jax("solve", seed=seed, **scale.budget)
        else:  # evaluated as often as the JAX DQN is
            goal = {"seed": seed, "stop_at_return": GOAL, "eval_every": 10 * 4096}
            summary = ours.train(**common, **scale.budget, **goal)
            yield {"seed": seed, "solve_seconds": ours.time_to(summary, GOAL)}


def run_part(part: str, rehearse: bool, seconds: float | None) -> Row:
    """One part in a new process: how it ended, its rows, and the end of what else it printed."""
    command = ["benchmarks.gpu", "--part", part, *["--rehearse"] * rehearse]
    if part == "tests":
        flags = "-v -o addopts= --tb=short -p no:cacheprovider"
        command = ["pytest", "tests/backends/test_gpu.py", *flags.split()]
    environment = os.environ | {"TRITON_INTERPRET": str(int(rehearse))}
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", *command],
            cwd=ROOT,
            env=environment,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            status = "failed" if process.wait(seconds) else "done"
        except subprocess.TimeoutExpired:
            status = "out of time"
        finally:
            with contextlib.suppress(ProcessLookupError):  # its compilers and peers go with it
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        lines = output.read().splitlines()
    rows = [json.loads(line[4:]) for line in lines if line.startswith("row {")]
    log = [line for line in lines if line.strip() and not line.startswith("row {")]
    return {"status": status, "rows": rows, "log": log[-300:]}


def table(parts: dict[str, Row], scale: Scale) -> str:
    """The results, for a terminal."""
    lines = [f"{'M steps/s':<16}" + "".join(f"{size:>12,}" for size in sorted(scale.sizes))]
    for part in (*CONTENDERS, "whole run", *OTHER_WORK):
        speeds = {row["num_envs"]: row["steps_per_second"] / 1e6 for row in parts[part]["rows"]}
        cells = (f"{speeds[size]:.4g}" if size in speeds else "-" for size in sorted(scale.sizes))
        lines.append(f"{part:<16}" + "".join(f"{cell:>12}" for cell in cells))
    for part in ("solve triton", "solve jax"):
        times = [row["solve_seconds"] for row in parts[part]["rows"]]
        solved = [seconds for seconds in times if seconds is not None]
        median = f", after a median of {statistics.median(solved):.3f} s" if solved else ""
        lines.append(f"{part}: {len(solved)} of {len(times)} seeds reached {GOAL:g}{median}")
    for row in parts["machine"]["rows"]:
        lines.append("on {card}, torch {torch}, Triton {triton}".format(**row))
    return "\n".join(lines + [f"JAX ran on {row['device']}" for row in parts["jax"]["rows"][:1]])


def main() -> None:
    """Run all parts, and write the JSON file anew after each."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    default = Path("runs", time.strftime("gpu-%Y%m%d-%H%M%S.json"))
    parser.add_argument("--output", type=Path, default=default, help="a new JSON file")
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, on the CPU")
    parser.add_argument("--part", choices=DEADLINES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    scale = REHEARSAL if options.rehearse else CARD
    if options.part:
        for row in measure(options.part, scale):
            print("row", json.dumps(row))
        return
    if options.output.exists():
        parser.error(f"{options.output} exists; name a new file")
    import torch  # only now, so that --help is quick

    if not options.rehearse and not torch.cuda.is_available():
        parser.error("torch finds no GPU; --rehearse runs on the CPU")
    began, parts = time.monotonic(), {}
    for part, deadline in DEADLINES.items():
        left = None if options.rehearse else began + deadline - time.monotonic()
        parts[part] = result = run_part(part, options.rehearse, left)
        said = result["log"][-1:] if part == "tests" or result["status"] != "done" else []
        print(f"{time.monotonic() - began:4.0f} s  {part}: {result['status']}", *said, flush=True)
        options.output.parent.mkdir(parents=True, exist_ok=True)
        options.output.write_text(json.dumps(parts, indent=1))
    print(table(parts, scale), f"written to {options.output}", sep="\n")
    sys.exit(any(result["status"] != "done" for result in parts.values()))


if __name__ == "__main__":
    main()
