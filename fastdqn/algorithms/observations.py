"""From an observation as it is `encoded` to the network's inputs and the action mask.

A traced task's are those already. A hosted task's is the number of a frame, which the host has
stored once (`backends/frame_pool.py`), and which is expanded at each use.
"""

from collections.abc import Sequence
from typing import NamedTuple

from fastdqn.algorithms.stepping import Stepper
from fastdqn.algorithms.tracing import Tracer
from fastdqn.kernels.buffers import View, declare, local
from fastdqn.kernels.dtypes import INT32
from fastdqn.kernels.layers import Lookup
from fastdqn.kernels.network import Network
from fastdqn.kernels.program import Gather, Pass
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.kernels.tracing.symbol import Symbol, Value
from fastdqn.kernels.tracing.vectors import each
from fastdqn.policy import encoding

FIRST_FRAME = 2**23
"""A frame's number plus this is carried as the bits of a float32, which is then no denormal."""


class Loaded(NamedTuple):
    """The passes that fill the two views. The mask is packed, and has no rows if there is none."""

    passes: list[Pass]
    inputs: View
    mask: View


def frame_number(_counters: Fields, _settings: Fields, encoded: Sequence[Value]) -> Value:
    """Frame 0 for a lane or a slot that is not in use."""
    bits: Value = Symbol("bitcast", (encoded[0],), INT32)
    return (bits - FIRST_FRAME).clamp(min=0)


class Observations:
    """Makes the passes. Each use within a stage needs its own `name`."""

    def __init__(self, trace: Tracer, network: Network, stepper: Stepper) -> None:
        self._trace, self._network, self._stepper = trace, network, stepper
        self._format = found = stepper.task.frame_format
        self.frames = found and declare("frames", found.words, "frames", "state")

    def fetch(self, encoded: View, name: str) -> tuple[list[Pass], View]:
        """The passes that give a frame's words, and their view."""
        assert self.frames
        number, frame = local("frame_number", None, INT32), local(name, self.frames.size)
        numbering = self._trace.apply(frame_number, [encoded], [number])
        return [numbering, Gather(self.frames, None, number, frame)], frame

    def _decode(self, frame: View, name: str, scale: bool) -> tuple[Pass, View]:
        def decode(_counters: Fields, settings: Fields, words: Sequence[Value]) -> list[Value]:
            assert self._format
            flat: list[Value] = []
            for place, values in self._format.decode(words):
                scales = each(settings.center[place]), each(settings.scale[place])
                flat += map(encoding.scaled, values, *scales) if scale else values
            return flat

        rows = local(name, self._stepper.task.observations)
        return self._trace.apply(decode, [frame], [rows]), rows

    def raw(self, encoded: View, name: str) -> tuple[list[Pass], View]:
        """The passes that give a frame's flat observation, and its view."""
        fetching, frame = self.fetch(encoded, f"{name}_frame")
        decoding, rows = self._decode(frame, f"{name}_raw", scale=False)
        return [*fetching, decoding], rows

    def load(self, encoded: View, name: str) -> Loaded:
        """The inputs and the mask for one observation in each lane."""
        count = (
            self._stepper.task.observations if self._stepper.history > 1 else self._network.inputs
        )
        if not self._format:
            return Loaded([], encoded.rows(0, count), encoded.rows(count, encoded.size - count))
        passes, frame = self.fetch(encoded, f"{name}_frame")
        mask = frame.rows(self._format.observation_words, self._format.mask.words)
        has_a_row_each = 0 < len(self._stepper.grid) < self._stepper.task.observations
        if has_a_row_each or isinstance(self._network.layers[0], Lookup):
            return Loaded(passes, frame.rows(0, count), mask)
        decoding, rows = self._decode(frame, f"{name}_flat", scale=not self._network.is_table)
        if not self._network.is_table:
            return Loaded([*passes, decoding], rows, mask)
        cell = local(f"{name}_cell", 1)
        numbering = self._trace.apply(self._stepper.inputs, [rows], [cell])
        return Loaded([*passes, decoding, numbering], cell, mask)
