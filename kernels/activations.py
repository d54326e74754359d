"""Activation functions, each written once for every backend, the policy and the exporters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Activation(NamedTuple):
    """Both functions are in numpy's operations, which work on arrays and can be traced too.

    The derivative must follow from the output, which is all that is kept; GELU's would not.
    """

    forward: Callable[[Any], Any]
    backward: Callable[[Any, Any], Any]  # from the output and its gradient to the input's gradient
    onnx: tuple[str, dict[str, Any]]  # the operator and its attributes
    c: str  # an expression in the float `x`, with no library
    often_zero: bool = False  # so that products may gain by skipping zeros


ACTIVATIONS = {
    "relu": Activation(
        forward=lambda x: np.maximum(x, 0),
        backward=lambda y, gradient: np.where(y > 0, gradient, 0.0),
        onnx=("Relu", {}),
        c="x < 0.0f ? 0.0f : x",
        often_zero=True,
    ),
}
