"""A network's forward pass on numpy arrays, arranged for speed."""

from collections.abc import Callable, Sequence

import numpy as np

from fastdqn.errors import ConfigError
from fastdqn.kernels.layers import Module, Network, Parameters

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


def forward(network: Network, parameters: Sequence[Parameters]) -> Forward:
    """The function that `network` is with these parameters."""
    if network.module:
        return _through_torch(network.module, parameters[0][0])
    return lambda x: network.apply(x, parameters)
