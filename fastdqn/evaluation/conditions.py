"""Reads lists of parameter values, such as `demand=4,5,6`, as a grid of conditions."""

import contextlib

from fastdqn.envs.task import Task
from fastdqn.evaluation import episodes


def take_a_step(task: Task) -> None:
    """Raise what the environment raises in its first step, where a bad parameter often shows."""
    with contextlib.closing(task.simulator(1, 0)) as simulator:
        next(episodes.moments(None, task, simulator, 0))
