"""A Gymnasium environment as a task: Python steps it, and reports through the inbox."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from .. import spaces
from ..errors import ConfigError, TrainingError
from ..kernels.tracing.symbol import Value
from ..rules.layout import Fields, Layout
from ..rules.random import Random
from .task import Outcome, Simulator, Step, Task
from .user_errors import describe, reported

Factory = Callable[[], gymnasium.Env[Any, Any]]


class HostedTask(Task):
    """Its state is the flattened observation."""

    hosted = True

    def __init__(self, name: str, make: Factory, max_steps: int | None) -> None:
        self.name, self.make = name, make
        with reported(f"cannot make {name}"):
            env = make()
            if not isinstance(env, gymnasium.Env):
                raise ConfigError(
                    f"{name} gave a {type(env).__name__}, which is not one gymnasium.Env; "
                    "a simulator for the fast path is a subclass of fastdqn.Env"
                )
            actions, observations, spec = env.action_space, env.observation_space, env.spec
            env.close()
        if not isinstance(actions, gymnasium.spaces.Discrete):
            kind = "continuous" if isinstance(actions, gymnasium.spaces.Box) else "compound"
            raise ConfigError(f"{name} has {kind} actions, {actions}; DQN needs Discrete ones")
        self.actions, self.first_action = int(actions.n), int(actions.start)
        description = spaces.describe(observations)
        flat = gymnasium.spaces.flatten_space(observations)
        assert isinstance(flat, gymnasium.spaces.Box)
        self.space = None if len(description.get("shape", ())) == 1 else description
        self.bounds = np.stack([flat.low, flat.high], 1).astype(float)
        self.bounds[abs(self.bounds) > 1e30] *= np.inf
        self.observations = self.state_size = size = len(self.bounds)
        usual, threshold = (spec.max_episode_steps, spec.reward_threshold) if spec else (None, None)
        overridden = max_steps is not None and usual == max_steps  # `make` was told so
        if overridden and spec and spec.id in gymnasium.registry:
            usual = gymnasium.spec(spec.id).max_episode_steps
        self.set_limits(max_steps, usual, threshold)
        self.has_success = self.threshold is not None
        flags = ("reward", "terminated", "truncated", "success")
        self.inbox = Layout(*flags, observation=size, following=size)

    def reset(self, rng: Random, inbox: Fields) -> Sequence[Value]:
        return inbox.following

    def step(self, episode: Fields, action: Value, rng: Random, inbox: Fields) -> Outcome:
        flags = inbox.terminated > 0, inbox.truncated > 0, inbox.success > 0
        return Outcome(inbox.observation, inbox.reward, *flags)

    def simulator(self, count: int, seed: int) -> Simulator:
        return GymnasiumSimulator(self, count, seed)


class GymnasiumSimulator:
    """Steps single environments in turn, so no vector autoreset convention comes into it."""

    def __init__(self, task: HostedTask, count: int, seed: int) -> None:
        self._task, self._seed = task, seed
        with reported(f"cannot make {task.name}"):
            self.envs = [task.make() for _ in range(count)]
        if len({id(env.unwrapped) for env in self.envs}) < count:
            raise ConfigError(f"{task.name} must make a new environment each time it is called")
        self._space = self.envs[0].observation_space
        self._ages, self._scores = [0] * count, [0.0] * count

    def _flat(self, observation: Any) -> Any:
        if self._task.space is None:
            return observation
        return gymnasium.spaces.flatten(self._space, observation)

    def _failure(self, index: int, what: str) -> TrainingError:
        return TrainingError(f"{self._task.name} (environment {index}) {what}")

    def _check(self, what: str, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            index = int(np.argwhere(~np.isfinite(values))[0, 0])
            raise self._failure(index, f"returned a non-finite {what}: {values[index]}")

    def reset(self) -> np.ndarray:
        seeds = np.random.SeedSequence(self._seed).generate_state(len(self.envs), np.uint64)
        observations = np.empty((len(self.envs), self._task.observations), np.float32)
        for index, env in enumerate(self.envs):
            self._ages[index], self._scores[index] = 0, 0.0
            try:
                first = np.asarray(self._flat(env.reset(seed=int(seeds[index]))[0]), np.float32)
            except Exception as error:
                raise self._failure(index, f"failed in reset: {describe(error)}") from error
            if first.shape != observations[index].shape:
                sizes = f"shape {first.shape}, but its space has {self._task.observations} values"
                raise self._failure(index, f"returned an observation of {sizes}")
            observations[index] = first
        self._check("observation", observations)
        return observations

    def step(self, actions: np.ndarray) -> Step:
        """An environment whose action is negative rests, and reports zeros."""
        task, count = self._task, len(self.envs)
        own, following = np.zeros((2, count, task.observations), np.float32)
        rewards, flags = np.zeros(count, np.float32), np.zeros((3, count), bool)
        try:
            for index, action in enumerate(actions.tolist()):
                if action < 0:
                    continue
                env = self.envs[index]
                seen, reward, terminated, truncated, info = env.step(
                    int(action) + task.first_action
                )
                own[index] = following[index] = self._flat(seen)  # a copy: the array may be reused
                rewards[index] = reward
                self._ages[index] += 1
                self._scores[index] += float(reward)
                truncated = truncated or self._ages[index] == task.max_steps
                if terminated or truncated:
                    task.has_success |= "is_success" in info
                    success = info.get("is_success", task.meets_threshold(self._scores[index]))
                    flags[:, index] = terminated, truncated, success
                    following[index] = self._flat(env.reset()[0])
                    self._ages[index], self._scores[index] = 0, 0.0
        except Exception as error:
            raise self._failure(index, f"failed: {describe(error)}") from error
        for what, values in (("observation", own), ("observation", following), ("reward", rewards)):
            self._check(what, values)
        return Step(own, rewards, flags[0], flags[1], flags[2], following)

    def close(self) -> None:
        for env in self.envs:
            env.close()
