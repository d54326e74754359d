"""Composes a video's frame from a simulator's pictures and a caption."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastdqn.envs.canvas import WIDTH, Image, ImageDraw, ImageFont
from fastdqn.envs.colors import GREY, INK, PAPER

STRIP = 32
"""The height of the caption."""

WIDEST = 640
"""Pictures are shrunk to this width, together if there are several."""


class Frame(NamedTuple):
    """One step of a video, not yet rendered. `render` only holds until the next frame is made."""

    render: Callable[[], Sequence[np.ndarray]]
    caption: str
    note: str
    last: bool = False  # of an episode, which a fast video must not skip

    def pixels(self) -> np.ndarray:
        """The rendered pictures under the caption, as `[height, width, 3]` bytes."""
        return _captioned(_tiled(self.render()), self.caption, self.note)


def _tiled(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """The pictures side by side, in a square grid."""
    across = math.ceil(math.sqrt(len(pictures)))
    height, width, _ = pictures[0].shape
    if across * width > WIDEST:
        width, height = WIDEST // across, max(1, round(height * (WIDEST // across) / width))
    sheet = Image.new("RGB", (across * width, math.ceil(len(pictures) / across) * height), PAPER)
    for number, picture in enumerate(pictures):
        tile = Image.fromarray(picture).resize((width, height), Image.Resampling.BOX)
        sheet.paste(tile, (number % across * width, number // across * height))
    return np.asarray(sheet)


def _captioned(picture: np.ndarray, left: str, right: str) -> np.ndarray:
    """The picture under a strip of text."""
    height, width, _ = picture.shape
    image = Image.new("RGB", (max(width, WIDTH), height + STRIP), PAPER)
    image.paste(Image.fromarray(picture), ((image.width - width) // 2, STRIP))
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(14)
    pen.text((14, STRIP / 2 + 1), left, INK, font, "lm")
    pen.text((image.width - 14, STRIP / 2 + 1), right, GREY, font, "rm")
    return np.asarray(image)
