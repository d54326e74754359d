"""Plays many episodes of a Gymnasium class as machine code, where that has the same mean return."""

from collections.abc import Callable
from typing import Any

from fastdqn.envs.compiled.compiler.link import NotCompilable
from fastdqn.envs.compiled.task import CompiledTask, refusal
from fastdqn.envs.python.task import PythonTask
from fastdqn.envs.task import Task
from fastdqn.envs.user.user_errors import reported
from fastdqn.errors import ConfigError, TrainingError
from fastdqn.evaluation import episodes
from fastdqn.evaluation.episodes import Episodes

BATCH_BYTES, SMALLEST_BATCH = 2**23, 64
"""The objects and observations of a batch take about that much, so that they stay in the cache."""


class CompiledEpisodes:
    """Compiles `original`, and plays in it. If it cannot, it says why or, if `required`, raises."""

    def __init__(self, original: PythonTask, required: bool, say: Callable[[str], None]) -> None:
        self._required, self._say = required, say
        self._task: CompiledTask | None = None
        try:
            with reported(f"cannot make {original.name}"):
                self._task = self._compiled(original)
        except ConfigError as error:
            self._give_up(error)

    def _compiled(self, original: PythonTask) -> CompiledTask:
        try:
            task = CompiledTask(original)
        except NotCompilable as error:
            raise ConfigError(refusal(original, error)) from error
        size = task.build.executable.images[0].words().nbytes + 4 * task.observations
        task.eval_batch = min(task.eval_batch, max(SMALLEST_BATCH, BATCH_BYTES // size))
        return task

    def _give_up(self, error: Exception) -> None:
        if self._required:
            raise error
        self._task = None
        self._say(f"Python steps it, which is far slower, since {str(error).splitlines()[0]}")

    def play(self, policy: Any, how: Callable[[Task], Episodes]) -> Episodes | None:
        """`how(task)`, once an episode of `policy` has matched Python's; None if Python must."""
        if not (task := self._task):
            return None
        try:
            with task.audited(None) as audited:
                assert audited
                episodes.play_stepwise(policy, audited, 1, 0, lambda _: None)
            if task.starts_afresh():
                played = how(task)
                task.original.has_success |= task.has_success
                return played
            self._give_up(
                ConfigError(
                    f"an episode of {task.name} may depend on which object plays it or on those "
                    "before it, and compiled episodes would all be played by copies of a few"
                )
            )
        except TrainingError as error:
            self._give_up(error)
        return None
