"""A Gymnasium vector environment as a task."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from fastdqn.config.presets import GYMNASIUM
from fastdqn.config.validators import parse_parameters
from fastdqn.envs.python import generators, normalizers
from fastdqn.envs.python.attributes import wrapper_stack
from fastdqn.envs.python.hosted_task import HostedTask, check_action_space
from fastdqn.envs.python.masks import METHOD, JointActions, Masks, Walker, start_in
from fastdqn.envs.random import derive_seed
from fastdqn.envs.task import MOST_STEPS, Task
from fastdqn.envs.user.source_digest import source_digest
from fastdqn.envs.user.user_errors import reported
from fastdqn.envs.vector import autoreset, masks, stack
from fastdqn.envs.vector.factory import SUPPLIED, VectorFactory, keywords
from fastdqn.envs.vector.port import Port, seeded_reset
from fastdqn.envs.vector.simulator import Habits, VectorSimulator
from fastdqn.errors import ConfigError

LARGEST_BATCH, BATCH_BYTES, FEWEST_GROWN = 1024, 2**24, 8
"""Evaluation's batches grow up to that many lanes and bytes, while there are that many batches."""


@contextlib.contextmanager
def _single(core: Any) -> Iterator[Any]:
    """One of the environments that Gymnasium's Sync or Async class steps; otherwise None."""
    if isinstance(core, AsyncVectorEnv):
        with contextlib.closing(core.env_fns[0]()) as env:
            yield env
    else:
        yield core.envs[0] if isinstance(core, SyncVectorEnv) else None


def _limit_and_threshold(core: Any, single: Any) -> tuple[int | None, float | None]:
    if stack.is_pool(core):
        limit, threshold = core.config["max_episode_steps"], core.config.get("reward_threshold")
    else:
        spec = single.spec if single else core.spec
        limit, threshold = (spec.max_episode_steps, spec.reward_threshold) if spec else (None, None)
        own = getattr(core, "max_episode_steps", None) if stack.is_stock(core) else None
        if own and limit and own < limit:
            threshold = None
        limit = own or (spec and spec.kwargs.get("max_episode_steps")) or limit
    return limit if limit and limit < MOST_STEPS else None, threshold


