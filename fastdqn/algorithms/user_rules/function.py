"""Loads the function that a user names as a rule, and reads its settings off its signature."""

import inspect
import math
import numbers
from collections.abc import Sequence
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


class UserFunction(NamedTuple):
    """The `function` for the setting `rule`. It is called with `defaults | given` as keywords."""

    rule: str
    name: str
    function: Any
    given: dict[str, Any]
    defaults: dict[str, float]  # the numeric ones that are not `given`
    takes_legal: bool

    def __str__(self) -> str:
        return f"{flag(self.rule)} {self.name}"


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _further_parameters(rule: str, name: str, function: Any) -> dict[str, inspect.Parameter]:
    """Those of `function` that are left after the rule's `ARGUMENTS`."""
    try:
        is_module = isinstance(function, torch.nn.Module)
        signature = inspect.signature(function.forward if is_module else function)
        taken = signature.bind_partial(*ARGUMENTS[rule]).arguments
    except ValueError:  # it is not written in Python
        return {}
    except TypeError:
        wanted = f"a function of ({', '.join(ARGUMENTS[rule])})"
        raise ConfigError(f"{flag(rule)} must be {wanted}, and {name} is not") from None
    return {
        key: parameter
        for key, parameter in signature.parameters.items()
        if key not in taken and parameter.kind is not parameter.VAR_POSITIONAL
    }


def load(rule: str, code: Any, params: Sequence[str]) -> UserFunction:
    """`code` is a function, a class of callables or `file.py:Name`; `params` are `name=value`."""
    if isinstance(code, str):
        name, function = user_code.absolute(code), user_code.load(code)
    else:
        name, function = user_code.reference_to(code), code
    trusted_code.remember(name)
    with user_errors.reported(f"{flag(rule)} {name}"):
        function = function() if isinstance(function, type) else function
    further, given = _further_parameters(rule, name, function), parse_parameters(params)
    takes_legal = rule != "loss" and further.pop(LEGAL, None) is not None
    known = {key: p.default for key, p in further.items() if p.kind is not p.VAR_KEYWORD}
    setting = flag(f"{rule}_params")
    for key, value in given.items():
        if key not in known and len(known) == len(further):
            raise unknown(f"name in {setting}:", key, known)
        if _is_number(known.get(key)) and not _is_number(value):
            raise ConfigError(f"{setting}: {key} must be a number, not {value!r}")
    left = {key: default for key, default in known.items() if key not in given}
    for key in (key for key, default in left.items() if default is inspect.Parameter.empty):
        raise ConfigError(
            f"{flag(rule)} {name} is called with ({', '.join(ARGUMENTS[rule])}); "
            f"its parameter {key} needs a default, or {setting} {key}=..."
        )
    defaults = {
        key: int(value) if isinstance(value, numbers.Integral) else float(value)
        for key, value in left.items()
        if _is_number(value) and math.isfinite(value)
    }
    return UserFunction(rule, name, function, given, defaults, takes_legal)
