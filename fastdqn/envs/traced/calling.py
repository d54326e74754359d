"""Calls a user's function on symbols, and casts what it returns to the types that are stored."""

import builtins
import threading
from collections.abc import Callable
from typing import Any

import torch

from fastdqn.kernels.tracing import checks
from fastdqn.kernels.tracing.symbol import Symbol, TraceError, Value, cast, dtype_of

LARGEST_EXACT = 2**24
"""Up to here, float32 holds every whole number."""

_LOCK = threading.RLock()
_TENSOR = torch.empty(0, device="cpu")
_plain_isinstance = isinstance


def _isinstance(value: Any, kinds: Any) -> bool:
    return _plain_isinstance(value, kinds) or (
        type(value) is Symbol and _plain_isinstance(_TENSOR, kinds)
    )


def call(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, with its checks made, and with symbols passing for tensors.

    Only Python's `isinstance`, and so `torch.is_tensor`, is told so. Were a symbol's class to
    claim it, torch's C++ would read the symbol as a tensor.
    """
    with _LOCK, checks.recording() as made:
        before, builtins.isinstance = builtins.isinstance, _isinstance
        try:
            result = function(*args)
        finally:
            builtins.isinstance = before
    checks.pass_on(made)
    return result


def as_value(value: Any, what: str, dtype: torch.dtype = torch.float32) -> Value:
    """One number for each environment, in `dtype`. `what` names it in an error."""
    try:
        return cast(value, dtype)
    except TraceError as error:
        raise TraceError(f"{what}: {error}") from None


def as_floats(values: Any, what: str) -> list[Value]:
    """The user's tuple of `values`, each cast to float32. `what` names it in an error."""
    if not isinstance(values, tuple | list) or not values:
        raise TraceError(f"{what} must be a tuple of values, such as (x, v) or (x,)")
    return [as_value(value, f"each value in {what}") for value in values]


def as_state(values: Any, what: str, method: Callable[..., Any]) -> list[Value]:
    """The state that `method` returned. A whole number that float32 would round stops the run."""
    state, code = as_floats(values, what), getattr(method, "__code__", None)
    stack = ((code.co_filename, code.co_firstlineno),) if code else ()
    for place, (value, stored) in enumerate(zip(values, state, strict=True)):
        if dtype_of(value).is_floating_point:
            continue
        whole = cast(value, torch.int64)
        if max(map(abs, whole.limits)) > LARGEST_EXACT:
            problem = (
                f"value {place} of {what} is a whole number beyond 2^24, which the float32 state "
                "cannot hold; split it in two, or write .float() to have it rounded"
            )
            checks.pass_on([checks.Check(stored.long() != whole, problem, stack)])
    return state
