"""The kinds of layer, and where each lies in the flat vector of parameters.

Nothing here needs torch: a saved policy and the exporters read the same layers as the backends.
Values between layers are flat. Those of a picture are in the order (height, width, channel).
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from . import VECTOR, round_up
from .pictures import Window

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
