"""What all commands share: parsing flags, and ending with a message in place of a traceback."""

import argparse
import atexit
import dataclasses
import decimal
import gc
import os
import signal
import sys
import threading
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NoReturn, TypeVar

import tyro

from fastdqn.config.renamed import RENAMED
from fastdqn.config.validators import flag
from fastdqn.errors import ConfigError, FastDQNError
from fastdqn.kernels import COMPILER_THREAD
from fastdqn.terminal import printing

Options = TypeVar("Options")


def _whole_number(text: str) -> int:
    """Parse an integer, which may be written as 1e6."""
    if not float(text).is_integer():
        raise ValueError(f"{text} is not a whole number")
    return int(decimal.Decimal(text))


_WHOLE_NUMBER = tyro.constructors.PrimitiveConstructorSpec(
    nargs=1,
    metavar="INT",
    instance_from_str=lambda texts: _whole_number(texts[0]),
    is_instance=lambda value: isinstance(value, int),
    str_from_instance=lambda value: [str(value)],
)
_PARSERS = tyro.constructors.ConstructorRegistry()
_PARSERS.primitive_rule(lambda info: _WHOLE_NUMBER if info.type is int else None)


def _as_flags(options: Any) -> Any:
    """A subclass of the dataclass `options` for tyro to parse, with no checks of its own."""
    # The values are checked after parsing, since tyro would print the error in a box.
    members = {"__post_init__": lambda _: None, "__doc__": options.__doc__}
    flags: Any = type(options.__name__, (options,), members)
    flags.__annotations__ = {}
    for field in dataclasses.fields(options):
        if field.default is not None or field.name == "run":
            continue
        # Help shows no default of None, which a user cannot type and which is not what happens.
        value_type = typing.get_args(field.type)[0]
        marker: Any = tyro.conf.arg(help_behavior_hint="")
        if field.name in ("env_defaults", "rule_defaults"):
            marker = tyro.conf.Suppress
        elif field.name in RENAMED:  # an old value must reach the check that gives its new name
            metavar = "{" + ",".join(typing.get_args(value_type)) + "}"
            value_type, marker = str, tyro.conf.arg(help_behavior_hint="", metavar=metavar)
        flags.__annotations__[field.name] = Annotated[value_type | None, marker]
    return flags


def _merged(options: Any, args: Sequence[str]) -> Sequence[str]:
    """`args` with all uses of each `name=value` flag as one. A name's last value counts."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in (field.name for field in dataclasses.fields(options)):
        if name.endswith("_params") or name in ("space", "grid", "at"):
            parser.add_argument(*{flag(name), f"--{name}"}, dest=name, nargs="*", action="append")
    found, rest = parser.parse_known_args(args)
    lists = {name: uses for name, uses in vars(found).items() if uses}
    if all(len(uses) == 1 for uses in lists.values()):
        return args
    for name, uses in lists.items():
        texts = [text for use in uses for text in use]
        last = {text.partition("=")[0]: place for place, text in enumerate(texts)}
        rest += [flag(name), *(texts[place] for place in sorted(last.values()))]
    return rest


def parse(name: str, options: type[Options], args: Sequence[str] | None) -> Options:
    """The dataclass `options`, filled in from the flags of the command `name`."""
    flags, style = _as_flags(options), (tyro.conf.DisallowNone,)
    args = _merged(options, sys.argv[1:] if args is None else args)
    parsed = tyro.cli(flags, prog=f"fastdqn {name}", args=args, config=style, registry=_PARSERS)
    return options(**vars(parsed))


def _end_on_signal(number: int) -> NoReturn:
    if any(thread.name == COMPILER_THREAD for thread in threading.enumerate()):
        os._exit(128 + number)  # the usual exit would free memory under it
    sys.exit(128 + number)


def run(
    name: str,
    options: type[Options],
    command: Callable[[Options], object],
    args: Sequence[str] | None = None,
) -> None:
    """Parse `args` into the dataclass `options`, and call `command` with it."""
    # Imports make up to a million objects. Searching them for garbage, then and again at exit,
    # would take longer than a default run trains.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwind and clean up
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # or Gymnasium's pygame seeks a display
        os.environ.setdefault(driver, "dummy")
    try:
        command(parse(name, options, args))
    except BrokenPipeError:
        printing.discard_output()
        sys.exit(141)
    except (FastDQNError, OSError, MemoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    except KeyboardInterrupt:
        _end_on_signal(signal.SIGINT)
    except SystemExit as ended:
        if ended.code == 128 + signal.SIGTERM:
            _end_on_signal(signal.SIGTERM)
        raise
