"""Measure other libraries, each in a process of its own.

| Job | Peers | Measures |
| --- | --- | --- |
| `step` | `gymnasium`, `envpool`, `gymnax` | environments alone, in steps per second |
| `throughput` | `jax`, `sb3`, `rejax` | training on equal work, in steps per second |
| `solve` | `jax`, `sb3`, `rejax` | training time until the greedy return reaches a threshold |

A job is the function of that name in `<peer>_peer.py`. The arguments of `throughput` and `solve`
are the fields of `jobs.Work` and `jobs.Goal`, plus any that the peer's function adds.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def measure(peer: str, job: str, **args: Any) -> dict[str, Any]:
    """Run one job in a new process, under the interpreter that `FASTDQN_PEER_PYTHON` names.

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
        [python, "-m", __name__, peer, job, json.dumps(args)],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(f"{peer} {job} exited with status {done.returncode}:\n{done.stderr}")
    result: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return result
