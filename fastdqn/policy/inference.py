"""A network's forward pass on numpy arrays, arranged for speed."""

from collections.abc import Callable, Sequence

import numpy as np

from fastdqn.errors import ConfigError
from fastdqn.kernels.activations import ACTIVATIONS
from fastdqn.kernels.layers import Dense, Module, Parameters, Table
from fastdqn.kernels.network import Network

BLOCK_FLOATS, FEWEST_ROWS = 2**18, 16

Forward = Callable[[np.ndarray], np.ndarray]
"""From scaled inputs `[..., inputs]` to `[..., outputs]`."""


def _through_torch(module: Module, weights: np.ndarray) -> Forward:
    from fastdqn.kernels.torch import graph

    apply = graph.in_numpy(module, weights)

    def reporting(x: np.ndarray) -> np.ndarray:
        try:
            return apply(x)
        except graph.ModuleError as error:
            raise ConfigError(f"the policy's module fails on an observation: {error}") from error

    return reporting


def _dense_with_relu(parameters: Sequence[Parameters]) -> Forward:
    """The usual network, in the fewest calls: for one observation, calls are all that it costs."""
    *hidden, (last_weights, last_biases) = parameters
    layers = [(weights, biases, np.zeros_like(biases)) for weights, biases in hidden]
    maximum = np.maximum

    def apply(x: np.ndarray) -> np.ndarray:
        for weights, biases, zeros in layers:
            x = x.dot(weights)
            x += biases
            maximum(x, zeros, out=x)
        return x.dot(last_weights) + last_biases

    return apply


def forward(network: Network, parameters: Sequence[Parameters]) -> Forward:
    """The function that `network` is with these parameters."""
    if network.module:
        return _through_torch(network.module, parameters[0][0])
    *hidden, last = network.layers
    if type(last) is Dense and all(type(h) is Dense and h.activation == "relu" for h in hidden):
        return _dense_with_relu(parameters)
    return lambda x: network.apply(x, parameters)


def by_row(network: Network, parameters: Sequence[Parameters]) -> Forward | None:
    """`forward` for a one-hot input given as its index; None if it cannot look up a row."""
    (first, *others), (weights, biases) = network.layers, parameters[0]
    if isinstance(first, Table):
        return lambda rows: weights.take(rows, 0)
    if type(first) is not Dense or not others:
        return None
    rest = Network(tuple(others))
    then = forward(rest, parameters[1:])
    activate = ACTIVATIONS[first.activation].forward if first.activation else np.asarray

    def apply(rows: np.ndarray) -> np.ndarray:
        return then(activate(weights[rows] + biases))

    return lambda rows: (
        in_blocks(rest, lambda x: apply(x[:, 0]), rows[:, None]) if rows.ndim else apply(rows)
    )


def in_blocks(network: Network, apply: Forward, flat: np.ndarray) -> np.ndarray:
    """`apply(flat)` for a batch, on so many rows at a time that their layers stay in the cache."""
    floats = network.module.floats if network.module else network.inputs + network.hidden_rows
    rows = flat.reshape(-1, flat.shape[-1])
    if len(rows) <= (step := max(FEWEST_ROWS, BLOCK_FLOATS // floats)):
        return apply(flat)
    parts = [apply(rows[first : first + step]) for first in range(0, len(rows), step)]
    return np.concatenate(parts).reshape(*flat.shape[:-1], -1)
