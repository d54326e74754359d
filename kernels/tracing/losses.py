"""The regression losses of `torch.nn.functional`."""

from collections.abc import Callable
from typing import Any

from .arrays import is_array
from .registry import shaped
from .symbol import TraceError, Value, where


def _huber(error: Value, delta: Value = 1.0) -> Value:
    size = abs(error)
    return where(size < delta, 0.5 * error * error, delta * (size - 0.5 * delta))


def _smooth_l1(error: Value, beta: Value = 1.0) -> Value:
    size = abs(error)
    return where(size < beta, 0.5 * error * error / beta, size - 0.5 * beta)


def _enter(name: str, of_error: Callable[..., Value]) -> None:
    @shaped(name)
    def loss(input: Value, target: Value, reduction: str = "mean", **options: Any) -> Value:
        if reduction not in ("none", "mean", "sum"):
            raise TraceError(f"{reduction!r} is not a reduction")
        given = {key: value for key, value in options.items() if value is not None}
        losses = of_error(input - target, **given)
        return getattr(losses, reduction)() if is_array(losses) and reduction != "none" else losses


_enter("mse_loss", lambda error: error * error)
_enter("l1_loss", lambda error: abs(error))
_enter("huber_loss", _huber)
_enter("smooth_l1_loss", _smooth_l1)
