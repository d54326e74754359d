"""The settings of a sweep. This module imports nothing heavy, so that `--help` is quick."""

import dataclasses
import math
from typing import Literal

from fastdqn.config.settings import TYPES, Config
from fastdqn.config.validators import Count, Seeds, checked_value, flag
from fastdqn.errors import ConfigError
from fastdqn.experiments.sweeps import space

SEEDS_PER_TRIAL = 3


@dataclasses.dataclass(frozen=True)
class _SearchSettings:
    """The settings that a sweep adds. Being a base of `Sweep`, they come first in its help."""

    space: tuple[str, ...] = ()
    """What to search: a TOML file, name=low:high, name=low:high:log, or name=one,other,...
    Without it: the learning rate, n-step, target and exploration settings."""
    trials: int = 100
    """The trials in the whole study, over all launches and ranks."""
    aim: Literal["return", "time", "steps"] = "return"
    """The highest final return, or the fewest seconds or steps to --threshold."""
    threshold: float | None = None
    """The return to reach, for --aim time or steps (the environment's own)."""
    prune: bool = True
    """End a trial early if it is in the worse half."""
    final_seeds: int = 16
    """The new seeds on which the winner is scored again."""
    storage: str | None = dataclasses.field(default=None, repr=False)
    """The study's file, or a database URL (study.log in the sweep's folder)."""
    study: str = "fastdqn"
    """The study's name in that storage."""


@dataclasses.dataclass(frozen=True)
class Sweep(Config, _SearchSettings):
    """Search hyperparameters. The same command goes on with a sweep that was cut short.

    Training flags hold for every trial. Of those, --num-seeds is the seeds of each trial (3),
    --run-dir the sweep's folder (runs/sweep-<env>), and --threads how many trials run at once.
    """

    @property
    def training(self) -> Config:
        """The settings of training alone."""
        return Config(**{name: getattr(self, name) for name in TYPES})

    def check(self) -> None:
        """Raise `ConfigError` for any mistake that shows without making the environment."""
        checked_value("trials", Count, self.trials)
        checked_value("final_seeds", Seeds, self.final_seeds)
        if self.aim not in ("return", "time", "steps"):
            raise ConfigError(f"--aim must be one of return, time, steps, not {self.aim!r}")
        if self.threshold is not None and self.aim == "return":
            raise ConfigError("--threshold needs --aim time or --aim steps")
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise ConfigError(f"--threshold must be a finite number, not {self.threshold}")
        if self.resume:
            raise ConfigError("to go on with a sweep, repeat its command, with the same --run-dir")
        for name in space.read(self.space).keys() & self.training.given():
            raise ConfigError(f"{flag(name)} is both given and searched; leave one out")
