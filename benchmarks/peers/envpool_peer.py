"""EnvPool's C++ environments."""

import envpool

from benchmarks.peers.jobs import STEP_SECONDS, Result, UnsupportedError, thread_counts
from benchmarks.peers.vector_env import steps_per_second

# Each environment is a C++ object of several kilobytes, so a million would not fit in memory.
MAX_ENVS = 65_536


def step(env: str, num_envs: int, seconds: float = STEP_SECONDS) -> Result:
    """Time each thread count, and report the best. `timed_envs` is the batch that was timed."""
    if env not in envpool.list_all_envs():
        raise UnsupportedError(f"EnvPool has no {env}")
    size = min(num_envs, MAX_ENVS)

    def speed(threads: int) -> float:
        envs = envpool.make_gymnasium(env, num_envs=size, num_threads=threads)
        return steps_per_second(envs, size, seconds)

    best, threads = max((speed(threads), threads) for threads in thread_counts())
    return {"steps_per_second": best, "threads": threads, "timed_envs": size}
