"""How many episodes evaluation may play, if it is to stay within `eval_share` of a run.

Costs are counted in simulator steps and never timed, so that one seed gives one run on any
machine. A training step is taken to cost no more than the simulator's own.
"""

import bisect
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fastdqn.config.settings import ResolvedConfig
from fastdqn.envs.task import Task
from fastdqn.envs.vector.task import VectorTask
from fastdqn.evaluation.episodes import LONGEST_EPISODE, Episodes

FEWEST_EPISODES = 3
"""An evaluation that is played at all has this many, whatever they cost."""

MARGIN = 0.8
"""The part of the share that is planned for: evaluation keeps workers less busy than training."""

PROGRESS_PART, SELECTION_PART = 0.4, 1 / 3
"""Of the budget, for evaluations during the run; and of what they leave, for choosing `best`."""

GREEDY_FACTOR = 4
"""How much longer than training's the greedy episodes are taken to be, until some are seen."""

POLICY_STEPS = 3
"""What choosing the actions of one batch costs."""

MAKING_PART, MOST_MAKING_STEPS = 1 / 3, 500
"""What making an environment costs, as a part of an episode: large simulators have long ones."""

FEWEST_MAKING_STEPS, TABLE_ENTRIES_A_STEP = 10, 8
"""It costs at least the first. One with numbered states, like Taxi, also fills a table of them."""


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
        builds_table = not isinstance(task, VectorTask) or task.holds_singles
        entries = (task.space or {}).get("n", 0) * task.actions * builds_table
        self._making = FEWEST_MAKING_STEPS + entries / TABLE_ENTRIES_A_STEP
        self.at_once = task.num_envs if isinstance(task, VectorTask) and not task.resizable else 1
        """This many episodes cost no more than one."""

    def cost(self, count: int, lengths: Lengths) -> float:
        """The steps that `count` episodes are charged."""
        task, making = self._task, max(MAKING_PART * lengths.mean, self._making)
        making = min(making, MOST_MAKING_STEPS)
        batches = -(-count // task.eval_batch)
        if not isinstance(task, VectorTask):
            return count * (lengths.mean + making) + batches * POLICY_STEPS * lengths.longest
        # All step until the last has ended, and a small batch may be no faster than training's.
        lanes = max(count, batches * (self.at_once if self.at_once > 1 else 0))
        lanes = max(lanes, batches * self._config.num_envs // 2)
        return lanes * (lengths.longest + making) + batches * POLICY_STEPS * lengths.longest

    def affordable(self, steps: float, lengths: Lengths, wanted: int) -> int:
        """The most episodes, up to `wanted`, that cost no more than `steps`."""
        return bisect.bisect(range(1, wanted + 1), steps, key=lambda n: self.cost(n, lengths))

    def fewest(self, wanted: int) -> int:
        """The least that an evaluation of `wanted` episodes is cut to."""
        return min(wanted, max(FEWEST_EPISODES, self.at_once))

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
        count = self.affordable(steps, self.expected(env_steps, episodes), wanted)
        if count < self.fewest(wanted):
            return 0
        if not self._evaluations:  # a first greedy policy often goes round in circles
            steps = self.left(self._config.schedule_steps or self._config.total_steps)
            worst = Lengths(self._limit, self._limit)
            count = min(count, self.affordable(PROGRESS_PART * steps, worst, wanted))
        return max(count, self.fewest(wanted))

    def record(self, played: Episodes) -> dict[str, float]:
        """What to note beside the score of an evaluation."""
        count, lengths = len(played.returns), Lengths.of(played)
        return {
            "episodes": count,
            "mean_length": lengths.mean,
            "max_length": lengths.longest,
            "cost_steps": round(self.cost(count, lengths)),
        }
