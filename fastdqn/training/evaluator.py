"""Plays a run's policies: periodic evaluations, videos, and the final choice and score."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fastdqn.envs.random import derive_seed
from fastdqn.evaluation import episodes, verdict
from fastdqn.evaluation.episodes import Episodes, Purpose
from fastdqn.policy.policy import Policy
from fastdqn.runs.events import EventFile
from fastdqn.training.context import RunContext
from fastdqn.training.snapshot import RunHistory

FINAL_EPISODES = 4
"""The final choice and the final score use this many times `eval_episodes`."""

SELECTION_SHARE, MOST_SELECTION_EPISODES = 0.02, 2**20
"""Short episodes are played for this share of the run's steps before a policy is chosen. With
fewer, a policy that risks a rare, large loss would win whenever that loss did not occur."""

MOST_DOUBLINGS = 3
"""How often the final score's episodes are doubled while its interval spans the threshold."""


class Evaluator:
    """Plays one seed's policies greedily. Its time goes to `history.eval_seconds`."""

    def __init__(self, context: RunContext, seed: int, history: RunHistory) -> None:
        self._context, self._seed, self._history = context, seed, history
        self._task, self._count = context.plan.task, context.plan.config.eval_episodes

    @contextlib.contextmanager
    def _timed_as_evaluation(self) -> Iterator[None]:
        began = time.perf_counter()
        with self._context.stopwatch.paused():
            yield
        self._history.eval_seconds += time.perf_counter() - began

    def _play(self, policy: Policy, purpose: Purpose, count: int, *batch: int) -> Episodes:
        context, seed = self._context, derive_seed(self._seed, purpose, *batch)
        with self._timed_as_evaluation():
            return episodes.play(
                policy, self._task, count, seed, context.choice, context.interrupts.check
            )

    def evaluate(self, policy: Policy) -> Episodes:
        """Play `eval_episodes` episodes, from the same starts every time so that scores compare."""
        return self._play(policy, Purpose.PROGRESS, self._count)

    def record_video(self, policy: Policy, run: Path, events: EventFile) -> None:
        """Write a video of `policy` to the run folder and to TensorBoard."""
        from fastdqn.plotting.video import record_progress  # an optional extra

        with self._timed_as_evaluation():
            record_progress(policy, self._task, run, events, self._context.interrupts.check)

    def select(self, policies: list[Policy], env_steps: int) -> Policy:
        """The first of `policies` with the highest mean return, in a run of `env_steps` steps."""
        if len(policies) == 1:
            return policies[0]
        count = FINAL_EPISODES * self._count
        played = [self._play(policy, Purpose.SELECTION, count) for policy in policies]
        longest = max(each.lengths.mean() for each in played)
        affordable = min(int(SELECTION_SHARE * env_steps / longest), MOST_SELECTION_EPISODES)
        if affordable > 2 * count:
            played = [self._play(policy, Purpose.SELECTION, affordable) for policy in policies]
        return policies[np.argmax([each.returns.mean() for each in played])]

    def final_episodes(self, policy: Policy) -> Episodes:
        """The episodes of the reported score: more of them while `solved` is undecided."""
        played = self._play(policy, Purpose.REPORT, FINAL_EPISODES * self._count)
        threshold = self._task.threshold
        for batch in range(1, MOST_DOUBLINGS + 1):
            if threshold is None or verdict.is_clear(played.returns, threshold):
                break
            count = len(played.returns)
            count = verdict.FEWEST_TO_SOLVE - count if count < verdict.FEWEST_TO_SOLVE else count
            played = Episodes.joined([played, self._play(policy, Purpose.REPORT, count, batch)])
        return played
