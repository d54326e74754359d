"""Compiled environments behind the `Simulator` interface, for Python to step."""

from collections.abc import Callable

import numpy as np

from fastdqn.envs.compiled import driver
from fastdqn.envs.compiled.lanes import Lanes
from fastdqn.envs.task import BatchStep, Simulator


class CompiledSimulator(Simulator):
    """`advance` steps the lanes, and raises if one of them has."""

    def __init__(self, lanes: Lanes, advance: Callable[[Lanes], None]) -> None:
        self._lanes, self._advance = lanes, advance

    def reset(self) -> np.ndarray:
        lanes = self._lanes
        lanes.table[:, driver.STATUS], lanes.actions[:] = driver.NEEDS_RESET, 0
        self._advance(lanes)
        observations, self.mask = lanes.observed(0)
        return observations

    def step(self, actions: np.ndarray) -> BatchStep:
        lanes = self._lanes
        lanes.actions[: lanes.count] = actions
        self._advance(lanes)
        reported = lanes.reported()
        flags = reported.terminated > 0, reported.truncated > 0, reported.success > 0
        first, self.mask = last, last_mask = lanes.observed(0)
        if len(ended := np.flatnonzero(flags[0] | flags[1])):
            last, last_mask = first.copy(), None if self.mask is None else self.mask.copy()
            last[ended], masks = lanes.observed(1, ended)
            if last_mask is not None:
                last_mask[ended] = masks
        reward, score = lanes.floats(driver.REWARD), lanes.floats(driver.SCORE)
        return BatchStep(last, reward, *flags, first, score, last_mask)

    def render(self, envs: range) -> list[np.ndarray]:
        raise NotImplementedError("the original class renders")
