"""The layers that a config asks for, and their first weights."""

import math

import numpy as np

from fastdqn.config.settings import ResolvedConfig
from fastdqn.envs.task import Task
from fastdqn.errors import ConfigError
from fastdqn.kernels.layers import Lookup, Network

HIDDEN_ACTIVATION = "relu"
MOST_CELLS = 2**24  # a cell's number is a float32


def grid_of(config: ResolvedConfig, task: Task) -> tuple[int, ...]:
    """A Q-table's cells along each axis of the observation; empty for a network."""
    if not config.tabular:
        return ()
    if task.space and "n" in task.space:
        return (task.observations,)
    grid = config.bins * task.observations if len(config.bins) == 1 else config.bins
    if len(grid) != task.observations:
        raise ConfigError(f"--bins needs 1 or {task.observations} numbers for {task.name}")
    if math.prod(grid) > MOST_CELLS:
        raise ConfigError(f"--bins gives {math.prod(grid):,} cells; at most {MOST_CELLS:,} fit")
    return grid


def network_of(config: ResolvedConfig, task: Task) -> Network:
    """For each atom, it has an output for each action and, if dueling, one for the state."""
    outputs = (config.quantiles or 1) * (task.actions + config.dueling)
    if grid := grid_of(config, task):
        return Network.of((math.prod(grid), outputs), table=True)
    network = Network.of((task.observations, *config.hidden, outputs), HIDDEN_ACTIVATION)
    picks = task.frame_format and task.frame_format.picks
    return network.with_lookup(picks) if picks else network


def takes_scales(network: Network) -> bool:
    """Whether its inputs can be scaled. One-hots that are looked up cannot."""
    return not isinstance(network.layers[0], Lookup)


def fold_scales(network: Network, flat: np.ndarray, center: np.ndarray, scale: np.ndarray) -> None:
    """Change the weights `flat` so that they give for `x` what they gave for scaled `x`."""
    weights, biases = network.layers[0].split(flat)
    weights *= scale[:, None]
    biases -= center @ weights


def initial_weights(network: Network, init: str, seed: int) -> np.ndarray:
    """The flat parameters of a new network. A table starts at zero."""
    flat, rng = np.zeros(network.size, np.float32), np.random.default_rng(seed)
    for layer in () if network.is_table else network.layers:
        weights, biases = layer.split(flat)
        if init == "glorot":
            limit = math.sqrt(6 / (layer.inputs + layer.outputs))
            weights[:] = rng.uniform(-limit, limit, weights.shape)
        else:
            for values in (weights, biases):
                values[:] = rng.uniform(-1, 1, values.shape) / math.sqrt(layer.inputs)
    return flat
