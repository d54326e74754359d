"""The policies that a run keeps: its last, its best, and the one that it started from."""

import dataclasses

import numpy as np

from fastdqn.networks.scaling import Scales
from fastdqn.policy.policy import Policy
from fastdqn.training.plan import Plan
from fastdqn.training.snapshot import RunHistory


@dataclasses.dataclass
class RunPolicies:
    """One seed's policies, held as flat weights until they are asked for.

    `last_weights` are the latest that were checked to be finite, and are from step `last_steps`.
    The best weights are in `history`, so that they are saved. `start` is that of `--start-from`.
    """

    plan: Plan
    scales: Scales
    history: RunHistory
    last_weights: np.ndarray
    last_steps: int
    start: Policy | None

    def last(self) -> Policy:
        """The latest policy whose weights were checked to be finite."""
        return self.plan.policy(self.last_weights, self.scales, self.last_steps)

    def best(self) -> Policy:
        """The policy with the best evaluation so far, or the last one if there has been none."""
        history = self.history
        if self.start and not history.best_steps:
            return self.start
        if history.best_weights is None:
            return self.last()
        return self.plan.policy(history.best_weights, self.scales, history.best_steps)

    def mark_last_as_best(self) -> None:
        """Make the last policy the best one."""
        self.history.best_weights, self.history.best_steps = self.last_weights, self.last_steps

    def candidates(self) -> list[Policy]:
        """The last, the best and the starting policy, in that order, with one for each step."""
        found = (self.last(), self.best(), self.start)
        return [*{policy.info.env_steps: policy for policy in found if policy}.values()]
