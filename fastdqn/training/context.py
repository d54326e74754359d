"""What the seeds of one `SeedBatch` share."""

import dataclasses
from collections.abc import Callable

import numpy as np

from fastdqn.backends.choice import BackendChoice
from fastdqn.envs.task import Task
from fastdqn.terminal.console import Console
from fastdqn.terminal.interrupts import Interrupts
from fastdqn.training.callbacks import Evaluation
from fastdqn.training.plan import Plan
from fastdqn.training.stopwatch import Stopwatch


@dataclasses.dataclass(frozen=True)
class RunContext:
    """What seeds that train together share. `stopwatch` measures their training time."""

    plan: Plan
    choice: BackendChoice
    console: Console
    interrupts: Interrupts
    on_evaluation: Callable[[Evaluation], object] | None
    simulator_state: Callable[[], dict[str, np.ndarray]]  # empty if there is none to save
    stopwatch: Stopwatch = dataclasses.field(default_factory=Stopwatch)

    @property
    def tasks(self) -> list[Task]:
        """The task that trains and, if that is another, the one that evaluates."""
        return [*dict.fromkeys((self.plan.task, self.plan.eval_task))]
