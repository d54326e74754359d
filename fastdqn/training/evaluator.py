"""Plays a run's policies: periodic evaluations, videos, and the final choice and score."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fastdqn.envs.random import derive_seed
from fastdqn.errors import FastDQNError
from fastdqn.evaluation import episodes, verdict
from fastdqn.evaluation.episodes import Episodes, Purpose
from fastdqn.policy.policy import Policy
from fastdqn.runs.events import EventFile
from fastdqn.training import diagnosis
from fastdqn.training.context import RunContext
from fastdqn.training.eval_budget import SELECTION_PART, EvalBudget, Lengths
from fastdqn.training.snapshot import RunHistory

FINAL_EPISODES = 4
"""The final choice and the final score use this many times `eval_episodes`."""

SELECTION_SHARE, MOST_SELECTION_EPISODES = 0.02, 2**20
"""Short episodes are played for this share of the run's steps before a policy is chosen. With
fewer, a policy that risks a rare, large loss would win whenever that loss did not occur."""

AUDITED_SHARE = 1 / 4000
"""Of a compiled class's training steps, about this share is compared with Python at evaluations."""

PYTHON_STEP_COST, FEWEST_PYTHON_STEPS, FEWEST_IN_PYTHON = 25, 20_000, 32
"""A compiled class's final score is played in Python. Within `eval_share`, a step there counts as
this many of training; but it may always take that many steps, and that many episodes."""

DIAGNOSIS_SHARE, FEWEST_DIAGNOSIS_STEPS = 0.02, 10_000
"""The share of a run for comparing it with random actions; with no budget, that many at least."""

MOST_DOUBLINGS = 3
"""How often the final score's episodes are doubled while its interval spans the threshold."""


