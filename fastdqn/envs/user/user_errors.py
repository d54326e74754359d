"""Reports an error in a user's code by its line."""

import contextlib
import itertools
import linecache
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from fastdqn.envs.user.ownership import PACKAGE, is_library_file
from fastdqn.errors import ConfigError, FastDQNError
from fastdqn.kernels.tracing.symbol import TraceError

_CALLER = str(PACKAGE / "envs" / "traced" / "calling.py")


class LocatedError(TraceError):
    """A tracing error whose message already holds the user's line, if one was found."""


def located(text: str, stack: Sequence[tuple[str, int]], any_file: bool = False) -> str:
    """`text`, prefixed with the last line of the user's own code in a stack of (file, line).

    A simulator may be an installed package too: then it is the line that fastdqn called or, with
    `any_file`, the last of all.
    """
    own = [place for place in stack if not is_library_file(place[0])]
    called = [
        inner
        for outer, inner in itertools.pairwise(stack)
        if outer[0] == _CALLER and not Path(inner[0]).is_relative_to(PACKAGE)
    ]
    if called and not (own and stack.index(own[-1]) >= stack.index(called[-1])):
        own = called
    if not (own := own or list(stack[-1:] if any_file else ())):
        return text
    file, line = own[-1]
    return f"{file}:{line}: {text}\n    {linecache.getline(file, line).strip()}".rstrip()


def since_call(stack: Sequence[tuple[str, int]]) -> Sequence[tuple[str, int]]:
    """The part of a stack from where fastdqn last called the user's code."""
    calls = [depth for depth, (file, _) in enumerate(stack) if file == _CALLER]
    return stack[calls[-1] :] if calls else stack


def describe(error: BaseException) -> str:
    """The error's message, prefixed with the last line of the user's own code that led to it."""
    if isinstance(error, LocatedError):
        return str(error)
    text = str(error) if isinstance(error, TraceError) else f"{type(error).__name__}: {error}"
    stack = traceback.extract_tb(error.__traceback__)
    return located(text, [(frame.filename, frame.lineno or 0) for frame in stack])


@contextlib.contextmanager
def reported(what: str) -> Iterator[None]:
    """Turn any error inside into a `ConfigError` that starts with `what`."""
    try:
        yield
    except FastDQNError:
        raise
    except Exception as error:
        raise ConfigError(f"{what}: {describe(error)}") from error
