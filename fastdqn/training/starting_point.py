"""What a new run starts from: its scales, and the policy that `start_from` names."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from fastdqn.config import convolutions
from fastdqn.config.env_name import short_name
from fastdqn.config.settings import ResolvedConfig
from fastdqn.envs.shaping import Shaping
from fastdqn.envs.task import Task
from fastdqn.envs.user import trusted_code
from fastdqn.errors import ConfigError
from fastdqn.kernels.layers import Dense, LayerNorm, Sliding
from fastdqn.kernels.network import Network
from fastdqn.networks import architecture, scaling
from fastdqn.networks.scaling import Scales
from fastdqn.policy.policy import Policy, load

SHAPE = {"conv", "hidden", "activation", "layer_norm", "history", "dueling", "quantiles"}
"""The settings that a fine-tuning run takes from its policy, unless they are given."""


def unit_scales(task: Task) -> Scales:
    """Scales that change nothing."""
    return Scales(np.zeros(task.observations), np.ones(task.observations), 1)


def _loaded(path: str) -> Policy:
    """The policy that `start_from` names."""
    try:
        return load(path)
    except ConfigError as error:
        raise ConfigError(f"--start-from: {error}") from error


def shape_of(path: str, has_network: bool = False) -> dict[str, Any]:
    """The settings in `SHAPE` that fit the policy at `path`, as nearly as any do for a module.

    A module that was not fused gives its `network` instead, unless the run `has_network` already.
    """
    policy = _loaded(path)
    info, inner = policy.info, policy.network.layers[:-1]
    if info.grid:
        return {}
    head = {"history": info.history, "dueling": info.dueling}
    head["quantiles"] = info.atoms if info.atoms > 1 else 0
    if has_network:
        return head
    if policy.network.module:
        return head | {"network": trusted_code.from_a_file(str(info.network), "--network")}
    sliding = [info.layers[n] for n, layer in enumerate(inner) if isinstance(layer, Sliding)]
    return head | {
        "conv": tuple(map(convolutions.text_of, sliding)),
        "hidden": tuple(layer.outputs for layer in inner if isinstance(layer, Dense)),
        "activation": next((layer.activation for layer in inner if layer.activation), "relu"),
        "layer_norm": any(isinstance(layer, LayerNorm) for layer in inner),
    }


def _first_policy(path: str, blank: Policy) -> Policy:
    """The policy at `path` as step 0 of the run that `blank` is of, with its values unchanged."""
    policy = _loaded(path)
    found, wanted = policy.describe(), blank.describe()
    if found != wanted or policy.trained_network != blank.trained_network:
        wanted = wanted if found != wanted else "other options in those layers, or another layout"
        raise ConfigError(
            f"--start-from is {found} for {short_name(policy.info.env)}, but this run needs "
            f"{wanted}; that run's --config gives the settings that fit"
        )
    learned = {n: getattr(policy.info, n) for n in ("reward_scale", "advantage", "temperature")}
    info = dataclasses.replace(blank.info, **learned)
    return Policy(policy.trained, policy.center, policy.scale, info)


class StartingPoint(NamedTuple):
    """Without a policy, the scales are measured under random actions."""

    scales: Scales
    policy: Policy | None = None

    @classmethod
    def of(
        cls,
        config: ResolvedConfig,
        task: Task,
        shaping: Shaping | None,
        network: Network,
        blank: Policy,
        input_scale: float | None = None,
    ) -> "StartingPoint":
        """That of a run whose policies have the shape of `blank`.

        `input_scale` is the one that a user's module needs, if it needs one.
        """
        task.verify()
        if config.start_from:
            policy = _first_policy(config.start_from, blank)
            if not architecture.takes_scales(network):
                flat = network.flatten(policy.trained)
                architecture.fold_scales(network, flat, policy.center, policy.scale)
                policy = Policy(network.unflatten(flat), blank.center, blank.scale, policy.info)
            return cls(Scales(policy.center, policy.scale, policy.info.reward_scale), policy)
        if config.tabular:
            center, scale = scaling.for_grid(task, tuple(blank.info.grid))
        elif input_scale:
            center, scale = np.zeros(task.observations), np.full(task.observations, input_scale)
        elif config.scale_observations and architecture.takes_scales(network):
            picture = network.picture if config.history == 1 else network.picture and task.picture
            picture = task.picture if network.module and task.looks_like_picture else picture
            center, scale = scaling.for_observations(task, picture)
        else:
            center, scale, _ = unit_scales(task)
        reward_scale = config.reward_scale or scaling.for_rewards(task, shaping, config.gamma)
        return cls(Scales(center, scale, reward_scale))
