"""A network's forward and backward pass over one tile: each of its layers' in turn."""

import itertools
from typing import Any

from .. import TILE
from ..layers import Dense, Layer, Lookup, Network, Table
from . import dense_layer, lookup_layer, table_layer
from .builder import Builder, Matrix, Register, Tile

_MODULES: dict[type[Layer], Any] = {Dense: dense_layer, Lookup: lookup_layer, Table: table_layer}


def scratch_rows(network: Network) -> int:
    """The rows of scratch memory that either pass needs."""
    return max(_MODULES[type(layer)].scratch_rows(layer) for layer in network.layers)


def _matrix(b: Builder, layer: Layer, flat: Register) -> Matrix:
    return Matrix(b, b.at(flat, layer.offset), layer.pitch)


def _steps(b: Builder, network: Network) -> list[tuple[Layer, Layer | None, Tile, Matrix]]:
    """Each layer, the one before it, what it reads, and the rows of its outputs."""
    weights, inputs, hidden, outputs, scratch = map(b.pointer, b.parameters[1:6])
    starts = itertools.accumulate((layer.outputs for layer in network.layers[:-1]), initial=0)
    places = [inputs, *(b.at(hidden, start, TILE) for start in list(starts)[:-1]), outputs]
    rows = itertools.pairwise(Matrix(b, place, TILE) for place in places)
    return [
        (layer, before, Tile(b.parameters[0], _matrix(b, layer, weights), x, scratch), y)
        for layer, before, (x, y) in zip(
            network.layers, (None, *network.layers), rows, strict=False
        )
    ]


def forward_module(network: Network) -> str:
    """`entry(lanes, weights, inputs, hidden, outputs, scratch)`."""
    b = Builder(6)
    for layer, before, tile, y in _steps(b, network):
        _MODULES[type(layer)].forward(b, layer, before, tile, y)
    return b.finish()


def backward_module(network: Network) -> str:
    """`entry(lanes, weights, inputs, hidden, output gradients, scratch, gradient)`.

    `hidden` is what the forward pass left, and is overwritten. The gradient is added to.
    """
    b = Builder(7)
    gradient = b.pointer(b.parameters[6])
    for layer, before, tile, dy in reversed(_steps(b, network)):
        _MODULES[type(layer)].backward(b, layer, before, tile, dy, _matrix(b, layer, gradient))
    return b.finish()
