"""Where a picture lies among a network's inputs, and the windows that slide over it."""

import dataclasses
import functools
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

    @property
    def positions(self) -> tuple[int, int]:
        """The height and width of the result."""
        down, across = ((self.padded[i] - self.kernel[i]) // self.stride[i] + 1 for i in (0, 1))
        return down, across

    def patches(self, x: np.ndarray, fill: float = 0) -> np.ndarray:
        """`[..., positions, kernel's cells, channels]`, from flat pictures `[..., values]`."""
        top, left, bottom, right = self.padding
        pictures = x.reshape(-1, *self.shape)
        if any(self.padding):
            margins = (0, 0), (top, bottom), (left, right), (0, 0)
            pictures = np.pad(pictures, margins, constant_values=fill)
        every = np.lib.stride_tricks.sliding_window_view(pictures, self.kernel, (1, 2))
        taken = every[:, :: self.stride[0], :: self.stride[1]].transpose(0, 1, 2, 4, 5, 3)
        counts = self.positions[0] * self.positions[1], self.kernel[0] * self.kernel[1]
        return taken.reshape(*x.shape[:-1], *counts, self.shape[2])
