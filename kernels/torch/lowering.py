"""Runs a program's passes as tensor operations. Only `While` reads a value on the host.

A view's value is `[rows]` if it is uniform, and otherwise `[rows, *turns, lanes]`, with an axis for
each `Map` that it is inside, innermost first.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .. import program as passes
from ..buffers import LANE, Domain, Sizes, View
from ..program import Pass, Program, Stage, walk
from ..state import by_lane, by_tile
from ..tracing.source import to_torch
from .graph import ModulePasses
from .network import Passes

Tensor = torch.Tensor
Phase = Callable[[Mapping[str, Tensor]], None]

TURNS_BETWEEN_CHECKS = 16


def lower(program: Program, stages: Sequence[Stage], sizes: Sizes, device: torch.device) -> Phase:
    """A function that runs `stages` on one seed's tensors, in place."""
    # By their digests, which `torch.compile` can use as keys.
    formulas = {p.formula.digest: p.formula for p in walk(stages) if isinstance(p, passes.Apply)}
    functions = {key: to_torch(formula, device) for key, formula in formulas.items()}
    read = {key: [f.reads(i) for i in range(len(f.inputs))] for key, f in formulas.items()}
    lengths = {
        key: [[f.nodes[node].length for node in results] for results in f.results]
        for key, f in formulas.items()
    }
    counts = sizes.by_name() | {"parameters": program.network.size}

    network = (ModulePasses if program.network.module else Passes)(program.network, device)

    def phase(state: Mapping[str, Tensor]) -> None:
        run = _Run(network, functions, read, lengths, counts, state, device)
        for stage in stages:
            run.over(stage.over, stage.body)

    return phase


def _joined(results: Sequence[Tensor], lengths: Sequence[int], shape: tuple[int, ...]) -> Tensor:
    """`[rows, *shape]` from a formula's results, of which those with a length are vectors."""
    if not any(lengths):
        return torch.stack([row.expand(shape) for row in results])
    return torch.cat(
        [
            value.expand(*shape, length).movedim(-1, 0) if length else value.expand(1, *shape)
            for value, length in zip(results, lengths, strict=True)
        ]
    )


