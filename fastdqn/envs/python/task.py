"""A Gymnasium environment as a task: Python steps it, and formulas read the results."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import gymnasium

from fastdqn.config.validators import parse_parameters
from fastdqn.envs.python import generators, normalizers
from fastdqn.envs.python.attributes import is_stock, wrapper_stack
from fastdqn.envs.python.env_group import nth_seed
from fastdqn.envs.python.factory import EnvFactory
from fastdqn.envs.python.gymnasium_simulator import GymnasiumSimulator
from fastdqn.envs.python.hosted_task import HostedTask
from fastdqn.envs.python.masks import start_in, start_in_wrapped
from fastdqn.envs.python.workers.pool import Pool
from fastdqn.envs.random import derive_seed
from fastdqn.envs.task import Task
from fastdqn.envs.user.source_digest import source_digest
from fastdqn.envs.user.user_errors import reported
from fastdqn.errors import ConfigError

TYPICAL_EPISODE = 200  # steps, to guess whether an evaluation repays starting workers
_FOR_MAKE = ("render_mode", "id", "max_episode_steps", "disable_env_checker")


def _defaults(maker: Any, spec_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments that `maker` gets anyway, where `--env-params` could give them."""
    try:
        signature = list(inspect.signature(maker).parameters.values())
    except (TypeError, ValueError):  # compiled code
        signature = []
    found = {p.name: p.default for p in signature if p.kind != p.POSITIONAL_ONLY} | {**spec_kwargs}
    return {
        name: value
        for name, value in found.items()
        if (value is None or type(value) in (bool, int, float, str)) and name not in _FOR_MAKE
        if parse_parameters([f"{name}={value}"]) == {name: value}
    }


