"""A network as a list of layers, built from plain descriptions. It needs no torch."""

import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import VECTOR, round_up
from .activations import ACTIVATIONS
from .layers import (
    AvgPool,
    Convolution,
    Dense,
    Layer,
    LayerNorm,
    Lookup,
    MaxPool,
    Module,
    Parameters,
    Sliding,
    Table,
)
from .pictures import Picture, Shape, Window

Description = Mapping[str, Any]
"""A layer in plain values. Besides `kind`, each may have an `activation`, and these:

    dense                outputs, bias=True
    conv                 outputs (channels), kernel, stride=1, padding=0, bias=True
    max_pool, avg_pool   kernel, stride=kernel, padding=0
    layer_norm           eps=1e-5, affine=True, bias=True, whole=False
    module               outputs, recording, head=None; it is the only layer

Kernels, strides and padding are as `Window.of` takes them. In a picture, `layer_norm` is over each
position's channels; or, if `whole`, over all the values, with a gain for each.
"""

_POOLS = {"max_pool": MaxPool, "avg_pool": AvgPool}


def _layer(kind: str, given: dict[str, Any], shape: Shape | None, units: int) -> Layer:
    """A layer that takes `units` values, which are a picture if they have a `shape`."""
    if kind == "dense":
        return Dense(units, **given)
    if kind == "layer_norm":
        width = units if given.pop("whole", False) or not shape else shape[2]
        return LayerNorm(1, width, groups=units // width, **given)
    if not shape:
        raise ValueError("convolutions and pooling need a picture, and come before dense layers")
    kernel = given.pop("kernel")
    stride = given.pop("stride", 1 if kind == "conv" else kernel)
    window = Window.of(shape, kernel, stride, given.pop("padding", 0))
    if kind == "conv":
        return Convolution(math.prod(window.kernel) * shape[2], window=window, **given)
    if any(
        2 * margin > size for margin, size in zip(window.padding, window.kernel * 2, strict=True)
    ):
        raise ValueError("pooling may pad by at most half its kernel")
    return _POOLS[kind](0, shape[2], window=window, **given)


@dataclasses.dataclass(frozen=True)
class Network:
    """Layers, first to last. The last is dense, a table or a module, and has no activation.

    With a `picture`, the layers before the first dense one see only that. The first dense layer
    takes their values, and then the `bypass` other inputs in their order.
    """

    layers: tuple[Layer, ...]
    picture: Picture | None = None
    bypass: int = 0

    @classmethod
    def build(
        cls, inputs: int, descriptions: Sequence[Description], picture: Picture | None = None
    ) -> "Network":
        """The network for `inputs` values. Raises a `ValueError` if a layer does not fit."""
        if (only := descriptions[0])["kind"] == "module":
            recording = only["recording"]
            count = sum(math.prod(shape) for _, shape in recording["state"])
            facts = {"count": count, "floats": recording["floats"], "random": recording["random"]}
            facts |= {"recording": json.dumps(recording), "head": only.get("head")}
            return cls((Module(inputs, only["outputs"], **facts),))
        if descriptions[-1]["kind"] != "dense" or descriptions[-1].get("activation"):
            raise ValueError("the last layer must be dense, with no activation")
        if all(each["kind"] in ("dense", "layer_norm") for each in descriptions):
            picture = None
        layers, shape = list[Layer](), picture.shape if picture else None
        units = math.prod(shape) if shape else inputs
        bypass = inputs - units
        for description in descriptions:
            given = {**description, "offset": layers[-1].end if layers else 0}
            if (kind := given.pop("kind")) == "dense" and shape:
                shape, units = None, units + bypass
            layers.append(layer := _layer(kind, given, shape, units))
            units = layer.units
            if isinstance(layer, Sliding):
                shape = (*layer.window.positions, layer.outputs)
        return cls(tuple(layers), picture, bypass)

    @classmethod
    def of(cls, widths: Sequence[int], activation: str = "relu", table: bool = False) -> "Network":
        """Dense layers from the first of `widths` to the last; or a table of (cells, outputs)."""
        layers: list[Layer] = []
        for number, (inputs, outputs) in enumerate(itertools.pairwise(widths), 2):
            hidden, offset = number < len(widths), layers[-1].end if layers else 0
            kind = Table if table else Dense
            layers.append(kind(inputs, outputs, activation if hidden else None, offset))
        return cls(tuple(layers))

    def with_lookup(self, picks: int) -> "Network":
        """The same parameters, with a `Lookup` as the first layer."""
        return Network((Lookup(**vars(self.layers[0]), picks=picks), *self.layers[1:]))

    @property
    def is_table(self) -> bool:
        """Whether it is a Q-table."""
        return isinstance(self.layers[0], Table)

    @property
    def module(self) -> Module | None:
        """Its one layer, if it is a user's module that only torch runs."""
        return self.layers[0] if isinstance(self.layers[0], Module) else None

    @property
    def inputs(self) -> int:
        """How many numbers it takes."""
        first = self.layers[0]
        if self.picture:
            return math.prod(self.picture.shape) + self.bypass
        if isinstance(first, LayerNorm):
            return first.units
        return first.picks if isinstance(first, Lookup) else 1 if self.is_table else first.inputs

    @functools.cached_property
    def picture_layers(self) -> int:
        """How many layers see only the picture. The next is the first dense one."""
        return [type(layer) for layer in self.layers].index(Dense) if self.picture else 0

    @functools.cached_property
    def bypass_places(self) -> np.ndarray:
        """Where the inputs that are not in the picture lie among all."""
        return self.picture.others(self.inputs) if self.picture else np.zeros(0, int)

    @property
    def outputs(self) -> int:
        """How many numbers it gives."""
        return self.layers[-1].outputs

    @property
    def hidden_rows(self) -> int:
        """The units of all hidden layers together."""
        return sum(layer.units for layer in self.layers[:-1])

    @functools.cached_property
    def size(self) -> int:
        """The length of the flat vector of parameters."""
        return round_up(self.layers[-1].end, VECTOR)

    def flatten(self, parameters: Sequence[tuple[Any, Any]]) -> np.ndarray:
        """The flat vector with these weights and biases."""
        flat = np.zeros(self.size, np.float32)
        for layer, values in zip(self.layers, parameters, strict=True):
            weights, biases = layer.split(flat)
            weights[:], biases[:] = values
        return flat

    def unflatten(self, flat: np.ndarray) -> list[Parameters]:
        """Copies of each layer's weights and biases."""
        return [(w.copy(), b.copy()) for w, b in (layer.split(flat) for layer in self.layers)]

    def apply(self, x: np.ndarray, parameters: Sequence[Parameters]) -> np.ndarray:
        """The outputs `[..., outputs]` for `x` `[..., inputs]`, in numpy."""
        if self.picture:
            x, others = self.picture.taken_from(x), x.take(self.bypass_places, -1)
        for number, (layer, (weights, biases)) in enumerate(
            zip(self.layers, parameters, strict=True)
        ):
            if self.bypass and number == self.picture_layers:
                x = np.concatenate([x, others], -1)
            x = layer.apply(x, weights, biases)
            if layer.activation:
                x = ACTIVATIONS[layer.activation].forward(x)
        return x
