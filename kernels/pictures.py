"""Where a picture lies among a network's inputs, and the windows that slide over it."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

Shape = tuple[int, int, int]
"""Height, width and channels."""


@dataclasses.dataclass(frozen=True)
class Picture:
    """A picture within flat inputs. The other inputs join at the first dense layer.

    It comes in `pieces` of this height, width and channels, which begin at `start`,
    `start + spacing` and so on. Their channels are stacked in that order.
    """

    height: int
    width: int
    channels: int
    channels_last: bool = True
    start: int = 0
    pieces: int = 1
    spacing: int = 0

    @property
    def shape(self) -> Shape:
        """That of all the pieces, stacked."""
        return self.height, self.width, self.channels * self.pieces

    @functools.cached_property
    def places(self) -> np.ndarray:
        """`[height, width, stacked channels]`: each value's place in the flat inputs."""
        one: np.ndarray = np.arange(self.height * self.width * self.channels) + self.start
        if self.channels_last:
            one = one.reshape(self.height, self.width, self.channels)
        else:
            one = one.reshape(self.channels, self.height, self.width).transpose(1, 2, 0)
        return np.concatenate([one + piece * self.spacing for piece in range(self.pieces)], -1)

    def taken_from(self, x: np.ndarray) -> np.ndarray:
        """Its flat values, channels last, from flat inputs `[..., inputs]`."""
        if self.channels_last and self.pieces == 1:
            return x[..., self.start : self.start + self.places.size]
        return x.take(self.places.ravel(), -1)

    def others(self, inputs: int) -> np.ndarray:
        """The places, in order, of those of `inputs` values that are not in the picture."""
        return np.delete(np.arange(inputs), self.places.ravel())


@dataclasses.dataclass(frozen=True)
class Window:
    """A kernel's path over a picture of `shape`. Pairs are (down, across)."""

    shape: Shape
    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int, int, int]  # top, left, bottom, right

    @classmethod
    def of(
        cls,
        shape: Shape,
        kernel: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
    ) -> "Window":
        """From single numbers or pairs. Raises a `ValueError` if the kernel does not fit."""

        def repeated(given: int | Sequence[int], count: int) -> list[int]:
            return np.resize(given, count).tolist()

        (height, width), (down, across) = repeated(kernel, 2), repeated(stride, 2)
        top, left, bottom, right = repeated(padding, 4)
        if min(height, width, down, across) < 1 or min(top, left, bottom, right) < 0:
            raise ValueError("kernels and strides must be 1 or more, and padding 0 or more")
        window = cls(shape, (height, width), (down, across), (top, left, bottom, right))
        if min(window.positions) < 1:
            raise ValueError(
                f"a {height}x{width} kernel does not fit a picture of {shape[0]}x{shape[1]}"
            )
        return window

    @property
    def padded(self) -> tuple[int, int]:
        """The picture's height and width with the padding."""
        top, left, bottom, right = self.padding
        return self.shape[0] + top + bottom, self.shape[1] + left + right

    @functools.cached_property
    def positions(self) -> tuple[int, int]:
        """The height and width of the result."""
        down, across = ((self.padded[i] - self.kernel[i]) // self.stride[i] + 1 for i in (0, 1))
        return down, across

    def patches(self, x: np.ndarray, fill: float = 0) -> np.ndarray:
        """`[..., positions, kernel's cells, channels]`, from flat pictures `[..., values]`."""
        top, left, _, _ = self.padding
        (height, width, channels), (down, across) = self.shape, self.positions
        pictures = np.ascontiguousarray(x).reshape(-1, *self.shape)
        if any(self.padding):
            padded = np.full((len(pictures), *self.padded, channels), fill, x.dtype)
            padded[:, top : top + height, left : left + width], pictures = pictures, padded
        # Each row of a patch is one item, so that it is copied in one piece.
        run = np.dtype((np.void, self.kernel[1] * channels * x.itemsize))
        row = (cell := channels * x.itemsize) * self.padded[1]
        strides = row * self.padded[0], row * self.stride[0], cell * self.stride[1], row
        shape = len(pictures), down, across, self.kernel[0]
        taken = np.ndarray(shape, run, pictures, 0, strides).copy().view(x.dtype)
        return taken.reshape(*x.shape[:-1], down * across, math.prod(self.kernel), channels)
