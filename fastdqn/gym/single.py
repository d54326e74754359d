"""One environment behind Gymnasium's `Env` interface."""

import operator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from fastdqn.envs.traced.simulator import CompiledSimulator, legal_in
from fastdqn.envs.traced.task import TracedTask
from fastdqn.gym import common


class SingleEnv(gymnasium.Env[np.ndarray, Any]):
    """The time limit is left to the wrapper that `gymnasium.make` adds, as Gymnasium's own do."""

    metadata = common.METADATA

    def __init__(self, env: Any, render_mode: str | None = None, **parameters: Any) -> None:
        self.task = common.traced_task(env, parameters, None)
        self.render_mode = common.checked_render_mode(render_mode)
        self.observation_space, self.action_space = common.spaces_of(self.task)
        self._simulator = CompiledSimulator(self.task, 1, 0, AutoresetMode.DISABLED)
        self._started = self._state_lent = False
        if self.task.masked:  # libraries take the method's presence to mean that there are masks
            self.action_masks = self._action_masks

    def _action_masks(self) -> np.ndarray:
        """Whether each action is legal now."""
        if not self._started:
            raise common.not_reset()
        if self._state_lent:  # it may have been written to
            return legal_in(self.task, self._simulator.state)[0]
        return self._simulator.report.mask[:, 0] > 0

    def _info(self) -> dict[str, Any]:
        self._state_lent = False
        return {"action_mask": self._action_masks().view(np.int8)} if self.task.masked else {}

    @property
    def state(self) -> np.ndarray:
        """A writable view of the state, flat and in float32, and then any drawn parameters."""
        self._state_lent = True
        return self._simulator.state[: self.task.state_size - self.task.residuals, 0]

    @state.setter
    def state(self, values: Any) -> None:
        self.state[:] = values
        if isinstance(task := self.task, TracedTask) and task.residuals:
            exact = np.broadcast_to(np.array(values, object), self.state.shape)
            self._simulator.state[-task.residuals :, 0] = task.format.residuals_of([*exact])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._simulator.seed, self._started = common.draw_seed(self.np_random, options), True
        return self._simulator.reset()[0], self._info()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._started:
            raise common.not_reset()
        try:
            number = operator.index(action)
        except TypeError:
            raise common.bad_action(self.task, action) from None
        if not 0 <= number < self.task.actions:
            raise common.bad_action(self.task, action)
        simulator = self._simulator
        simulator.actions[0] = number
        simulator.advance()
        report = simulator.report
        return (
            report.autoreset_obs.flatten(),
            report.reward.item(),
            report.terminated.item() > 0,
            False,
            self._info(),
        )

    def render(self) -> Any:
        if not self._started:
            raise common.not_reset()
        return common.frames(self.task, self._simulator.state)[0] if self.render_mode else None
