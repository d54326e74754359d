"""Where each layer of a model lies in its flat parameter vector."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import VECTOR, round_up


class Layer(NamedTuple):
    """A `[inputs + 1, pitch]` matrix at `offset`: a row for each input, then the biases.

    Columns past `outputs` are zero and stay zero, so that rows can be read in whole vectors.
    """

    inputs: int
    outputs: int
    pitch: int
    offset: int

    @property
    def end(self) -> int:
        """Where the next layer starts."""
        return self.offset + (self.inputs + 1) * self.pitch

    def split(self, flat: Any) -> tuple[Any, Any]:
        """Views of the weights `[inputs, outputs]` and biases `[outputs]` in an array or tensor."""
        matrix = flat[self.offset : self.end].reshape(self.inputs + 1, self.pitch)
        return matrix[:-1, : self.outputs], matrix[-1, : self.outputs]


@dataclasses.dataclass(frozen=True)
class Network:
    """A ReLU network with these `widths`, from features to outputs.

    A `table` is one layer whose input is one-hot. Its single feature is the row to read, and its
    biases stay zero.
    """

    widths: tuple[int, ...]
    table: bool = False

    @functools.cached_property
    def layers(self) -> tuple[Layer, ...]:
        """The layers, first to last."""
        layers: list[Layer] = []
        for inputs, outputs in itertools.pairwise(self.widths):
            pitch = outputs if self.table else round_up(outputs, VECTOR)
            layers.append(Layer(inputs, outputs, pitch, layers[-1].end if layers else 0))
        return tuple(layers)

    @property
    def features(self) -> int:
        """How many values describe an observation."""
        return 1 if self.table else self.widths[0]

    @property
    def size(self) -> int:
        """The length of the flat parameter vector."""
        return round_up(self.layers[-1].end, VECTOR)

    def flatten(self, layers: Sequence[tuple[Any, Any]]) -> np.ndarray:
        """The flat parameter vector with these weights and biases."""
        flat = np.zeros(self.size, np.float32)
        for layer, values in zip(self.layers, layers, strict=True):
            weights, biases = layer.split(flat)
            weights[:], biases[:] = values
        return flat
