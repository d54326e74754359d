"""Translates a user's `nn.Sequential` into our layers and their weights."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import nn

from fastdqn.kernels.network import Description, Network
from fastdqn.kernels.pictures import Picture

_ACTIVATIONS = {nn.ReLU: "relu", nn.Tanh: "tanh", nn.ELU: "elu", nn.GELU: "gelu", nn.SiLU: "silu"}
_SLIDING: dict[type, str] = {
    **dict.fromkeys((nn.Conv1d, nn.Conv2d), "conv"),
    **dict.fromkeys((nn.MaxPool1d, nn.MaxPool2d), "max_pool"),
    **dict.fromkeys((nn.AvgPool1d, nn.AvgPool2d), "avg_pool"),
}
_ONE_AXIS = (nn.Conv1d, nn.LazyConv1d, nn.MaxPool1d, nn.AvgPool1d)
_FIXED_OPTIONS = {
    "groups": 1,
    "dilation": 1,
    "padding_mode": "zeros",
    "ceil_mode": False,
    "divisor_override": None,
    "alpha": 1,
    "approximate": "none",
}


class UnsupportedError(Exception):
    """Why a module cannot be translated."""


class Translation(NamedTuple):
    """What `Network.build` takes, and the module's own flat weights."""

    layers: list[Description]
    picture: Picture | None
    weights: np.ndarray
    input_scale: float | None = None  # if the module needs this one, and not a measured one
    unfused: str = ""  # why its one layer is a recording, if it is


class Inputs(NamedTuple):
    """What a module takes. `places` has its shape, and says where each value lies among `size`.

    The others join the first dense layer, whose weights for them start at zero.
    """

    places: np.ndarray
    size: int
    picture: Picture | None = None  # if that is what it takes
    has_actions: bool = False  # whether `places` include those of a history

    @classmethod
    def of(cls, shape: Sequence[int], picture: Picture | None = None) -> "Inputs":
        """All the inputs, in this shape."""
        return cls(np.arange(size := math.prod(shape)).reshape(shape), size, picture)


def _leaves(module: nn.Module) -> Iterator[nn.Module]:
    hooked = module._forward_hooks or module._forward_pre_hooks
    if type(module).forward is nn.Sequential.forward and not hooked:
        for child in cast(nn.Sequential, module):
            yield from _leaves(child)
    else:
        yield module


def _values(module: Any, shape: tuple[int, ...] = ()) -> tuple[np.ndarray, np.ndarray]:
    """A module's weights and biases. Missing biases are zeros, of `shape` or one for each row."""
    weights = module.weight.detach().numpy()
    missing = module.bias is None
    return weights, np.zeros(shape or len(weights)) if missing else module.bias.detach().numpy()


