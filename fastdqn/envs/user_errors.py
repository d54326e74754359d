"""Reports an error in a user's code by its line."""

import contextlib
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path

from ..errors import ConfigError, FastDQNError
from ..kernels.tracing.symbol import TraceError

PACKAGE = Path(__file__).parents[1]
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<frozen")


def describe(error: BaseException) -> str:
    """The error, after the last line of the user's own code that led to it."""
    text = str(error) if isinstance(error, TraceError) else f"{type(error).__name__}: {error}"
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if not Path(frame.filename).is_relative_to(PACKAGE)]
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    if not own:
        return text
    return f"{own[-1].filename}:{own[-1].lineno}: {text}\n    {own[-1].line}".rstrip()


@contextlib.contextmanager
def reported(what: str) -> Iterator[None]:
    """Turn any error inside into a `ConfigError` that starts with `what`."""
    try:
        yield
    except FastDQNError:
        raise
    except Exception as error:
        raise ConfigError(f"{what}: {describe(error)}") from error
