"""Measure other libraries, each in a process of its own.

| Job | Peers | Measures |
| --- | --- | --- |
| `step` | `gymnasium`, `envpool`, `gymnax` | environments alone, in steps per second |
| `throughput` | `jax`, `sb3`, `rejax` | training on equal work, in steps per second |
| `throughput` | `torch` | PQN's network work on MinAtar, likewise; it takes only `seconds` |
| `solve` | `jax`, `sb3`, `rejax` | training time until the greedy return reaches a threshold |
| `minatar` | `sb3` | the greedy return on a `game` after training for `seconds` |

A job is the function of that name in `<peer>_peer.py`. The arguments of `throughput` and `solve`
are the fields of `jobs.Work` and `jobs.Goal`, plus any that the peer's function adds.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from .jobs import thread_counts

ON_JAX = ("jax", "rejax", "gymnax")


def core_limits(peer: str) -> list[int | None]:
    """The limits to try. JAX takes every core that it may, and small jobs are faster on fewer."""
    if peer not in ON_JAX or not hasattr(os, "sched_setaffinity"):
        return [None]
    return [*(count for count in thread_counts() if count < len(os.sched_getaffinity(0))), None]


def measure(peer: str, job: str, cores: int | None = None, **args: Any) -> dict[str, Any]:
    """Run one job in a new process, under the interpreter that `FASTDQN_PEER_PYTHON` names.

    `cores` keeps it to that many cores.

    Returns:
        The job's result and `versions`; or `{"missing": package}` if the peer is not installed; or
        `{"unsupported": reason}` if it cannot do what the arguments ask.

    Raises:
        RuntimeError: The process failed. The message holds its error output.
    """
    python = os.environ.get("FASTDQN_PEER_PYTHON") or sys.executable
    if os.sep in python:
        python = os.path.abspath(python)  # resolving links would leave a virtual environment
    done = subprocess.run(
        [python, "-m", __name__, peer, job, json.dumps(args), f"--cores={cores or 0}"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(f"{peer} {job} exited with status {done.returncode}:\n{done.stderr}")
    result: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return result
