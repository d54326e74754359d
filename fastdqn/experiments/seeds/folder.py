"""A group's folder: config.toml, the report, and an ordinary run folder for each seed."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from fastdqn.config import config_file
from fastdqn.config.settings import Config, ResolvedConfig
from fastdqn.config.validators import flag
from fastdqn.errors import ConfigError
from fastdqn.files import storage
from fastdqn.runs import run_folder
from fastdqn.training import snapshot
from fastdqn.training.plan import Plan
from fastdqn.training.stopping import has_ended

POLL_SECONDS = 0.005


@contextlib.contextmanager
def locked(path: Path, lock: str = run_folder.LOCK) -> Iterator[None]:
    """Hold the file `lock` in the folder `path` during the block, waiting for it if need be."""
    path.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path / lock).acquire(poll_interval=POLL_SECONDS):
        yield


def has_begun(path: Path, first_file: str) -> bool:
    """Whether `path` holds `first_file`. Raises `ConfigError` if it holds only other files."""
    try:
        run_folder.check_new(path)
    except ConfigError:
        # Another process may be writing that file under a temporary name, or have been killed then.
        only_starting = path.is_dir() and all(
            item.name in (run_folder.LOCK, run_folder.TURN, f".partial-{first_file}")
            for item in path.iterdir()
        )
        if not (path / first_file).is_file() and not (only_starting and any(path.iterdir())):
            raise
    return (path / first_file).is_file()


def defining_settings(config: Config) -> dict[str, Any]:
    """The settings on which launches that share a folder must agree."""
    left_out = (*config_file.NOT_SAVED, *config_file.PER_MACHINE, "env_defaults")
    return {name: value for name, value in config.given().items() if name not in left_out}


def check_joinable(path: Path, config: Config) -> None:
    """Refuse a folder unless it is free, or holds a run or a group with these very settings."""
    if has_begun(path, "config.toml"):
        theirs, ours = defining_settings(config_file.read(path)), defining_settings(config)
        for name in sorted(theirs | ours):
            if theirs.get(name) != ours.get(name):
                raise ConfigError(
                    f"{path} already holds a run with another {flag(name)}; "
                    "choose another --run-dir, or --resume it"
                )


def read_summary(path: Path, config: ResolvedConfig) -> dict[str, Any] | None:
    """The summary.json of the run folder `path`, or None if it has none yet."""
    path = path / "summary.json"
    try:
        summary = json.loads(path.read_text("utf-8"))
        has_ended(config, summary)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{path} is damaged; delete it to finish that seed again") from error
    return summary


class GroupFolder:
    """The folder of a group of seeds.

    If it is `joinable`, it may already hold a group with the same settings.
    """

    def __init__(self, path: Path, plan: Plan, joinable: bool) -> None:
        self.path, self._plan, self._joinable = path, plan, joinable
        self.seeds = range(plan.config.seed, plan.config.seed + plan.config.num_seeds)

    def seed_path(self, seed: int) -> Path:
        """One seed's run folder."""
        return self.path / f"seed-{seed}"

    def check(self) -> None:
        """Refuse a folder that holds anything else, without writing."""
        if self._plan.config.resume:
            return
        if self._joinable:
            check_joinable(self.path, self._plan.config)
        else:
            run_folder.check_new(self.path)

    def claim(self) -> None:
        """Write the config from which the whole group resumes."""
        with locked(self.path):
            self.check()
            if self._plan.config.resume or not (self.path / "config.toml").exists():
                storage.write_text(self.path / "config.toml", config_file.dumps(self._plan.config))

    def summary(self, seed: int) -> dict[str, Any] | None:
        """A seed's summary.json, or None if it has none yet."""
        return read_summary(self.seed_path(seed), self._plan.config)

    def iteration_of(self, seed: int) -> int | None:
        """The iteration from which a seed goes on, or None if it needs no more training."""
        summary = self.summary(seed)
        if summary and has_ended(self._plan.config, summary):
            snapshot.check_identity(
                self.seed_path(seed), self._plan, seed
            )  # it is part of the report
            return None
        if not self.seed_path(seed).exists():
            return 0
        folder = run_folder.RunFolder(self.seed_path(seed), new=False)  # refuses one that is in use
        folder.close()
        if summary and summary["status"] != "interrupted" and not folder.state.exists():
            if summary["status"] == "failed":
                return None
            raise ConfigError(
                f"{self.seed_path(seed)} has no saved state, so it cannot be extended"
            )
        return snapshot.iteration_in(folder.state, self._plan, seed)
