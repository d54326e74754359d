"""The CPU time of `policy.act` with default networks: `python -m benchmarks.acting`."""

import functools
import time
import timeit
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

import fastdqn
from fastdqn.training.plan import Plan
from fastdqn.training.resolve import resolve

VECTOR, ACTIONS = spaces.Box(-1, 1, (8,)), spaces.Discrete(6)
MASK = np.int8([1, 0, 1, 1, 0, 1])
CASES: dict[str, tuple[Any, ...]] = {
    "Box": (VECTOR,),
    "Discrete": (spaces.Discrete(500),),
    "MultiDiscrete": (spaces.MultiDiscrete([5, 5, 9]),),
    "Tuple": (spaces.Tuple([spaces.Discrete(32), spaces.Discrete(11), spaces.Discrete(2)]),),
    "Dict": (spaces.Dict(place=VECTOR, goal=VECTOR, day=spaces.Discrete(7)),),
    "Box, with a mask": (VECTOR, MASK),
    "Dict that holds a mask": (
        spaces.Dict(place=VECTOR, action_mask=spaces.Box(1, 1, (6,), "i1")),
    ),
    "10x10x4 bits": (spaces.Box(0, 1, (10, 10, 4), bool),),
    "4x84x84 bytes": (spaces.Box(0, 255, (4, 84, 84), np.uint8),),
}
BATCH_VALUES = 2**21


class Showing(gymnasium.Env[Any, Any]):
    """Random observations of a space."""

    def __init__(self, space: spaces.Space[Any], mask: np.ndarray | None = None) -> None:
        self.observation_space, self.action_space = space, ACTIONS
        self.seen, self.info = space.sample(), {} if mask is None else {"action_mask": mask}

    def reset(self, **_: Any) -> Any:
        """Always the same."""
        return self.seen, self.info

    def step(self, action: Any) -> Any:
        """An episode has one step."""
        return self.seen, 1.0, True, False, self.info


def policy_for(env: Any, **settings: Any) -> fastdqn.Policy:
    """The policy that a default run begins with."""
    plan = Plan(*resolve(fastdqn.Config(env=env, **settings)))
    return plan.policy(plan.architecture.initial_weights(0), plan.start.scales, 0)


def microseconds(call: Callable[[], Any]) -> float:
    """The least of several timings, over all threads."""
    timer = timeit.Timer(call, timer=time.process_time)
    number = max(1, int(0.02 / timer.timeit(3) * 3))
    return 1e6 * min(timer.repeat(5, number)) / number


def main() -> None:
    """Print the time for one observation, and for each in a large batch."""
    print(f"{'microseconds':24}{'alone':>8}{'in a batch':>12}")
    for name, (space, *mask) in {"MountainCar-v0": (spaces.Box(0, 1, (2,)),), **CASES}.items():
        made = functools.partial(Showing, space, *mask)
        policy = policy_for(made, simulator="python") if name in CASES else policy_for(name)
        count = min(2**15, BATCH_VALUES // len(policy.center))
        batch = batch_space(space, count).sample()
        one = microseconds(functools.partial(policy.act, space.sample(), *mask))
        each = microseconds(functools.partial(policy.act, batch, *mask)) / count
        print(f"{name:24}{one:8.1f}{each:12.2f}   {policy.describe()}")


if __name__ == "__main__":
    main()
