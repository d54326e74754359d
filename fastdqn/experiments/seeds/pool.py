"""Spreads seeds over a machine: a thread each on a CPU, or one shared loop on a device."""

import collections
import concurrent.futures
from collections.abc import Callable, Mapping, Sequence

from fastdqn.backends.choice import BackendChoice, cores
from fastdqn.terminal.interrupts import Interrupts
from fastdqn.training import memory
from fastdqn.training.plan import Plan

WAKE_SECONDS = 0.2  # Python handles signals only while the main thread is awake


def threads_allowed(plan: Plan) -> int:
    """The threads for all seeds together: `--threads`, up to the number of cores."""
    return min(plan.config.threads or cores(), cores())


def workers_for(plan: Plan, choice: BackendChoice, jobs: int) -> int:
    """How many of `jobs` to run at once, on a thread each.

    Only the numba loop releases the GIL, and a simulator in Python may not be safe on threads.
    """
    if choice.name != "numba" or not (plan.task.thread_safe and plan.eval_task.thread_safe):
        return 1
    return max(1, min(jobs, threads_allowed(plan), memory.room_for(plan, choice.device)))


def with_thread_share(plan: Plan, choice: BackendChoice, workers: int) -> BackendChoice:
    """`choice`, with no more threads than each of `workers` concurrent jobs may have."""
    share = max(1, threads_allowed(plan) // workers)
    return choice._replace(threads=min(choice.threads, share))


def seed_batches_of(
    plan: Plan, choice: BackendChoice, iterations: Mapping[int, int]
) -> list[list[int]]:
    """The seeds that share each loop, given the iteration that each seed is at."""
    c = plan.config
    by_episode = c.episode_table or c.total_episodes
    alone = choice.name == "numba" or plan.task.hosted or by_episode
    most = 1 if alone else max(1, memory.room_for(plan, choice.device))
    by_iteration = collections.defaultdict(list)
    for seed, iteration in iterations.items():
        by_iteration[iteration].append(seed)
    return [
        seeds[first : first + most]
        for _, seeds in sorted(by_iteration.items(), reverse=True)
        for first in range(0, len(seeds), most)
    ]


def run(jobs: Sequence[Callable[[], None]], workers: int, interrupts: Interrupts) -> None:
    """Do `jobs` in order, `workers` at a time. After a signal or an error, no more begin."""

    def guarded(job: Callable[[], None]) -> None:
        try:
            if not interrupts.stopping:
                job()
        except BaseException:
            interrupts.stop()
            raise

    if workers == 1:
        for job in jobs:
            guarded(job)
        return
    with concurrent.futures.ThreadPoolExecutor(workers, "fastdqn-seed") as pool:
        futures = [pool.submit(guarded, job) for job in jobs]
        for future in futures:
            while concurrent.futures.wait([future], WAKE_SECONDS).not_done:
                pass
    for future in futures:
        future.result()
