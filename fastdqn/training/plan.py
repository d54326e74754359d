"""What a resolved config comes to: everything about a run that its seed does not change."""

import dataclasses
import functools
from typing import Any

import numpy as np

from fastdqn.algorithms import choice
from fastdqn.algorithms.acting import Acting
from fastdqn.algorithms.learner import Learner
from fastdqn.algorithms.stepping import Stepper
from fastdqn.algorithms.switches import Switches
from fastdqn.algorithms.user_rules import rules
from fastdqn.config.settings import ResolvedConfig
from fastdqn.envs.shaping import make_shaping
from fastdqn.envs.task import Task
from fastdqn.kernels.layers import Convolution, Dense
from fastdqn.kernels.program import Program
from fastdqn.networks.architecture import Architecture
from fastdqn.networks.scaling import Scales
from fastdqn.policy.info import PolicyInfo
from fastdqn.policy.policy import Policy
from fastdqn.training import held_out
from fastdqn.training.starting_point import StartingPoint, unit_scales
from fastdqn.training.timetable import Timetable


class Plan:
    """The run's network, sizes, timetable, program and starting point.

    `eval_task` plays its evaluations. Unless it is given, it is made from the config.
    """

    def __init__(self, config: ResolvedConfig, task: Task, eval_task: Task | None = None) -> None:
        task.reserve(config.num_envs, config.workers)
        self.eval_task = eval_task or held_out.task_for(config, task)
        self.shaping = (
            make_shaping(config.shaping, config.shaping_params or ()) if config.shaping else None
        )
        config, self.rules = rules.load(config, task)
        self.architecture = made = Architecture(config, task)
        self.config = c = dataclasses.replace(
            config, shaping=self.shaping and self.shaping.name, network=made.user and made.user.name
        )
        self.task, self.grid, self.network = task, made.grid, made.network
        self.sizes = choice.sizes_of(c, task.actions)
        self.timetable = Timetable(c, self.sizes.window)
        seconds = self.timetable.updates_per_step * self._update_seconds()
        task.expect_training(c.total_steps, seconds)

    def _update_seconds(self) -> float:
        """A rough guess for one CPU core. It only decides how work is shared among processes."""
        layers = [layer for layer in self.network.layers if type(layer) in (Dense, Convolution)]
        products = self.sizes.batch_size * sum(layer.inputs * layer.units for layer in layers)
        usual = 5e-6 + 4e-11 * products + 4e-10 * self.network.size
        return usual + 1e-3 * (self.config.backend == "torch")

    @property
    def device(self) -> str:
        """The config's, but "auto" follows a simulator whose tensors are not on the CPU."""
        follows = self.config.device == "auto" and self.config.backend != "numba"
        return self.task.device if follows and self.task.device != "cpu" else self.config.device

    @property
    def backend_needs(self) -> dict[str, Any]:
        """The keywords by which `backends.choice.candidates` tells what can run it."""
        convolves = self.network.picture or (self.network.module and self.task.looks_like_picture)
        network = {"table": self.network.is_table, "convolutions": bool(convolves)}
        return network | {"cpu_only": self.task.cpu_only, "unfused": self.architecture.unfused}

    @functools.cached_property
    def algorithm(self) -> Learner:
        """Its buffers and its program. The first use traces the rules."""
        acting = Acting(Stepper(self.task, self.grid, self.config.history), self.shaping)
        return choice.describe(self.network, acting, Switches.of(self.config), self.rules)

    @property
    def program(self) -> Program:
        """What a backend runs."""
        program = self.algorithm.program
        return program if self.config.precision == "float32" else program.rounding

    @functools.cached_property
    def start(self) -> StartingPoint:
        """The scales, and any policy to fine-tune. The first use steps the environment."""
        made = self.network, self.blank_policy(), self.architecture.input_scale
        return StartingPoint.of(self.config, self.task, self.shaping, *made)

    def blank_policy(self) -> Policy:
        """A policy of this shape with all weights zero."""
        return self.policy(np.zeros(self.network.size, np.float32), unit_scales(self.task), 0)

    def policy(self, weights: np.ndarray, scales: Scales, env_steps: int) -> Policy:
        """The policy with these flat weights."""
        c, task = self.config, self.task
        info = PolicyInfo(
            env=c.env,
            env_params=c.env_params,
            env_defaults=c.env_defaults,
            max_steps=c.max_steps,
            env_steps=env_steps,
            actions=task.actions,
            first_action=task.first_action,
            action_space=task.action_space,
            masked=task.masked,
            mask_start=task.mask_start,
            space=task.space,
            grid=self.grid,
            **self.architecture.described,
            network=c.network,
            observation_names=list(map(str, task.observation_names)),
            action_names=list(map(str, task.action_names)),
            history=c.history,
            atoms=c.quantiles or 1,
            dueling=c.dueling,
            reward_scale=scales.reward_scale,
            advantage=c.advantage,
            temperature=c.temperature if c.munchausen else 0.0,
        )
        return Policy(self.network.unflatten(weights), scales.center, scales.scale, info)
