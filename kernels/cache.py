"""The user's cache of compiled code. Where it cannot be written, everything is built afresh."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    """FASTDQN_CACHE_DIR, or the platform's usual place."""
    return Path(os.environ.get("FASTDQN_CACHE_DIR") or platformdirs.user_cache_dir("fastdqn"))


def digest(*things: object) -> str:
    """A name that follows from `things`. A path stands for the Python files in that folder."""

    def content(thing: object) -> object:
        if isinstance(thing, Path):
            return [file.read_bytes() for file in sorted(thing.glob("*.py"))]
        return thing

    return hashlib.sha256(repr(list(map(content, things))).encode()).hexdigest()[:32]


def read(name: str) -> bytes | None:
    """What was stored under `name`, or None if it is absent or damaged."""
    try:
        stored = (folder() / name).read_bytes()
    except OSError:
        return None
    digest, content = stored[:_DIGEST_SIZE], stored[_DIGEST_SIZE:]
    return content if hashlib.sha256(content).digest() == digest else None


def write(name: str, content: bytes) -> None:
    """Store `content` atomically, so that processes starting together see all of it or none."""
    with contextlib.suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder(), delete=False) as file:
            file.write(hashlib.sha256(content).digest() + content)
        os.replace(file.name, folder() / name)
