"""What convolutions and pooling share: a window's path over a picture in a tile's rows."""

from collections.abc import Callable, Sequence

from .. import VECTOR
from ..layers import Layer, Sliding
from ..pictures import Picture
from .activation import store_gradient
from .builder import I64, ZEROS, Builder, Matrix, Register, Tile


class Path:
    """The window of `layer` over the inputs of `tile`. Axis 0 is down, and axis 1 across."""

    def __init__(self, b: Builder, layer: Sliding, tile: Tile) -> None:
        self.b, self.layer, self.window, self.tile = b, layer, layer.window, tile
        self._picture = tile.picture or Picture(*layer.window.shape)
        self.step = self._picture.channels if self._picture.channels_last else 1  # rows a pixel

    def span(self, axis: int, position: Register) -> tuple[Register, Register, Register]:
        """Where the window begins, padding included; and its first and stop within the picture."""
        b, window = self.b, self.window
        origin = b.linear(-window.padding[axis], (position, window.stride[axis]))
        end = b.add(origin, I64(window.kernel[axis]))
        return origin, b.clamp(origin, window.shape[axis]), b.clamp(end, window.shape[axis])

    def pixel(self, y: Register, x: Register) -> Register:
        """The input row of a pixel's first channel."""
        picture, step = self._picture, self.step
        return self.b.linear(picture.start, (y, picture.width * step), (x, step))

    def each_channel(
        self,
        body: Callable[..., Sequence[Register]],
        carried: Sequence[Register] = (),
        unroll: int = 1,
    ) -> Sequence[Register]:
        """`carried = body(channel, its rows after the pixel's first, *carried)`."""
        b, picture = self.b, self._picture
        step = 1 if picture.channels_last else picture.height * picture.width

        def of_piece(piece: Register, *values: Register) -> Sequence[Register]:
            def one(i: Register, *values: Register) -> Sequence[Register]:
                channel = b.linear(0, (piece, picture.channels), (i, 1))
                return body(channel, b.linear(0, (piece, picture.spacing), (i, step)), *values)

            return b.repeat(picture.channels, unroll, one, values)

        return b.repeat(picture.pieces, 1, of_piece, carried)

    def each_cell(
        self,
        y: Register,
        x: Register,
        body: Callable[..., Sequence[Register] | None],
        carried: Sequence[Register],
    ) -> Sequence[Register]:
        """`carried = body(cell of the kernel, its y, its x, *carried)`, but for padding."""
        b, (top, *down), (left, *across) = self.b, self.span(0, y), self.span(1, x)

        def line(i: Register, *values: Register) -> Sequence[Register]:
            def one(j: Register, *values: Register) -> Sequence[Register] | None:
                cell = b.linear(0, (b.sub(i, top), self.window.kernel[1]), (b.sub(j, left), 1))
                return body(cell, i, j, *values)

            return b.loop(across[0], across[1], 1, one, values)[1:]

        return b.loop(down[0], down[1], 1, line, carried)[1:]

    def output(self, y: Register, x: Register) -> Register:
        """The output row of a position's first channel."""
        channels = self.layer.outputs
        return self.b.linear(0, (y, self.window.positions[1] * channels), (x, channels))

    def backward(self, before: Layer | None, body: Callable[..., None]) -> None:
        """`body(first lane, dx)` for each vector of lanes. It adds the inputs' gradients to `dx`.

        They then replace the inputs. `dx` is at the start of the scratch memory, or None if nothing
        needs it.
        """
        b, x = self.b, self.tile.inputs
        dx = Matrix(b, self.tile.scratch, VECTOR)

        def vector(lane: Register) -> None:
            if not (before and before.end):
                body(lane, None)
                return

            def store(row: Register) -> None:
                store_gradient(b, before, x.at(row, lane), b.read(dx.at(row, 0)))

            b.each(before.units, lambda row: b.write(dx.at(row, 0), ZEROS))
            body(lane, dx)
            b.each(before.units, store)

        b.loop(0, self.tile.lanes, VECTOR, vector)


def gradient_vectors(layer: Sliding) -> int:
    """The vectors of scratch memory that `Path.backward` takes."""
    height, width, channels = layer.window.shape
    return height * width * channels if layer.offset else 0
