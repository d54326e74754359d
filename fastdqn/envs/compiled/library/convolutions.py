"""SciPy's convolutions, with which board games count neighbours and lines."""

import sys
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import OVERLOADS, Indices, Unsupported, constant
from fastdqn.envs.compiled.library.array_making import as_array, promoted
from fastdqn.envs.compiled.library.arrays import empty, get, put
from fastdqn.envs.compiled.library.intrinsics import cast, unsupported

_PADDINGS = {
    **{"fill": "constant", "wrap": "wrap", "symm": "symmetric", "constant": "constant"},
    **{"nearest": "edge", "reflect": "symmetric", "mirror": "reflect"},
}


@constant
def _padding(boundary: str) -> str:
    """numpy's name for one of SciPy's."""
    if boundary not in _PADDINGS:
        raise Unsupported(f"the boundary {boundary!r} of a convolution is not supported")
    return _PADDINGS[boundary]


def _convolved(values: Any, kernel: Any, cls: Any) -> Any:
    """Wherever the kernel fits wholly."""
    if values.ndim != kernel.ndim or not values.size or not kernel.size:
        raise ValueError("the arrays must have equally many axes, and some items")
    windows = np.lib.stride_tricks.sliding_window_view(values, kernel.shape)
    made, weights = empty(windows.shape[: values.ndim], np.dtype(cls)), np.flip(kernel)
    for index in Indices(made.shape):
        total = cls(0)
        for inner in Indices(weights.shape):
            total += cast(get(windows, index + inner), cls) * cast(get(weights, inner), cls)
        put(made, index, total)
    return made


def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    a, b = as_array(in1), as_array(in2)
    dtype = promoted(a.dtype, b.dtype)
    if a.ndim != 2 or dtype.kind == "b":
        unsupported("convolve2d is supported for two matrices, of which one holds numbers")
    if mode == "valid":
        fits = a.shape[0] >= b.shape[0] and a.shape[1] >= b.shape[1]
        return _convolved(a, b, dtype.type) if fits else _convolved(b, a, dtype.type)
    if mode not in ("full", "same"):
        raise ValueError("the mode must be full, same or valid")
    widths = tuple((n - 1, n - 1) if mode == "full" else (n // 2, (n - 1) // 2) for n in b.shape)
    padded = np.pad(as_array(a, dtype), widths, _padding(boundary), constant_values=fillvalue)
    return _convolved(padded, b, dtype.type)


def convolve(input: Any, weights: Any, *, mode: str = "reflect", cval: Any = 0.0) -> Any:
    values, kernel = as_array(input), as_array(weights)
    widths = tuple(((n - 1) // 2, n // 2) for n in kernel.shape)
    padded = np.pad(as_array(values, float), widths, _padding(mode), constant_values=cval)
    return as_array(_convolved(padded, kernel, np.float64), values.dtype)


def declare() -> None:
    """Register the stand-ins for those of SciPy's modules that have been imported."""
    for name, function in (("scipy.signal", convolve2d), ("scipy.ndimage", convolve)):
        if module := sys.modules.get(name):
            OVERLOADS[getattr(module, function.__name__)] = function
