"""Writes a run's checkpoints, and spaces them in time if no interval is given."""

from fastdqn.kernels.state import TrainState
from fastdqn.policy.policy import Policy
from fastdqn.runs.run_folder import RunFolder
from fastdqn.training import identity, snapshot
from fastdqn.training.context import RunContext
from fastdqn.training.policies import RunPolicies

CHECKPOINT_SECONDS = 30.0
CHECKPOINT_SHARE = 0.02
"""Timed checkpoints are spaced so that they take no more than this share of the training time."""


class Checkpointer:
    """Saves one seed's `policies` and `state` to `folder`."""

    def __init__(
        self,
        context: RunContext,
        seed: int,
        folder: RunFolder,
        state: TrainState,
        policies: RunPolicies,
    ) -> None:
        self._plan, self._stopwatch = context.plan, context.stopwatch
        self._folder, self._state, self._policies = folder, state, policies
        self._identity = identity.identity_of(self._plan, seed)
        self._simulator_state, self._due_at = context.simulator_state, CHECKPOINT_SECONDS

    def is_due_by_time(self) -> bool:
        """Whether the run has no `checkpoint_every`, and has gone long enough without saving."""
        return self._plan.config.checkpoint_every is None and self._stopwatch() >= self._due_at

    def save(self, best: Policy, with_state: bool = True) -> None:
        """Write `best`, the last policy and, if `with_state`, all that resuming needs."""
        plan, folder, policies = self._plan, self._folder, self._policies
        began, last = self._stopwatch(), policies.last()
        folder.save_policy("best", best)
        folder.save_policy("last", last)
        folder.add_to_history(last, plan.config.keep_checkpoints)
        if with_state and plan.config.save_state:
            policies.history.log_sizes = folder.log_sizes()
            known = policies.scales, policies.history, self._identity, self._simulator_state()
            snapshot.save(folder.state, plan, self._state, *known)
        now = self._stopwatch()
        self._due_at = now + max(CHECKPOINT_SECONDS, (now - began) / CHECKPOINT_SHARE)
