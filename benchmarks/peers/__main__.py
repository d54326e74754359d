"""Run one job of one peer and print its result as a line of JSON."""

import argparse
import contextlib
import importlib
import importlib.metadata
import json
import os
import sys
from typing import Any

from benchmarks.peers.jobs import UnsupportedError

# The distributions whose versions decide each peer's speed.
PEERS = {
    "gymnasium": ("gymnasium", "numpy"),
    "envpool": ("envpool", "numpy"),
    "gymnax": ("gymnax", "jax"),
    "jax": ("jax", "optax"),
    "sb3": ("stable-baselines3", "sb3-contrib", "torch", "gymnasium"),
    "torch": ("torch",),
    "rejax": ("rejax", "gymnax", "jax"),
}


def versions(peer: str) -> dict[str, str]:
    """Return the versions of those of the peer's distributions that are installed."""
    found = {}
    for name in PEERS[peer]:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def run(peer: str, job: str, args: dict[str, Any]) -> dict[str, Any]:
    """Run the job in this process."""
    try:
        adapter = importlib.import_module(f"benchmarks.peers.{peer}_peer")
        if not hasattr(adapter, job):
            raise UnsupportedError(f"{peer} has no {job} job")
        return {**getattr(adapter, job)(**args), "versions": versions(peer)}
    except ModuleNotFoundError as error:
        return {"missing": str(error.name).partition(".")[0]}
    except UnsupportedError as error:
        return {"unsupported": str(error)}


def main() -> None:
    """Parse the command line; keep whatever the peer prints off the standard output."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("job", choices=("step", "throughput", "solve", "minatar"))
    parser.add_argument("args", type=json.loads, nargs="?", default={}, help="a JSON object")
    parser.add_argument("--cores", type=int, default=0, help="use no more than this many")
    command = parser.parse_args()
    if command.cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: command.cores])
    with contextlib.redirect_stdout(sys.stderr):
        result = run(command.peer, command.job, command.args)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
