"""The types of settings, with their ranges, and the check of a value against its type."""

import ast
import math
import numbers
import os
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from fastdqn.config import convolutions
from fastdqn.config.renamed import new_value
from fastdqn.errors import ConfigError


class Within(NamedTuple):
    """The closed range that a number must lie in. `text` describes it in error messages."""

    low: float
    high: float
    text: str


LOSSES = ("huber", "squared")
RULES = ("loss", "td_target", "explore")

_TINY, _HUGE = math.ulp(0), 1e30
Count = Annotated[int, Within(1, 2**62, "a whole number from 1 up")]
Whole = Annotated[int, Within(0, 2**62, "a whole number from 0 up")]
Positive = Annotated[float, Within(_TINY, _HUGE, "a number above 0")]
Size = Annotated[float, Within(0, _HUGE, "a number from 0 up")]
Real = Annotated[float, Within(-_HUGE, _HUGE, "a finite number")]
Share = Annotated[float, Within(0, 1, "from 0 to 1")]
Rate = Annotated[float, Within(_TINY, 1, "above 0 and at most 1")]
Decay = Annotated[float, Within(0, 1 - 1e-7, "from 0 to below 1")]
Steps = Annotated[int, Within(1, 1024, "a whole number from 1 to 1024")]
Seeds = Annotated[int, Within(1, 100_000, "a whole number from 1 to 100,000")]
Quantiles = Annotated[int, Within(0, 1024, "a whole number from 0 to 1024")]
if typing.TYPE_CHECKING:
    Code = Any
    Parameters = Any
    Convolutions = Any
else:
    Code = Annotated[str, "or the object itself, from Python"]
    Parameters = Annotated[tuple[str, ...], "or a mapping, from Python or TOML"]
    Convolutions = Annotated[tuple[str, ...], "or one text, from Python or TOML"]


def flag(name: str) -> str:
    """How a setting is spelt on the command line."""
    return "--" + name.replace("_", "-")


def value_text(value: Any) -> str:
    """A setting's value as a message shows it."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple | list):
        return " ".join(map(str, value)) or "not set"
    return "not set" if value is None else str(value)


def _check_rule(name: str, text: str) -> None:
    built_in = LOSSES if name == "loss" else ()
    if text not in built_in and ":" not in text and not text.startswith("<"):
        wanted = f"one of {', '.join(built_in)}, or " * bool(built_in) + "file.py:function"
        raise ConfigError(f"{flag(name)} must be {wanted}, not {text!r}")


def checked_value(name: str, expected: Any, value: Any) -> Any:
    """`value` converted to `expected`, the type of the setting `name`, or a `ConfigError`."""
    origin, args = typing.get_origin(expected), typing.get_args(expected)
    if expected == Code:
        if name in RULES and isinstance(value, str | os.PathLike):
            _check_rule(name, os.fspath(value))
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    if expected == Parameters:
        return parameter_texts(value, name)
    if expected == Convolutions:
        return convolutions.checked_texts(value)
    if origin is tuple:
        values = value if isinstance(value, list | tuple) else [value]
        return tuple(checked_value(name, args[0], item) for item in values)
    if origin is Annotated:
        number, within = args
        real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if real and within.low <= value <= within.high and number(value) == value:
            return number(value)
        wanted = within.text
    elif origin is Literal:
        if value in args:
            return value
        if (new := new_value(name, value)) is not value:
            raise ConfigError(f"{flag(name)} {value} has been renamed; write {flag(name)} {new}")
        wanted = f"one of {', '.join(args)}"
    elif expected is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    elif expected is str and type(value).__name__ == "device":
        return str(value)
    elif isinstance(value, expected):
        return value
    else:
        wanted = "true or false" if expected is bool else "text"
    raise ConfigError(f"{flag(name)} must be {wanted}, not {value!r}")


def parameter_texts(value: Any, name: str = "env_params") -> tuple[str, ...]:
    """A mapping or texts as a tuple of `key=value` texts. Errors name the setting `name`."""
    if isinstance(value, Mapping):
        value = [
            f"{key}={':'.join(map(str, item)) if isinstance(item, list | tuple) else item}"
            for key, item in value.items()
        ]
    texts = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(text, str) and "=" in text for text in texts):
        raise ConfigError(f"{flag(name)} takes name=value pairs, not {value!r}")
    return texts


def parse_parameters(texts: Sequence[str]) -> dict[str, Any]:
    """`name=value` texts as a dict of numbers, booleans and text; `low:high` gives a pair."""

    def literal(text: str) -> Any:
        try:
            value = ast.literal_eval(text.capitalize())
        except (ValueError, SyntaxError):
            return text
        return value if isinstance(value, int | float | types.NoneType) else text

    parsed = {}
    for name, _, text in (text.partition("=") for text in texts):
        ends = tuple(map(literal, text.split(":")))
        ranged = len(ends) == 2 and all(isinstance(end, int | float) for end in ends)
        if ranged and ends[0] > ends[1]:
            raise ConfigError(f"the range {name}={text} must go from low to high")
        parsed[name.strip()] = ends if ranged else literal(text)
    return parsed
