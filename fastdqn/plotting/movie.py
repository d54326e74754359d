"""Frames as a GIF or an MP4."""

import base64
import contextlib
import dataclasses
import io
import itertools
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fastdqn.envs.canvas import Image
from fastdqn.errors import ConfigError, missing_extra
from fastdqn.files import outputs

MOST_GIF_FRAMES = 4096  # Pillow holds them all in memory
OWN_COLORS = 128
"""A GIF has one palette: this many colours of its first frame, and a coarse cube for the rest."""


@dataclasses.dataclass(frozen=True, repr=False)
class Video:
    """A video's bytes. As the last value of a notebook cell, it plays inline."""

    data: bytes
    frames: int
    cut: bool  # whether there was more to show
    path: Path | None

    def __repr__(self) -> str:
        more = "; there is more, so raise --frames or --speed" * self.cut
        size = f"{len(self.data) / 1000:,.0f} kB"
        return f"{self.path or 'a video'} ({self.frames:,} frames, {size}{more})"

    def _repr_html_(self) -> str:
        text = base64.b64encode(self.data).decode()
        if self.data.startswith(b"GIF"):
            return f'<img alt="an episode" src="data:image/gif;base64,{text}">'
        return f'<video controls autoplay loop muted src="data:video/mp4;base64,{text}"></video>'


def _ffmpeg() -> Any:
    try:
        import imageio_ffmpeg
    except ImportError as error:
        raise missing_extra("video", error) from error
    return imageio_ffmpeg


def checked(output: outputs.PathLike | None, frames: int) -> Path | None:
    """The path for a video of up to `frames`, or None for a GIF in memory. Raises if it is bad."""
    path = None if output is None else outputs.checked(output, (".gif", ".mp4"))
    if is_mp4(path):
        _ffmpeg()
    elif frames > MOST_GIF_FRAMES:
        raise ConfigError(f"a GIF has at most {MOST_GIF_FRAMES} --frames; write an .mp4 file")
    return path


def is_mp4(path: Path | None) -> bool:
    """Whether a video that goes here is an MP4."""
    return path is not None and path.suffix.lower() == ".mp4"


def gif(frames: Iterator[np.ndarray], fps: int) -> bytes:
    """A GIF that loops. With a shared palette and no dither, only what moves is stored."""
    first = next(frames)
    own = Image.fromarray(first).quantize(OWN_COLORS, Image.Quantize.MAXCOVERAGE, kmeans=1)
    cube = np.array(list(itertools.product((0, 64, 128, 192, 255), repeat=3)))
    colors = np.vstack([np.reshape(own.getpalette() or (), (-1, 3)), cube])
    colors[colors.min(1) > 247] = 255  # Pillow matches coarsely, and would grey the paper
    palette = Image.new("P", (1, 1))
    palette.putpalette(colors.ravel().tolist())
    images = (
        Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE)
        for frame in itertools.chain([first], frames)
    )
    file, duration = io.BytesIO(), 10 * round(100 / fps)
    next(images).save(file, "GIF", save_all=True, append_images=images, duration=duration, loop=0)
    return file.getvalue()


def write_mp4(frames: Iterator[np.ndarray], fps: int, path: Path) -> None:
    """An H.264 file that browsers play. imageio's own writer would not report a failure."""
    first = next(frames)
    source = f"-f rawvideo -pix_fmt rgb24 -s {first.shape[1]}x{first.shape[0]} -r {fps} -i -"
    target = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2:color=white -c:v libx264 -pix_fmt yuv420p"
    options = f"-y -xerror -loglevel error {source} {target}".split()
    command = [_ffmpeg().get_ffmpeg_exe(), *options, str(path.absolute())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as encoder:
        assert encoder.stdin
        with contextlib.suppress(BrokenPipeError):
            encoder.stdin.writelines(frame.tobytes() for frame in itertools.chain([first], frames))
        complaints = encoder.communicate()[1].decode(errors="replace").splitlines()
    if encoder.returncode:
        why = complaints[0] if complaints else f"status {encoder.returncode}"
        raise OSError(f"ffmpeg failed: {why}")
