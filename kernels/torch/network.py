"""A network's forward and backward pass on tensors. Values are `[units, lanes]`.

Those of a picture are transposed views, so that torch sees its own channels-last layout.
"""

import functools
from collections.abc import Sequence

import torch
from torch.nn import functional, grad

from ..activations import ACTIVATIONS
from ..layers import AvgPool, Convolution, Layer, LayerNorm, Lookup, MaxPool, Pool, Table
from ..network import Network
from ..pictures import Window
from ..tracing import activations
from ..tracing.source import to_torch

Tensor = torch.Tensor


Parameters = tuple[Tensor, Tensor]


def _rows(layer: Layer, x: Tensor) -> Tensor:
    return x.nan_to_num().long().clamp(0, layer.inputs - 1)


def _as_planes(x: Tensor, height: int, width: int) -> Tensor:
    """`[lanes, channels, height, width]`."""
    return x.T.reshape(x.shape[1], height, width, -1).permute(0, 3, 1, 2)


def _as_values(planes: Tensor) -> Tensor:
    return planes.permute(0, 2, 3, 1).flatten(1).T


def _padded(window: Window, x: Tensor, fill: float = 0.0) -> Tensor:
    (top, left, bottom, right), planes = window.padding, _as_planes(x, *window.shape[:2])
    margins = left, right, top, bottom
    return functional.pad(planes, margins, value=fill) if any(margins) else planes


def _filters(layer: Convolution, weights: Tensor) -> Tensor:
    """`[outputs, channels, *kernel]`."""
    return weights.T.reshape(layer.outputs, *layer.window.kernel, -1).permute(0, 3, 1, 2)


def _outputs(layer: Layer, x: Tensor, weights: Tensor, biases: Tensor) -> Tensor:
    if isinstance(layer, Table):
        return weights[_rows(layer, x[0])].T
    if isinstance(layer, Lookup):
        return (weights[_rows(layer, x)].sum(0) + biases).T
    if isinstance(layer, Convolution):
        planes, filters = _padded(layer.window, x), _filters(layer, weights)
        return _as_values(functional.conv2d(planes, filters, biases, layer.window.stride))
    if isinstance(layer, MaxPool):
        planes = _padded(layer.window, x, -torch.inf)
        return _as_values(functional.max_pool2d(planes, layer.window.kernel, layer.window.stride))
    if isinstance(layer, AvgPool):
        planes = _padded(layer.window, x)
        return _as_values(functional.avg_pool2d(planes, layer.window.kernel, layer.window.stride))
    if isinstance(layer, LayerNorm):
        gains, shifts = (weights[0], biases) if layer.affine else (None, None)
        runs = x.T.reshape(-1, layer.outputs)
        runs = functional.layer_norm(runs, (layer.outputs,), gains, shifts, layer.eps)
        return runs.reshape(-1, layer.units).T
    return torch.addmm(biases[:, None], weights.T, x)


def _lookup_gradients(layer: Layer, x: Tensor, gradients: Tensor) -> Tensor:
    block = x.new_zeros(layer.inputs, layer.outputs)
    rows, values = _rows(layer, x).flatten(), gradients.T.repeat(len(x), 1)
    # Each of these adds in a fixed order on its own device, and by atomics on the other.
    if block.is_cpu:
        return block.index_add_(0, rows, values)
    return block.index_put_((rows,), values, accumulate=True)


def _convolution_gradients(
    layer: Convolution, x: Tensor, weights: Tensor, gradients: Tensor, first: bool
) -> tuple[Tensor, Tensor, Tensor]:
    window, filters = layer.window, _filters(layer, weights)
    planes, gradients = _padded(window, x), _as_planes(gradients, *window.positions)
    block = grad.conv2d_weight(planes, filters.shape, gradients, window.stride)
    if not first:
        (top, left, _, _), (height, width, _) = window.padding, window.shape
        planes = grad.conv2d_input(planes.shape, filters, gradients, window.stride)
        x = _as_values(planes[:, :, top : top + height, left : left + width])
    return x, _as_values(block), gradients.sum((0, 2, 3))


