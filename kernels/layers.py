"""A network as a list of layers, and where each lies in the flat vector of parameters.

Nothing here needs torch: a saved policy and the exporters read the same list as the backends.
Values between layers are flat. Those of a picture are in the order (height, width, channel).
"""

import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import VECTOR, round_up
from .activations import ACTIVATIONS
from .pictures import Picture, Shape, Window

Parameters = tuple[np.ndarray, np.ndarray]
"""One layer's weights `[inputs, outputs]` and biases `[outputs]`."""


@dataclasses.dataclass(frozen=True)
class Layer:
    """Its parameters are a `[inputs + 1, pitch]` matrix at `offset`: the weights, then the biases.

    Columns past `outputs` are zero and stay zero. `activation` is a key of `ACTIVATIONS`.
    Without `bias`, the biases get no gradient, and so stay zero too.
    """

    inputs: int
    outputs: int
    activation: str | None = None
    offset: int = 0
    bias: bool = True

    @property
    def units(self) -> int:
        """How many numbers it gives: `outputs` for each position in a picture."""
        return self.outputs

    @property
    def pitch(self) -> int:
        """The length of a row."""
        return self.outputs

    @property
    def end(self) -> int:
        """Where the next layer starts."""
        return self.offset + (self.inputs + 1) * self.pitch

    def split(self, flat: Any) -> tuple[Any, Any]:
        """Views of the weights and the biases in a flat array or tensor."""
        matrix = flat[self.offset : self.end].reshape(self.inputs + 1, self.pitch)
        return matrix[:-1, : self.outputs], matrix[-1, : self.outputs]

    def apply(self, x: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
        """The outputs `[..., units]`, before the activation."""
        raise NotImplementedError


class Dense(Layer):
    """`x @ weights + biases`."""

    @property
    def pitch(self) -> int:
        """Padded, so that rows can be read in whole vectors."""
        return round_up(self.outputs, VECTOR)

    def apply(self, x: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
        y = x.dot(weights)
        y += biases
        return y


@dataclasses.dataclass(frozen=True)
class Lookup(Dense):
    """A first dense layer for one-hot inputs. It takes only where their `picks` ones are."""

    picks: int = 1

    def apply(self, x: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
        return weights.take(x.astype(int), 0).sum(-2) + biases


class Table(Layer):
    """A Q-table: its one input is the number of a row of the weights. Its biases stay zero."""

    def apply(self, x: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
        return weights.take(x[..., 0].astype(int), 0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sliding(Layer):
    """A layer that gives `outputs` channels for each position of its `window`."""

    window: Window

    @property
    def units(self) -> int:
        return math.prod(self.window.positions) * self.outputs


class Convolution(Sliding):
    """Its weights have a row for each (kernel's row, kernel's column, channel), in that order."""

    @property
    def pitch(self) -> int:
        return round_up(self.outputs, VECTOR)

    def apply(self, x: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
        patches = self.window.patches(x).reshape(-1, self.inputs)
        y = patches.dot(weights)
        y += biases
        return y.reshape(*x.shape[:-1], self.units)


class Pool(Sliding):
    """It has no parameters: its weights and biases are empty."""

    @property
    def pitch(self) -> int:
        return 0


class MaxPool(Pool):
    """Each channel's largest value in the window. The first of equals takes the gradient."""

    def apply(self, x: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
        return self.window.patches(x, -np.inf).max(-2).reshape(*x.shape[:-1], self.units)


class AvgPool(Pool):
    """Each channel's mean in the window, where padding counts as zeros."""

    def apply(self, x: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
        return self.window.patches(x).mean(-2).reshape(*x.shape[:-1], self.units)


@dataclasses.dataclass(frozen=True)
class LayerNorm(Layer):
    """Normalizes each of `groups` runs of `outputs` values. Its one row of weights is the gains.

    Unless it is `affine`, its weights and biases are empty.
    """

    groups: int = 1
    eps: float = 1e-5
    affine: bool = True

    @property
    def pitch(self) -> int:
        return round_up(self.outputs, VECTOR) * self.affine

    @property
    def units(self) -> int:
        return self.groups * self.outputs

    def apply(self, x: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
        runs = x.reshape(-1, self.outputs)
        runs = runs - runs.mean(1, keepdims=True)
        runs /= np.sqrt(np.square(runs).mean(1, keepdims=True) + self.eps)
        return (runs * weights + biases if self.affine else runs).reshape(x.shape)


class Head(NamedTuple):
    """How raw outputs become each action's value: the mean over atoms, in the task's own reward."""

    atoms: int
    dueling: bool
    reward_scale: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Module(Layer):
    """A whole network that only `torch.graph` runs. Its weights are one row, and it has no biases.

    With a `head` it is a policy's, and always runs in eval mode.
    """

    recording: str = dataclasses.field(repr=False)  # the JSON that `torch.graph` describes
    count: int  # of its weights
    floats: int  # that it computes for one observation
    random: bool  # whether it draws from torch's generator in training
    head: Head | None = None

    @property
    def end(self) -> int:
        return self.count

    def split(self, flat: Any) -> tuple[Any, Any]:
        return flat[: self.count], flat[:0]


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
