"""One environment behind Gymnasium's `Env` interface."""

import operator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from fastdqn.envs.traced.simulator import CompiledSimulator
from fastdqn.gym import common


class SingleEnv(gymnasium.Env[np.ndarray, Any]):
    """The time limit is left to the wrapper that `gymnasium.make` adds, as Gymnasium's own do."""

    metadata = common.METADATA

    def __init__(self, env: Any, render_mode: str | None = None, **parameters: Any) -> None:
        self.task = common.traced_task(env, parameters, None)
        self.render_mode = common.checked_render_mode(render_mode)
        self.observation_space, self.action_space = common.spaces_of(self.task)
        self._simulator = CompiledSimulator(self.task, 1, 0, AutoresetMode.DISABLED)
        self._started = False

    @property
    def state(self) -> np.ndarray:
        """A writable view of the state, with any parameters that were drawn after it."""
        return self._simulator.state[:, 0]

    @state.setter
    def state(self, values: Any) -> None:
        self.state[:] = values

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._simulator.seed, self._started = common.draw_seed(self.np_random, options), True
        return self._simulator.reset()[0], {}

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
            {},
        )

    def render(self) -> Any:
        if not self._started:
            raise common.not_reset()
        return common.frames(self.task, self._simulator.state)[0] if self.render_mode else None
