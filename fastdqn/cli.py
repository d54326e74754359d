"""What all commands share: parsing flags, and ending with a message in place of a traceback."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import tyro

from . import printing
from .errors import ConfigError, FastDQNError

Options = TypeVar("Options")


def run(
    name: str,
    options: type[Options],
    command: Callable[[Options], object],
    args: Sequence[str] | None = None,
) -> None:
    """Parse `args` into the dataclass `options`, and call `command` with it."""
    # Importing torch makes a million objects. Searching them for garbage, then and again at exit,
    # would take longer than a default run trains.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwind and clean up
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # or Gymnasium's pygame seeks a display
        os.environ.setdefault(driver, "dummy")
    # The values are checked after parsing, since tyro would print the error in a box.
    unchecked = {"__post_init__": lambda _: None, "__doc__": options.__doc__}
    try:
        flags = type(options.__name__, (options,), unchecked)
        style = (tyro.conf.DisallowNone,)
        parsed: Options = tyro.cli(flags, prog=f"fastdqn {name}", args=args, config=style)
        command(options(**vars(parsed)))
    except BrokenPipeError:
        printing.give_up()
        sys.exit(141)
    except (FastDQNError, OSError, MemoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
