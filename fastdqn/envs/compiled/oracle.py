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
    """The two differ, or one of them has raised. The message says where."""

    both_raised = False


class Twins:
    """One Python environment, which is in the state of image `number`, and one compiled lane."""

    def __init__(
        self, task: PythonTask, executable: Executable, env: gymnasium.Env[Any, Any], number: int
    ) -> None:
        self._task, self._executable, self._env = task, executable, env
        self.lanes, self._steps = Lanes(task, executable, 1, number), 0
        self.lanes.heaps.load(0, executable.images[number].words())
        self._places = feeding.random_places(executable.module.world.places.values(), env)
        self._write, self._actions = spaces.writer(task.description), JointActions(env.action_space)
        self._masks = task.factory.masks

    def _seen(self, result: Any, reads_mask: bool) -> tuple[np.ndarray, np.ndarray | None]:
        observation, info = result
        flat = np.zeros(self._task.observations, np.float32)
        self._write(observation, flat)
        if not self._masks:
            return flat, None
        mask = self._masks.reader(self._env)(observation, info) if reads_mask else None
        return flat, np.ones(self._task.actions, bool) if mask is None else self._masks.legal(
            mask
        ).copy()

    def _python_step(self, resets: bool) -> dict[str, Any]:
        """What the compiled lane should report, by the names that a message gives."""
        expected: dict[str, Any] = {}
        if not resets:
            action = self._actions.element(int(self.lanes.actions[0]))
            observation, reward, terminated, truncated, info = self._env.step(action)
            self._steps += 1
            truncated = bool(truncated) or self._steps == self._task.max_steps
            expected = {
                "reward": spaces.as_array(reward).item(),
                "terminated": bool(terminated),
                "truncated": truncated,
            }
            resets, seen = (
                bool(terminated or truncated),
                self._seen((observation, info), not terminated),
            )
            expected |= zip(
                ("last observation", "last mask") if resets else ("observation", "mask"),
                seen,
                strict=True,
            )
        if resets:
            interface.observation_of(result := self._env.reset())
            expected |= zip(("observation", "mask"), self._seen(result, True), strict=True)
        return expected

    def _reported(self) -> dict[str, Any]:
        lanes, reported = self.lanes, self.lanes.reported()
        found = {"reward": lanes.floats(driver.REWARD)[0]}
        found |= {name: bool(getattr(reported, name)[0]) for name in ("terminated", "truncated")}
        for row, names in enumerate((("observation", "mask"), ("last observation", "last mask"))):
            if not row or found["terminated"] or found["truncated"]:
                found |= zip(
                    names,
                    (part if part is None else part[0] for part in lanes.observed(row)),
                    strict=True,
                )
        return found

    def compare_state(self, with_shared: bool = False) -> None:
        """Raises a `Difference`. Rounding errors are not left to grow."""
        comparison, compiled = Comparison(), self.lanes.heaps.read(0, with_shared)
        layers: list[Any] = [compiled]
        while len(layers) < len(stack := wrapper_stack(self._env)):
            layers.append(
                layers[-1].fields.get("env") if isinstance(layers[-1], Attributes) else None
            )
        for python, layer in zip(stack, reversed(layers), strict=True):
            if layer is not None:
                comparison.values(
                    "self" if python is stack[0] else type(python).__name__, python, layer
                )
        if not comparison.is_exact:
            with contextlib.suppress(Misfit):
                self.lanes.heaps.load(
                    0, self._executable.writer.image(self._env, self._executable.kind).words()
                )

    def advance(self, _lanes: Any = None) -> None:
        """Take the lane's action in both. Raises a `Disagreement`."""
        lanes = self.lanes
        resets = lanes.table[0, driver.STATUS] == driver.NEEDS_RESET
        when = "in reset" if resets else f"at step {self._steps + 1} of an episode"
        stream.counter = lanes.table[0, driver.COUNTER].astype(np.uint64)
        try:
            with feeding.fed(self._places):
                expected = self._python_step(resets)
        except Exception as error:
            lanes.advance()
            both = bool((fault := lanes.fault()) and fault.is_pythons)
            found = Disagreement(
                f"{when}{'' if both else ', only Python raised'}: {describe(error)}"
            )
            found.both_raised = both
            raise found from error
        lanes.advance()
        if fault := lanes.fault():
            raise Disagreement(f"{when}, only the compiled code raised: {fault}")
        if restarted := resets or "last mask" in expected:
            self._steps = 0
        try:
            try:
                comparison, reported = Comparison(), self._reported()
                for name, value in expected.items():
                    comparison.values(f"the {name}", value, reported.get(name))
                if stream.counter != lanes.table[0, driver.COUNTER].astype(np.uint64):
                    raise Difference("the random stream", "at one place", "at another")
            except Difference:
                self.compare_state()  # a field says more
                raise
            if restarted or not self._steps % STATE_EVERY:
                self.compare_state()
        except Difference as difference:
            raise Disagreement(f"{when}, {difference}") from None
