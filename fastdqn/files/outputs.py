"""The files that commands write for a user: never over a run's own, and whole or not at all."""

import contextlib
import itertools
import os
from collections.abc import Collection, Iterator
from pathlib import Path

import safetensors

from fastdqn.errors import ConfigError
from fastdqn.files import storage

PathLike = str | os.PathLike[str]


def _is_checkpoint_or_log(path: Path) -> bool:
    if path.name == "episodes.csv" and path.with_name("config.toml").exists():
        return True
    try:  # a policy can be saved under any name
        with safetensors.safe_open(path, "numpy"):
            return True
    except (safetensors.SafetensorError, OSError):
        return False


def checked(output: PathLike, suffixes: Collection[str]) -> Path:
    """`output` as a path, if a file with one of these suffixes can be written there."""
    path = Path(output).expanduser()
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    if path.exists() and not path.is_file():
        raise ConfigError(f"cannot write {path}: it is not a plain file")
    if _is_checkpoint_or_log(path):
        raise ConfigError(f"{path} is a checkpoint or a run's log; choose another name")
    storage.check_writable(path.absolute().parent, f"write {path}")
    return path


def unused(stem: str, suffix: str) -> Path:
    """A name in the working directory that no file has, for when the user gave none."""
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(Path(name + suffix) for name in names if not os.path.lexists(name + suffix))


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A temporary path to write to, which replaces `path` unless the block raises."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with storage.replacing(path) as partial:
            yield partial
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
