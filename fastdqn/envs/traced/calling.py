"""Calls a user's function on symbols, and casts what it returns to the types that are stored."""

import builtins
import functools
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from fastdqn.envs.traced.constants import swapped
from fastdqn.kernels.dtypes import FLOAT32, DType
from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.kernels.tracing import checks
from fastdqn.kernels.tracing.arrays import entries_of, shape_of
from fastdqn.kernels.tracing.symbol import Traced, TraceError, Value, cast

_plain_isinstance = isinstance


def _isinstance(tensor: Tensor, value: Any, kinds: Any) -> bool:
    return _plain_isinstance(value, kinds) or (
        _plain_isinstance(value, Traced) and _plain_isinstance(tensor, kinds)
    )


def _advice(error: Exception) -> str | None:
    """What to write instead, for an error whose own text would not tell."""
    if isinstance(error, IndexError) and "only integers, slices" in str(error):
        return "keep this numpy array in a variable, or write torch.as_tensor(array)[index]"
    modules = [f.f_globals.get("__name__", "") for f, _ in traceback.walk_tb(error.__traceback__)]
    if any(name.startswith("torch.distributions") for name in modules):
        return (
            "torch.distributions cannot be compiled; draw with rng.choice(torch.softmax(logits, "
            "0)) or rng.normal(mean, std), and get log-probabilities from torch.log_softmax"
        )
    return None


def call(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, with its checks made, and with symbols passing for tensors.

    Only Python's `isinstance`, and so `torch.is_tensor`, is told so. Were a symbol's class to
    claim it, torch's C++ would read the symbol as a tensor.
    """
    lenient = functools.partial(_isinstance, torch.empty(0, device="cpu"))
    with (
        swapped(getattr(function, "__self__", None)),
        checks.recording() as made,
        warnings.catch_warnings(),
    ):
        # Torch takes a traced vector in `table[vector]` for a list, but hands it on unchanged.
        warnings.filterwarnings("ignore", "Using a non-tuple sequence")
        before, builtins.isinstance = builtins.isinstance, lenient
        try:
            result = function(*args)
        except Exception as error:
            if not (advice := _advice(error)):
                raise
            raise TraceError(advice).with_traceback(error.__traceback__) from None
        finally:
            builtins.isinstance = before
    checks.pass_on(made)
    return result


def as_value(value: Any, what: str, dtype: DType = FLOAT32) -> Value:
    """One number for each environment, in `dtype`. `what` names it in an error."""
    try:
        return cast(value, dtype)
    except TraceError as error:
        raise TraceError(f"{what}: {error}") from None


def parts_of(values: Any, what: str) -> Sequence[Any]:
    """The user's tuple of `values`, or a lone vector as one. `what` names it in an error."""
    if shape_of(values):
        return [values]
    if not isinstance(values, tuple | list) or not values:
        raise TraceError(f"{what} must be a tuple of values, such as (x, v) or (x,), or a vector")
    return values


def as_entries(value: Any, what: str) -> list[Value]:
    """The entries of a vector, or the single value, that is part of `what`."""
    try:
        return entries_of(value)
    except TraceError as error:
        raise TraceError(f"each value in {what}: {error}") from None


def as_floats(values: Any, what: str) -> list[Value]:
    """All entries of the user's `values`, each cast to float32."""
    return [cast(x, FLOAT32) for part in parts_of(values, what) for x in as_entries(part, what)]
