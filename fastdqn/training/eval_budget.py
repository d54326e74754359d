"""How many episodes evaluation may play, if it is to stay within `eval_share` of a run.

Costs are counted in training steps and never timed, so that one seed gives one run on any
machine. A training step is mostly the simulator's work if that is expensive, and mostly the
learner's if it is cheap. Episodes are charged for whichever case makes them cost more.
"""

import bisect
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fastdqn.config.settings import ResolvedConfig
from fastdqn.envs.task import Task
from fastdqn.evaluation.episodes import LONGEST_EPISODE, Episodes

FEWEST_EPISODES = 3
"""An evaluation that is played at all has this many, whatever they cost."""

MARGIN = 0.8
"""The part of the share that is planned for: evaluation keeps workers less busy than training."""

PROGRESS_PART, SELECTION_PART = 0.4, 1 / 3
"""Of the budget, for evaluations during the run; and of what they leave, for choosing `best`."""

GREEDY_FACTOR = 4
"""How much longer than training's the greedy episodes are taken to be, until some are seen."""

SINGLE_PART = 1 / 4
"""Of the budget for evaluations during the run, the most that one of them should cost."""

MAKING_PART, MOST_MAKING_STEPS = 1 / 3, 500
"""What making an expensive simulator costs, as a part of an episode: large ones have long ones."""

CHEAP_STEP, POLICY_STEPS = 0.4, 3
"""With a cheap simulator: what its own step costs, and choosing the actions of one batch."""

CHEAP_MAKING_STEPS, TABLE_ENTRIES_A_STEP = 25, 8
"""What making it costs. One with numbered states, like Taxi, also fills a table of them."""

REMADE_PART = 0.4
"""The part of that table's cost that single environments pay, since they are often used again."""


class Lengths(NamedTuple):
    """The mean and the greatest length of some episodes."""

    mean: float
    longest: float

    @classmethod
    def of(cls, played: Episodes) -> "Lengths":
        """Those of episodes that were played."""
        return cls(float(played.lengths.mean()), float(played.lengths.max()))


class EvalBudget:
    """One seed's budget. It keeps its accounts in the run's `evaluations`, which are saved."""

    def __init__(
        self, config: ResolvedConfig, task: Task, evaluations: Sequence[Mapping[str, float]]
    ) -> None:
        self._config, self._task, self._evaluations = config, task, evaluations
        self._rate = MARGIN * config.eval_share / (1 - config.eval_share)
        self._limit = task.max_steps or LONGEST_EPISODE
        entries = (task.space or {}).get("n", 0) * task.actions * task.holds_singles
        entries *= 1 if task.lockstep else REMADE_PART
        self._making = min(CHEAP_MAKING_STEPS + entries / TABLE_ENTRIES_A_STEP, MOST_MAKING_STEPS)

    def cost(self, count: int, lengths: Lengths) -> float:
        """The training steps that `count` episodes are charged."""
        task, lanes, length = self._task, count, lengths.mean
        batches = -(-count // task.eval_batch)
        if task.lockstep:  # and a small batch may be no faster than training's
            least = max(task.smallest_batch, self._config.num_envs // 2)
            lanes, length = max(count, batches * least), lengths.longest
        expensive = lanes * (length + min(MAKING_PART * lengths.mean, MOST_MAKING_STEPS))
        cheap = lanes * (CHEAP_STEP * length + self._making)
        return max(expensive, cheap + batches * POLICY_STEPS * lengths.longest)

    def affordable(self, steps: float, lengths: Lengths, wanted: int) -> int:
        """The most episodes, up to `wanted`, that cost no more than `steps`."""
        return bisect.bisect(range(1, wanted + 1), steps, key=lambda n: self.cost(n, lengths))

    def fewest(self, wanted: int) -> int:
        """The least that an evaluation of `wanted` episodes is cut to."""
        return min(wanted, max(FEWEST_EPISODES, self._task.smallest_batch))

    def left(self, env_steps: int, part: float = 1.0) -> float:
        """What the evaluations so far have left of `part` of the budget of `env_steps` steps."""
        spent = sum(each.get("cost_steps", 0) for each in self._evaluations)
        return part * self._rate * env_steps - spent

    def expected(self, env_steps: int, episodes: int) -> Lengths:
        """The lengths to plan with, once training has ended `episodes` in `env_steps` steps."""
        trained = min(env_steps / episodes, self._limit) if episodes else self._limit
        if self._evaluations and "mean_length" in (last := self._evaluations[-1]):
            mean = max(last["mean_length"], trained if episodes else 0)
            return Lengths(mean, max(last["max_length"], mean))
        return Lengths(*[min(GREEDY_FACTOR * trained, self._limit)] * 2)

    def for_progress(self, env_steps: int, episodes: int) -> int:
        """How many episodes an evaluation may play now; 0 if it must wait."""
        wanted, steps = self._config.eval_episodes, self.left(env_steps, PROGRESS_PART)
        count = self.affordable(steps, lengths := self.expected(env_steps, episodes), wanted)
        if count < self.fewest(wanted):
            return 0
        # Episodes may grow longer, and a first greedy policy often goes round in circles.
        worst = min(GREEDY_FACTOR * lengths.mean, self._limit) if self._evaluations else self._limit
        whole = self._rate * (self._config.schedule_steps or self._config.total_steps)
        safe = self.affordable(SINGLE_PART * PROGRESS_PART * whole, Lengths(worst, worst), wanted)
        return max(min(count, safe), self.fewest(wanted))

    def record(self, played: Episodes) -> dict[str, float]:
        """What to note beside the score of an evaluation."""
        count, lengths = len(played.returns), Lengths.of(played)
        return {
            "episodes": count,
            "mean_length": lengths.mean,
            "max_length": lengths.longest,
            "cost_steps": round(self.cost(count, lengths)),
        }
