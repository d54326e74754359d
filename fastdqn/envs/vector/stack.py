"""What a vector environment is made of: its wrappers, and the libraries that fastdqn knows."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import (
    AsyncVectorEnv,
    SyncVectorEnv,
    VectorEnv,
    VectorObservationWrapper,
    VectorRewardWrapper,
    VectorWrapper,
)
from gymnasium.wrappers import vector as wrappers

from fastdqn.errors import ConfigError
from fastdqn.kernels.lazy_torch import Tensor, torch

_SPREAD = re.compile(r"(^|_)(var|variance|std|m2|rms)(_|$)", re.IGNORECASE)


def layers(env: Any) -> list[Any]:
    """The unwrapped environment, and then each wrapper from the inside out."""
    return [*layers(env.env), env] if isinstance(env, VectorWrapper) else [env]


def linked(stack: list[Any]) -> Any:
    """The inverse of `layers`. Wrappers are relinked in place."""
    env = stack[0]
    for wrapper in stack[1:]:
        wrapper.env, env = env, wrapper
    return env


def library(layer: Any) -> str:
    """The package that defines an environment's or a wrapper's `step`."""
    return str(getattr(type(layer).step, "__module__", "")).partition(".")[0]


def is_pool(layer: Any) -> bool:
    """Whether this is one of EnvPool's."""
    return library(layer) == "envpool"


def is_stock(layer: Any) -> bool:
    """Whether it is Gymnasium's, ALE's or EnvPool's own, and so keeps to what it declares."""
    package = type(layer).__module__.partition(".")[0]
    return package in ("gymnasium", "ale_py") or is_pool(layer)


def resets_some(env: Any) -> bool:
    """Whether `reset` is known to honour `reset_mask`, in any autoreset mode."""
    core = layers(env)[0]
    known = isinstance(core, SyncVectorEnv | AsyncVectorEnv) or library(core) == "ale_py"
    return is_pool(env) or (known and all(map(is_stock, layers(env))))


def with_own_metadata(make: Callable[[], Any]) -> Any:
    """What `make` returns, with no autoreset mode that another environment has left behind.

    Classes with no metadata share one dict, and some, such as ALE's, write their mode there.
    """
    shared = VectorEnv.metadata
    before = dict(shared)
    shared.pop("autoreset_mode", None)
    try:
        core = layers(env := make())[0]
        if getattr(core, "metadata", None) is shared:
            core.metadata = dict(shared)
        return env
    finally:
        shared.update(before)


def halves(env: Any) -> tuple[Callable[[Any], Any], Callable[[], Any]] | None:
    """The two calls that make up `env.step`, if it has them and they bypass none of its code."""
    if "step" in vars(env):
        return None
    if type(env).step is AsyncVectorEnv.step:
        return env.step_async, env.step_wait
    return (env.send, env.recv) if library(env) in ("envpool", "ale_py") else None


def check(name: str, env: Any) -> None:
    """Raise a `ConfigError` unless each step reports one player of every environment."""
    core = layers(env)[0]
    config = core.config if is_pool(core) else {}
    batch_size = core.batch_size if library(core) == "ale_py" else config.get("batch_size")
    if batch_size and batch_size != core.num_envs:
        raise ConfigError(
            f"{name} has batch_size {batch_size} for {core.num_envs} environments, so timing would "
            "decide which of them step; leave out batch_size"
        )
    if (players := config.get("max_num_players", 1)) > 1:
        raise ConfigError(f"{name} is a game of {players} players; DQN trains a single one")


def reseeded(env: Any, seed: int) -> Any:
    """`env` around a new pool, if it is EnvPool's: those take their seed only when made."""
    core, *rest = layers(env)
    if not is_pool(core) or core.config["seed"] == seed:
        return env
    seeds: dict[str, Any] = {"seed": seed} | ({"env_seed": []} if "env_seed" in core.config else {})
    pool = type(core)(type(core.spec)(core.spec.config._replace(**seeds)))
    core.close()
    return linked([pool, *rest])


def refusal(name: str, wrapper: Any, problem: str) -> ConfigError:
    """The error for a wrapper whose learned statistics cannot be left out."""
    return ConfigError(
        f"{name}: the wrapper {type(wrapper).__name__} {problem}, so a saved policy and its score "
        "would not hold for a fresh copy. Leave out the normalizing, since fastdqn scales "
        "observations and rewards itself; or normalize with fixed numbers"
    )


def without_normalizers(name: str, env: Any) -> tuple[Any, list[str]]:
    """`env` less Gymnasium's learning normalizers, and the names of the wrappers left out."""
    kept, left_out, observations, rewards = layers(env)[:1], list[str](), False, False
    for wrapper in layers(env)[1:]:
        learns = getattr(wrapper, "update_running_mean", False)
        if learns and isinstance(wrapper, wrappers.NormalizeObservation):
            observations = True
        elif learns and isinstance(wrapper, wrappers.NormalizeReward):
            rewards = True
        elif not (rewards and isinstance(wrapper, wrappers.ClipReward)):
            if (observations and isinstance(wrapper, VectorObservationWrapper)) or (
                rewards and isinstance(wrapper, VectorRewardWrapper)
            ):
                raise refusal(name, wrapper, f"transforms the output of {left_out[-1]}")
            if type(wrapper) is not wrappers.DictInfoToList or wrapper is not env:
                kept.append(wrapper)
            continue
        left_out.append(type(wrapper).__name__)
    return linked(kept), left_out


def spreads(owner: Any, depth: int = 2) -> Iterator[bytes]:
    """The variances and the like that a wrapper keeps, found by their names."""
    for name, value in getattr(owner, "__dict__", {}).items():
        if isinstance(value, float | np.floating | np.ndarray | Tensor):
            if _SPREAD.search(name):
                yield torch.as_tensor(value).detach().cpu().double().numpy().tobytes()
        elif depth > 1 and name != "env" and not isinstance(value, gymnasium.Space):
            yield from spreads(value, depth - 1)
