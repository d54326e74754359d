"""Files that are written whole or not at all, and the checkpoint format.

A checkpoint is a safetensors file. Its metadata has `format`, `version`, `info` as JSON, and a
`checksum` of the info and the arrays. Nothing in it is code.
"""

import contextlib
import csv
import io
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from fastdqn.errors import ConfigError
from fastdqn.files import migration

VERSION = 2
SUFFIX = ".safetensors"


def check_writable(folder: Path, action: str) -> None:
    """Refuse `action` unless `folder` can be written, or can be made."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ConfigError(f"cannot {action}: {nearest} is not a folder that can be written")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` once it is complete and on disk."""
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace a text file atomically."""
    with replacing(path) as partial:
        partial.write_text(text, "utf-8")


def write_json(path: Path, value: Any) -> None:
    """Replace a JSON file atomically."""
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Replace a table with these columns of `rows`."""
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def _checksum(info: str, arrays: Iterable[tuple[str, np.ndarray]]) -> str:
    crc = zlib.crc32(info.encode())
    for name, array in arrays:
        crc = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).data, crc)
    return f"{crc:08x}"


def save(path: Path, kind: str, arrays: Mapping[str, np.ndarray], info: Mapping[str, Any]) -> None:
    """Replace a checkpoint of this `kind` atomically."""
    metadata = {"format": f"fastdqn-{kind}", "version": str(VERSION), "info": json.dumps(info)}
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    metadata["checksum"] = _checksum(metadata["info"], sorted(contiguous.items()))
    with replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode  # safetensors would leave the file to its owner alone
        try:
            safetensors.numpy.save_file(contiguous, partial, metadata)
            partial.chmod(mode)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error


class Opened(NamedTuple):
    """A checkpoint being read: safetensors' handle, its `info`, and its format version."""

    file: Any
    info: dict[str, Any]
    version: int


@contextlib.contextmanager
def opened(path: Path, kind: str, verify: bool = True) -> Iterator[Opened]:
    """Read a checkpoint. Anything missing or misshapen in it becomes a `ConfigError`.

    With `verify`, so does a changed byte; finding one takes a pass over the whole file.
    """
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"fastdqn-{kind}":
                raise ConfigError(f"{path} is not a fastdqn {kind}")
            if (version := int(metadata["version"])) > VERSION:
                raise ConfigError(
                    f"{path} has format version {metadata['version']}, and this fastdqn reads up "
                    f"to {VERSION}; upgrade fastdqn"
                )
            arrays = ((name, file.get_tensor(name)) for name in sorted(file.keys()))
            info = json.loads(metadata["info"])
            if verify and version == 1:
                migration.check_format_1(file, info)
            elif verify and metadata["checksum"] != _checksum(metadata["info"], arrays):
                raise ValueError("its checksum does not match")
            yield Opened(file, info, version)
    except ConfigError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, IndexError) as error:
        raise ConfigError(
            f"{path} is cut short, damaged or not a fastdqn {kind}: {error}"
        ) from error
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error}") from error
