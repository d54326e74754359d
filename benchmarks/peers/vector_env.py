"""Time a batch of environments that has Gymnasium's vector interface."""

import contextlib
import itertools
from typing import Any

import numpy as np

from benchmarks.peers.jobs import rate


def steps_per_second(envs: Any, num_envs: int, seconds: float) -> float:
    """Step `envs` with random actions, drawn beforehand, and close them."""
    choices = getattr(envs, "single_action_space", envs.action_space).n
    drawn = np.random.default_rng(0).integers(choices, size=(16, num_envs), dtype=np.int32)
    actions = itertools.cycle(drawn)

    def advance(count: int) -> None:
        for action in itertools.islice(actions, count):
            envs.step(action)

    with contextlib.closing(envs):
        envs.reset()
        return num_envs * rate(advance, seconds)
