"""Pictures that need no display: frames and videos (the `video` extra), and plots (`plot`)."""

import dataclasses
from typing import Literal

from fastdqn.config.validators import Count, checked_value
from fastdqn.errors import ConfigError

Show = Literal["first", "best", "worst", "many", "each", "training"]
MOST_FPS = 50  # browsers slow down any GIF that is faster


@dataclasses.dataclass(frozen=True)
class Filming:
    """What a video shows, and how fast."""

    show: Show = "first"
    """The video's episodes: the first, best or worst; many at once; each in turn; or the run's
    own training, exploration included."""
    frames: int = 1024
    """The most frames in the video."""
    speed: int = 1
    """Steps for each frame."""
    fps: int = 25
    """Frames a second."""
    from_episode: int = 1
    """The episode at which --show training begins."""

    def __post_init__(self) -> None:
        for name in Filming.__annotations__:
            checked_value(name, Show if name == "show" else Count, getattr(self, name))
        if self.fps > MOST_FPS:
            raise ConfigError(f"--fps can be at most {MOST_FPS}; --speed skips steps")
        if self.from_episode > 1 and self.show != "training":
            raise ConfigError("--from-episode needs --show training")
