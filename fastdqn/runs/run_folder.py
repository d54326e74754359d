"""A run's folder: who may write to it, and where each file goes."""

import itertools
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path

import filelock

from fastdqn.config.env_name import short_name
from fastdqn.errors import ConfigError
from fastdqn.files import storage
from fastdqn.policy.policy import Policy, load
from fastdqn.runs import events

STATE = Path("checkpoints", f"state{storage.SUFFIX}")

LOCK, TURN = ".lock", ".turn"
"""Lock files. The process that writes holds `LOCK`; ranks that share one run queue on `TURN`."""


def _refuse_if_used(path: Path) -> None:
    if path.exists() and (not path.is_dir() or {*os.listdir(path)} - {LOCK, TURN}):
        advice = ", or train --resume it" if (path / "config.toml").is_file() else ""
        raise ConfigError(
            f"{path} already exists and is not empty; choose another --run-dir{advice}"
        )


def check_new(path: Path) -> None:
    """Refuse a place where a new run cannot go, without writing anything."""
    _refuse_if_used(path)
    storage.check_writable(path, f"create {path}")


def name_for(env: str) -> str:
    """An environment's name as part of a folder's."""
    return re.sub(r"[^\w.-]+", "", short_name(env))


def fresh_path(env: str) -> Path:
    """Create and return an empty folder under `runs/`, named after the environment and the time."""
    name = name_for(env) + time.strftime("-%Y%m%d-%H%M%S")
    for number in itertools.count(1):
        path = Path("runs", name if number == 1 else f"{name}-{number}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        return path
    raise AssertionError


class RunFolder:
    """Holds the folder's lock until it is closed. The system frees it if the process dies."""

    def __init__(self, path: Path, new: bool) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.state = path / STATE
        self.episodes = path / "episodes.csv"
        path.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(path / LOCK, blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise ConfigError(f"{path} is being written by another process") from None
        try:
            if new:
                _refuse_if_used(path)
        except ConfigError:
            self.close()
            raise

    def write_config(self, text: str) -> None:
        """Write config.toml, the first file of a run."""
        storage.write_text(self.path / "config.toml", text)
        self.checkpoints.mkdir(exist_ok=True)

    def save_policy(self, name: str, policy: Policy) -> None:
        """Write the checkpoint `name`."""
        policy.save(self.checkpoints / f"{name}{storage.SUFFIX}")

    def load_policy(self, name: str) -> Policy | None:
        """The checkpoint `name`, if there is one."""
        path = self.checkpoints / f"{name}{storage.SUFFIX}"
        return load(path) if path.exists() else None

    def _history(self) -> dict[int, Path]:
        paths = self.checkpoints.glob(f"step-*{storage.SUFFIX}")
        return {int(path.stem[5:]): path for path in paths if path.stem[5:].isdigit()}

    def add_to_history(self, policy: Policy, keep: int) -> None:
        """Save `policy` under its step, and drop all but the newest `keep`."""
        if keep:
            self.save_policy(f"step-{policy.info.env_steps}", policy)
        for _, path in sorted(self._history().items(), reverse=True)[keep:]:
            path.unlink()

    def _logs(self) -> list[Path]:
        return [*self.path.glob(events.PATTERN), *self.path.glob(self.episodes.name)]

    def log_sizes(self) -> dict[str, int]:
        """The size in bytes of each log file, by name."""
        return {path.name: path.stat().st_size for path in self._logs()}

    def rewind(self, log_sizes: Mapping[str, int], env_steps: int) -> None:
        """Drop what was logged after a checkpoint, since resuming from it logs that again."""
        for path in self._logs():
            if path.name not in log_sizes:
                path.unlink()
            elif path.stat().st_size > log_sizes[path.name]:
                os.truncate(path, log_sizes[path.name])
        for step, path in self._history().items():
            if step > env_steps:
                path.unlink()
        for pattern in (".partial-*", ".tmp*"):  # ours and safetensors', if killed while writing
            for path in self.checkpoints.glob(pattern):
                path.unlink()

    def close(self) -> None:
        """Let other processes write."""
        self._lock.release()
