"""Many environments behind Gymnasium's `VectorEnv` interface."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from fastdqn.backends.choice import candidates
from fastdqn.config.settings import Config
from fastdqn.envs.task import MOST_STEPS, Task
from fastdqn.envs.traced.simulator import CompiledSimulator, TensorSimulator
from fastdqn.errors import ConfigError, unknown
from fastdqn.gym import common
from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.kernels.torch_defaults import pinned
from fastdqn.kernels.tracing.layout import Fields

_MODES = {mode.value: mode for mode in (AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP)}


def _check_form(task: Task, count: int, actions: Any, whole: bool) -> None:
    if actions.shape != (count,):
        raise ConfigError(f"step needs {count} actions in a row, not shape {tuple(actions.shape)}")
    if not whole:
        raise common.bad_action(task, actions.dtype)


class _Arrays:
    """Compiled steps on the CPU. What they report is copied out, as arrays or as tensors."""

    def __init__(self, task: Task, count: int, mode: AutoresetMode, tensors: bool) -> None:
        self.simulator = CompiledSimulator(task, count, 0, mode)
        self._task, self._count, self._tensors = task, count, tensors

    def start(self, seed: int) -> Fields:
        self.simulator.seed = seed
        self.simulator.reset()
        return self.simulator.report

    def advance(self, actions: Any) -> Fields:
        actions, simulator = np.asarray(actions), self.simulator
        _check_form(self._task, self._count, actions, actions.dtype.kind in "iub")
        simulator.actions[:] = actions
        worst = simulator.actions.view(np.uint64).argmax()  # a negative one is huge when unsigned
        if not 0 <= simulator.actions[worst] < self._task.actions:
            raise common.bad_action(self._task, actions[worst].item())
        simulator.advance()
        return simulator.report

    def values(self, rows: np.ndarray) -> Any:
        return torch.from_numpy(rows.copy().T) if self._tensors else rows.copy().T

    def flags(self, row: np.ndarray) -> Any:
        return torch.from_numpy(row > 0) if self._tensors else row > 0


class _Tensors:
    """Steps on a GPU, with the methods of `_Arrays`."""

    @pinned()
    def __init__(self, task: Task, count: int, mode: AutoresetMode, device: "torch.device") -> None:
        self.simulator = TensorSimulator(task, count, mode, device)
        self._task, self._count, self._device = task, count, device

    @pinned()
    def start(self, seed: int) -> Fields:
        return self.simulator.start(seed)

    @pinned()
    def advance(self, actions: Any) -> Fields:
        actions = torch.as_tensor(actions, device=self._device)
        _check_form(self._task, self._count, actions, not actions.is_floating_point())
        actions = actions.long()
        wrong = (actions < 0) | (actions >= self._task.actions)
        if wrong.any():
            raise common.bad_action(self._task, actions[wrong][0].item())
        return self.simulator.advance(actions)

    def values(self, rows: Tensor) -> Any:
        return rows.t()

    def flags(self, row: Tensor) -> Any:
        return row > 0


class VectorEnv(gymnasium.vector.VectorEnv):
    """Takes and returns numpy arrays or, if it is given a `device`, torch tensors there."""

    def __init__(
        self,
        env: Any,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        device: "str | torch.device | None" = None,
        render_mode: str | None = None,
        **parameters: Any,
    ) -> None:
        name = str(getattr(autoreset_mode, "value", autoreset_mode))
        if name not in _MODES:
            raise unknown("autoreset mode", name, _MODES)
        mode, self._same_step = _MODES[name], _MODES[name] == AutoresetMode.SAME_STEP
        self.metadata = common.METADATA | {"autoreset_mode": mode}
        self.render_mode = common.checked_render_mode(render_mode)
        self.num_envs = count = Config(num_envs=num_envs).num_envs or 1
        max_steps = MOST_STEPS if max_episode_steps == -1 else max_episode_steps
        self.task = task = common.traced_task(env, parameters, max_steps)
        self.single_observation_space, self.single_action_space = common.spaces_of(task)
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)

        place = None if device is None else candidates("torch", str(device), 1)[0].device
        self.device = place.in_torch if place else None
        self._steps: _Arrays | _Tensors
        if self.device is None or self.device.type == "cpu":
            self._steps = _Arrays(task, count, mode, tensors=self.device is not None)
        else:
            self._steps = _Tensors(task, count, mode, self.device)
        self._report: Fields | None = None
        if task.masked:  # libraries take the method's presence to mean that there are masks
            self.action_masks = self._action_masks

    def _action_masks(self) -> Any:
        """Whether each action is legal now, as `[num_envs, actions]`."""
        if self._report is None:
            raise common.not_reset()
        return self._steps.flags(self._report.mask).T

    def _mask_info(self, rows: Any, where: Any = None) -> dict[str, Any]:
        """The `info` for a mask of `[actions, num_envs]`. Gymnasium samples by int8 masks."""
        mask = self._steps.flags(rows).T
        if where is None:
            where = mask[:, 0] | True
        int8 = torch.int8 if isinstance(mask, Tensor) else np.int8
        return {"action_mask": mask.view(int8), "_action_mask": where}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._report = report = self._steps.start(common.draw_seed(self.np_random, options))
        info = self._mask_info(report.mask) if self.task.masked else {}
        return self._steps.values(report.autoreset_obs), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self._report is None:
            raise common.not_reset()
        steps, masked = self._steps, self.task.masked
        self._report = report = steps.advance(actions)
        info = self._mask_info(report.mask) if masked else {}
        terminated, truncated = steps.flags(report.terminated), steps.flags(report.truncated)
        if self._same_step and (ended := terminated | truncated).any():
            final = self._mask_info(report.next_mask, terminated | truncated) if masked else {}
            info |= {"final_obs": steps.values(report.next_obs), "_final_obs": ended}
            info |= {"final_info": final, "_final_info": terminated | truncated}
        return (
            steps.values(report.autoreset_obs),
            steps.values(report.reward),
            terminated,
            truncated,
            info,
        )

    def render(self) -> Any:
        if self._report is None:
            raise common.not_reset()
        return common.frames(self.task, self._steps.simulator.state) if self.render_mode else None
