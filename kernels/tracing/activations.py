"""The activation functions as formulas, which each backend prints into its products."""

import functools

from ..activations import ACTIVATIONS
from .formula import Argument, Formula, trace


@functools.cache
def forward(name: str) -> Formula:
    """From an input to the output."""
    function = ACTIVATIONS[name].forward
    return trace("activate", lambda x: [[function(*x)]], [Argument()], [Argument()])


@functools.cache
def backward(name: str) -> Formula:
    """From the output (or the input, if it `needs_input`) and its gradient to the input's."""
    function = ACTIVATIONS[name].backward
    return trace("gradient", lambda y, g: [[function(*y, *g)]], [Argument()] * 2, [Argument()])
