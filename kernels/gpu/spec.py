"""What the network's device functions know when they are compiled: its layers, and block sizes."""

import functools
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton

from .. import TILE, cache, count_of
from ..activations import ACTIVATIONS
from ..layers import Layer, LayerNorm
from ..network import Network
from ..tracing import activations
from .formulas import to_triton

SHORTEST_SIDE = 16
"""Of a matrix that `tl.dot` takes."""

QUICK, EXACT = "tf32", "tf32x3"
"""Precisions of a product on the tensor cores: 11 bits, or nearly float32's 24 for thrice the work.

Training takes the first. A score should be that of the float32 policy which is saved.
"""


def fit(size: int, least: int, most: int) -> int:
    """The power of two that covers `size`, within these limits."""
    return min(max(triton.next_power_of_2(size), least), most)


class DeviceProperties(NamedTuple):
    """The properties of a GPU from which block sizes follow."""

    name: str
    processors: int
    shared_bytes: int  # the most for one block

    @classmethod
    def of(cls, device: torch.device) -> "DeviceProperties":
        """Those of `device`. The interpreter runs one block at a time, so it gets few."""
        if device.type != "cuda":
            return cls("interpreter", 1, 2**17)
        gpu: Any = torch.cuda.get_device_properties(device)
        return cls(gpu.name, gpu.multi_processor_count, gpu.shared_memory_per_block_optin)

    @property
    def piece(self) -> int:
        """The side of the largest square of weights that is multiplied at once."""
        return 64 if self.shared_bytes >= 96 * 1024 else 32

    def lanes(self, count: int) -> int:
        """Lanes in a block: as few as still give no processor a second block."""
        return fit(count_of(count, self.processors), SHORTEST_SIDE, TILE)


def _needs_input(layer: Layer) -> bool:
    return bool(layer.activation and ACTIVATIONS[layer.activation].needs_input)


def kept_rows(layers: Sequence[Layer]) -> int:
    """The rows of the workspace that these hidden layers take."""
    return sum(layer.outputs * (1 + _needs_input(layer)) for layer in layers)


class NetworkSpec:
    """A network for blocks of `lanes`. Triton knows a constant by its `repr`, so that covers all.

    Each of `layers` is cut into pieces of `[rows, columns]`. If it is a hidden one, its outputs are
    kept from row `place` of the workspace on, and then its activation's inputs if the gradient
    needs those. It has the device functions of its activation.
    """

    def __init__(self, network: Network, lanes: int, gpu: DeviceProperties, precision: str) -> None:
        layers, sources = [], []
        for number, layer in enumerate(network.layers):
            rows, columns = (
                fit(n, SHORTEST_SIDE, gpu.piece) for n in (layer.inputs, layer.outputs)
            )
            spec = types.SimpleNamespace(
                **vars(layer), pitch=layer.pitch, rows=rows, columns=columns
            )
            spec.activated = bool(layer.activation)
            spec.normalizes, spec.needs_input = isinstance(layer, LayerNorm), _needs_input(layer)
            if layer.activation:
                spec.activate = to_triton(activations.forward(layer.activation))
                spec.gradient = to_triton(activations.backward(layer.activation))
                sources += [spec.activate.fn.__module__, spec.gradient.fn.__module__]
            spec.place = kept_rows(network.layers[:number])
            layers.append(spec)
        self.layers, self.depth = tuple(layers), len(layers)
        self.lanes, self.precision = lanes, precision
        self._digest = cache.digest(network, sources, lanes, gpu.piece, precision)

    def __repr__(self) -> str:
        return f"NetworkSpec_{self._digest}"


network_spec = functools.cache(NetworkSpec)
