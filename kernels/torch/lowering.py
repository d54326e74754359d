"""Runs a program's passes as tensor operations. Only `While` reads a value on the host.

A view's value is `[rows]` if it is uniform, and otherwise `[rows, *turns, lanes]`, with an axis for
each `Map` that it is inside, innermost first.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .. import program as passes
from ..buffers import LANE, Domain, Sizes, View
from ..program import Pass, Program, Stage, walk
from ..state import by_lane, by_tile
from ..tracing.formula import Formula
from ..tracing.source import to_torch
from .graph import ModulePasses
from .network import Passes

Tensor = torch.Tensor
Phase = Callable[[Mapping[str, Tensor]], None]

TURNS_BETWEEN_CHECKS = 16
MOST_UNBOUND = 1024


class _Rule(NamedTuple):
    """A formula, the method of `_Run` that reads each input it uses, and its results' lengths."""

    function: Callable[..., Any]
    readers: list[str]
    lengths: list[list[int]]

    @classmethod
    def of(cls, formula: Formula, device: torch.device, reusing: bool) -> "_Rule":
        indexed = {node.value[0] for node in formula.nodes if node.op == "element"}
        numbers = range(len(formula.inputs))
        return cls(
            to_torch(formula, device, reusing),
            ["read" if n in indexed else "rows" if formula.reads(n) else "" for n in numbers],
            [[formula.nodes[node].length for node in results] for results in formula.results],
        )


def lower(
    program: Program,
    stages: Sequence[Stage],
    sizes: Sizes,
    device: torch.device,
    reusing: bool = False,
) -> Phase:
    """A function that runs `stages` on one seed's tensors, in place.

    If `reusing`, it makes constants and views of the state only once, and so cannot be compiled.
    """
    # By their digests, which `torch.compile` can use as keys.
    formulas = {p.formula.digest: p.formula for p in walk(stages) if isinstance(p, passes.Apply)}
    rules = {key: _Rule.of(formula, device, reusing) for key, formula in formulas.items()}
    counts = sizes.by_name() | {"parameters": program.network.size}

    network = (ModulePasses if program.network.module else Passes)(program.network, device)

    views: dict[int, dict[Any, Any]] = {}  # for each seed

    def phase(state: Mapping[str, Tensor]) -> None:
        kept = views.setdefault(state["counters"].data_ptr(), {}) if reusing else None
        run = _Run(network, rules, counts, state, device, kept)
        for stage in stages:
            run.over(stage.over, stage.body)

    return phase


def _joined(results: Sequence[Tensor], lengths: Sequence[int], shape: tuple[int, ...]) -> Tensor:
    """`[rows, *shape]` from a formula's results, of which those with a length are vectors."""
    if not any(lengths):
        return torch.stack([row if row.shape == shape else row.expand(shape) for row in results])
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
        rules: Mapping[str, _Rule],
        counts: Mapping[str, int],
        state: Mapping[str, Tensor],
        device: torch.device,
        kept: dict[Any, Any] | None,
    ) -> None:
        self.network, self.rules, self.counts = network, rules, counts
        self.state, self.device, self.kept = state, device, kept
        self.values: dict[str, Tensor] = {}
        self.shape: tuple[int, ...] = ()  # of a row
        self.activations: list[Tensor] = []

    def once(self, key: Any, make: Callable[[], Any]) -> Any:
        """`make()`, which must be a constant or a view of the state."""
        if self.kept is None:
            return make()
        if key not in self.kept:
            self.kept[key] = make()
        return self.kept[key]

    def arange(self, count: int, dtype: torch.dtype = torch.int64) -> Tensor:
        return self.once(
            (count, dtype), lambda: torch.arange(count, dtype=dtype, device=self.device)
        )

    def rows(self, view: View) -> Any:
        """`read(view)`, but with all rows selected in one operation where that pays."""
        buffer = view.buffer
        if self.kept is None or view.size > MOST_UNBOUND:
            return self.read(view)
        if buffer.scope == "state" and buffer.over is None and view.index is None:
            return self.once((buffer.name, view.start, view.size), lambda: self.read(view).unbind())
        return self.read(view).unbind() if 1 < view.size <= 16 else self.read(view)

    def weights(self, view: View) -> Any:
        return self.once(view.start, lambda: self.network.state_in(self.read(view)[0]))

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
            return value if len(value) == view.size else value[rows]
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
        rule = self.rules[p.formula.digest]
        inputs = zip(p.inputs, rule.readers, strict=True)
        results = rule.function(*[getattr(self, how)(v) if how else () for v, how in inputs])
        values = [
            _joined(rows, lengths, () if view.uniform else self.shape)
            for view, rows, lengths in zip(p.outputs, results, rule.lengths, strict=True)
        ]
        for view, value in zip(p.outputs, values, strict=True):
            self.write(view, value)

    def Forward(self, p: passes.Forward) -> None:
        activations = self.network.forward(self.weights(p.weights), self.read(p.inputs), p.keep)
        self.activations = activations if p.keep else self.activations
        self.write(p.outputs, activations[-1])

    def Backward(self, p: passes.Backward) -> None:
        weights, gradients = self.weights(p.weights), self.read(p.output_gradients)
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
        rows = table[index] if table.dim() == 1 else table.index_select(0, index[0])
        self.write(p.rows, rows.T)

    def Scatter(self, p: passes.Scatter) -> None:
        table, index = self._entries(p)
        table.index_put_(index, self.read(p.rows).T)

    def Count(self, p: passes.Count) -> None:
        table, index = self.state[p.table.buffer.name], self.read(p.index)[0]
        table.index_add_(0, index.long(), torch.ones_like(index))

    def Reduce(self, p: passes.Reduce) -> None:
        row, buffer = (
            self.read(p.row).to(getattr(torch, p.result.buffer.dtype.name)),
            p.result.buffer,
        )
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