class PythonTask(HostedTask):
    """A task whose state is the flattened observation, as a `GymnasiumSimulator` reports it.

    `origin` is an id for `gymnasium.make`, or makes one environment from the keywords `given`.
    """

    kind = "python"
    eval_episodes, eval_batch, most_rendered = 100, 32, 9
    scaling_batches: tuple[int, ...] = (1, 1, 1, 1)  # some can be open only one at a time

    def __init__(
        self,
        name: str,
        origin: Callable[..., gymnasium.Env[Any, Any]] | str,
        max_steps: int | None,
        given: Mapping[str, Any] | None = None,
        masks: bool = True,
    ) -> None:
        self.name, self._origin, given = name, origin, given or {}
        if isinstance(origin, str):
            options: Any = {"max_episode_steps": max_steps, "disable_env_checker": True}
            origin = functools.partial(gymnasium.make, origin, **options)
        self.factory = EnvFactory(name, functools.partial(origin, **given), masks)
        with (
            reported(f"cannot make {name}"),
            generators.PrivateStates(generators.GLOBAL_RNGS, 0),
            self.factory.examined() as env,
        ):
            self.notes = self.factory.notes
            self._read_spec(env, max_steps, given)
            bare = normalizers.without(env, self.factory.removals.always)
            if self.factory.removals.always:
                with generators.PrivateStates(self.factory.shared_rngs, 0):
                    self.factory.walk(bare)
            self.read_spaces(bare.observation_space, bare.action_space, self.factory.examples)
            self.read_names(wrapper_stack(env))
        self.pool, self._own_notes = Pool(self, self.factory), self.notes
        self.masked = (found := self.factory.masks) is not None
        if found and found.depth is not None:
            if found.table is None and not self.action_space:
                seen = self.factory.examples, self.factory.example_masks
                self.mask_start = start_in_wrapped(bare, *seen)
        elif self.factory.mask_in_observation:
            self.mask_start = start_in(self.description)

    def _read_spec(self, env: Any, max_steps: int | None, given: Mapping[str, Any]) -> None:
        spec, maker = env.spec, cast(Any, self._origin)
        kwargs: Mapping[str, Any] = {}
        custom = [one for one in wrapper_stack(env)[1:] if not is_stock(one)]
        self._code: list[Any] = [maker, type(env.unwrapped), *map(type, custom)]
        if isinstance(maker, str) and spec:
            registered = gymnasium.registry.get(spec.id, spec)
            maker, kwargs = registered.entry_point, registered.kwargs
            if isinstance(maker, str):
                maker = gymnasium.envs.registration.load_env_creator(maker)
            self._code += [maker, [(w.name, w.kwargs) for w in registered.additional_wrappers]]
        chosen = {name: value for name, value in given.items() if name != "render_mode"}
        self.parameters = _defaults(maker, kwargs) | chosen
        self._code.append({k: v for k, v in kwargs.items() if k not in self.parameters})

        usual, threshold = (spec.max_episode_steps, spec.reward_threshold) if spec else (None, None)
        overridden = max_steps is not None and usual == max_steps  # `make` was told so
        if overridden and spec and spec.id in gymnasium.registry:
            usual = gymnasium.spec(spec.id).max_episode_steps
        self.set_limits(max_steps, usual, threshold)
        self.has_success = self.threshold is not None

    def add_note(self, note: str) -> None:
        """Add a line to `notes`."""
        self.notes = self._own_notes = (*self._own_notes, note)

    def reserve(self, num_envs: int, workers: int | None = None) -> None:
        """Raises if several copies are wanted, and a second one cannot be made."""
        self.factory.one_at_a_time, self.pool.asked = num_envs == 1, workers
        if num_envs > 1 and self._second_copy_error:
            raise self._second_copy_error
        self.scaling_batches = (4,) if num_envs > 1 else (1, 1, 1, 1)
        self.notes = self._own_notes + self.pool.remarks(num_envs)

    def expect_training(self, steps: int, learner_seconds: float) -> None:
        """That decides whether workers pay, and how much this process leaves to them."""
        self.pool.training_steps, self.pool.learner_seconds = steps, learner_seconds

    @functools.cached_property
    def _second_copy_error(self) -> ConfigError | None:
        """It also shows whether the constructor writes to what all copies share."""
        state = self.factory.shared_state.again()
        try:
            with contextlib.closing(GymnasiumSimulator(Pool(self, self.factory, 0), 2, 0)) as two:
                two.open()
                self.factory.shared_writes += state.again().changed_since(state)
        except ConfigError as error:
            return error
        return None

    def most_at_once(self, wanted: int) -> int:
        alone = wanted == 1 or self.factory.one_at_a_time or self._second_copy_error
        return 1 if alone else wanted

    def batches(self, episodes: int, seed: int) -> Iterator[tuple[int, int]]:
        """Each episode's seed is the same, however many are played together."""
        size, seed = self.most_at_once(min(self.eval_batch, episodes)), derive_seed(seed, 0)
        with self.pool.held(episodes * min(self.max_steps or TYPICAL_EPISODE, TYPICAL_EPISODE)):
            for first in range(0, episodes, size):
                yield min(size, episodes - first), nth_seed(seed, first)

    def follow_variables(self) -> list[str]:
        self.pool.may_have_changed = True
        return []

    def renderable(self) -> Task:
        task = copy.copy(self)
        task.factory = self.factory.renderable(self.max_steps)
        task.pool = Pool(task, task.factory)
        return task

    def grid_width(self) -> int | None:
        with self.factory.make() as env:
            world = env.unwrapped
            width = getattr(world, "ncol", None) or getattr(world, "shape", [None])[-1]
        return width

    def source_digest(self) -> str:
        fixed = self.description, self.bounds, self.actions, self.first_action, self.max_steps
        joint = [self.action_space] if self.action_space else []
        return source_digest(*self._code, sorted(self.parameters.items()), fixed, *joint)

    def simulator(self, count: int, seed: int) -> GymnasiumSimulator:
        return GymnasiumSimulator(self.pool, count, seed)
