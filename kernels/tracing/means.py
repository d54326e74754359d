"""The mean of a batch, in a loss that is traced for one sample.

The learner averages its samples' losses itself. So such a mean changes nothing, as long as it is
only scaled and added afterwards.
"""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator

from .symbol import Symbol, TraceError, Value, ancestors, real

_taken = contextvars.ContextVar[list[Symbol] | None]("means", default=None)

ONE_SAMPLE = (
    "a loss is written for one sample, and fastdqn averages the batch; drop this reduction, or "
    "make it a .mean() that is only scaled or added afterwards"
)


@contextlib.contextmanager
def allowed(on: bool) -> Iterator[list[Symbol]]:
    """Inside, a single value has a mean. Yields the marks of those that are taken."""
    taken = list[Symbol]()
    token = _taken.set(taken if on else None)
    try:
        yield taken
    finally:
        _taken.reset(token)


def are_allowed() -> bool:
    """Whether a loss is being traced."""
    return _taken.get() is not None


def of(value: Value) -> Symbol:
    """`value` times a new constant 1, which marks all that is computed from the mean."""
    taken = _taken.get()
    assert taken is not None
    product = real("mul", value, 1.0)
    taken.append(product.args[1])
    return product


def check(result: Symbol, marks: list[Symbol], sample: Iterable[Symbol]) -> None:
    """Raise unless `result` is linear in the means, by factors that are free of the `sample`."""
    averaged, varying = {mark.serial for mark in marks}, set[int]()
    inputs = [(each.op, each.value) for each in sample]  # `detach` copies a symbol
    for symbol in ancestors([result]) if marks else ():
        op, args = symbol.origin[0] if symbol.origin else symbol.op, symbol.args
        varies = [arg.serial in varying for arg in args]
        if any(varies) or (symbol.op, symbol.value) in inputs:
            varying.add(symbol.serial)
        if averaged.isdisjoint(arg.serial for arg in args):
            continue
        scales = (op == "mul" and not all(varies)) or (op == "div" and not varies[1])
        widens = op == "cast" and symbol.own_dtype.is_floating_point
        if not (scales or widens or op in ("add", "sub", "neg")):
            raise TraceError(f"it goes on to compute with a mean of the batch, but {ONE_SAMPLE}")
        averaged.add(symbol.serial)