class VectorTask(HostedTask):
    """A task that a `VectorSimulator` steps. `make` makes the environment from keywords."""

    kind = "vector"
    cpu_only = "a vector environment"
    eval_episodes, lockstep = 100, True

    num_envs: int
    """How many environments a run has by default; and always, unless it is `resizable`."""

    def __init__(
        self,
        name: str,
        make: Callable[..., Any],
        max_steps: int | None,
        given: Mapping[str, Any],
        use_masks: bool = True,
    ) -> None:
        self.name, self._factory = name, VectorFactory(name, make, given)
        self.resizable = "num_envs" in self._factory.supplied
        defaults = keywords(make)
        self.parameters = {
            key: value
            for key, value in defaults.items()
            if key not in SUPPLIED and (value is None or type(value) in (bool, int, float, str))
            if parse_parameters([f"{key}={value}"]) == {key: value}
        } | dict(given)
        size = defaults.get("num_envs", inspect.Parameter.empty)
        size = size if type(size) is int and size > 1 else GYMNASIUM["num_envs"]
        self._code: list[Any] = [make]
        self._masks: masks.BatchMasks | None = None
        with (
            reported(f"cannot make {name}"),
            generators.PrivateStates(generators.GLOBAL_RNGS, 0),
        ):
            env = self._factory.make(size, 0)
            try:
                self._examine(env, max_steps, use_masks)
            finally:
                with contextlib.suppress(Exception):
                    env.close()

    def _examine(self, env: Any, max_steps: int | None, use_masks: bool) -> None:
        core, self.num_envs = stack.layers(env)[0], int(env.num_envs)
        check_action_space(self.name, env.single_action_space)
        raw, info = seeded_reset(env, 0)
        if not isinstance(info, Mapping):
            raise ConfigError(f"{self.name} must return its info as one dict of arrays")
        self.read_spaces(env.single_observation_space, env.single_action_space, [raw])
        with _single(core) as single:
            self._read_limits(core, single, max_steps)
            self.read_names([*(wrapper_stack(single) if single else ()), *stack.layers(env)])
            found = masks.find(env, single, raw, info) if use_masks else None
            if use_masks and not found:
                found = masks.find(env, single, raw, self._info_of_a_step(env, single))
            if found:
                self._masks = masks.BatchMasks(*found, self.actions, self.action_space)
                self.masked = True
                self.mask_start = start_in(self.description) if found[0] == "observation" else None
            self.holds_singles = single is not None
            if single:
                self._check_single(single)
        self._code += [type(layer) for layer in stack.layers(env) if not stack.is_stock(layer)]
        if names := ", ".join(self._factory.left_out):
            self.notes += (
                f"left out {names}: fastdqn scales observations and rewards itself, so the policy "
                "takes raw observations and scores are in the raw reward",
            )
        port = Port(env, self.description, self.action_elements, self._masks)
        self._habits = self._find_habits(port)
        if port.device is not None and port.device.type != "cpu":
            self.device = str(port.device)

        one_process_each = isinstance(core, AsyncVectorEnv)
        small = one_process_each or not self.resizable
        self.eval_batch = self.num_envs if small else max(self.num_envs, 64)
        sizes = (getattr(value, "nbytes", 0) for value in getattr(core, "__dict__", {}).values())
        held = sum(size for size in sizes if type(size) is int)
        grows = held and not (small or self.holds_singles)  # its lanes are rows of arrays
        each = held // self.num_envs + 4 * self.observations
        self._largest_batch = min(LARGEST_BATCH, BATCH_BYTES // each) if grows else 0
        self.smallest_batch = 1 if self.resizable else self.num_envs
        self.scaling_batches = (4 if self.resizable else min(self.num_envs, 16),)

    def _info_of_a_step(self, env: Any, single: Any) -> Mapping[str, Any]:
        """It may hold a mask that `reset` left out. A simulator reports any error."""
        with contextlib.suppress(Exception):
            if single:
                single.reset(seed=0)
                return dict(single.step(self.action_elements[0])[4])
            port = Port(env, self.description, self.action_elements, None)
            port.reset(0)
            port.send(np.zeros(port.size, np.intp))
            return dict(port.receive()[4])
        return {}

    def _read_limits(self, core: Any, single: Any, max_steps: int | None) -> None:
        usual, threshold = _limit_and_threshold(core, single)
        if max_steps and usual and max_steps > usual:
            raise ConfigError(
                f"{self.name} ends its episodes after {usual:,} steps, and --max-steps can only "
                "shorten those of a vector environment; raise the limit where it is made"
            )
        self.set_limits(max_steps, usual, threshold)
        self.has_success = self.threshold is not None

    def _check_single(self, single: Any) -> None:
        """Refuse wrappers that learn statistics inside each environment."""
        layers = wrapper_stack(single)
        self._code += [type(layer) for layer in layers]
        own = None
        if found := self._masks:
            source: Any = "method" if found.key == METHOD else found.source
            own = Masks(source, JointActions(single.action_space))
        removals = normalizers.find(self.name, single, lambda e: Walker(e, own, e.reset(seed=0)))
        if removals.always:
            wrapper = layers[min(removals.always)]
            raise stack.refusal(self.name, wrapper, "learns statistics in each environment")

    def _find_habits(self, port: Port) -> Habits:
        name, layers = self.name, stack.layers(port.env)
        mode, core = autoreset.declared(name, port.env), layers[0]
        takes_seed = stack.is_pool(core) or "seed" in self._factory.supplied
        generators.seed_all(generators.GLOBAL_RNGS, 1)
        first = port.reset(1)[0]
        generators.seed_all(generators.GLOBAL_RNGS, 1)
        ignores_seed = not takes_seed and not np.array_equal(first, port.reset(1)[0], True)
        if ignores_seed:
            self.notes += (
                f"{name} ignores the seed of reset, so runs may not repeat, and evaluations may "
                "share starts with training; use it there, or take `seed` where it is made",
            )
        if not stack.is_stock(core) or isinstance(core, SyncVectorEnv):
            self._check_second_copy(core)
        if mode and all(map(stack.is_stock, layers)):
            return Habits(mode, True, ignores_seed)
        custom = [layer for layer in layers[1:] if not stack.is_stock(layer)]
        before = [list(stack.spreads(layer)) for layer in custom]
        seen = autoreset.probed(name, port, self.actions, mode)
        for layer, spreads in zip(custom, before, strict=True):
            if spreads != list(stack.spreads(layer)):
                raise stack.refusal(name, layer, "learns statistics")
        return Habits(seen or mode or autoreset.NEXT_STEP, bool(seen), ignores_seed)

    def _check_second_copy(self, core: Any) -> None:
        """Evaluation opens its own copy, beside the one that trains."""
        with reported(f"cannot make a second {self.name}, which evaluation needs beside the first"):
            second = self._factory.make(1, 0)
        if stack.layers(second)[0] is core:
            raise ConfigError(f"{self.name} must make a new environment each time it is called")
        second.close()

    def reserve(self, num_envs: int, workers: int | None = None) -> None:
        if not self.resizable and num_envs != self.num_envs:
            raise ConfigError(
                f"{self.name} has {self.num_envs} environments, not {num_envs}; leave out "
                "--num-envs, or have the function that makes it take `num_envs`"
            )

    def most_at_once(self, wanted: int) -> int:
        return wanted if self.resizable else min(wanted, self.num_envs)

    def batches(self, episodes: int, seed: int) -> Iterator[tuple[int, int]]:
        """Many episodes get larger batches, since a step of arrays costs little more for that."""
        size = max(self.eval_batch, min(self._largest_batch, episodes // FEWEST_GROWN))
        for first in range(0, episodes, size):
            yield min(size, episodes - first), derive_seed(seed, first)

    def renderable(self) -> Task:
        raise ConfigError(
            f"cannot film {self.name}, which is a vector environment; to film its policy, "
            "evaluate it with --env set to one of the single environments"
        )

    def source_digest(self) -> str:
        fixed = self.description, self.bounds, self.action_elements, self.max_steps
        return source_digest(*self._code, sorted(self.parameters.items()), fixed)

    def _open(self, count: int, seed: int) -> Port:
        env = self._factory.make(count, seed)
        return Port(env, self.description, self.action_elements, self._masks)

    def simulator(self, count: int, seed: int) -> VectorSimulator:
        return VectorSimulator(self, self._open, self._habits, count, seed)
