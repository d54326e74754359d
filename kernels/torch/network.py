"""A network's forward and backward pass on tensors. Values are `[units, lanes]`."""

from collections.abc import Sequence

import torch

from ..layers import Layer, Lookup, Network, Table
from ..tracing import activations
from ..tracing.source import to_torch

Tensor = torch.Tensor


def _rows(layer: Layer, x: Tensor) -> Tensor:
    return x.nan_to_num().long().clamp(0, layer.inputs - 1)


def _outputs(layer: Layer, flat: Tensor, x: Tensor) -> Tensor:
    weights, biases = layer.split(flat)
    if isinstance(layer, Table):
        return weights[_rows(layer, x[0])].T
    if isinstance(layer, Lookup):
        return (weights[_rows(layer, x)].sum(0) + biases).T
    return torch.addmm(biases[:, None], weights.T, x)


def _parameter_gradients(layer: Layer, x: Tensor, gradients: Tensor) -> Tensor:
    """`[inputs + 1, outputs]`, summed over lanes."""
    biases = gradients.sum(1)[None]
    if not isinstance(layer, Table | Lookup):
        return torch.cat([x @ gradients.T, biases])
    block = x.new_zeros(layer.inputs, layer.outputs)
    rows, values = _rows(layer, x).flatten(), gradients.T.repeat(len(x), 1)
    # Each of these adds in a fixed order on its own device, and by atomics on the other.
    if block.is_cpu:
        block.index_add_(0, rows, values)
    else:
        block.index_put_((rows,), values, accumulate=True)
    return torch.cat([block, biases if isinstance(layer, Lookup) else torch.zeros_like(biases)])


class Passes:
    """The passes of `network` on one device."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self._layers, self._padding = network.layers, network.size - network.layers[-1].end
        names = {layer.activation for layer in network.layers if layer.activation}
        self._forward = {name: to_torch(activations.forward(name), device) for name in names}
        self._backward = {name: to_torch(activations.backward(name), device) for name in names}

    def forward(self, flat: Tensor, inputs: Tensor) -> list[Tensor]:
        """The inputs, then each layer's outputs, with the weights `flat`."""
        values = [inputs]
        for layer in self._layers:
            y = _outputs(layer, flat, values[-1])
            values.append(self._forward[layer.activation]([y])[0][0] if layer.activation else y)
        return values

    def backward(self, flat: Tensor, values: Sequence[Tensor], gradients: Tensor) -> Tensor:
        """The flat gradient, summed over lanes, from `forward`'s values and the outputs' own."""
        blocks = [flat.new_zeros(self._padding)]
        for number, layer in reversed(list(enumerate(self._layers))):
            if layer.activation:
                ((gradients,),) = self._backward[layer.activation](
                    [values[number + 1]], [gradients]
                )
            block = _parameter_gradients(layer, values[number], gradients)
            blocks.append(
                torch.nn.functional.pad(block, (0, layer.pitch - layer.outputs)).flatten()
            )
            if number:
                gradients = layer.split(flat)[0] @ gradients
        return torch.cat(blocks[::-1])
