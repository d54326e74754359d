"""Tells an `Env`'s action mask, `legal(state)`, from a helper of its own with that name."""

import inspect
from collections.abc import Callable
from typing import Any

from fastdqn.envs.env import Env
from fastdqn.envs.traced.calling import as_value
from fastdqn.envs.user.code_facts import nested_code
from fastdqn.kernels.dtypes import BOOL
from fastdqn.kernels.tracing import checks
from fastdqn.kernels.tracing.arrays import entries_of, shape_of
from fastdqn.kernels.tracing.symbol import TraceError, Value, dtype_of


def is_defined(env: Env) -> bool:
    """Whether `env` has a function of its own called `legal`. A property is not run."""
    found = inspect.getattr_static(env, "legal")
    return found is not Env.legal and (callable(found) or isinstance(found, classmethod))


def _listed(result: Any) -> Any:
    return entries_of(result) if len(shape_of(result)) == 1 else result


def conditions(result: Any, actions: int) -> list[Value]:
    """What `legal` returned, as one bool for each action."""
    result = _listed(result)
    if not isinstance(result, tuple | list) or len(result) != actions:
        found = f", not {len(result)}" if isinstance(result, tuple | list) else ""
        raise TraceError(
            f"legal must return a tuple of {actions} conditions, one for each action{found}; "
            "if it is no action mask, rename it or pass --no-action-masks"
        )
    return [as_value(value, "each value that legal returns", BOOL) for value in result]


def _is_used_by_itself(env: Env) -> bool:
    members = [member for base in type(env).__mro__ for member in vars(base).values()]
    functions = [inspect.unwrap(member) for member in members if inspect.isfunction(member)]
    codes = [function.__code__ for function in functions if inspect.isfunction(function)]
    return any(
        "legal" in inner.co_names
        for code in codes
        if code.co_name != "legal"
        for inner in nested_code(code)
    )


def is_mask(env: Env, call_it: Callable[[], Any]) -> bool:
    """Whether `env.legal` is meant as a mask. `call_it` calls it on a symbolic state.

    One that the class itself uses is taken for a helper, unless it returns what a mask would.
    """
    try:
        (name,) = inspect.signature(env.legal).bind(None).arguments
    except (TypeError, ValueError):
        return False
    if not _is_used_by_itself(env):
        return True
    try:
        with checks.recording():
            result = _listed(call_it())
        if not isinstance(result, tuple | list):
            return False
        are_bools = all(dtype_of(value) == BOOL for value in result)
    except Exception:
        return False
    return sum([name == "state", are_bools, len(result) == env.actions]) >= 2
