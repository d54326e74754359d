"""The parts of a C header that run a network's layers."""

import math
import string
from collections.abc import Iterator

import numpy as np

from fastdqn.kernels.activations import ACTIVATIONS
from fastdqn.kernels.layers import Convolution, Layer, LayerNorm, MaxPool, Sliding
from fastdqn.kernels.pictures import Picture
from fastdqn.policy.policy import Policy

FUNCTIONS = {
    "exp": """\
/* exp(x) for x of 0 or less, by its series, so that it needs no library. */
static inline float ${name}_exp(float x) {
    float change = 0.0f;
    if (x < -32.0f) return 0.0f;
    for (int n = 8; n > 0; --n) change = (1.0f + change) * x / (64.0f * (float)n);
    for (int n = 0; n < 6; ++n) change *= 2.0f + change;
    return 1.0f + change;
}""",
    "dense": """\
/* Each output has a row of weights, which ends in its bias. */
static inline void ${name}_dense(
    const float *weights, const float *x, int inputs, float *y, int outputs) {
    for (int row = 0; row < outputs; ++row) {
        float sum = 0.0f;
        for (int i = 0; i < inputs; ++i) sum += *weights++ * x[i];
        y[row] = sum + *weights++;
    }
}""",
    "patch": """\
/* Copies the cells of a picture [height][width][channels] that a kernel covers. */
static inline void ${name}_patch(
    const float *x, int height, int width, int channels,
    int top, int left, int rows, int columns, float outside, float *patch) {
    for (int row = top; row < top + rows; ++row)
        for (int column = left; column < left + columns; ++column) {
            int inside = row >= 0 && row < height && column >= 0 && column < width;
            for (int i = 0; i < channels; ++i)
                *patch++ = inside ? x[((long)row * width + column) * channels + i] : outside;
        }
}""",
    "pool": """\
/* Each channel's largest or mean value in a patch. */
static inline void ${name}_pool(
    const float *patch, int cells, int largest, float *y, int channels) {
    for (int i = 0; i < channels; ++i) {
        float result = patch[i];
        for (int cell = 1; cell < cells; ++cell) {
            float x = patch[cell * channels + i];
            result = !largest ? result + x : x > result ? x : result;
        }
        y[i] = largest ? result : result / (float)cells;
    }
}""",
    "normalize": """\
/* LayerNorm. `weights` has a gain and a bias for each value, or is null. */
static inline void ${name}_normalize(
    const float *weights, const float *x, float epsilon, float *y, int count) {
    float mean = 0.0f, variance = 0.0f, root = 1.0f, factor = 1.0f;
    for (int i = 0; i < count; ++i) mean += x[i];
    mean /= (float)count;
    for (int i = 0; i < count; ++i) variance += (x[i] - mean) * (x[i] - mean);
    variance = variance / (float)count + epsilon;
    for (int n = 0; n < 64 && variance > 4.0f; ++n, factor *= 2.0f) variance *= 0.25f;
    for (int n = 0; n < 80 && variance < 1.0f; ++n, factor *= 0.5f) variance *= 4.0f;
    for (int n = 0; n < 5; ++n) root = 0.5f * (root + variance / root);
    for (int i = 0; i < count; ++i) {
        y[i] = (x[i] - mean) / (root * factor);
        if (weights) y[i] = y[i] * weights[2 * i] + weights[2 * i + 1];
    }
}""",
}
"""A header defines those that it calls, in this order."""


def literal(value: float) -> str:
    """A float32 in C."""
    return f"{np.float32(value).astype(str)}f"


def array(name: str, values: np.ndarray) -> str:
    """The definition of a flat array of floats."""
    literals = [f"{text}f" for text in values.astype(np.float32).ravel().astype(str)]
    rows = (", ".join(literals[start : start + 6]) for start in range(0, len(literals), 6))
    return f"static const float {name}[{values.size}] = {{\n    " + ",\n    ".join(rows) + "\n};"


def loop(count: int, statement: str) -> str:
    """`statement` for each `i` below `count`."""
    return f"for (int i = 0; i < {count}; ++i) {statement};"


