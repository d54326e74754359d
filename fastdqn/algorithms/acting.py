"""The rules for one environment in training: step, log, and reset."""

import dataclasses
import math
from collections.abc import Sequence

from fastdqn.algorithms import n_step
from fastdqn.algorithms.stepping import Stepper, first_fault, non_finite
from fastdqn.envs import compensated
from fastdqn.envs.random import Random, Stream
from fastdqn.envs.shaping import Shaping
from fastdqn.envs.task import StepResult
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.tracing import checks
from fastdqn.kernels.tracing.layout import Fields, Layout, changed, select
from fastdqn.kernels.tracing.symbol import Value, within


def totals_layout(statistics: int) -> Layout:
    """Sums over an environment's finished episodes, their largest statistics, its first fault."""
    sums = ("episodes", "score", "shaped_score", "length", "successes", "faults")
    return Layout(*sums, statistics=statistics, score_error=None, shaped_score_error=None)


def _add_episode(totals: Fields, episode: Fields, result: StepResult, fault: Value) -> Fields:
    ended, new = result.ended, Fields(faults=first_fault(totals.faults, fault))
    new.episodes = torch.where(ended, totals.episodes + 1, totals.episodes)
    new.length = torch.where(ended, totals.length + episode.elapsed_steps, totals.length)
    new.successes = totals.successes + (ended & result.success)
    new.score, new.score_error = compensated.add(
        totals.score, totals.score_error, torch.where(ended, episode.score, 0.0)
    )
    new.shaped_score, new.shaped_score_error = compensated.add(
        totals.shaped_score,
        totals.shaped_score_error,
        torch.where(ended, episode.shaped_score, 0.0),
    )
    earlier = [torch.where(totals.episodes > 0, peak, -math.inf) for peak in totals.statistics]
    largest = list(map(torch.maximum, earlier, episode.statistics))
    new.statistics = select(ended, largest, totals.statistics)
    return new


@dataclasses.dataclass(frozen=True)
class Acting:
    """The rules for the episodes of `stepper`. Only the learner sees the `shaping`."""

    stepper: Stepper
    shaping: Shaping | None = None

    @property
    def env_state(self) -> Layout:
        """An environment's episode so far, with its shaped return and largest statistics."""
        more = {"shaped_score": None, "shaped_score_error": None}
        return Layout(**self.stepper.fields, **more, statistics=len(self.stepper.task.statistics))

    def _begin(
        self, counters: Fields, settings: Fields, lane: Value, step: Value, host_step: Fields
    ) -> Fields:
        new = self.stepper.begin(counters, settings, lane, step, host_step)
        return changed(new, shaped_score=0.0, shaped_score_error=0.0)

    def start(self, counters: Fields, settings: Fields, lane: Value, host_step: Fields) -> Fields:
        """The `env_state` of the first episode, or the first after a simulator was restarted."""
        return self._begin(counters, settings, lane, counters.iteration, host_step)

    def _shaped(
        self, before: Fields, action: Value, after: Fields, result: StepResult, raw: Sequence[Value]
    ) -> tuple[Value, list[checks.Check]]:
        task = self.stepper.task
        if not self.shaping:
            return result.reward, []
        obs, next_obs = raw or (task.observe(before.state), after.obs)
        action = within(action, 0, task.actions - 1)
        with checks.recording() as made:
            return self.shaping.reward(obs, action, next_obs, result, before.elapsed_steps), made

    def advance(
        self,
        counters: Fields,
        settings: Fields,
        lane: Value,
        chosen: Fields,
        host_step: Fields,
        before: Fields,
        totals: Fields,
        *raw: Sequence[Value],
    ) -> tuple[Fields, Fields, Fields, Value, Value, Fields]:
        """Take the `chosen` action, and begin a new episode if this one ends.

        Returns the `env_state`, the `totals`, the one-step transition, whether the episode ended,
        whether it succeeded, and the episode before any reset, with whether it was `cut_off`.
        `raw` is a hosted task's two observations, for the shaping.
        """
        rng = Random(counters.seed, Stream.NOISE, counters.iteration, lane)
        after, result, failed_check = self.stepper.advance(
            settings, before, chosen.action, rng, host_step, with_statistics=True
        )
        reward, shaping_checks = self._shaped(before, chosen.action, after, result, raw)
        after.statistics = list(map(torch.maximum, before.statistics, after.statistics))
        after.shaped_score, after.shaped_score_error = compensated.add(
            before.shaped_score, before.shaped_score_error, reward
        )
        transition = n_step.one_step(settings, before, chosen, reward, after, result)

        fault = non_finite([*after.state, *after.obs, transition.reward])
        fault = self.shaping.faults.first(shaping_checks, fault) if self.shaping else fault
        fault = fault if failed_check is None else first_fault(failed_check, fault)
        restarts = result.ended
        if result.idle is not None:
            restarts, fault = restarts | result.idle, torch.where(result.idle, 0.0, fault)
        totals = _add_episode(totals, after, result, fault)

        new = self._begin(counters, settings, lane, counters.iteration + 1, host_step)
        layout = self.env_state
        env_state = layout.unpack(select(restarts, layout.pack(new), layout.pack(after)))
        after.cut_off = result.ended & ~result.terminated
        return env_state, totals, transition, result.ended, result.ended & result.success, after
