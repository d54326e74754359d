"""Makes copies of a vector environment, and tells a function that makes one from the others."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from gymnasium.vector import VectorEnv

from fastdqn.envs.vector import stack
from fastdqn.errors import ConfigError

SUPPLIED = ("num_envs", "seed")
"""The arguments that a factory gets if it names them."""

SEEDS = 2**30  # libraries add each environment's number, and take no more than 2^31


def keywords(make: Callable[..., Any]) -> dict[str, Any]:
    """The default of each argument that `make` names; `Parameter.empty` if it has none."""
    try:
        parameters = inspect.signature(make).parameters.values()
    except (TypeError, ValueError):  # compiled code
        return {}
    named = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    return {p.name: p.default for p in named}


def looks_vectorized(make: Callable[..., Any], given: Mapping[str, Any]) -> bool:
    """Whether it can be told, without calling it, that `make` is meant as a vector factory."""
    if isinstance(make, type):
        return issubclass(make, VectorEnv)
    defaults = keywords(make) | dict(given)
    return any(defaults.get(name) is inspect.Parameter.empty for name in SUPPLIED)


class VectorEnvMadeError(ConfigError):
    """A function that was taken to make single environments made a vector one."""


class ExpectingSingle(functools.partial[Any]):
    """The function, except that it raises if it makes a vector environment.

    So a single one, which may be expensive, need not be made just to learn its kind.
    """

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(env := super().__call__(*args, **kwargs), VectorEnv):
            env.close()
            raise VectorEnvMadeError("it made a vector environment, and before that a single one")
        return env


class VectorFactory:
    """Wraps the user's function or class, with the keywords `given` by `--env-params`."""

    def __init__(self, name: str, make: Callable[..., Any], given: Mapping[str, Any]) -> None:
        self.name, self._make, self._given = name, make, given
        self.supplied = [key for key in SUPPLIED if key in keywords(make) and key not in given]
        self.left_out: list[str] = []
        """The names of the wrappers that are taken out of each copy."""

    def make(self, num_envs: int, seed: int) -> Any:
        """A new vector environment. It has its own size unless the factory takes `num_envs`."""
        values = {"num_envs": num_envs, "seed": seed}
        supplied = {key: values[key] for key in self.supplied}
        env = stack.with_own_metadata(functools.partial(self._make, **self._given, **supplied))
        if not isinstance(env, VectorEnv):
            raise ConfigError(
                f"{self.name} gave a {type(env).__name__}, but only what makes a "
                f"gymnasium.vector.VectorEnv is given {' and '.join(self.supplied or SUPPLIED)}"
            )
        try:
            stack.check(self.name, env)
            bare, self.left_out = stack.without_normalizers(self.name, env)
            return stack.reseeded(bare, seed)
        except BaseException:
            env.close()
            raise
