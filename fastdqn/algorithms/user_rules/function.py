"""Loads the function that a user names as a rule, and reads its settings off its signature."""

import functools
import inspect
import math
import numbers
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from fastdqn.config.validators import flag, parse_parameters
from fastdqn.envs.user import trusted_code, user_code, user_errors
from fastdqn.errors import ConfigError, unknown
from fastdqn.kernels.lazy_torch import torch

ARGUMENTS = {
    "loss": ("q", "target"),
    "td_target": ("reward", "discount", "next_q", "next_target_q"),
    "explore": ("q", "epsilon", "rng"),
}
LEGAL = "legal"
"""A function with a parameter of this name gets a condition for each action in it."""

_ALSO_NAMED = {"target": "target|^y_true$", "next_target_q": "target"}
_END_OF_EPISODE = re.compile("done|termina|truncat|^term$|^ended$|^masks?$", re.IGNORECASE)

Parameters = Mapping[str, inspect.Parameter]


class UserFunction(NamedTuple):
    """The `function` for the setting `rule`. Its settings are `defaults | given`."""

    rule: str
    name: str
    function: Any
    given: dict[str, Any]
    defaults: dict[str, float]  # the numeric ones that are not `given`
    takes_legal: bool
    constructed: frozenset[str]  # the settings that its class was called with
    by_place: tuple[int, ...]  # which of the rule's `ARGUMENTS` it takes by position
    by_name: dict[str, int]  # and which by keyword

    def __str__(self) -> str:
        return f"{flag(self.rule)} {self.name}"

    @property
    def keywords(self) -> dict[str, Any]:
        """The settings that each call gets."""
        return {k: v for k, v in (self.defaults | self.given).items() if k not in self.constructed}

    def bound(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Callable[[], Any]:
        """The function with `keywords`, and with `args` in the order of the rule's `ARGUMENTS`."""
        named = {name: args[place] for name, place in self.by_name.items()}
        placed = [args[place] for place in self.by_place]
        return functools.partial(self.function, *placed, **named, **keywords)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _parameters(function: Any) -> Parameters | None:
    """None if it is not written in Python."""
    is_module = isinstance(function, torch.nn.Module)
    try:
        return inspect.signature(function.forward if is_module else function).parameters
    except ValueError:
        return None


def _places(rule: str, parameters: Parameters, given: Collection[str]) -> dict[str, int]:
    """The place in the rule's `ARGUMENTS` of each parameter that takes one; a `TypeError` if unfit.

    That goes by position, unless a parameter has the name of another argument.
    """
    wanted, signature = ARGUMENTS[rule], inspect.Signature(list(parameters.values()))
    positional = [k for k, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    first = positional[: len(wanted)]
    required = [
        key
        for key, p in parameters.items()
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if key not in given and key != LEGAL
    ]
    named = {key: wanted.index(key) for key in (*first, *required) if key in wanted}
    for argument in _ALSO_NAMED.keys() & set(wanted) - named.keys():
        if len(alike := [key for key in first if re.search(_ALSO_NAMED[argument], key)]) == 1:
            named[alike[0]] = wanted.index(argument)
    if LEGAL not in first and all(first[place : place + 1] == [k] for k, place in named.items()):
        signature.bind_partial(*wanted)
        return {key: place for place, key in enumerate(first)}
    others = [key for key in required if key not in named]
    left = [place for place in range(len(wanted)) if place not in named.values()]
    if others and len(others) != len(left):
        raise TypeError
    places = named | dict(zip(others, left, strict=False))
    return {key: places[key] for key in parameters if key in places}


def _made(
    function: Any, given: Mapping[str, Any], what: str, setting: str
) -> tuple[Any, Parameters]:
    """The rule, which is an object if `function` is a class; and that class's parameters."""
    if not isinstance(function, type):
        return function, {}
    own = {
        key: p
        for key, p in (_parameters(function) or {}).items()
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    }
    for key in (key for key, p in own.items() if p.default is p.empty and key not in given):
        raise ConfigError(f"{what}: its parameter {key} needs a default, or {setting} {key}=...")
    with user_errors.reported(what):
        return function(**{key: given[key] for key in own.keys() & given}), own


def load(rule: str, code: Any, params: Sequence[str]) -> UserFunction:
    """`code` is a function, a class of callables or `file.py:Name`; `params` are `name=value`."""
    if isinstance(code, str):
        name, function = user_code.absolute(code), user_code.load(code)
    else:
        name, function = user_code.reference_to(code), code
    trusted_code.remember(name)
    given, setting = parse_parameters(params), flag(f"{rule}_params")
    what, arguments = f"{flag(rule)} {name}", f"({', '.join(ARGUMENTS[rule])})"
    function, of_class = _made(function, given, what, setting)
    if rule == "loss" and isinstance(function, torch.nn.Module):
        for key in (key for key, each in function.named_parameters() if each.requires_grad):
            raise ConfigError(f"{what}: its parameter {key} would not be learned; use a number")
    try:
        parameters = _parameters(function)
        places = {} if parameters is None else _places(rule, parameters, given)
    except TypeError:
        wanted = f"a function of {arguments}"
        raise ConfigError(f"{flag(rule)} must be {wanted}, and {name} is not") from None
    parameters = parameters or {}
    for key in filter(_END_OF_EPISODE.search, places if rule == "td_target" else ()):
        raise ConfigError(
            f"{what} is called with {arguments}, so it has no `{key}`; "
            "discount is gamma * (1 - terminated), so write reward + discount * value"
        )
    further = {
        key: p for key, p in parameters.items() if key not in places and p.kind != p.VAR_POSITIONAL
    } | dict(of_class)
    takes_legal = rule != "loss" and further.pop(LEGAL, None) is not None
    known = {key: p.default for key, p in further.items() if p.kind is not p.VAR_KEYWORD}
    for key, value in given.items():
        if key not in known and len(known) == len(further):
            raise unknown(f"name in {setting}:", key, known)
        if _is_number(known.get(key)) and not _is_number(value):
            raise ConfigError(f"{setting}: {key} must be a number, not {value!r}")
    left = {key: default for key, default in known.items() if key not in given}
    for key in (key for key, default in left.items() if default is inspect.Parameter.empty):
        raise ConfigError(
            f"{what} is called with {arguments}; "
            f"its parameter {key} needs a default, or {setting} {key}=..."
        )
    defaults = {
        key: int(value) if isinstance(value, numbers.Integral) else float(value)
        for key, value in left.items()
        if _is_number(value) and math.isfinite(value)
    }
    by_place, by_name = tuple(range(len(ARGUMENTS[rule]))), {}
    if list(places.items()) != [(key, n) for n, key in enumerate(parameters)][: len(places)]:
        only = [key for key in places if parameters[key].kind is inspect.Parameter.POSITIONAL_ONLY]
        by_place, by_name = tuple(places.pop(key) for key in only), places
    return UserFunction(
        rule, name, function, given, defaults, takes_legal, frozenset(of_class), by_place, by_name
    )
