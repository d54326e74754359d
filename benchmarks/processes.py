"""Runs fastdqn's commands as whole processes, in a scratch folder."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]


class Cost(NamedTuple):
    """Of one process."""

    seconds: float
    megabytes: float


_REPORT_PEAK = """
import atexit, pathlib, runpy, sys
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: status.exists() and print(status.read_text().split("VmHWM:")[1].split()[0]))
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def run(folder: str, module: str, *args: Any, status: int = 0, **env: str) -> Cost:
    """`python -m module args`, which must exit with `status`. Peak memory is known on Linux."""
    command = [sys.executable, "-c", _REPORT_PEAK, module, *map(str, args)]
    env = os.environ | {"PYTHONPATH": str(ROOT)} | env
    began = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if done.returncode != status:
        raise RuntimeError(f"{module} {args} failed:\n{done.stderr}")
    peak = float(done.stdout.split()[-1]) * 1024 / 1e6 if sys.platform == "linux" else float("nan")
    return Cost(seconds, peak)


def output(script: str, **env: str) -> str:
    """What a Python script prints, in a new process."""
    env = os.environ | {"PYTHONPATH": str(ROOT)} | env
    return subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
