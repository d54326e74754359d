"""Makes copies of a Gymnasium environment, adapted to what one examined copy showed."""

import contextlib
import copy
import inspect
import statistics
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from fastdqn.envs.python import bytecode, generators, interface, normalizers, reopening
from fastdqn.envs.python.attributes import wrapper_stack
from fastdqn.envs.python.mask_search import MaskSearch
from fastdqn.envs.python.masks import TURN_OFF, Masks, Walker
from fastdqn.envs.python.shared_state import SharedState
from fastdqn.envs.user.ownership import is_users_class
from fastdqn.envs.user.rng_state import RngHandle, handle_of
from fastdqn.envs.user.user_errors import reported
from fastdqn.errors import ConfigError
from fastdqn.policy.actions import MaskError

PROBE_STEPS, TIMED_STEPS = 20, 6
LOOP_SECONDS = 1e-6  # what fastdqn adds to each step
COSTLY_SECONDS = 1e-3  # an environment that takes longer to make is kept for the next evaluation


def close_all(envs: Iterable[Any], quietly: bool = False) -> None:
    """Close each environment, even if closing another fails."""
    with contextlib.suppress(*[Exception] * quietly), contextlib.ExitStack() as stack:
        for env in envs:
            stack.callback(env.close)


class Rendering(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Renders an episode's last state before the simulator resets it."""

    _final: np.ndarray | None = None

    def step(self, action: Any) -> Any:
        result, self._final = self.env.step(action), None
        if result[2] or result[3]:
            self._final = self.render()
        return result

    def render(self) -> Any:
        """The state after the last step, as `[height, width, 3]` bytes."""
        if self._final is not None:
            return self._final
        picture = np.array(self.env.render())
        if picture.ndim != 3 or picture.shape[2] not in (3, 4):
            raise ValueError("render() must return an image, [height, width, 3]")
        return picture[..., :3].astype(np.uint8)


class EnvFactory:
    """Wraps the user's function that makes an environment. Call `examined` before the rest."""

    def __init__(
        self, name: str, make: Callable[..., gymnasium.Env[Any, Any]], masks: bool
    ) -> None:
        self.name, self._make, self._use_masks = name, make, masks
        self.masks: Masks | None = None
        self.examples: list[Any] = []
        """Raw observations."""
        self.example_masks: list[np.ndarray] = []
        self.render_options: dict[str, Any] | None = None
        self._render_limit: int | None = None
        self.notes: tuple[str, ...] = ()
        """Lines for the user, on the wrappers that are left out."""
        self.one_at_a_time = False
        """Whether two copies must never be open at once."""
        self.before_make: list[Callable[[], None]] = []
        """Functions that close the open copies which cannot stay open beside another."""
        self.used_rngs: list[RngHandle] = []
        """The shared generators that the environment draws from."""
        self.shared_writes: list[str] = []
        """The variables outside the environment that it writes to, and all its copies share."""
        self.make_seconds, self.reset_seconds, self.step_seconds = 0.0, 0.0, LOOP_SECONDS
        self._spares: list[gymnasium.Env[Any, Any]] = []

    @contextlib.contextmanager
    def examined(self) -> Iterator[gymnasium.Env[Any, Any]]:
        """Check and probe one copy, and yield it, with all its wrappers, before closing it."""
        env = self._timed_make()
        try:
            interface.check(self.name, env)
            self._examined = weakref.ref(env.unwrapped)
            self._lacking_options = interface.lacking_options(env)
            self._adapt(env)
            self._shared = generators.module_generators(env)
            own = generators.own_generators(env)
            self._probe(env)
            yield env
        finally:
            close_all([env], quietly=True)
        if own:  # one that a second copy has too was handed to both
            with contextlib.closing(self._make()) as second:
                again = {id(one) for one in generators.own_generators(second)}
            handed = [one for one in own if id(one) in again - set(map(id, self._shared))]
            self._shared += handed
            self.shared_rngs += (rngs := list(map(handle_of, handed)))
            self.used_rngs += rngs

    def _probe(self, env: Any) -> None:
        """Step it a little, to find the wrappers that learn and the generators that it shares."""
        stack, search = wrapper_stack(env), MaskSearch(env)
        self.shared_state = state = SharedState([self._make, *map(type, stack)])
        uses = bytecode.uses(state.functions)
        named = {id(one): one for one in map(bytecode.generator_of, uses) if one is not None}
        known = {id(one) for one in (*generators.GLOBAL_MODULES, *self._shared)}
        self._shared += [one for key, one in named.items() if key not in known]
        self.shared_rngs = [*generators.GLOBAL_RNGS, *map(handle_of, self._shared)]
        """All the generators that copies may share with each other and with the caller."""

        drawn: list[RngHandle] = []
        with generators.PrivateStates(self.shared_rngs, 0):
            with generators.watching(self.shared_rngs, drawn):
                self.walk(env, search if self._use_masks else None)
            self.masks, self.notes = search.masks, search.remarks()
            self.mask_in_observation = search.in_observation and bool(
                self.masks and self.masks.table is None
            )
            self._reusable = self.make_seconds > COSTLY_SECONDS and self._forgets(env)
            self.removals = normalizers.find(self.name, env, self._reset_alike)
        owners = zip([*generators.GLOBAL_MODULES, *self._shared], self.shared_rngs, strict=True)
        self.used_rngs = [rng for owner, rng in owners if rng in drawn or id(owner) in named]
        self.shared_writes = [*state.again().changed_since(state), *state.streams()]
        self.shared_writes += [use.name for use in uses if use.writes]
        for depths, remark in zip(
            self.removals,
            (
                "left out {}: fastdqn scales observations and rewards itself, so the policy takes "
                "raw observations and scores are in the raw reward",
                "scores leave out {}, whose rewards depend on earlier episodes; training keeps it",
            ),
            strict=True,
        ):
            if names := [type(stack[depth]).__name__ for depth in sorted(depths)]:
                self.notes += (remark.format(", ".join(names)),)

    def _reset_alike(self, env: gymnasium.Env[Any, Any]) -> Walker:
        generators.seed_all(self.shared_rngs, 0)
        return Walker(env, self.masks, self.seeded_reset(env, 0))

    def walk(self, env: gymnasium.Env[Any, Any], search: MaskSearch | None = None) -> None:
        """Take a few steps, for `examples` and `step_seconds`. A simulator reports any error."""
        self.examples, self.example_masks = [], []
        try:
            with search.watching() if search else contextlib.nullcontext():
                began = time.perf_counter()
                walker = Walker(env, self.masks, self.seeded_reset(env, 0))
                self.reset_seconds = time.perf_counter() - began
                for number in range(PROBE_STEPS - TIMED_STEPS):
                    self.examples.append(copy.deepcopy(walker.observation))
                    if search:
                        search.look(walker)
                    self.example_masks.append(walker.legal().copy())
                    walker.step(number)
                if search:
                    search.look(walker)
            for number in range(TIMED_STEPS):
                walker.step(number)
            self.step_seconds = statistics.median(walker.step_seconds[-TIMED_STEPS:]) + LOOP_SECONDS
        except MaskError as error:
            raise ConfigError(f"{self.name}: its action {error} ({TURN_OFF})") from error
        except Exception:
            return

    def _forgets(self, env: gymnasium.Env[Any, Any]) -> bool:
        """Whether a seeded reset makes a used copy as good as new. Call it after one `walk`.

        A probe is too short to show that of a user's own code.
        """
        for layer in wrapper_stack(env):
            if is_users_class(type(layer)) or any(map(inspect.isfunction, vars(layer).values())):
                return False
        first = reopening.initial_data(env), self.examples
        self.walk(env)
        return data_equivalence(first, (reopening.initial_data(env), self.examples), exact=True)

    @property
    def unseen_rngs(self) -> list[RngHandle]:
        """The shared generators of which environments do not get their own streams."""
        return [rng for rng in self.shared_rngs if rng not in self.used_rngs]

    @property
    def slowest_call(self) -> float:
        """Seconds to make, reset or step a copy, whichever takes longest."""
        return max(self.make_seconds, self.reset_seconds, self.step_seconds)

    def _timed_make(self) -> gymnasium.Env[Any, Any]:
        began = time.perf_counter()
        env = self._make(**self.render_options or {})
        self.make_seconds = time.perf_counter() - began
        return env

    def _adapt(self, env: gymnasium.Env[Any, Any]) -> None:
        for depth in self._lacking_options:
            interface.ignore_options(wrapper_stack(env)[depth])
        if self.masks:
            self.masks.prepare(env)

    def make(self, *, training: bool = False) -> gymnasium.Env[Any, Any]:
        """A new environment, without the wrappers that fastdqn leaves out."""
        for suspend in list(self.before_make):
            suspend()
        if self._spares and not training:
            return self._spares.pop()
        env = self._timed_make()
        if env.unwrapped is self._examined():
            raise ConfigError(f"{self.name} must make a new environment each time it is called")
        self._adapt(env)
        always, when_scoring = self.removals
        env = normalizers.without(env, always if training else always | when_scoring)
        if self.render_options is None:
            return env
        limit = self._render_limit  # so that the wrapper sees every end
        return Rendering(gymnasium.wrappers.TimeLimit(env, limit) if limit else env)

    def release(self, envs: list[gymnasium.Env[Any, Any]], training: bool) -> None:
        """Close these, or keep them for `make` until `close_spares` if that changes no episode."""
        wanted = self.make_seconds > COSTLY_SECONDS and not (training or self.one_at_a_time)
        if wanted and self._reusable and not self.shared_writes:
            self._spares += envs
        else:
            close_all(envs)

    def close_spares(self) -> None:
        """Close the environments that `release` has kept."""
        spares, self._spares = self._spares, []
        with reported(f"cannot close {self.name}"):
            close_all(spares)

    def forked(self) -> "EnvFactory":
        """The factory for a forked process, which must leave its parent's environments alone."""
        factory = copy.copy(self)
        factory._spares, factory.before_make = [], []
        return factory

    def renderable(self, max_steps: int | None) -> "EnvFactory":
        """A factory of `Rendering` environments. Raises a `ConfigError` if they cannot render."""
        with reported(f"cannot film {self.name}"), self.make() as env:
            options = {} if env.render_mode == "rgb_array" else {"render_mode": "rgb_array"}
            if options and "rgb_array" not in env.metadata.get("render_modes", ()):
                raise ConfigError(f"cannot film {self.name}: it has no render mode 'rgb_array'")
        factory = copy.copy(self)
        factory.render_options, factory._render_limit = options, max_steps
        factory._spares = []
        return factory

    def seeded_reset(self, env: gymnasium.Env[Any, Any], seed: int) -> Any:
        """What `env.reset` returns, with every generator of its own seeded from `seed`."""
        generators.seed_env(env, seed, set(map(id, self._shared)))
        return env.reset(seed=seed)
