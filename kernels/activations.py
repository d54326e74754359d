"""Activation functions, each written once for every backend, the policy and the exporters."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Activation(NamedTuple):
    """Both functions are in numpy's operations, which work on arrays and can be traced too.

    `backward(y, gradient)` gives the input's gradient from the output and its gradient. If
    `needs_input`, it takes the input in the output's place.
    """

    forward: Callable[[Any], Any]
    backward: Callable[[Any, Any], Any]
    onnx: Callable[[Any, Any], Any]  # from `node(operator, *inputs)` and the input
    c: str  # an expression in the float `x`. It may call `$exp`, with no positive argument.
    often_zero: bool = False  # so that products may gain by skipping zeros
    needs_input: bool = False


_TAIL = (0.2316419, (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530))
"""The normal distribution's tail, to 7.5e-8 (Abramowitz and Stegun 1964, 26.2.17)."""


def _normal(x: Any) -> tuple[Any, Any]:
    """The standard normal's distribution function and density."""
    density, t = np.exp(-0.5 * x * x) * (2 * math.pi) ** -0.5, 1 / (1 + _TAIL[0] * abs(x))
    tail = density * functools.reduce(lambda total, c: (total + c) * t, _TAIL[1], 0.0)
    return np.where(x > 0, 1 - tail, tail), density


def _gelu_gradient(x: Any, gradient: Any) -> Any:
    below, density = _normal(x)
    return gradient * (below + x * density)


def _sigmoid(x: Any) -> Any:
    small = np.exp(-abs(x))
    return np.where(x > 0, 1.0, small) / (1 + small)


def _silu_gradient(x: Any, gradient: Any) -> Any:
    gate = _sigmoid(x)
    return gradient * gate * (1 + x * (1 - gate))


def _onnx_gelu(node: Any, x: Any) -> Any:
    root_half, one, half = np.array([[0.5**0.5], [1], [0.5]], np.float32)
    twice = node("Add", node("Erf", node("Mul", x, root_half)), one)
    return node("Mul", node("Mul", x, half), twice)


_C_ABS = "(x < 0.0f ? -x : x)"
_C_SERIES = functools.reduce(
    lambda total, c: f"({total} + {c}f) / (1.0f + {_TAIL[0]}f * {_C_ABS})", _TAIL[1], "0.0f"
)

ACTIVATIONS = {
    "relu": Activation(
        forward=lambda x: np.maximum(x, 0),
        backward=lambda y, gradient: np.where(y > 0, gradient, 0.0),
        onnx=lambda node, x: node("Relu", x),
        c="x < 0.0f ? 0.0f : x",
        often_zero=True,
    ),
    "tanh": Activation(
        forward=np.tanh,
        backward=lambda y, gradient: gradient * (1 - y * y),
        onnx=lambda node, x: node("Tanh", x),
        c=f"(x < 0.0f ? -1.0f : 1.0f) * (2.0f / (1.0f + $exp(-2.0f * {_C_ABS})) - 1.0f)",
    ),
    "elu": Activation(
        forward=lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
        backward=lambda y, gradient: np.where(y > 0, gradient, gradient * (y + 1)),
        onnx=lambda node, x: node("Elu", x),
        c="x > 0.0f ? x : $exp(x) - 1.0f",
    ),
    "gelu": Activation(
        forward=lambda x: x * _normal(x)[0],
        backward=_gelu_gradient,
        onnx=_onnx_gelu,
        c=f"(x < 0.0f ? 0.0f : x) - {_C_ABS} * 0.39894228f * $exp(-0.5f * x * x) * {_C_SERIES}",
        needs_input=True,
    ),
    "silu": Activation(
        forward=lambda x: x * _sigmoid(x),
        backward=_silu_gradient,
        onnx=lambda node, x: node("Mul", x, node("Sigmoid", x)),
        c=f"x * (x < 0.0f ? $exp(x) : 1.0f) / (1.0f + $exp(-{_C_ABS}))",
        needs_input=True,
    ),
}
