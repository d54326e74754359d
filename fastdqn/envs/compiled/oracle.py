"""Steps the original class beside its compiled form, with the same actions and random numbers."""

import contextlib
from typing import Any

import gymnasium
import numpy as np

from fastdqn.envs.compiled import driver, feeding
from fastdqn.envs.compiled.comparison import Comparison, Difference
from fastdqn.envs.compiled.compiler.images import Attributes, Misfit
from fastdqn.envs.compiled.executable import Executable
from fastdqn.envs.compiled.lanes import Lanes
from fastdqn.envs.compiled.library.randomness import stream
from fastdqn.envs.python import interface
from fastdqn.envs.python.attributes import wrapper_stack
from fastdqn.envs.python.masks import JointActions
from fastdqn.envs.python.task import PythonTask
from fastdqn.envs.user.user_errors import describe
from fastdqn.policy import spaces

STATE_EVERY = 4
"""Steps between two comparisons of all fields. What a step returns is compared each time."""


class Disagreement(Exception):
    """The two differ, or one of them has raised, or `both_raised`. The message says where."""

    def __init__(self, message: str, both_raised: bool = False) -> None:
        super().__init__(message)
        self.both_raised = both_raised


Outcome = dict[str, Any]
"""What a step or a reset gave, by the names that a message uses."""


class Twins:
    """One Python environment, which is in the state of image `number`, and one compiled lane."""

    def __init__(
        self, task: PythonTask, executable: Executable, env: gymnasium.Env[Any, Any], number: int
    ) -> None:
        self._task, self._executable, self._env = task, executable, env
        self.lanes, self._steps = Lanes(task, executable, 1, number), 0
        self.lanes.heaps.load(0, executable.images[number].words())
        found = executable.module.world.places.values()
        self._places = feeding.random_places(found, env, task.factory.shared_state)
        self._write, self._actions = spaces.writer(task.description), JointActions(env.action_space)

    def _seen(self, which: str, observation: Any, info: Any, reads_mask: bool = True) -> Outcome:
        self._write(observation, flat := np.zeros(self._task.observations, np.float32))
        legal = None
        if masks := self._task.factory.masks:
            mask = masks.reader(self._env)(observation, info) if reads_mask else None
            legal = np.ones(self._task.actions, bool) if mask is None else masks.legal(mask).copy()
        return {f"{which} observation": flat, f"{which} mask": legal}

    def _python_reset(self) -> Outcome:
        result, self._steps = self._env.reset(), 0
        return self._seen("the", interface.observation_of(result), result[1])

    def _python_step(self) -> Outcome:
        action = self._actions.element(int(self.lanes.actions[0]))
        observation, reward, terminated, truncated, info = self._env.step(action)
        self._steps += 1
        truncated = truncated or self._steps == self._task.max_steps
        found = {"terminated": bool(terminated), "truncated": bool(truncated)}
        outcome: Outcome = {"the reward": spaces.as_array(reward).item(), **found}
        if not (terminated or truncated):
            return outcome | self._seen("the", observation, info)
        outcome |= self._seen("the last", observation, info, reads_mask=not terminated)
        return outcome | self._python_reset()

    def _compiled_outcome(self) -> Outcome:
        lanes, reported = self.lanes, self.lanes.reported()
        ends = {name: bool(getattr(reported, name)[0]) for name in ("terminated", "truncated")}
        outcome: Outcome = {"the reward": lanes.floats(driver.REWARD).item(), **ends}
        for row, which in enumerate(("the", "the last")[: 1 + any(ends.values())]):
            flat, masks = lanes.observed(row)
            outcome[f"{which} observation"] = flat[0]
            outcome[f"{which} mask"] = None if masks is None else masks[0]
        return outcome

    def compare_state(self, with_shared: bool = False) -> None:
        """Raises a `Difference`. Rounding errors are not left to grow."""
        comparison, stack = Comparison(), wrapper_stack(self._env)
        layers = [self.lanes.heaps.read(0, with_shared)]
        while len(layers) < len(stack) and isinstance(layers[0].fields.get("env"), Attributes):
            layers.insert(0, layers[0].fields["env"])
        for python, compiled in zip(stack[-len(layers) :], layers, strict=True):
            name = "self" if python is stack[0] else type(python).__name__
            comparison.values(name, python, compiled)
        if not comparison.is_exact:
            with contextlib.suppress(Misfit):
                image = self._executable.writer.image(self._env, self._executable.kind)
                self.lanes.heaps.load(0, image.words())

    def _compare(self, expected: Outcome) -> None:
        comparison, outcome = Comparison(), self._compiled_outcome()
        try:
            for name, value in expected.items():
                comparison.values(name, value, outcome.get(name))
            if stream.counter != self._counter():
                raise Difference("the random stream", "at one place", "at another")
        except Difference:
            with contextlib.suppress(RecursionError):
                self.compare_state()  # a field says more
            raise
        if not self._steps % STATE_EVERY:
            with contextlib.suppress(RecursionError):  # a long chain of objects
                self.compare_state()

    def _counter(self) -> np.uint64:
        return self.lanes.table[0, driver.COUNTER].astype(np.uint64)

    def advance(self, _lanes: Any = None) -> None:
        """Take the lane's action in both, or reset both. Raises a `Disagreement`."""
        resets = self.lanes.table[0, driver.STATUS] == driver.NEEDS_RESET
        when = "in reset" if resets else f"at step {self._steps + 1} of an episode"
        stream.counter = self._counter()
        self.lanes.advance()
        fault = self.lanes.fault()
        try:
            with feeding.fed(self._places):
                expected = self._python_reset() if resets else self._python_step()
        except Exception as error:
            who = "" if fault else ", only Python raised"
            raise Disagreement(f"{when}{who}: {describe(error)}", bool(fault)) from error
        if fault:
            who = "" if (invalid := _is_invalid(expected)) else ", only the compiled code raised"
            raise Disagreement(f"{when}{who}: {fault}", invalid)
        try:
            self._compare(expected)
        except Difference as difference:
            raise Disagreement(f"{when}, {difference}") from None


def _is_invalid(outcome: Outcome) -> bool:
    """Whether Python gave something that no simulator takes: NaN, or an empty mask."""
    finite = all(np.isfinite(value).all() for value in outcome.values() if value is not None)
    return not finite or (outcome["the mask"] is not None and not outcome["the mask"].any())
