"""The canvas that `Env.draw` gets. Importing this needs Pillow, from the `video` extra."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastdqn.envs.colors import BLUE, GREEN, GREY, INK, MIST, ORANGE, PAPER, RED
from fastdqn.errors import missing_extra

try:
    from PIL import Image, ImageColor, ImageDraw, ImageFont
except ImportError as error:
    raise missing_extra("video", error) from error

WIDTH, HEIGHT = 480, 320
SUPERSAMPLING = 2
"""Shapes are drawn this many times too large and then shrunk, which smooths their edges."""

COLORS = {
    "paper": PAPER,
    "mist": MIST,
    "grey": GREY,
    "ink": INK,
    "blue": BLUE,
    "orange": ORANGE,
    "green": GREEN,
    "red": RED,
}

Point = tuple[Any, Any]
Rgba = tuple[int, ...]


class Canvas:
    """A picture in the environment's own coordinates, with y upwards.

    A coordinate is a number, or an array with an entry for each environment. A shape with an array
    in it is drawn once for each environment, and the more there are, the fainter. Widths and radii
    are in pixels. A colour is a key of `COLORS`, or anything that Pillow knows, such as "#80c0ff".
    """

    def __init__(self) -> None:
        self._image = Image.new("RGB", (WIDTH * SUPERSAMPLING, HEIGHT * SUPERSAMPLING), PAPER)
        self._pen = ImageDraw.Draw(self._image, "RGBA")
        self.view(-1.5, 1.5, -1, 1)

    def view(self, left: Any, right: Any, bottom: Any, top: Any) -> None:
        """Set the part of the plane that is shown. At 3 wide to 2 high, nothing is stretched."""
        self._corner = np.array([np.min(left), np.max(top)], float)
        self._zoom = self._image.size / (np.array([np.max(right), np.min(bottom)]) - self._corner)

    def _shapes(self, points: Iterable[Point], color: str) -> Iterator[tuple[np.ndarray, Rgba]]:
        """Each environment's points in pixels, `[points, 2]`, and their colour."""
        flat = np.array(np.broadcast_arrays(*(value for x, y in points for value in (x, y))), float)
        shapes = (
            flat.reshape(len(flat) // 2, 2, -1).transpose(2, 0, 1) - self._corner
        ) * self._zoom
        shapes = shapes[np.isfinite(shapes).all((1, 2))].clip(-1e5, 1e5)
        opacity = max(0.3, max(len(shapes), 1) ** -0.25)
        rgba = (*ImageColor.getrgb(COLORS.get(color, color))[:3], round(255 * opacity))
        return ((shape, rgba) for shape in shapes)

    def line(self, points: Iterable[Point], color: str = "ink", width: float = 2) -> None:
        """A line through `(x, y)` points."""
        for shape, rgba in self._shapes(points, color):
            self._pen.line(shape.ravel().tolist(), rgba, round(width * SUPERSAMPLING))

    def polygon(self, points: Iterable[Point], color: str = "blue") -> None:
        """A filled shape with these corners."""
        for shape, rgba in self._shapes(points, color):
            self._pen.polygon(shape.ravel().tolist(), rgba)

    def box(self, left: Any, right: Any, bottom: Any, top: Any, color: str = "blue") -> None:
        """A filled rectangle."""
        self.polygon([(left, bottom), (right, bottom), (right, top), (left, top)], color)

    def dot(self, x: Any, y: Any, color: str = "blue", radius: float = 8) -> None:
        """A filled circle."""
        for (center,), rgba in self._shapes([(x, y)], color):
            self._pen.ellipse(
                [*(center - radius * SUPERSAMPLING), *(center + radius * SUPERSAMPLING)], rgba
            )

    def text(self, x: float, y: float, text: str, color: str = "ink", anchor: str = "lm") -> None:
        """One line of text. `anchor` is Pillow's: "lm" puts its left end there, "rm" its right."""
        font = ImageFont.load_default(13 * SUPERSAMPLING)
        for (place,), rgba in self._shapes([(x, y)], color):
            self._pen.text(tuple(place), text, rgba, font, anchor)

    def pixels(self) -> np.ndarray:
        """The picture so far, as `[HEIGHT, WIDTH, 3]` bytes."""
        return np.array(self._image.reduce(SUPERSAMPLING))
