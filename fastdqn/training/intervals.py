"""The iterations at which a run logs, evaluates, saves a checkpoint and records a video."""

from typing import NamedTuple

from fastdqn.training.plan import Plan

LONGEST_LOG_INTERVAL = 2**23
"""In iterations. The counts between two logs are float32, which is exact up to twice this."""


class Due(NamedTuple):
    """Which of the periodic jobs must be done now."""

    log: bool
    evaluation: bool
    checkpoint: bool
    video: bool


class Intervals:
    """Turns the `*_every` settings, which count environment steps, into iterations."""

    def __init__(self, plan: Plan) -> None:
        self._plan, c = plan, plan.config
        log_every = min(c.log_every, LONGEST_LOG_INTERVAL * c.num_envs)
        self._intervals = (log_every, c.eval_every, c.checkpoint_every, c.video_every)

    def _next(self, every: int | None, iteration: int) -> int:
        """The first iteration after `iteration` that passes a multiple of `every` steps."""
        if not every:
            return 2**63
        steps = iteration * self._plan.config.num_envs
        return self._plan.timetable.iteration_at((steps // every + 1) * every)

    def due(self, previous: int, iteration: int) -> Due:
        """The jobs whose interval ended after iteration `previous`, and by `iteration`."""
        return Due(*(self._next(every, previous) <= iteration for every in self._intervals))

    def next_stop(self, iteration: int) -> int:
        """The first iteration after `iteration` at which a job is due or the run ends."""
        stops = (self._next(every, iteration) for every in self._intervals)
        return min(self._plan.timetable.iterations, *stops)
