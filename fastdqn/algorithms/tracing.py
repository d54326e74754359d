"""From a rule, and the buffers that it reads and writes, to a pass."""

from collections.abc import Callable, Sequence
from typing import Any

from fastdqn.algorithms.counters import COUNTERS, settings_layout
from fastdqn.kernels import TILE
from fastdqn.kernels.buffers import LANE, View, declare
from fastdqn.kernels.dtypes import INT64
from fastdqn.kernels.program import Apply
from fastdqn.kernels.tracing import vectors
from fastdqn.kernels.tracing.formula import INDEX, Argument, trace
from fastdqn.kernels.tracing.layout import Fields


def _named(view: View, rows: list[Any]) -> Any:
    return view.layout.unpack(rows) if view.layout else rows[0] if view.single else rows


def _flat(view: View, value: Any) -> Sequence[Any]:
    return view.layout.pack(value) if view.layout else [value] if view.single else value


class Tracer:
    """Makes the passes of a program whose network has `parameters` numbers."""

    def __init__(self, observations: int, parameters: int, rule_numbers: int = 0) -> None:
        layout = settings_layout(observations, rule_numbers)
        self.counters = declare("counters", COUNTERS, None, "state", INT64)
        self.settings = declare("settings", layout, None, "state")
        self._parameters = parameters

    def _argument(self, view: View) -> Argument:
        if view == LANE:
            return INDEX
        pitch = self._parameters if view.buffer.over == "parameters" else TILE
        return Argument(view.size, view.buffer.dtype, "uniform" if view.uniform else "rows", pitch)

    def apply(
        self, rule: Callable[..., Any], inputs: Sequence[View], outputs: Sequence[View]
    ) -> Apply:
        """The pass `outputs = rule(counters, settings, *inputs)`."""
        inputs = (self.counters, self.settings, *inputs)

        def on_rows(*rows: list[Any]) -> list[Sequence[Any]]:
            results = rule(*map(_named, inputs, rows))
            results = results if len(outputs) > 1 else (results,)
            return [_flat(view, result) for view, result in zip(outputs, results, strict=True)]

        arguments = ([*map(self._argument, views)] for views in (inputs, outputs))
        return Apply(trace(rule.__name__, on_rows, *arguments), inputs, tuple(outputs))

    def zero(self, view: View) -> Apply:
        """The pass that sets `view` to zeros."""

        def zeros(_counters: Fields, _settings: Fields) -> list[Any]:
            return [0 * row for row in vectors.positions(view.size)]

        return self.apply(zeros, [], [view.rows(0, view.size)])

    def copy(self, source: View, target: View) -> Apply:
        """The pass that gives `target` the values of `source`."""

        def copy(_counters: Fields, _settings: Fields, values: Any) -> Any:
            return values

        return self.apply(copy, [source.rows(0, source.size)], [target.rows(0, target.size)])
