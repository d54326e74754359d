"""Steps a vector environment, and follows its episodes under any autoreset mode."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from fastdqn.envs.python import generators
from fastdqn.envs.task import BatchStep, Simulator, Task
from fastdqn.envs.user.rng_state import RngHandle, handle_of, has_state
from fastdqn.envs.user.user_errors import describe
from fastdqn.envs.vector import stack
from fastdqn.envs.vector.autoreset import ADVICE, DISABLED, SAME_STEP
from fastdqn.envs.vector.batches import to_numpy
from fastdqn.envs.vector.factory import SEEDS
from fastdqn.envs.vector.port import Port, final_observations
from fastdqn.errors import ConfigError, TrainingError
from fastdqn.kernels.lazy_torch import Tensor, torch

MOST_SKIPPED_STARTS = 251


class Habits(NamedTuple):
    """What examining one copy of a vector environment showed."""

    mode: AutoresetMode
    confirmed: bool  # whether `mode` is known, and not only declared or assumed
    ignores_seed: bool


class VectorSimulator(Simulator):
    """The first `count` environments of a vector environment, which the first `reset` opens.

    All of them step each time. Those whose action is not used take their first legal one.
    """

    def __init__(
        self, task: Task, open_: Callable[[int, int], Port], habits: Habits, count: int, seed: int
    ) -> None:
        self._task, self._open, self._habits = task, open_, habits
        self._count, self._seed, self._mode = count, seed % SEEDS, habits.mode
        self._training, self._opened = False, False
        self._shared = generators.PrivateStates(generators.GLOBAL_RNGS, self._seed)
        self._until_closed = contextlib.ExitStack()

    def use_for_training(self) -> None:
        self._training = True

    @contextlib.contextmanager
    def running(self) -> Iterator[bool]:
        with self._shared:
            yield False

    def _failure(self, what: str, where: Any = None) -> TrainingError:
        lane = "" if where is None else f" (environment {np.flatnonzero(where)[0]})"
        return TrainingError(f"{self._task.name}{lane} {what}")

    def _explained(self, error: Exception, doing: str) -> TrainingError:
        if isinstance(error, TrainingError):
            return error
        cause = error if isinstance(error, ConfigError) else describe(error)
        return self._failure(f"{doing}: {cause}")

    def _connect(self) -> None:
        if not self._training:
            self._until_closed.enter_context(self._shared)
        self._port = port = self._open(self._count, self._seed)
        self._until_closed.callback(port.close)
        self._opened, port.keeps_tensors = True, self._training
        if port.size < self._count or (self._training and port.size > self._count):
            raise self._failure(f"was asked for {self._count} environments, but made {port.size}")
        self._wrapped = len(stack.layers(port.env)) > 1
        self._resets_some = self._mode is DISABLED or stack.resets_some(port.env)
        self._none = np.zeros(port.size, bool)

    def reset(self) -> np.ndarray:
        try:
            if not self._opened:
                self._connect()
            port = self._port
            if self._habits.ignores_seed:  # so that copies do not all play the same episodes
                for _ in range(self._seed % MOST_SKIPPED_STARTS):
                    port.env.reset()
            self._drawn_from: list[RngHandle] = []
            with generators.watching(generators.GLOBAL_RNGS, self._drawn_from):
                flat, masks = port.reset(self._seed)
        except Exception as error:
            raise self._explained(error, "failed in reset") from error
        self._steps, self._began = 0, np.zeros(port.size, np.int64)
        self._next_limit = self._limit = self._task.max_steps or math.inf
        self._returns = np.zeros(port.size)
        self._resetting: np.ndarray | None = None  # the next step only resets these
        self._abandoned: np.ndarray | None = None  # cut off here, but their own episodes go on
        self._check_observations(flat)
        self._set_masks(masks)
        return flat[: self._count]

    def _noise_of_the_step(self) -> generators.PrivateStates:
        """Fresh states for the generators that all lanes share.

        Otherwise one lane's reset would shift the noise of the rest, and two policies that end
        episodes at different times would not meet the same noise.
        """
        held = vars(stack.layers(self._port.env)[0]).values()
        own = [handle_of(value) for value in held if has_state(value)]
        seed = self._seed + SEEDS * (1 + self._steps)
        return generators.PrivateStates([*own, *self._drawn_from], seed)

    def step(self, actions: np.ndarray) -> BatchStep:
        numbers = np.zeros(self._port.size, int) if self.mask is None else self._masks.argmax(1)
        np.copyto(numbers[: self._count], actions, "unsafe", where=actions >= 0)
        with contextlib.nullcontext() if self._training else self._noise_of_the_step():
            self.send(numbers)
            return self.receive()

    def send(self, actions: np.ndarray) -> None:
        try:
            self._port.send(actions.astype(np.intp, copy=False))
        except Exception as error:
            raise self._explained(error, "failed") from error

    def receive(self) -> BatchStep:
        try:
            step = self._receive()
        except Exception as error:
            raise self._explained(error, "failed") from error
        if self._count == self._port.size:
            return step
        return BatchStep(*(field if field is None else field[: self._count] for field in step))  # type: ignore[arg-type]

    def _receive(self) -> BatchStep:
        port = self._port
        raw, reward, terminated, truncated, info = port.receive()
        ended = terminated | truncated  # as the environment sees it
        flat, masks = port.observe(raw, info, port.size, ended)
        self._check_observations(flat)
        self._steps += 1
        if (idle := self._resetting) is not None:
            self._resetting = None
            if np.count_nonzero(
                ended[idle] if self._wrapped else ended[idle] | (reward[idle] != 0)
            ):
                raise self._failure(f"took a real step after an episode's end. {ADVICE}")
        if self._abandoned is not None:
            idle = self._abandoned if idle is None else idle | self._abandoned
            terminated, truncated = terminated & ~idle, truncated & ~idle
        if idle is not None:
            reward[idle], self._began[idle] = 0, self._steps
        if not math.isfinite(reward.sum()):
            raise self._failure("returned a non-finite reward", ~np.isfinite(reward))
        self._returns = returns = self._returns + reward

        step = BatchStep(
            flat, reward, terminated, truncated, self._none, flat, returns, masks, idle
        )
        if self._steps >= self._next_limit:
            late = self._steps - self._began >= self._limit
            step = self._after_ends(step._replace(truncated=truncated | late), ended, info)
            self._next_limit = int(self._began.min()) + self._limit
        elif np.count_nonzero(ended):
            step = self._after_ends(step, ended, info)
        else:
            self._set_masks(masks)
        return step

    def _after_ends(self, step: BatchStep, ended: np.ndarray, info: Any) -> BatchStep:
        """Complete a step in which episodes may be over; `ended` says where it was their doing."""
        port, flat, masks = self._port, step.next_obs, step.next_mask
        next_obs, next_mask, over = flat, masks, step.terminated | step.truncated
        if not self._habits.confirmed and final_observations(info) is not None:
            self._mode = SAME_STEP
        success = self._successes(over, ended, step.episode_return, info)
        if self._mode is SAME_STEP and ended.any():
            next_obs, next_mask = self._finals(step, ended, info)

        to_reset = ended if self._mode is DISABLED else self._none
        if self._abandoned is not None or self._steps >= self._next_limit:
            cut = (over if self._abandoned is None else over | self._abandoned) & ~ended
            if self._resets_some:
                to_reset = to_reset | cut
            elif cut.all():
                self._abandoned = None
                raw, info = port.env.reset()
                flat, masks = port.observe(raw, info, port.size)
            else:
                self._abandoned = cut if cut.any() else None
        if to_reset is not self._none and to_reset.any():
            flat, masks = port.reset_some(to_reset, flat, masks)
        if flat is not step.next_obs:
            self._check_observations(flat)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
            masks = None if masks is None else masks | ended[:, None]
        self._set_masks(masks)
        self._returns = np.where(over, 0.0, self._returns)
        self._began[over] = self._steps
        return BatchStep(next_obs, *step[1:4], success, flat, step[6], next_mask, step.idle)

    def _finals(self, step: BatchStep, ended: np.ndarray, info: Any) -> tuple[Any, Any]:
        """The episodes' own next observations and masks, under same-step autoreset."""
        next_obs, next_mask, lanes = step.next_obs, step.next_mask, np.flatnonzero(ended)
        bootstrapped, legal = ended & step.truncated & ~step.terminated, None
        if final_observations(info) is not None:
            rows, legal = self._port.final(info, lanes)
            self._check_observations(next_obs := self._port.replaced(next_obs, lanes, rows))
        elif bootstrapped.any():
            raise self._failure(f'was truncated with no info["final_obs"]. {ADVICE}', bootstrapped)
        if next_mask is not None:
            if legal is None and bootstrapped.any():
                raise self._failure(
                    "was truncated, and its SameStep autoreset lost the last action mask; use "
                    'NextStep, or put the mask in the observation or in info["action_mask"]',
                    bootstrapped,
                )
            next_mask = next_mask.copy()
            next_mask[lanes] = False if legal is None else legal
        return next_obs, next_mask

    def _successes(self, over: np.ndarray, ended: np.ndarray, returns: Any, info: Any) -> Any:
        threshold = self._task.threshold
        success = self._none if threshold is None else over & (returns >= threshold)
        final = info.get("final_info") if self._mode is SAME_STEP else None
        sources = [(info, over)] if final is None else [(info, over & ~ended), (final, ended)]
        for source, where in sources:
            if not isinstance(source, Mapping):  # one info for each environment
                given = [bool(one) and "is_success" in one for one in source]
                values = [has and one["is_success"] for has, one in zip(given, source, strict=True)]
                source = {"is_success": values, "_is_success": given} if any(given) else {}
            if "is_success" in source:
                self._task.has_success = True
                where = where & over & to_numpy(source.get("_is_success", True), bool)
                success = np.where(where, to_numpy(source["is_success"], bool).ravel(), success)
        return success

    def _set_masks(self, masks: np.ndarray | None) -> None:
        if masks is not None:
            if not (some := masks.any(1)).all():
                problem = "has no legal action, or gave no mask, though its episode has not ended"
                raise self._failure(problem, ~some)
            self._masks, self.mask = masks, masks[: self._count]

    def _check_observations(self, flat: Any) -> None:
        if self._port.flatten.may_be_non_finite:
            finite = torch.isfinite(flat) if isinstance(flat, Tensor) else np.isfinite(flat)
            if not finite.all():
                raise self._failure("returned a non-finite observation", ~to_numpy(finite).all(1))

    def render(self, envs: range) -> list[np.ndarray]:
        raise NotImplementedError("`VectorTask.renderable` refuses")

    def close(self) -> None:
        self._opened = False
        try:
            self._until_closed.close()
        except Exception as error:
            if not self._training:  # there, it would hide the failure that broke the environment
                raise self._explained(error, "failed in close") from error
