"""Finds in a module's recording the plain chain of layers that it is, if it is one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from fastdqn.kernels.torch.graph import BATCH, Graph, operation
from fastdqn.networks.modules import UnsupportedError
from fastdqn.networks.recorder import MOVES
from fastdqn.networks.recording import Recorded


def _holding(layer: nn.Module, weight: Any, bias: Any) -> nn.Module:
    for tensor in (weight, bias):
        if not isinstance(tensor, nn.Parameter | None):
            raise UnsupportedError("a layer's weights are no plain parameters")
    layer.weight, layer.bias = weight, bias
    return layer


def _linear(weight: Any, bias: Any = None) -> nn.Module:
    return _holding(nn.Linear(weight.shape[1], len(weight)), weight, bias)


def _convolution(weight: Any, bias: Any = None, *args: Any, **kwargs: Any) -> nn.Module:
    kind: Any = nn.Conv1d if weight.dim() == 3 else nn.Conv2d
    layer = kind(len(weight), len(weight), weight.shape[2:], *args, **kwargs)
    layer.in_channels = weight.shape[1] * layer.groups
    return _holding(layer, weight, bias)


def _layer_norm(shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> nn.Module:
    return _holding(nn.LayerNorm(shape, eps, weight is not None), weight, bias)


_LAYERS: dict[str, Callable[..., nn.Module]] = {
    **{"linear": _linear, "conv1d": _convolution, "conv2d": _convolution},
    **{"max_pool1d": nn.MaxPool1d, "max_pool2d": nn.MaxPool2d, "layer_norm": _layer_norm},
    **{"avg_pool1d": nn.AvgPool1d, "avg_pool2d": nn.AvgPool2d},
    **{"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU},
}
"""Each makes the layer from its function's arguments after the first."""

_CASTS = ("as_tensor", "clone", "contiguous", "float", "to", "type", "type_as")


class _Move(nn.Module):
    """One call that may only move values about."""

    def __init__(self, word: str, call: Callable[..., Any], takes: int) -> None:
        super().__init__()
        self._word, self._call, self._takes = word, call, takes

    def forward(self, x: torch.Tensor) -> Any:
        return self._call({BATCH: len(x), self._takes: x})

    def __repr__(self) -> str:
        return self._word


def chain(found: Recorded) -> tuple[nn.Sequential, float | None]:
    """The layers after the call that shapes the input, and any factor that it is multiplied by.

    Raises `UnsupportedError` if the module is anything else.
    """
    recording, layers, factor = found.recording, nn.Sequential(), None
    graph, calls = Graph(recording, "act", torch.device("cpu")), recording["graphs"]["act"]["calls"]
    values: dict[Any, Any] = {BATCH: 2} | found.state
    for number, (name, arguments, keywords, passes) in enumerate(calls[1:], 1):
        word = operation(name)
        if word not in (*_LAYERS, *MOVES, "mul", "div", "truediv"):
            raise UnsupportedError(f"it uses {word}")
        if arguments[:1] != [{"value": number}] or not passes:
            raise UnsupportedError("it is not one chain of layers")
        try:
            args = graph.argument(arguments[1:])(values)
            kwargs = {key: graph.argument(value)(values) for key, value in keywords.items()}
            if word in _LAYERS:
                layers.append(_LAYERS[word](*args, **kwargs))
            elif word in MOVES and word not in _CASTS:
                layers.append(_Move(word, graph.call(name, arguments, keywords), number))
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise UnsupportedError(f"of how it uses {word}") from error
        types = {each for each in (*args, *kwargs.values()) if isinstance(each, torch.dtype)}
        if types - {torch.float32}:
            raise UnsupportedError("it computes in another type than float32")
        if word in ("mul", "div", "truediv"):
            first = all(isinstance(layer, _Move) for layer in layers)
            if not first or kwargs or type(args[0]) not in (int, float) or not args[0]:
                raise UnsupportedError(f"it uses {word}")
            factor = (factor or 1) * (args[0] if word == "mul" else 1 / args[0])
    if recording["graphs"]["act"]["output"] != {"value": len(calls)}:
        raise UnsupportedError("it is not one chain of layers")
    if any(other != recording["graphs"]["act"] for other in recording["graphs"].values()):
        raise UnsupportedError("it differs between training and eval mode")
    return layers, factor
