"""A network's forward and backward pass over one tile: each of its layers' in turn."""

import itertools
from typing import Any

import numpy as np

from .. import TILE, VECTOR, count_of
from ..layers import AvgPool, Convolution, Dense, Layer, LayerNorm, Lookup, MaxPool, Table
from ..network import Network
from ..pictures import Window
from . import (
    convolution_layer,
    dense_layer,
    grid_layer,
    jit,
    lookup_layer,
    norm_layer,
    output_layer,
    patches,
    pool_layer,
    rounded_layer,
    table_layer,
)
from .activation import kept_rows
from .builder import I64, Builder, Copy, Matrix, Register, Tile
from .sliding import Path

_MODULES: dict[type[Layer], Any] = {
    Dense: dense_layer,
    Lookup: lookup_layer,
    Table: table_layer,
    Convolution: convolution_layer,
    MaxPool: pool_layer,
    AvgPool: pool_layer,
    LayerNorm: norm_layer,
}


def _layers(network: Network) -> tuple[Layer, ...]:
    """Only a sliding layer can read a picture as it lies, so one that copies it may come first."""
    if network.picture and isinstance(network.layers[0], LayerNorm):
        shape = network.picture.shape
        return AvgPool(0, shape[2], window=Window.of(shape, 1)), *network.layers
    return network.layers


def _hidden_starts(network: Network) -> list[int]:
    """The row of each hidden layer's outputs, and then the count of all hidden rows."""
    starts, row, joined = [], 0, not network.bypass
    for layer, following in itertools.pairwise(_layers(network)):
        starts.append(row := row + kept_rows(layer))
        row += layer.units
        if not joined and isinstance(following, Dense):
            row, joined = row + network.bypass, True
    return [*starts, row]


def _grid_window(network: Network) -> Window | None:
    """That of the convolution, if `grid_layer` has the passes of the first dense layer."""
    first = network.layers[0]
    return first.window if isinstance(first, Convolution) and grid_layer.fits(network) else None


def _module(network: Network, layer: Layer) -> Any:
    """The module with the layer's passes."""
    if layer is network.layers[-1] and output_layer.fits(network):
        return output_layer
    on_grid = _grid_window(network) and layer is network.layers[network.picture_layers]
    return grid_layer if on_grid else _MODULES[type(layer)]


def hidden_rows(network: Network) -> int:
    """The rows that the forward pass keeps for the backward pass."""
    window = _grid_window(network)
    return _hidden_starts(network)[-1] + (patches.leader_rows(window) if window else 0)


def scratch_rows(network: Network) -> int:
    """The rows of scratch memory that either pass needs."""
    rows = max(_module(network, layer).scratch_rows(layer) for layer in _layers(network))
    rows = max([rows, *map(rounded_layer.scratch_rows, _copy_starts(network)[0])])
    return max(rows, patches.scratch_rows(window)) if (window := _grid_window(network)) else rows


def _matrix(b: Builder, layer: Layer, flat: Register) -> Matrix:
    return Matrix(b, b.at(flat, layer.offset), layer.pitch)


def _copy_starts(network: Network) -> tuple[dict[Layer, int], int]:
    """Where each layer that gains by fixed point has its copy of the weights, and their end.

    The first dense layer never does, since its inputs may differ widely in size; nor the last.
    """
    dense = [layer for layer in network.layers if isinstance(layer, Dense)]
    layers = list(filter(rounded_layer.fits, dense[1:-1]))
    *starts, end = itertools.accumulate(map(rounded_layer.copy_size, layers), initial=VECTOR)
    return dict(zip(layers, starts, strict=True)), end


def copy_rows(network: Network) -> int:
    """The rows that a copy of the weights in fixed point takes. It begins with its version."""
    return count_of(_copy_starts(network)[1], TILE)