class Evaluator:
    """Plays one seed's policies greedily. Its time goes to `history.eval_seconds`."""

    _latest: Episodes | None  # of the last evaluation within a budget

    def __init__(self, context: RunContext, seed: int, history: RunHistory) -> None:
        self._context, self._seed, self._history = context, seed, history
        self._task, self._count = context.plan.eval_task, context.plan.config.eval_episodes
        config, self._latest = context.plan.config, None
        self._audited_steps = 0
        budgeted = config.eval_share and not self._task.is_compiled
        self._budget = EvalBudget(config, self._task, history.evaluations) if budgeted else None

    @contextlib.contextmanager
    def _timed_as_evaluation(self) -> Iterator[None]:
        began = time.perf_counter()
        with self._context.stopwatch.paused():
            yield
        self._history.eval_seconds += time.perf_counter() - began

    def _play(self, policy: Policy | None, purpose: Purpose, count: int, *batch: int) -> Episodes:
        context, seed = self._context, derive_seed(self._seed, purpose, *batch)
        own = (
            self._task.in_python()
            if purpose == Purpose.REPORT
            else contextlib.nullcontext(self._task)
        )
        with self._timed_as_evaluation(), own as task:
            return episodes.play(
                policy, task, count, seed, context.choice, context.interrupts.check
            )

    def _audit(self, policy: Policy, env_steps: int) -> None:
        """Play one episode both compiled and in Python. Raises `TrainingError` if they differ."""
        watch = self._context.interrupts.check
        for compiled in self._context.tasks:
            with self._timed_as_evaluation(), compiled.audited(env_steps) as task:
                if task:
                    played = episodes.play_stepwise(policy, task, 1, 0, lambda _: watch())
                    self._audited_steps += int(played.lengths[0])

    def can_afford(self, env_steps: int, episodes: int) -> bool:
        """Whether to evaluate when it is due, after training's `episodes` in `env_steps` steps."""
        return not self._budget or bool(self._budget.for_progress(env_steps, episodes))

    def evaluate(
        self, policy: Policy, env_steps: int, episodes: int
    ) -> tuple[Episodes, dict[str, float]]:
        """Play up to `eval_episodes` episodes, from the same starts every time so scores compare.

        Also returns what a budget wants noted beside the score.
        """
        if self._audited_steps <= AUDITED_SHARE * env_steps:
            self._audit(policy, env_steps)
        if not (budget := self._budget):
            return self._play(policy, Purpose.PROGRESS, self._count), {}
        count = budget.for_progress(env_steps, episodes) or budget.fewest(self._count)
        count = max(count, min(self._task.smallest_batch, FINAL_EPISODES * self._count))  # free
        played = self._play(policy, Purpose.PROGRESS, count)
        self._latest = played
        return played, budget.record(played)

    def record_video(self, policy: Policy, run: Path, events: EventFile) -> None:
        """Write a video of `policy` to the run folder and to TensorBoard."""
        from fastdqn.plotting.video import record_progress  # an optional extra

        with self._timed_as_evaluation():
            record_progress(policy, self._task, run, events, self._context.interrupts.check)

    def conclude(
        self, policies: list[Policy], best: Policy, env_steps: int, episodes: int
    ) -> tuple[Policy, Episodes]:
        """Choose among `policies`, and score the choice. `best` had the highest evaluation."""
        wanted = FINAL_EPISODES * self._count
        if self._budget:
            return self._conclude_within(self._budget, policies, best, env_steps, episodes)
        policy, chosen, most = policies[0], None, math.inf
        if len(policies) > 1:
            policy, chosen, _ = self._select(policies, wanted, SELECTION_SHARE * env_steps)
        self._audit(policy, env_steps)
        if self._task.is_compiled and (share := self._context.plan.config.eval_share):
            lengths = (chosen or self._play(policy, Purpose.SELECTION, self._count)).lengths
            most = max(share * env_steps / PYTHON_STEP_COST, FEWEST_PYTHON_STEPS) / lengths.mean()
            wanted = min(wanted, max(int(most), FEWEST_IN_PYTHON))
        return policy, self._settled(policy, self._play(policy, Purpose.REPORT, wanted), most)

    def against_random(
        self, policy: Policy, played: Episodes, env_steps: int, episodes: int
    ) -> tuple[bool, float | None]:
        """As `diagnosis.against_random`. An environment that fails here gets no verdict."""
        batches = itertools.count()

        def play(who: Policy | None, count: int) -> Episodes:
            return self._play(who, Purpose.DIAGNOSIS, count, next(batches))

        steps = DIAGNOSIS_SHARE * env_steps
        steps = steps if self._budget else max(steps, FEWEST_DIAGNOSIS_STEPS)
        length = max(env_steps / max(episodes, self._context.plan.config.num_envs), 1)
        more, random = (functools.partial(play, who) for who in (policy, None))
        with contextlib.suppress(FastDQNError):
            return diagnosis.against_random(played, more, random, steps, length)
        return False, None

    def _conclude_within(
        self,
        budget: EvalBudget,
        policies: list[Policy],
        best: Policy,
        env_steps: int,
        episodes: int,
    ) -> tuple[Policy, Episodes]:
        """Each count is set before its episodes are played, so their lengths bias no score."""
        wanted, steps = FINAL_EPISODES * self._count, budget.left(env_steps)
        policy, lengths = best, budget.expected(env_steps, episodes)
        spare = steps - budget.cost(verdict.FEWEST_TO_SOLVE, lengths)  # after a full score
        each = min(SELECTION_PART * steps, spare if spare >= 0 else steps) / len(policies)
        count = budget.affordable(each, lengths, wanted)
        if len(policies) > 1 and count >= budget.fewest(wanted):
            spare = each - budget.cost(count, lengths)
            more = budget.affordable(spare, lengths, MOST_SELECTION_EPISODES) * lengths.mean
            more = min(more, SELECTION_SHARE * env_steps)
            policy, chosen, games = self._select(policies, count, more)
            steps -= sum(budget.cost(len(one.returns), Lengths.of(one)) for one in games)
            lengths = Lengths.of(chosen)

        count = budget.affordable(steps, lengths, max(wanted, verdict.FEWEST_TO_SOLVE))
        unchosen = len(policies) == len(self._history.evaluations) == 1
        if count < budget.fewest(wanted) and unchosen and self._latest:
            played = self._latest  # it decided nothing, so it is a fair score
        else:
            played = self._play(policy, Purpose.REPORT, max(count, budget.fewest(wanted)))
        more = budget.affordable(steps, Lengths.of(played), wanted * 2**MOST_DOUBLINGS)
        return policy, self._settled(policy, played, more)

    def _select(
        self, policies: list[Policy], count: int, steps: float
    ) -> tuple[Policy, Episodes, list[Episodes]]:
        """The first policy with the highest mean return, its episodes, and all that were played.

        Each plays `count` episodes or, if those are short, `steps` steps.
        """
        games = played = [self._play(policy, Purpose.SELECTION, count) for policy in policies]
        longest = max(each.lengths.mean() for each in played)
        affordable = min(int(steps / longest), MOST_SELECTION_EPISODES)
        if affordable > 2 * count:
            played = [self._play(policy, Purpose.SELECTION, affordable) for policy in policies]
            games = games + played
        winner = np.argmax([each.returns.mean() for each in played])
        return policies[winner], played[winner], games

    def _settled(self, policy: Policy, played: Episodes, most: float = math.inf) -> Episodes:
        """`played`, and more episodes while `solved` is undecided, up to `most` in all.

        A promising score gets the episodes that `solved` needs, at any cost.
        """
        threshold = self._task.threshold
        for batch in range(1, MOST_DOUBLINGS + 1):
            if threshold is None or verdict.is_clear(played.returns, threshold):
                break
            count = len(played.returns)
            total = verdict.FEWEST_TO_SOLVE if count < verdict.FEWEST_TO_SOLVE else 2 * count
            if total > most and not verdict.is_promising(played.returns, threshold):
                break
            more = self._play(policy, Purpose.REPORT, total - count, batch)
            played = Episodes.joined([played, more])
        return played