class _Translator:
    """Runs the modules one by one on a random batch `x`.

    `order` has the shape of one sample, and says where each value lies in our flat layout.
    """

    def __init__(self, inputs: Inputs) -> None:
        self.flat = torch.randn(2, inputs.size)
        self.x, self.order = self.flat[:, inputs.places], inputs.places
        self.layers: list[dict[str, Any]] = []
        self.parameters: list[tuple[Any, Any]] = []
        self.picture: Picture | None = None
        self._inputs, self._planes = inputs, self.order[:0]

    def add(self, module: Any) -> None:
        """Translate the next module."""
        if isinstance(module, tuple(_SLIDING)) and not self.picture:
            self._as_torch_takes_it(module)
        before, self.x = self.x, module(self.x.clone())
        kind = type(module)  # a lazy module has just become an ordinary one
        if kind not in (*_ACTIVATIONS, *_SLIDING, nn.Linear, nn.LayerNorm):
            self._rearrange(module, before)
            return
        for option, value in _FIXED_OPTIONS.items():
            if np.any(np.asarray(getattr(module, option, value)) != value):
                raise UnsupportedError(f"only {option}={value!r} is supported")
        if kind in _SLIDING:
            self._slide(module, _SLIDING[kind])
        elif kind is nn.Linear:
            self._dense(module)
        elif kind is nn.LayerNorm:
            self._normalize(module)
        elif not self.layers or "activation" in self.layers[-1]:
            raise UnsupportedError("an activation must follow a layer of another kind")
        else:
            self.layers[-1]["activation"] = _ACTIVATIONS[kind]

    def _as_torch_takes_it(self, module: Any) -> None:
        """Give the observation a channel axis, or move that to the front, if it needs that."""
        own = self._inputs.picture
        channels_last = own and np.array_equal(self.order, own.places)
        if self.order.ndim == (1 if isinstance(module, _ONE_AXIS) else 2):
            self.x, self.order = self.x[:, None], self.order[None]
        elif channels_last and getattr(module, "in_channels", 0) in (0, self.order.shape[2]):
            self.x, self.order = self.x.permute(0, 3, 1, 2), self.order.transpose(2, 0, 1)

    def _rearrange(self, module: nn.Module, before: torch.Tensor) -> None:
        """Follow a module that only moves values about, as `Flatten` and a permutation do."""
        marks = torch.randperm(before.numel(), dtype=torch.float64).view(before.shape)
        marks = (marks - marks.mean()) * 1.1  # so that no activation or rounding leaves them alone
        moved = None if list(module.state_dict()) else module(marks.clone())
        alike = isinstance(moved, torch.Tensor) and moved.shape[:1] == marks.shape[:1]
        if not alike or not torch.equal(self._sorted(moved), self._sorted(marks)):
            raise UnsupportedError("it is no layer of ours")
        assert moved is not None
        order = np.empty(self.order.size, int)
        order[moved[0].flatten().argsort()] = self.order.ravel()[marks[0].flatten().argsort()]
        self.order = order.reshape(moved.shape[1:])

    @staticmethod
    def _sorted(batch: Any) -> torch.Tensor:
        return batch.reshape(len(batch), -1).sort().values

    def _dense(self, module: nn.Linear) -> None:
        if self.order.size != module.in_features:
            raise UnsupportedError(f"it gets the shape {self.order.shape}; put nn.Flatten() first")
        weights, biases = _values(module)
        first = all(layer["kind"] != "dense" for layer in self.layers)
        others = first * (self._inputs.size - self._inputs.places.size)
        rows = np.zeros((self.order.size + others, len(weights)), np.float32)
        rows[self.order.ravel()] = weights.T
        self.layers.append({"kind": "dense", "outputs": len(weights)} | _bias_of(module))
        self.parameters.append((rows, biases))
        self.order, self._planes = np.arange(len(weights)).reshape(self.x.shape[1:]), self.order[:0]

    def _normalize(self, module: nn.LayerNorm) -> None:
        runs = self.order.reshape(-1, math.prod(module.normalized_shape))
        layer: dict[str, Any] = {"kind": "layer_norm"}
        if not self.layers and self.order.size < self._inputs.size:
            raise UnsupportedError("with --history, it cannot come first")
        if len(runs) == 1:
            layer |= {"whole": True} if self._planes.size else {}
        elif (
            runs.shape[1] != len(self._planes)
            or (runs % runs.shape[1] != range(runs.shape[1])).any()
        ):
            raise UnsupportedError("it must cover all values, or the channels at each position")
        layer |= {} if module.eps == 1e-5 else {"eps": module.eps}
        if module.elementwise_affine:
            values = _values(module, tuple(module.normalized_shape))
            gains, biases = (each.ravel()[runs[0].argsort()] for each in values)
            self.parameters.append((gains, biases))
        else:
            self.parameters.append((0, 0))
        self.layers.append(
            layer | (_bias_of(module) if module.elementwise_affine else {"affine": False})
        )

    def _slide(self, module: Any, kind: str) -> None:
        one_axis = isinstance(module, _ONE_AXIS)

        def pair(value: Any, filler: int) -> list[int]:
            return (
                [filler, *np.resize(value, 1).tolist()]
                if one_axis
                else np.resize(value, 2).tolist()
            )

        planes = self.order[:, None] if one_axis else self.order
        if not self.layers and planes.ndim == 3:
            channels, height, width = planes.shape
            layouts = [Picture(height, width, channels, last) for last in (False, True)]
            layouts = [self._inputs.picture, *layouts] if self._inputs.picture else layouts
            fitting = (p for p in layouts if np.array_equal(p.places.transpose(2, 0, 1), planes))
            self.picture = next(fitting, None)
        if not self.picture or (self.layers and not np.array_equal(planes, self._planes)):
            raise UnsupportedError("it must take the observation, or a picture from another layer")
        kernel, padding = pair(module.kernel_size, 1), module.padding
        if padding == "same":
            padding = [(size - 1) // 2 for size in kernel] + [size // 2 for size in kernel]
        else:
            padding = pair(0 if padding == "valid" else padding, 0)
        if any(padding) and not getattr(module, "count_include_pad", True):
            raise UnsupportedError("only count_include_pad=True is supported")
        layer: dict[str, Any] = {
            "kind": kind,
            "kernel": kernel,
            "stride": pair(module.stride, 1),
            "padding": padding,
        }
        if kind == "conv":
            weights, biases = _values(module)
            layer |= {"outputs": len(weights)} | _bias_of(module)
            rows = np.moveaxis(weights, 1, -1).reshape(len(weights), -1).T
            self.parameters.append((rows, biases))
        else:
            self.parameters.append((0, 0))
        self.layers.append(layer)
        channels, *sides = self.x.shape[1:]
        self.order = np.moveaxis(np.arange(self.x[0].numel()).reshape(*sides, channels), -1, 0)
        self._planes = self.order[:, None] if one_axis else self.order


def _bias_of(module: Any) -> dict[str, bool]:
    return {"bias": False} if module.bias is None else {}


@torch.no_grad()
def translate(module: nn.Module, inputs: Inputs, outputs: int) -> Translation:
    """An `nn.Sequential` as our layers, or an `UnsupportedError`. It may change the module."""
    found, known = _Translator(inputs), set[int]()
    for leaf in _leaves(module.train()):
        try:
            found.add(leaf)
            for parameter in leaf.parameters():
                if not parameter.requires_grad or id(parameter) in known:
                    raise UnsupportedError("its weights are frozen, or shared with another layer")
                known.add(id(parameter))
        except Exception as error:  # if it is a fault of the module's, recording it will say so
            name = type(leaf).__name__ if list(leaf.children()) else repr(leaf)
            raise UnsupportedError(f"of {name}: {error}") from error
    last = found.layers[-1] if found.layers else {}
    if last.get("kind") != "dense" or "activation" in last or last["outputs"] != outputs:
        raise UnsupportedError("its last layer is no nn.Linear")
    network = Network.build(found.flat.shape[1], found.layers, found.picture)
    weights = network.flatten(found.parameters)
    ours = network.apply(found.flat.numpy(), network.unflatten(weights))
    theirs = found.x.flatten(1).numpy()
    if not np.allclose(ours, theirs, 0, 1e-3 * abs(theirs).max()):
        raise UnsupportedError("it does not give what its layers do")
    return Translation(list(found.layers), found.picture, weights)
