"""A layer's activation, applied as its outputs are stored and as their gradients replace them.

If the derivative needs the activation's inputs, they are kept in the rows just before the outputs.
"""

from .. import TILE
from ..activations import ACTIVATIONS
from ..layers import Layer
from ..tracing import activations
from .builder import Builder, Register
from .elementwise import inline


def often_zero(layer: Layer | None) -> bool:
    """Whether many of its outputs are zero. Those pass no gradient back."""
    return bool(layer and layer.activation and ACTIVATIONS[layer.activation].often_zero)


def kept_rows(layer: Layer) -> int:
    """How many rows lie before its outputs."""
    return layer.units if layer.activation and ACTIVATIONS[layer.activation].needs_input else 0


def store_output(b: Builder, layer: Layer, place: Register, value: Register) -> None:
    """Activate a vector, and store it."""
    if kept_rows(layer):
        b.write(b.at(place, -kept_rows(layer), TILE), value)
    if layer.activation:
        value = inline(b, activations.forward(layer.activation), value)
    b.write(place, value)


def store_gradient(b: Builder, layer: Layer, place: Register, gradient: Register) -> None:
    """Given the gradient of the outputs at `place`, replace them by that before the activation."""
    if layer.activation:
        kept = b.read(b.at(place, -kept_rows(layer), TILE))
        gradient = inline(b, activations.backward(layer.activation), kept, gradient)
    b.write(place, gradient)
