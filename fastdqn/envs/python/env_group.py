"""The loop that steps Gymnasium environments in turn, in this process or in a worker."""

import contextlib
import math
import mmap
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from fastdqn.envs.python import generators, interface
from fastdqn.envs.python.factory import EnvFactory
from fastdqn.envs.python.hosted_task import HostedTask
from fastdqn.envs.python.masks import TURN_OFF
from fastdqn.envs.task import BatchStep
from fastdqn.envs.user.user_errors import describe, reported
from fastdqn.errors import TrainingError
from fastdqn.policy import spaces
from fastdqn.policy.actions import MaskError

_STRIDE = 1_327_217_885  # odd, so that 2^31 seeds in a row are all distinct
_CACHE_LINE = 64


def nth_seed(seed: int, number: int) -> int:
    """The seed of environment `number`. It is below 2^31, which every library takes."""
    return (seed + number * _STRIDE) % 2**31


class StepBuffers:
    """The inputs and outputs of one step of `count` environments, laid out in `memory`."""

    def __init__(self, task: HostedTask, count: int, memory: mmap.mmap | None = None) -> None:
        self.size = 0

        def array(dtype: type, *shape: int) -> np.ndarray:
            made: np.ndarray = np.ndarray(shape, dtype, memory, self.size if memory else 0)
            self.size += made.nbytes + -made.nbytes % _CACHE_LINE
            return made

        self.actions = array(np.int64, count)
        self.next_obs, self.autoreset_obs = array(np.float32, 2, count, task.observations)
        self.reward, self.episode_return = array(np.float64, 2, count)
        self.flags = array(bool, 3, count)  # terminated, truncated, success
        self.next_mask, self.mask = array(bool, 2, count, task.actions * task.masked)
        self.reports_success = array(bool, 1)
        self.reports_success[0] = False
        self.step = BatchStep(
            self.next_obs,
            self.reward,
            self.flags[0],
            self.flags[1],
            self.flags[2],
            self.autoreset_obs,
            self.episode_return,
            self.next_mask if task.masked else None,
        )


