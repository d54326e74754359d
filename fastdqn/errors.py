"""The errors that users are meant to see."""

import difflib
from collections.abc import Iterable


class FastDQNError(Exception):
    """Something that the user can put right. Commands print it without a traceback."""


class ConfigError(FastDQNError, ValueError):
    """A setting, file or environment was refused."""


class TrainingError(FastDQNError, RuntimeError):
    """A run could not go on. What it had learned until then is saved."""


def unknown(kind: str, name: str, known: Iterable[str]) -> ConfigError:
    """The error for a name that does not exist, with the nearest one that does."""
    known = list(known)
    if nearest := difflib.get_close_matches(name, known, 1):
        advice = f"did you mean {nearest[0]!r}?"
    elif len(known) > 12:
        advice = "see --help"
    else:
        advice = f"choose from {', '.join(known)}" if known else "there are none"
    return ConfigError(f"unknown {kind} {name!r}; {advice}")


def missing_extra(extra: str, error: ImportError) -> ConfigError:
    """The error for an optional package that is not installed."""
    return ConfigError(
        f'this needs {error.name}; in the fastdqn folder, run: pip install ".[{extra}]"'
    )