def _copies(b: Builder, network: Network) -> dict[Layer, Copy]:
    """Each layer's part of the copy, which counts as up to date from here on."""
    *_, copy, version = b.parameters
    held = b.pointer(copy, I64)
    stale = b.icmp_signed("!=", b.load(held), version)
    b.store(version, held)
    starts = _copy_starts(network)[0]
    return {layer: Copy(b.at(b.pointer(copy), start), stale) for layer, start in starts.items()}


def _steps(
    b: Builder, network: Network, rounds: bool, keep: Register | None = None
) -> list[tuple[Layer, Layer | None, Tile, Matrix]]:
    """Each layer, the one before it, what it reads, and the rows of its outputs."""
    weights, inputs, hidden, outputs, scratch = map(b.pointer, b.parameters[1:6])
    *places, end = (b.at(hidden, row, TILE) for row in _hidden_starts(network))
    leaders = Matrix(b, b.bitcast(end, patches.BYTE.as_pointer()), TILE)
    copies = _copies(b, network) if rounds and jit.integer_bits() else {}
    steps, layers = [], _layers(network)
    for number, layer in enumerate(layers):
        # It has read all its inputs before it writes. So it may replace them, which spares L1.
        if keep and layer in copies and not kept_rows(layer):
            kept = b.icmp_signed("!=", keep, I64(0))
            places[number] = b.select(kept, places[number], places[number - 1])
    rows = itertools.pairwise(Matrix(b, place, TILE) for place in (inputs, *places, outputs))
    for layer, before, (x, y) in zip(layers, (None, *layers), rows, strict=False):
        picture, w = None if before else network.picture, _matrix(b, layer, weights)
        tile = Tile(b.parameters[0], w, x, scratch, picture, leaders, copies.get(layer))
        steps.append((layer, before, tile, y))
    return steps


def _gather_rows(b: Builder, lanes: Register, rows: np.ndarray, source: Matrix, to: Matrix) -> None:
    """`to[i] = source[rows[i]]`, with a loop for each run of neighbours."""
    for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows) != 1) + 1):

        def copy(i: Register, shift: int = int(rows[run[0]] - run[0])) -> None:
            b.loop(0, lanes, VECTOR, lambda j: b.write(to.at(i, j), b.read(source.at(i, j, shift))))

        b.loop(int(run[0]), int(run[-1]) + 1, 1, copy)


def forward_module(network: Network, rounds: bool = False) -> str:
    """`entry(lanes, weights, inputs, hidden, outputs, scratch, keep, copy, version)`.

    Unless `keep`, `hidden` may be of no use to the backward pass. If it `rounds`, hidden layers
    multiply in fixed point where the CPU gains by that. Their weights are kept in `copy`, and
    rounded again whenever `version` is new.
    """
    b = Builder(9)
    steps = _steps(b, network, rounds, b.parameters[6])
    first, _, given, _ = steps[0]
    if isinstance(first, Convolution) and grid_layer.fits(network):
        patches.find_leaders(Path(b, first, given))
    for layer, before, tile, y in steps:
        if network.bypass and layer is network.layers[network.picture_layers]:
            joined = tile.inputs.part(layer.inputs - network.bypass, 0)
            _gather_rows(b, tile.lanes, network.bypass_places, given.inputs, joined)
        (rounded_layer if tile.copy else _module(network, layer)).forward(b, layer, before, tile, y)
    return b.finish()


def backward_module(network: Network, rounds: bool = False) -> str:
    """`entry(lanes, weights, inputs, hidden, output gradients, scratch, gradient, copy, version)`.

    `hidden` is what the forward pass left, and is overwritten. The gradient is added to. `copy` is
    not that of the forward pass.
    """
    b = Builder(9)
    gradient = b.pointer(b.parameters[6])
    for layer, before, tile, dy in reversed(_steps(b, network, rounds)):
        if layer.end:  # it has parameters, or an earlier layer has
            sums = _matrix(b, layer, gradient)
            module = rounded_layer if tile.copy else _module(network, layer)
            module.backward(b, layer, before, tile, dy, sums)
    return b.finish()
