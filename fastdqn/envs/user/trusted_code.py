"""Keeps a stored run from making fastdqn run code that this user has never named."""

import hashlib

from fastdqn.errors import ConfigError
from fastdqn.kernels import cache


def _cache_key(reference: str) -> str:
    return "named-" + hashlib.sha256(reference.encode()).hexdigest()


def remember(reference: str) -> None:
    """Record in the cache that this user has asked for `reference` to be run."""
    if ":" in reference:
        cache.write(_cache_key(reference), b"")


def from_a_file(reference: str, flag: str) -> str:
    """Return a stored run's `reference`; raise a `ConfigError` unless this user has named it."""
    if reference.startswith("<"):
        raise ConfigError(
            f"this run used {reference}, a Python object that is in no file; "
            f"pass it again, or name its code with {flag}"
        )
    if ":" in reference and cache.read(_cache_key(reference)) is None:
        raise ConfigError(
            f"this run used {reference}, which is code that fastdqn will not run on a file's word; "
            f"name it yourself with {flag}"
        )
    return reference
