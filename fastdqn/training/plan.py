"""What a complete config comes to: the program, its sizes, its timetable and its first state."""

import dataclasses
import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np
import torch

from fastdqn.algorithms import schedules, tracing
from fastdqn.algorithms.acting import Acting
from fastdqn.algorithms.optimizers import Optimizing
from fastdqn.algorithms.td import Learning
from fastdqn.config.settings import ResolvedConfig
from fastdqn.envs import short_name
from fastdqn.envs.shaping import make_shaping
from fastdqn.envs.task import Task
from fastdqn.errors import ConfigError
from fastdqn.kernels import count_of
from fastdqn.kernels.layers import Network
from fastdqn.kernels.program import Program
from fastdqn.kernels.state import Sizes, TrainState
from fastdqn.kernels.torch_defaults import pinned
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.networks import scaling
from fastdqn.policy.policy import Policy, PolicyInfo, load

MOST_CELLS = 2**24  # a cell's number is a float32


def _log(value: float) -> float:
    return math.log(max(value, 1e-30))


class Plan:
    """Everything about a run that its seed does not change."""

    def __init__(self, config: ResolvedConfig, task: Task) -> None:
        self.task = task
        if task.hosted:
            task.reserve(config.num_envs)
        shaping = (
            make_shaping(config.shaping, config.shaping_params or ()) if config.shaping else None
        )
        self.config: ResolvedConfig = dataclasses.replace(config, shaping=shaping and shaping.name)
        c: Any = self.config
        self.acting = Acting(task, self._grid(), c.sarsa, shaping)
        self.learning = Learning(
            task.actions,
            atoms=c.quantiles or 1,
            double=c.double,
            dueling=c.dueling,
            advantage=c.advantage > 0,
            munchausen=c.munchausen,
            sarsa=c.sarsa,
            prioritized=c.prioritized,
        )
        inner = (math.prod(self.acting.grid),) if c.tabular else (task.observations, *c.hidden)
        self.model = Network((*inner, self.learning.atoms * self.learning.outputs), c.tabular)
        rows = count_of(c.buffer_size, c.num_envs)
        self.sizes = Sizes(c.num_envs, c.batch_size, rows, window=c.n_step + c.sarsa)
        self.iterations = self.iteration_at(c.total_steps)
        self.first_update = max(self.iteration_at(c.learning_starts), self.sizes.window)
        """The count of finished iterations at which updates may begin."""
        self._rate = Fraction(c.updates_per_step).limit_denominator(10**7)
        self.settings_layout = schedules.settings_layout(task.observations)
        if not self.updates_by(self.iterations):
            needed = self.first_update - 1 + math.ceil(1 / c.updates_per_step)
            others = "" if c.resume else ", or lower --learning-starts, --num-envs or --n-step"
            raise ConfigError(
                f"no update would happen: the first is due at step {needed * c.num_envs:,}, but "
                f"--total-steps is {c.total_steps:,}; raise it{others}"
            )

    def _grid(self) -> tuple[int, ...]:
        c, task = self.config, self.task
        if not c.tabular:
            return ()
        if task.space and "n" in task.space:
            return (task.observations,)
        grid = c.bins * task.observations if len(c.bins) == 1 else c.bins
        if len(grid) != task.observations:
            raise ConfigError(f"--bins needs 1 or {task.observations} numbers for {task.name}")
        if math.prod(grid) > MOST_CELLS:
            raise ConfigError(f"--bins gives {math.prod(grid):,} cells; at most {MOST_CELLS:,} fit")
        return grid

    @functools.cached_property
    def program(self) -> Program:
        """The traced rules."""
        c = self.config
        optimizing = Optimizing(c.optimizer, c.max_grad_norm > 0, c.prioritized)
        return tracing.training(self.model, self.acting, self.learning, optimizing)

    def iteration_at(self, steps: int) -> int:
        """The iterations needed for `steps` environment steps."""
        return count_of(steps, self.config.num_envs)

    def updates_by(self, iteration: int) -> int:
        """The updates done once `iteration` iterations are complete."""
        return math.floor(max(0, iteration + 1 - self.first_update) * self._rate)

    def updates_in(self, start: int, stop: int) -> np.ndarray:
        """How many updates follow each of iterations `start` to `stop - 1`."""
        begun = start + 1 - self.first_update
        begun = begun % self._rate.denominator if begun > 0 else begun  # the pattern repeats
        elapsed = np.arange(begun, begun + stop - start + 1).clip(0)
        return np.diff(elapsed * self._rate.numerator // self._rate.denominator)

    @functools.cached_property
    def starting_policy(self) -> Policy | None:
        """The policy that `start_from` names, if it fits this model."""
        if not self.config.start_from:
            return None
        try:
            policy = load(self.config.start_from)
        except ConfigError as error:
            raise ConfigError(f"--start-from: {error}") from error
        if (found := policy.describe()) != (wanted := self.blank_policy().describe()):
            raise ConfigError(
                f"--start-from is {found} for {short_name(policy.info.env)}, but this run needs "
                f"{wanted}; that run's --config gives the settings that fit"
            )
        return policy

    def starting_policy_at_step_zero(self) -> Policy:
        """The starting policy as one of this run's, with its values read as they were learned."""
        assert self.starting_policy
        start, own = self.starting_policy, self.blank_policy().info
        learned = {n: getattr(start.info, n) for n in ("reward_scale", "advantage", "temperature")}
        return Policy(start.trained, start.center, start.scale, dataclasses.replace(own, **learned))

    @functools.cached_property
    def scales(self) -> scaling.Scales:
        """How observations and rewards are scaled."""
        c, task = self.config, self.task
        if policy := self.starting_policy:
            return scaling.Scales(policy.center, policy.scale, policy.info.reward_scale)
        if c.tabular:
            center, scale = scaling.for_grid(task, self.acting.grid)
        elif c.scale_observations:
            center, scale = scaling.for_observations(task)
        else:
            center, scale, _ = self._unit_scales
        reward_scale = c.reward_scale or scaling.for_rewards(task, self.acting.shaping, c.gamma)
        return scaling.Scales(center, scale, reward_scale)

    @pinned()
    def configure(self, state: TrainState, seed: int, scales: scaling.Scales) -> None:
        """Write one agent's settings, and the fixed part of its clock."""
        c, clock = self.config, schedules.COUNTERS.unpack(state.clock.tolist())
        vars(clock).update(
            self.sizes._asdict(),
            seed=seed,
            n_step=c.n_step,
            learning_starts=self.first_update,
            schedule_length=self.iteration_at(c.schedule_steps or c.total_steps),
            target_every=c.target_every,
            target_by_episodes=c.target_unit == "episodes",
            max_hold=c.max_hold,
        )
        settings = Fields(**{name: getattr(c, name) for name in schedules.COPIED_SETTINGS})
        vars(settings).update(
            scales._asdict(),
            huber_delta=c.huber_delta if c.loss == "huber" else math.inf,
            log_epsilon_decay=_log(c.epsilon_decay),
            log_beta1=_log(c.adam_beta1),
            log_square_decay=_log(c.square_decay),
        )
        state.clock.copy_(torch.tensor(schedules.COUNTERS.pack(clock)))
        state.settings.copy_(torch.tensor(np.array(self.settings_layout.pack(settings), float)))

    @property
    def _unit_scales(self) -> scaling.Scales:
        return scaling.Scales(np.zeros(self.task.observations), np.ones(self.task.observations), 1)

    def sketch(self, state: TrainState, seed: int) -> None:
        """Make one agent's zeroed state a valid one to compile and test with, at no cost."""
        self.configure(state, seed, self._unit_scales)
        flat, rng = np.zeros(self.model.size, np.float32), np.random.default_rng(seed)
        for layer in self.model.layers:
            weights, biases = layer.split(flat)
            if self.config.init == "glorot" and not self.model.table:
                limit = math.sqrt(6 / (layer.inputs + layer.outputs))
                weights[:] = rng.uniform(-limit, limit, weights.shape)
            elif not self.model.table:
                for values in (weights, biases):
                    values[:] = rng.uniform(-1, 1, values.shape) / math.sqrt(layer.inputs)
        state.parameters[:2] = torch.from_numpy(flat)
        state.tree[:1] = 1

    def initialize(self, state: TrainState, seed: int) -> None:
        """Make one agent's zeroed state that of a new run, but for starting its episodes."""
        self.sketch(state, seed)
        self.configure(state, seed, self.scales)
        if self.starting_policy:
            flat = self.model.flatten(self.starting_policy.trained)
            state.parameters[:2] = torch.from_numpy(flat)

    def blank_policy(self) -> Policy:
        """A policy of this shape with all weights zero."""
        return self.policy(np.zeros(self.model.size, np.float32), self._unit_scales, 0)

    def policy(self, weights: np.ndarray, scales: scaling.Scales, env_steps: int) -> Policy:
        """The policy with these flat weights."""
        c, task = self.config, self.task
        info = PolicyInfo(
            env=c.env,
            env_params=c.env_params,
            max_steps=c.max_steps,
            env_steps=env_steps,
            actions=task.actions,
            first_action=task.first_action,
            space=task.space,
            grid=self.acting.grid,
            atoms=self.learning.atoms,
            dueling=c.dueling,
            reward_scale=scales.reward_scale,
            env_defaults=c.env_defaults or (),
            advantage=c.advantage,
            temperature=c.temperature if c.munchausen else 0.0,
        )
        split = (layer.split(weights) for layer in self.model.layers)
        return Policy([(w.copy(), b.copy()) for w, b in split], scales.center, scales.scale, info)