class EnvGroup:
    """The environments `numbers` of a batch. Each is reset as soon as its episode ends.

    Each has its own stream of the generators that they share, such as `random`'s: so an episode is
    the same whatever is played beside it, and in whichever process. The caller's streams are put
    aside from `open` to `close`; in training, only inside `running`.
    """

    def __init__(
        self,
        task: HostedTask,
        factory: EnvFactory,
        buffers: StepBuffers,
        numbers: range,
        seed: int,
        training: bool,
    ) -> None:
        self._task, self._factory, self._buffers = task, factory, buffers
        self._numbers, self._seed, self._training = numbers, seed, training
        self.envs: list[gymnasium.Env[Any, Any]] = []
        self.at_work: Any = [0]
        """Its one entry is the environment that was last called."""
        self._private = generators.PrivateStates(factory.shared_rngs, nth_seed(seed, 0))
        self._until_closed = contextlib.ExitStack()
        self._rngs = generators.quick(factory.used_rngs)
        self._write = spaces.writer(task.description)
        self._has_one_hots = any(part.kind == "one_hot" for part in task.parts)
        self._has_numbers = any(part.kind != "one_hot" for part in task.parts)
        masks = factory.masks
        as_is = masks and masks.table is None and not task.action_space
        self._plain_mask = (task.actions,) if as_is else None  # the shape that needs no reading
        self._no_action = bytes(task.actions)

        own = slice(numbers.start, numbers.stop)
        self._actions, self._flags = buffers.actions[own], buffers.flags[:, own]
        self._next_obs, self._autoreset_obs = buffers.next_obs[own], buffers.autoreset_obs[own]
        self._next_mask, self._mask = buffers.next_mask[own], buffers.mask[own]
        self._rewards, self._returns_out = (
            buffers.reward[own].data,
            buffers.episode_return[own].data,
        )
        self._any_ended = True

    @contextlib.contextmanager
    def running(self) -> Iterator[bool]:
        """As `Simulator.running`."""
        with self._private:
            yield False

    def _failure(self, index: int, what: str) -> TrainingError:
        return TrainingError(f"{self._task.name} (environment {self._numbers[index]}) {what}")

    def _explained(self, index: int, error: Exception, doing: str) -> TrainingError:
        if isinstance(error, spaces.ObservationError):
            return self._failure(index, f"{doing}: its {error}")
        if isinstance(error, MaskError):
            return self._failure(index, f"{doing}: its action {error} ({TURN_OFF})")
        return self._failure(index, interface.diagnosis(error) or f"{doing}: {describe(error)}")

    def _check(self, what: str, values: np.ndarray) -> None:
        if b"\0" in np.isfinite(values).tobytes():  # quicker than `all`
            index = int(np.argwhere(~np.isfinite(values))[0, 0])
            raise self._failure(index, f"returned a non-finite {what}: {values[index]}")

    def open(self) -> None:
        """Make the environments."""
        factory = self._factory
        if not self._training:
            self._until_closed.enter_context(self._private)
        for number in self._numbers:
            self.at_work[0], what = number, f"cannot make {self._task.name}"
            if number:
                what += f" {number + 1} times (if only one can be open at a time, use --num-envs 1)"
            with reported(what):
                generators.seed_all(factory.shared_rngs, nth_seed(self._seed, number), salt=2)
                self.envs.append(factory.make(training=self._training))
        readers = [factory.masks and factory.masks.reader(env) for env in self.envs]
        places = range(len(self.envs)), self._numbers
        self._lanes = list(
            zip(*places, self.envs, self._next_obs, readers, self._next_mask, strict=True)
        )

    def _action(self, number: int) -> Any:
        task = self._task
        return (
            task.action_elements[number].copy() if task.action_space else number + task.first_action
        )

    def _first_reset(self, index: int) -> Any:
        return self._factory.seeded_reset(
            self.envs[index], nth_seed(self._seed, self._numbers[index])
        )

    def _next_reset(self, index: int) -> Any:
        return self.envs[index].reset()

    def _write_mask(self, mask: Any, row: np.ndarray) -> None:
        """Copy a mask from inside an episode into `row`."""
        if type(mask) is np.ndarray and mask.shape == self._plain_mask and mask.itemsize == 1:
            row[...] = mask
        elif mask is None:
            raise MaskError("mask is missing, though the episode has not ended")
        else:
            assert self._factory.masks
            row[...] = self._factory.masks.legal(mask)
        if row.tobytes() == self._no_action:
            raise MaskError("mask is empty: no action is legal, though the episode has not ended")

    def _began(self, index: int, result: Any) -> tuple[np.ndarray, np.ndarray]:
        """The flat observation and the mask, from `reset`'s result. With none, all is legal."""
        first = np.zeros(self._task.observations, np.float32)
        legal, read_mask = np.ones(self._mask.shape[1], bool), self._lanes[index][4]
        self._write(interface.observation_of(result), first)
        if read_mask and (mask := read_mask(*result)) is not None:
            self._write_mask(mask, legal)
        return first, legal

    def reset(self) -> None:
        """Start every episode from its seed, into `autoreset_obs` and `mask`."""
        self._elapsed_steps, self._returns = [0] * len(self.envs), [0.0] * len(self.envs)
        self._streams = []
        for index, number in enumerate(self._numbers):
            self.at_work[0] = number
            generators.seed_all(self._rngs, nth_seed(self._seed, number), salt=1)
            try:
                began = self._began(index, self._first_reset(index))
            except Exception as error:
                raise self._explained(index, error, "failed in reset") from error
            self._autoreset_obs[index], self._mask[index] = began
            self._streams.append([rng.get() for rng in self._rngs])
        self._check("observation", self._autoreset_obs)

    def step(self) -> None:
        """Take the buffers' actions. An environment whose action is negative reports zeros."""
        actions, starts = self._actions.tolist(), []
        write, write_mask, rngs, at_work = self._write, self._write_mask, self._rngs, self.at_work
        rewards, returns_out = self._rewards, self._returns_out
        elapsed_steps, returns, limit = self._elapsed_steps, self._returns, self._task.max_steps
        as_is = not self._task.action_space and not self._task.first_action
        if (resting := min(actions) < 0) or self._has_one_hots:
            self._next_obs.fill(0)
        if resting:
            self._next_mask.fill(True)
        if self._any_ended:
            self._flags.fill(False)
        try:
            for index, at_work[0], env, row, read_mask, mask_row in self._lanes:
                if (action := actions[index]) < 0:
                    rewards[index] = returns_out[index] = 0.0
                    continue
                if rngs:
                    for rng, state in zip(rngs, self._streams[index], strict=True):
                        rng.set(state)
                obs, reward, terminated, truncated, info = env.step(
                    action if as_is else self._action(action)
                )
                write(obs, row)  # a copy: the array may be reused
                if type(reward) is not float:
                    reward = float(reward) if isinstance(reward, _NUMBERS) else _number(reward)
                rewards[index] = reward
                returns[index] = returns_out[index] = returns[index] + reward
                elapsed_steps[index] = elapsed = elapsed_steps[index] + 1
                if terminated or truncated or elapsed == limit:
                    self._end(index, obs, info, terminated, truncated or elapsed == limit)
                    starts.append((index, self._began(index, self._next_reset(index))))
                elif read_mask:
                    write_mask(read_mask(obs, info), mask_row)
                if rngs:
                    self._streams[index] = [rng.get() for rng in rngs]
        except Exception as error:
            raise self._explained(index, error, "failed") from error

        self._any_ended = bool(starts)
        self._autoreset_obs[...] = self._next_obs
        if self._task.masked:
            self._mask[...] = self._next_mask
        for index, began in starts:
            self._autoreset_obs[index], self._mask[index] = began
        if self._has_numbers:
            self._check("observation", self._next_obs)
        if not math.isfinite(sum(rewards)):
            self._check("reward", np.asarray(rewards))
        if starts and self._has_numbers:
            self._check("observation", self._autoreset_obs)

    def _end(self, index: int, obs: Any, info: Any, terminated: Any, truncated: Any) -> None:
        """Write down how an episode ended. Its last mask may be empty, or missing."""
        if isinstance(info, Mapping) and "is_success" in info:
            self._buffers.reports_success[0], success = True, info["is_success"]
        else:
            success = self._task.meets_threshold(self._returns[index])
        self._flags[:, index] = bool(terminated), bool(truncated), bool(success)
        self._elapsed_steps[index], self._returns[index] = 0, 0.0
        if masks := self._factory.masks:
            self._next_mask[index] = True
            with contextlib.suppress(Exception):  # a finished game need not know its moves
                if (mask := self._lanes[index][4](obs, info)) is not None:
                    self._next_mask[index] = masks.legal(mask)

    def close(self) -> None:
        """Close the environments."""
        envs, self.envs, self._lanes = self.envs, [], []
        private = self._private if self._training else self._until_closed
        with private, reported(f"cannot close {self._task.name}"):
            self._factory.release(envs, self._training)


_NUMBERS = (int, float, np.generic)


def _number(reward: Any) -> float:
    if reward is None or (array := spaces.as_array(reward)).size != 1:
        raise ValueError(f"a reward must be one number, not {reward!r:.200}")
    return float(array.item())
