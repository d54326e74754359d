"""A Gymnasium environment as a task: Python steps it, and reports through the inbox."""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import gymnasium
import numpy as np

from fastdqn.config.validators import parse_parameters
from fastdqn.envs.python import generators, interface, normalizers
from fastdqn.envs.python.attributes import layers
from fastdqn.envs.python.gymnasium_simulator import (
    GymnasiumSimulator,
    SoleSimulator,
    close_all,
    nth_seed,
)
from fastdqn.envs.random import Random
from fastdqn.envs.task import StepResult, Task
from fastdqn.envs.user.source_digest import source_digest
from fastdqn.envs.user.user_errors import reported
from fastdqn.errors import ConfigError
from fastdqn.kernels.tracing.layout import Fields, Layout
from fastdqn.kernels.tracing.symbol import Value
from fastdqn.policy import spaces

Factory = Callable[..., gymnasium.Env[Any, Any]]

PROBE_STEPS = 20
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


class PythonTask(Task):
    """Its state is the flattened observation.

    `factory` is an id for `gymnasium.make`, or makes one environment from the keywords `given`.
    """

    hosted, kind, thread_safe = True, "python", False
    cpu_only = "a Gymnasium environment"
    one_at_a_time = False
    """Whether two copies must never be open at once."""

    def __init__(
        self,
        name: str,
        factory: Factory | str,
        max_steps: int | None,
        given: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self._origin, given = name, factory, given or {}
        if isinstance(factory, str):
            options: Any = {"max_episode_steps": max_steps, "disable_env_checker": True}
            factory = functools.partial(gymnasium.make, factory, **options)
        self._factory = functools.partial(factory, **given)
        self.open_simulators: list[SoleSimulator] = []
        """Those that must close their environment before another is made."""
        with (
            reported(f"cannot make {name}"),
            generators.PrivateStates(generators.GLOBAL_SOURCES, 0),
        ):
            self._examine(max_steps, given)
        flags = ("reward", "terminated", "truncated", "success")
        self.host_step = Layout(*flags, observation=self.observations, following=self.observations)

    def _examine(self, max_steps: int | None, given: Mapping[str, Any]) -> None:
        """Learn all about the environment from one copy."""
        self.touched_sources: list[generators.Source] = []
        """The shared generators that it was seen to draw from."""
        env = self._factory()
        try:
            interface.check(self.name, env)
            self._examined = weakref.ref(env.unwrapped)
            self._lacking_options = interface.lacking_options(env)
            self._adapt(env)
            self._read_spec(env, max_steps, given)
            self._shared = generators.module_generators(env)
            own = generators.own_generators(env)
            self._probe(env)
            self._read_spaces(normalizers.without(env, self._removals.always))
        finally:
            close_all([env], quietly=True)
        if own:  # one that a second copy has too was handed to both
            with contextlib.closing(self._factory()) as second:
                again = {id(one) for one in generators.own_generators(second)}
            handed = [one for one in own if id(one) in again - set(map(id, self._shared))]
            self._shared += handed
            self.shared_sources += (sources := list(map(generators.source_of, handed)))
            self.touched_sources += sources

    def _read_spec(self, env: Any, max_steps: int | None, given: Mapping[str, Any]) -> None:
        spec, maker = env.spec, cast(Any, self._origin)
        kwargs: Mapping[str, Any] = {}
        custom = [one for one in layers(env)[1:] if not normalizers.is_stock(one)]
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

    def _probe(self, env: Any) -> None:
        """Step it a little, to find the wrappers that learn and the generators that it shares."""
        self.shared_sources = [*generators.GLOBAL_SOURCES, *map(generators.source_of, self._shared)]
        """All the generators that copies may share with each other and with the caller."""

        def reset(env: gymnasium.Env[Any, Any]) -> None:
            generators.seed_all(self.shared_sources, 0)
            self.seeded_reset(env, 0)

        stack, actions = layers(env), env.action_space
        with generators.PrivateStates(self.shared_sources, 0):
            self._removals = normalizers.find(self.name, env, reset)
            with (
                generators.watching(self.shared_sources, self.touched_sources),
                contextlib.suppress(Exception),
            ):
                self.seeded_reset(env, 0)
                for step in range(PROBE_STEPS):
                    if any(env.step(int(actions.start + step % actions.n))[2:4]):
                        env.reset()
        for depths, remark in zip(
            self._removals,
            (
                "left out {}: fastdqn scales observations and rewards itself, so the policy takes "
                "raw observations and scores are in the raw reward",
                "scores leave out {}, whose rewards depend on earlier episodes; training keeps it",
            ),
            strict=True,
        ):
            if names := [type(stack[depth]).__name__ for depth in sorted(depths)]:
                self.notes += (remark.format(", ".join(names)),)

    def _read_spaces(self, env: Any) -> None:
        self.actions, self.first_action = int(env.action_space.n), int(env.action_space.start)
        self.description = description = spaces.describe(env.observation_space)
        left_out = [
            (n, leaf["left_out"]) for n, leaf in spaces.leaves(description) if "left_out" in leaf
        ]
        if not spaces.flat_size(description):
            kinds = " and ".join(sorted({kind for _, kind in left_out})) or "empty"
            raise ConfigError(
                f"{self.name}: {kinds} observations cannot be flattened into a vector"
            )
        if left_out:
            parts = ", ".join(f"observation.{name} ({kind})" for name, kind in left_out)
            self.notes += (f"left out {parts}: a network reads only arrays of a fixed size",)
        self.space = None if len(description.get("shape", ())) == 1 else description
        self.bounds = spaces.flat_bounds(env.observation_space)
        self.bounds[abs(self.bounds) > 1e30] *= np.inf
        self.observations = self.state_size = len(self.bounds)

    def _adapt(self, env: gymnasium.Env[Any, Any]) -> None:
        for depth in self._lacking_options:
            interface.ignore_options(layers(env)[depth])

    def make(self, *, training: bool = False, **options: Any) -> gymnasium.Env[Any, Any]:
        """A new environment, without the wrappers that fastdqn leaves out."""
        for simulator in list(self.open_simulators):
            simulator.suspend()
        env = self._factory(**options)
        if env.unwrapped is self._examined():
            raise ConfigError(f"{self.name} must make a new environment each time it is called")
        self._adapt(env)
        always, when_scoring = self._removals
        return normalizers.without(env, always if training else always | when_scoring)

    def seeded_reset(self, env: gymnasium.Env[Any, Any], seed: int) -> Any:
        """What `env.reset` returns, with every generator of its own seeded from `seed`."""
        generators.seed_env(env, seed, set(map(id, self._shared)))
        return env.reset(seed=seed)

    def reserve(self, num_envs: int) -> None:
        """Get ready to train `num_envs` copies: raise now if a second one cannot be made."""
        self.one_at_a_time = num_envs == 1
        if num_envs > 1 and self._trouble_with_two:
            raise self._trouble_with_two

    @functools.cached_property
    def _trouble_with_two(self) -> ConfigError | None:
        try:
            with contextlib.closing(self.simulator(2, 0)) as two:
                two.open()
        except ConfigError as error:
            return error
        return None

    def most_at_once(self, wanted: int) -> int:
        """How many copies to play side by side: `wanted`, or 1 if a second may not be open."""
        return 1 if wanted == 1 or self.one_at_a_time or self._trouble_with_two else wanted

    def batches(self, episodes: int, seed: int, size: int) -> Iterator[tuple[int, int]]:
        """The (count, seed) of each simulator for these episodes, which no `size` changes."""
        size = self.most_at_once(min(size, episodes))
        for first in range(0, episodes, size):
            yield min(size, episodes - first), nth_seed(seed, first)

    def source_digest(self) -> str:
        fixed = self.description, self.bounds, self.actions, self.first_action, self.max_steps
        return source_digest(*self._code, sorted(self.parameters.items()), fixed)

    def reset(self, rng: Random, host_step: Fields) -> Sequence[Value]:
        return host_step.following

    def step(self, episode: Fields, action: Value, rng: Random, host_step: Fields) -> StepResult:
        flags = host_step.terminated > 0, host_step.truncated > 0, host_step.success > 0
        return StepResult(host_step.observation, host_step.reward, *flags)

    def simulator(self, count: int, seed: int) -> GymnasiumSimulator:
        return SoleSimulator(self, seed) if count == 1 else GymnasiumSimulator(self, count, seed)