def functions_called(code: list[str], name: str) -> list[str]:
    """The definitions of the `FUNCTIONS` that `code` calls."""
    called = (key for key in FUNCTIONS if any(f"{name}_{key}(" in piece for piece in code))
    return [string.Template(FUNCTIONS[key]).substitute(name=name) for key in called]


def _picture(picture: Picture) -> Iterator[str]:
    """Statements that fill `picture` from `x0`, as `Picture.places` says."""
    cells, own, channels = picture.height * picture.width, picture.channels, picture.shape[2]
    cell, channel = (own, 1) if picture.channels_last else (1, cells)
    piece = f"{picture.start} + i % {channels} / {own} * {picture.spacing}"
    yield f"float picture[{cells * channels}];"
    place = f"{piece} + i / {channels} * {cell} + i % {own} * {channel}"
    yield loop(cells * channels, f"picture[i] = x0[{place}]")


def _bypass(places: np.ndarray, y: str, first: int) -> Iterator[str]:
    """Statements that copy these `places` of `x0` to `y`, from its place `first` on."""
    for run in np.split(places, np.flatnonzero(np.diff(places) > 1) + 1):
        yield loop(len(run), f"{y}[{first} + i] = x0[{run[0]} + i]")
        first += len(run)


def _layer(layer: Layer, weights: str, x: str, y: str, name: str) -> Iterator[str]:
    """Statements that fill `y` from `x`, before the activation."""
    width = layer.outputs
    if isinstance(layer, LayerNorm):
        runs = f"{x} + i * {width}, {literal(layer.eps)}, {y} + i * {width}"
        yield loop(layer.groups, f"{name}_normalize({weights}, {runs}, {width})")
    elif isinstance(layer, Sliding):
        window, largest = layer.window, isinstance(layer, MaxPool)
        across, cells = window.positions[1], math.prod(window.kernel)
        top = f"i / {across} * {window.stride[0]} - {window.padding[0]}"
        left = f"i % {across} * {window.stride[1]} - {window.padding[1]}"
        given = x, *window.shape, top, left, *window.kernel, literal(-3e38 if largest else 0)
        call = f"pool(patch, {cells}, {int(largest)}"
        if isinstance(layer, Convolution):
            call = f"dense({weights}, patch, {layer.inputs}"
        yield f"for (int i = 0; i < {math.prod(window.positions)}; ++i) {{"
        yield f"    float patch[{cells * window.shape[2]}];"
        yield f"    {name}_patch({', '.join(map(str, given))}, patch);"
        yield f"    {name}_{call}, {y} + i * {width}, {width});"
        yield "}"
    else:
        yield f"{name}_dense({weights}, {x}, {layer.inputs}, {y}, {width});"


def layers(policy: Policy, name: str) -> tuple[list[str], list[str]]:
    """The arrays of weights, and the statements that fill `q` from the scaled inputs `x0`."""
    network, definitions = policy.network, []
    body, x = (list(_picture(network.picture)), "picture") if network.picture else ([], "x0")
    for number, layer in enumerate(network.layers, 1):
        hidden = number < len(network.layers)
        bypass = network.bypass if number == network.picture_layers else 0
        weights, y = (
            f"{name}_weights{number}" if layer.pitch else "0",
            f"x{number}" if hidden else "q",
        )
        if layer.pitch:
            definitions.append(array(weights, np.vstack(policy.layers[number - 1]).T))
        body += [f"float {y}[{layer.units + bypass}];"] * hidden
        body += _layer(layer, weights, x, y, name)
        if layer.activation:
            value = string.Template(ACTIVATIONS[layer.activation].c).substitute(exp=f"{name}_exp")
            activated = f"{{ float x = {y}[i]; {y}[i] = {value}; }}"
            body.append(f"for (int i = 0; i < {layer.units}; ++i) {activated}")
        body += _bypass(network.bypass_places, y, layer.units) if bypass else ()
        x = y
    return definitions, body