def _layer_norm_gradients(
    layer: LayerNorm, x: Tensor, weights: Tensor, biases: Tensor, gradients: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    runs, by_run = (each.T.reshape(-1, layer.outputs).contiguous() for each in (x, gradients))
    gains, shifts = affine = (weights[0], biases) if layer.affine else (None, None)
    _, *moments = torch.native_layer_norm(runs, [layer.outputs], gains, shifts, layer.eps)
    by_run, gains, shifts = torch.ops.aten.native_layer_norm_backward.default(
        by_run, runs, [layer.outputs], *moments, *affine, [True, layer.affine, layer.affine]
    )
    own = (gains[None], shifts) if layer.affine else (weights, biases)
    return by_run.reshape(-1, layer.units).T, *own


def _gradients(
    layer: Layer, x: Tensor, weights: Tensor, biases: Tensor, gradients: Tensor, first: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Those of the inputs (unless it is the `first` layer), the weights and the biases."""
    if isinstance(layer, Convolution):
        return _convolution_gradients(layer, x, weights, gradients, first)
    if isinstance(layer, LayerNorm):
        return _layer_norm_gradients(layer, x, weights, biases, gradients)
    if isinstance(layer, Pool):  # it costs little to run again
        return torch.func.vjp(functools.partial(_outputs, layer), x, weights, biases)[1](gradients)
    if isinstance(layer, Table | Lookup):
        return x, _lookup_gradients(layer, x, gradients), gradients.sum(1)
    return x if first else weights @ gradients, x @ gradients.T, gradients.sum(1)


class Passes:
    """The passes of `network` on one device."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self._layers, self._padding = network.layers, network.size - network.layers[-1].end
        names = {layer.activation for layer in network.layers if layer.activation}
        self._forward = {name: to_torch(activations.forward(name), device) for name in names}
        self._backward = {name: to_torch(activations.backward(name), device) for name in names}
        self._picture = self._others = None
        if network.picture:
            self._picture = torch.from_numpy(network.picture.places.ravel()).to(device)
            self._others = torch.from_numpy(network.bypass_places).to(device)
        self._joins_at = network.picture_layers if network.bypass else None

    def state_in(self, flat: Tensor) -> list[Parameters]:
        """Views of each layer's weights and biases."""
        return [layer.split(flat) for layer in self._layers]

    def forward(self, state: list[Parameters], inputs: Tensor, keep: bool = True) -> list[Tensor]:
        """For each layer, its inputs and what its activation's gradient needs; outputs are last."""
        values = []
        x = inputs if self._picture is None else inputs.T.index_select(1, self._picture).T
        for number, layer in enumerate(self._layers):
            if number == self._joins_at:
                x = torch.cat([x, inputs[self._others]])
            values += [x, x := _outputs(layer, x, *state[number])]
            if layer.activation == "relu":  # several times as fast as the formula's `maximum`
                values[-1] = x = x.relu_()
            elif layer.activation:
                x = self._forward[layer.activation]([x])[0][0]
                values[-1] = values[-1] if ACTIVATIONS[layer.activation].needs_input else x
        return values

    def backward(
        self, state: list[Parameters], values: Sequence[Tensor], gradients: Tensor
    ) -> Tensor:
        """The flat gradient, summed over lanes, from `forward`'s values and the outputs' own."""
        blocks = [gradients.new_zeros(self._padding)]
        for number, layer in reversed(list(enumerate(self._layers))):
            gradients = gradients[: layer.units]  # without the inputs that bypass the picture
            kept = values[2 * number + 1] if layer.activation else gradients
            if layer.activation == "relu":
                gradients = torch.ops.aten.threshold_backward.default(gradients, kept, 0)
            elif layer.activation:
                ((gradients,),) = self._backward[layer.activation]([kept], [gradients])
            x = values[2 * number]
            gradients, weights, biases = _gradients(layer, x, *state[number], gradients, not number)
            if not layer.bias or isinstance(layer, Table):
                biases = torch.zeros_like(biases)
            if layer.pitch:
                block = torch.cat([weights, biases[None]])
                blocks.append(functional.pad(block, (0, layer.pitch - layer.outputs)).flatten())
        return torch.cat(blocks[::-1])

    def store(self, parameters: Tensor, new: Tensor) -> None:
        """Take an optimizer's step."""
        parameters.copy_(new)
