"""What all commands share: parsing flags, and ending with a message in place of a traceback."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import tyro

from .errors import ConfigError, FastDQNError

Options = TypeVar("Options")


def run(
    name: str,
    options: type[Options],
    command: Callable[[Options], object],
    args: Sequence[str] | None = None,
) -> None:
    """Parse `args` into the dataclass `options`, and call `command` with it."""
    try:
        style = (tyro.conf.DisallowNone,)
        command(tyro.cli(options, prog=f"fastdqn {name}", args=args, config=style))
    except BrokenPipeError:  # the reader has gone, as `| head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (FastDQNError, OSError, MemoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