class _Run:
    """One call of a phase. It holds the values of the buffers that are not part of the state."""

    def __init__(
        self,
        network: Passes | ModulePasses,
        functions: Mapping[str, Callable[..., Any]],
        read: Mapping[str, list[bool]],
        lengths: Mapping[str, list[list[int]]],
        counts: Mapping[str, int],
        state: Mapping[str, Tensor],
        device: torch.device,
    ) -> None:
        self.network, self.functions, self.is_read = network, functions, read
        self.lengths, self.counts, self.state, self.device = lengths, counts, state, device
        self.values: dict[str, Tensor] = {}
        self.shape: tuple[int, ...] = ()  # of a row
        self.activations: list[Tensor] = []

    def arange(self, count: int, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.arange(count, dtype=dtype, device=self.device)

    def read(self, view: View) -> Tensor:
        buffer, rows = view.buffer, slice(view.start, view.start + view.size)
        if buffer.name == LANE.buffer.name:
            return self.arange(self.shape[-1], torch.int32)[None]
        value = (self.state if buffer.scope == "state" else self.values)[buffer.name]
        index = None if view.index is None else self.read(view.index)
        if buffer.scope == "state" and buffer.over in ("num_envs", "batch_size"):
            tiles = value if index is None else value.index_select(1, index)[:, 0]
            return by_lane(tiles[:, rows], self.shape[-1])
        if index is None:
            return value[rows]
        if index.dim() == 1:
            return value[index * view.stride + view.start + self.arange(view.size)]
        copies = value.unflatten(0, (-1, view.stride))[:, rows].transpose(0, 1)  # all a Map's turns
        return copies.reshape(view.size, *index.shape[1:-1], -1)

    def write(self, view: View, value: Tensor) -> None:
        buffer = view.buffer
        if buffer.scope != "state":
            whole = value if view.index is None else value.transpose(0, 1).flatten(0, 1)
            self.values[buffer.name] = whole
        elif buffer.over == "tree":  # inductor would copy all of it in order to write to a slice
            self.state[buffer.name].index_put_((view.start + self.arange(view.size),), value)
        elif buffer.over == "parameters":
            self.network.store(self.state[buffer.name], value)
        elif buffer.over not in ("num_envs", "batch_size"):
            self.state[buffer.name].copy_(value)
        elif view.index is None:
            self.state[buffer.name].copy_(by_tile(value))
        else:
            self.state[buffer.name].index_copy_(1, self.read(view.index), by_tile(value)[:, None])

    def over(self, domain: Domain | None, body: Sequence[Pass]) -> None:
        outer, self.shape = self.shape, () if domain is None else (self.counts[domain],)
        self.run(body)
        self.shape = outer

    def run(self, body: Sequence[Pass]) -> None:
        for each in body:
            getattr(self, type(each).__name__)(each)

    def Apply(self, p: passes.Apply) -> None:
        name = p.formula.digest
        inputs = zip(p.inputs, self.is_read[name], strict=True)
        results = self.functions[name](*[self.read(v) if used else () for v, used in inputs])
        values = [
            _joined(rows, lengths, () if view.uniform else self.shape)
            for view, rows, lengths in zip(p.outputs, results, self.lengths[name], strict=True)
        ]
        for view, value in zip(p.outputs, values, strict=True):
            self.write(view, value)

    def Forward(self, p: passes.Forward) -> None:
        activations = self.network.forward(self.read(p.weights)[0], self.read(p.inputs), p.keep)
        self.activations = activations if p.keep else self.activations
        self.write(p.outputs, activations[-1])

    def Backward(self, p: passes.Backward) -> None:
        weights, gradients = self.read(p.weights)[0], self.read(p.output_gradients)
        self.gradient = self.network.backward(weights, self.activations, gradients)
        self.activations = []

    def TakeGradient(self, p: passes.TakeGradient) -> None:
        self.write(p.gradient, self.gradient[None])

    def _entries(self, p: passes.Gather | passes.Scatter) -> tuple[Tensor, tuple[Tensor]]:
        """The table, and the indices that give `[lanes, rows]` of it."""
        table, index = self.state[p.table.buffer.name], self.read(p.index)[0].long()
        index = index if p.offset is None else index + self.read(p.offset)
        if table.dim() == 1:
            index = index[:, None] * p.rows.size + self.arange(p.rows.size)
        return table, (index,)

    def Gather(self, p: passes.Gather) -> None:
        table, index = self._entries(p)
        self.write(p.rows, table[index].T)

    def Scatter(self, p: passes.Scatter) -> None:
        table, index = self._entries(p)
        table.index_put_(index, self.read(p.rows).T)

    def Count(self, p: passes.Count) -> None:
        table, index = self.state[p.table.buffer.name], self.read(p.index)[0]
        table.index_add_(0, index.long(), torch.ones_like(index))

    def Reduce(self, p: passes.Reduce) -> None:
        row, buffer = self.read(p.row).to(p.result.buffer.dtype), p.result.buffer
        self.values[buffer.name] = row.sum(1) if p.op == "sum" else row.amax(1)

    def Repeat(self, p: passes.Repeat) -> None:
        counters = self.arange(self.counts[p.count])
        for turn in range(p.start, self.counts[p.count]):
            self.write(p.counter, counters[turn : turn + 1])
            self.run(p.body)

    def Map(self, p: passes.Map) -> None:
        outer, before = self.shape, [self.read(view) for view in p.sums]
        self.write(p.counter, self.arange(p.count).view(1, -1, *[1] * len(outer)))
        for view, value in zip(p.sums, before, strict=True):
            self.write(view, value.new_zeros(view.size))
        self.shape = (p.count, *outer)
        self.run(p.body)
        self.shape = outer
        for view, value in zip(p.sums, before, strict=True):
            value = value.view(view.size, *[1] * len(outer)) if value.dim() == 1 else value
            self.write(view, value + self.read(view).sum(1))

    def While(self, p: passes.While) -> None:
        counter = self.arange(1)
        while self.read(p.row).any():
            for _ in range(TURNS_BETWEEN_CHECKS):
                self.write(p.counter, counter)
                self.run(p.body)
                counter = counter + 1

    def When(self, p: passes.When) -> None:
        self.run(p.body)  # to skip it, the host would have to read the row

    def Each(self, p: passes.Each) -> None:
        self.over(p.over, p.body)
