"""Decides how many workers pay, and which environments each gets."""

import itertools
import math
import os
import random
import statistics
import time

import joblib

from fastdqn.envs.python import generators
from fastdqn.envs.python.factory import EnvFactory
from fastdqn.envs.python.masks import Walker
from fastdqn.envs.python.workers.host import GENERATOR
from fastdqn.envs.python.workers.process import Worker, WorkerLost
from fastdqn.envs.user.rng_state import RngHandle

LEAST_SHARE_SECONDS = 25e-6  # of a worker's part of a step; a handover takes about a fifth of this
START_SECONDS = 0.1  # of the trial, and of starting and stopping workers
TRIAL_SECONDS, TRIAL_STEPS, TRIAL_EPISODES = 0.05, 200, 2


def cores() -> int:
    """This process's share of the machine, which `torchrun` may have given to several."""
    return max(1, joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE") or 1))


def worth_having(factory: EnvFactory, count: int, steps: float) -> int:
    """How many workers should help this process to take `steps` steps, `count` at a time."""
    if steps * factory.step_seconds + count * factory.make_seconds < 3 * START_SECONDS:
        return 0
    shares = min(count, int(count * factory.step_seconds / LEAST_SHARE_SECONDS))
    return max(0, min(shares, cores()) - 1)


def split(count: int, workers: int, own: float) -> list[range]:
    """The environments of each worker, and then about `own` for this process."""
    theirs = count - max(0, math.ceil(own - 0.5))
    edges = [math.ceil(theirs * number / workers) for number in range(workers + 1)]
    return [range(*pair) for pair in itertools.pairwise([*edges, count])]


def _try_out(factory: EnvFactory) -> float | list[str] | None:
    """Play a little. Returns a step's seconds, the shared things that it changed, or None."""
    state = factory.shared_state.again()
    touched: list[RngHandle] = []
    try:
        with factory.make(training=True) as env, generators.watching(factory.unseen_rngs, touched):
            walker = Walker(env, factory.masks, factory.seeded_reset(env, 0))
            deadline = time.perf_counter() + TRIAL_SECONDS
            rng = random.Random(0)
            for steps in itertools.count():
                walker.step(rng.getrandbits(32))
                enough = steps >= TRIAL_STEPS and walker.episodes >= TRIAL_EPISODES
                if enough or time.perf_counter() > deadline:
                    break
    except Exception:
        return None
    shares = state.again().changed_since(state) + [GENERATOR] * bool(touched)
    return shares or statistics.median(walker.step_seconds)


def passes_trial(factory: EnvFactory) -> bool:
    """Whether a copy works in a forked process, and keeps to itself. It also times a step anew."""
    patience = 1 + 10 * factory.slowest_call
    worker = Worker(lambda _: lambda _: _try_out(factory.forked()), patience)
    try:
        worker.post(("try",))
        seconds = worker.reply()
    except WorkerLost:
        return False
    finally:
        worker.stop()
    if isinstance(seconds, list):
        factory.shared_writes += seconds
        return False
    factory.step_seconds = seconds or factory.step_seconds
    return bool(seconds)
