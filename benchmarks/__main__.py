"""`python -m benchmarks`: fastdqn and its peers, measured in turn on this machine's CPU."""

import dataclasses
import importlib
import os
import sys
import time
from pathlib import Path
from typing import Literal, get_args

import tyro

from . import report

Part = Literal[
    "fidelity",
    "stepping",
    "training",
    "trainers",
    "solving",
    "suite",
    "rivals",
    "switches",
    "rules",
    "tutorials",
    "costs",
    "features",
    "gymnasium",
    "compiled",
    "pqn",
    "pqn_minatar",
    "minatar",
]

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    # YNNPACK takes AVX-512 whatever it is told, so JAX's products go through oneDNN instead.
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type="
    " --xla_cpu_use_xnnpack=false",
}
"""The libraries read these as they are imported."""


@dataclasses.dataclass(frozen=True)
class Options(report.Effort):
    """Measure fastdqn and its peers. A peer that is not installed is reported as missing."""

    parts: tuple[Part, ...] = get_args(Part)
    """What to measure; each is the module of that name (gymnasium is gymnasium_tasks)."""
    output: Path | None = None
    """A folder for results.json, results.md and plots (runs/benchmarks-<time>)."""


def main(options: Options) -> None:
    """Measure each part, and write all results so far after each."""
    if options.avx2 and not AVX2.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | AVX2)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # `benchmarks.gpu` is for the card
    folder = options.output or Path("runs", time.strftime("benchmarks-%Y%m%d-%H%M%S"))
    results: dict[str, list[report.Table]] = {}
    for part in options.parts:
        module = "gymnasium_tasks" if part == "gymnasium" else part
        for table in importlib.import_module(f"benchmarks.{module}").measure(options):
            print(table.markdown(), flush=True)
            results.setdefault(part, []).append(table)
            report.write(folder, results)
    print(f"written to {folder}")


if __name__ == "__main__":
    main(tyro.cli(Options))
