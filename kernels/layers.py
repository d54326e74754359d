"""A network as a list of layers, and where each lies in the flat vector of parameters.

Nothing here needs torch: a saved policy and the exporters read the same list as the backends.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import VECTOR, round_up
from .activations import ACTIVATIONS

Parameters = tuple[np.ndarray, np.ndarray]
"""One layer's weights `[inputs, outputs]` and biases `[outputs]`."""


@dataclasses.dataclass(frozen=True)
class Layer:
    """Its parameters are a `[inputs + 1, pitch]` matrix at `offset`: the weights, then the biases.

    Columns past `outputs` are zero and stay zero. `activation` is a key of `ACTIVATIONS`.
    """

    inputs: int
    outputs: int
    activation: str | None = None
    offset: int = 0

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
        """The outputs `[..., outputs]`, before the activation."""
        raise NotImplementedError


class Dense(Layer):
    """`x @ weights + biases`."""

    @property
    def pitch(self) -> int:
        """Padded, so that rows can be read in whole vectors."""
        return round_up(self.outputs, VECTOR)

    def apply(self, x: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
        return x.dot(weights) + biases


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


@dataclasses.dataclass(frozen=True)
class Network:
    """Layers, first to last. The last has no activation."""

    layers: tuple[Layer, ...]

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
    def inputs(self) -> int:
        """How many numbers it takes."""
        first = self.layers[0]
        return first.picks if isinstance(first, Lookup) else 1 if self.is_table else first.inputs

    @property
    def outputs(self) -> int:
        """How many numbers it gives."""
        return self.layers[-1].outputs

    @property
    def hidden_rows(self) -> int:
        """The units of all hidden layers together."""
        return sum(layer.outputs for layer in self.layers[:-1])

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
        for layer, (weights, biases) in zip(self.layers, parameters, strict=True):
            x = layer.apply(x, weights, biases)
            if layer.activation:
                x = ACTIVATIONS[layer.activation].forward(x)
        return x
