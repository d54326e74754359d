"""Gymnasium's own environments."""

import gymnasium

from benchmarks.peers.jobs import STEP_SECONDS, Result
from benchmarks.peers.vector_env import steps_per_second

# Past this many Python objects the cost per environment is flat, and building them takes minutes.
MAX_SYNC_ENVS = 4096


def step(env: str, num_envs: int, seconds: float = STEP_SECONDS) -> Result:
    """Time each way to vectorize the task, and report the best.

    The `async` mode is left out: a pipe costs more than a step of these tasks. `timed_envs` is
    below `num_envs` where the `sync` mode was timed on a smaller batch.
    """
    sizes = {"sync": min(num_envs, MAX_SYNC_ENVS)}
    if gymnasium.spec(env).vector_entry_point:
        sizes["vector_entry_point"] = num_envs
    speeds = {
        mode: steps_per_second(gymnasium.make_vec(env, size, mode), size, seconds)
        for mode, size in sizes.items()
    }
    mode = max(speeds, key=speeds.__getitem__)
    return {"steps_per_second": speeds[mode], "mode": mode, "timed_envs": sizes[mode]}
