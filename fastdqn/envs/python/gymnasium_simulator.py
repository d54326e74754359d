"""Steps Gymnasium environments from Python."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from fastdqn.envs.python import generators, interface, reopening
from fastdqn.envs.python.factory import EnvFactory, close_all
from fastdqn.envs.task import BatchStep, Simulator
from fastdqn.envs.user.user_errors import describe, reported
from fastdqn.errors import ConfigError, TrainingError
from fastdqn.policy import spaces

_STRIDE = 1_327_217_885  # odd, so that 2^31 seeds in a row are all distinct


def nth_seed(seed: int, number: int) -> int:
    """The seed of environment `number`. It is below 2^31, which every library takes."""
    return (seed + number * _STRIDE) % 2**31


class GymnasiumSimulator(Simulator):
    """Steps single environments in turn, and resets each itself when its episode ends.

    They are made by the first `reset`. Generators that they share with the caller, such as
    `random`'s, are theirs from then until `close`, and each environment has its own stream: so an
    episode is the same whatever is played beside it. In training they have one stream together,
    which is cheaper, and only inside `running`.
    """

    def __init__(
        self, task: Any, factory: EnvFactory, space: dict[str, Any], count: int, seed: int
    ) -> None:
        self._task, self._factory, self._count, self._seed = task, factory, count, seed
        self._training = False
        self.envs: list[gymnasium.Env[Any, Any]] = []
        self._write = spaces.writer(space)
        self._elapsed_steps, self._returns = [0] * count, [0.0] * count
        self._shared = generators.PrivateStates(factory.shared_rngs, nth_seed(seed, 0))
        self._streams: list[generators.PrivateStates] = []
        self._until_closed = contextlib.ExitStack()

    def _action(self, number: int) -> Any:
        element = self._task.action_elements[int(number)]
        return element.copy() if element.ndim else int(element)

    def _legal(self, index: int, obs: Any, info: Any, ended: bool = False) -> Any:
        masks = self._factory.masks
        assert masks
        with contextlib.suppress(*[Exception] * ended):
            mask = masks.reader(self.envs[index])(obs, info)
            legal = np.True_ if mask is None else masks.legal(mask)
            if not legal.any() and not ended:
                raise ValueError("no action is legal, though the episode has not ended")
            return legal
        return True

    def use_for_training(self) -> None:
        self._training, self._factory.one_at_a_time = True, self._count == 1

    @contextlib.contextmanager
    def running(self) -> Iterator[bool]:
        with self._shared:
            yield False

    def _failure(self, index: int, what: str) -> TrainingError:
        return TrainingError(f"{self._task.name} (environment {index}) {what}")

    def _explained(self, index: int, error: Exception, doing: str) -> TrainingError:
        if isinstance(error, spaces.ObservationError):
            return self._failure(index, f"{doing}: its {error}")
        return self._failure(index, interface.diagnosis(error) or f"{doing}: {describe(error)}")

    def _check(self, what: str, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            index = int(np.argwhere(~np.isfinite(values))[0, 0])
            raise self._failure(index, f"returned a non-finite {what}: {values[index]}")

    def open(self) -> None:
        """Make the environments. Otherwise the first `reset` does."""
        task = self._task
        if not self._training:
            self._until_closed.enter_context(self._shared)
        for index in range(self._count):
            what = f"cannot make {task.name}"
            if index:
                what += f" {index + 1} times (if only one can be open at a time, use --num-envs 1)"
            with reported(what):
                generators.seed_all(self._factory.shared_rngs, nth_seed(self._seed, index), salt=2)
                self.envs.append(self._factory.make(training=self._training))

    def _first_reset(self, index: int) -> Any:
        return self._factory.seeded_reset(self.envs[index], nth_seed(self._seed, index))

    def _next_reset(self, index: int) -> Any:
        return self.envs[index].reset()

    def reset(self) -> np.ndarray:
        if not self.envs:
            self.open()
        if not self._training and (touched := generators.quick(self._factory.used_rngs)):
            seeds = (nth_seed(self._seed, index) for index in range(self._count))
            self._streams = [generators.PrivateStates(touched, seed) for seed in seeds]
        observations = np.zeros((self._count, self._task.observations), np.float32)
        if self._task.masked:
            self.mask = np.ones((self._count, self._task.actions), bool)
        for index in range(self._count):
            self._elapsed_steps[index], self._returns[index] = 0, 0.0
            try:
                with self._streams[index] if self._streams else contextlib.nullcontext():
                    result = self._first_reset(index)
                self._write(interface.observation_of(result), observations[index])
                if self.mask is not None:
                    self.mask[index] = self._legal(index, *result)
            except Exception as error:
                raise self._explained(index, error, "failed in reset") from error
        self._check("observation", observations)
        return observations

    def step(self, actions: np.ndarray) -> BatchStep:
        """An environment whose action is negative rests, and reports zeros. Rewards are float64."""
        task, write, streams = self._task, self._write, self._streams
        next_obs = np.zeros((self._count, task.observations), np.float32)
        rewards, flags = np.zeros(self._count), np.zeros((3, self._count), bool)
        starts, returns = {}, np.zeros(self._count)
        next_mask = None
        if self.mask is not None:
            next_mask, self.mask = self.mask.copy(), self.mask.copy()
        try:
            for index, action in enumerate(actions.tolist()):
                if action < 0:
                    continue
                if streams:
                    streams[index].swap()
                obs, reward, terminated, truncated, info = self.envs[index].step(
                    self._action(action)
                )
                write(obs, next_obs[index])  # a copy: the array may be reused
                if not isinstance(reward, float | int):
                    reward = _number(reward)
                rewards[index] = reward
                self._elapsed_steps[index] += 1
                self._returns[index] += reward
                returns[index] = self._returns[index]
                truncated = truncated or self._elapsed_steps[index] == task.max_steps
                if next_mask is not None:
                    legal = self._legal(index, obs, info, bool(terminated or truncated))
                    self.mask[index] = next_mask[index] = legal
                if terminated or truncated:
                    flags[:, index] = (
                        bool(terminated),
                        bool(truncated),
                        self._succeeded(index, info),
                    )
                    starts[index] = first = np.zeros(task.observations, np.float32)
                    write((result := self._next_reset(index))[0], first)
                    if self.mask is not None:
                        self.mask[index] = self._legal(index, *result)
                    self._elapsed_steps[index], self._returns[index] = 0, 0.0
                if streams:
                    streams[index].swap()
        except Exception as error:
            raise self._explained(index, error, "failed") from error
        autoreset_obs = next_obs.copy()
        for index, first in starts.items():
            autoreset_obs[index] = first
        self._check("observation", next_obs)
        self._check("reward", rewards)
        if starts:
            self._check("observation", autoreset_obs)
        return BatchStep(
            next_obs, rewards, flags[0], flags[1], flags[2], autoreset_obs, returns, next_mask
        )

    def render(self, envs: range) -> list[Any]:
        with reported(f"cannot film {self._task.name}"):
            return [self.envs[index].render() for index in envs]

    def _succeeded(self, index: int, info: Any) -> bool:
        if isinstance(info, Mapping) and "is_success" in info:
            self._task.has_success = True
            return bool(info["is_success"])
        return bool(self._task.meets_threshold(self._returns[index]))

    def close(self) -> None:
        envs, self.envs = self.envs, []
        private = self._shared if self._training else self._until_closed
        with private, reported(f"cannot close {self._task.name}"):
            close_all(envs)


def _number(reward: Any) -> float:
    if isinstance(reward, np.generic):
        return float(reward)
    if reward is None or (array := spaces.as_array(reward)).size != 1:
        raise ValueError(f"a reward must be one number, not {reward!r:.200}")
    return float(array.item())


class SoleSimulator(GymnasiumSimulator):
    """One environment. In training it is closed whenever its factory makes another.

    A new copy then takes over: it replays the episode so far, for the sake of state that lives
    outside Python, and gets the old copy's attributes. For that, every episode has a seed.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._episodes, self._observation = 0, np.zeros(0)
        self._actions: list[int] = []
        self._saved: reopening.SavedAttributes | None = None

    def open(self) -> None:
        super().open()
        if self._training:
            self._initial = reopening.initial_data(self.envs[0])
            self._factory.before_make.append(self.suspend)

    def _begin(self) -> Any:
        """Reset to the start of the current episode, which is the same at every call."""
        seed = nth_seed(self._seed, self._episodes)
        generators.seed_all(self._factory.used_rngs, seed)
        return self._factory.seeded_reset(self.envs[0], seed)

    def _first_reset(self, index: int) -> Any:
        return self._next_reset(index) if self._training else super()._first_reset(index)

    def _next_reset(self, index: int) -> Any:
        if not self._training:
            return super()._next_reset(index)
        self._episodes, self._actions = self._episodes + 1, []
        return self._begin()

    def reset(self) -> np.ndarray:
        self._observation = super().reset()
        return self._observation

    def step(self, actions: np.ndarray) -> BatchStep:
        self._actions.append(int(actions[0]))
        self._observation = (step := super().step(actions)).autoreset_obs
        return step

    def suspend(self) -> None:
        """Close the environment until the next `running`."""
        self._saved = reopening.SavedAttributes(self.envs[0], self._initial)
        self.close()

    def _resume(self, saved: reopening.SavedAttributes) -> bool:
        """Open a new copy, and return whether it stands where the old one did."""
        with generators.PrivateStates(self._factory.shared_rngs, 0):
            try:
                self.open()
            except ConfigError as error:  # there is a run to save
                raise TrainingError(str(error)) from error
            row, ended = np.zeros_like(self._observation), False
            try:
                obs, info = self._begin()
                for action in self._actions:
                    if ended := self._task.masked and not self._legal(0, obs, info)[action]:
                        break
                    obs, _, terminated, truncated, info = self.envs[0].step(self._action(action))
                    if ended := terminated or truncated:
                        break
                self._write(obs, row[0])
            except Exception as error:
                raise self._explained(0, error, "failed") from error
        saved.restore(self.envs[0])
        return saved.complete or (not ended and np.array_equal(row, self._observation))

    @contextlib.contextmanager
    def running(self) -> Iterator[bool]:
        saved, self._saved = self._saved, None
        lost = saved is not None and not self._resume(saved)
        with self._shared:
            yield lost

    def close(self) -> None:
        if self.suspend in self._factory.before_make:
            self._factory.before_make.remove(self.suspend)
        super().close()
