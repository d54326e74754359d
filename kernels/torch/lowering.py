"""The iteration as batched tensor operations. Nothing here reads a tensor's value on the host."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import TILE, VECTOR, count_of, round_up, tree
from ..layers import Network
from ..program import ITERATION, Program, Rules
from ..state import Sizes, TrainState, by_lane, by_tile
from ..tracing.formula import Formula
from ..tracing.source import to_torch

Tensor = torch.Tensor


def stacked(values: Sequence[Tensor], shape: Sequence[int], dim: int = 0) -> Tensor:
    """A formula's result group as one tensor, with each value broadcast to `shape`."""
    return torch.stack([value.expand(*shape) for value in values], dim)


def lane_numbers(count: int, device: torch.device) -> Tensor:
    """`[tiles, TILE]`, counting from zero."""
    tiles = count_of(count, TILE)
    return torch.arange(tiles * TILE, dtype=torch.int32, device=device).view(tiles, TILE)


def _cells(model: Network, features: Tensor) -> Tensor:
    return features[0].nan_to_num().long().clamp(0, model.widths[0] - 1)


def forward(model: Network, flat: Tensor, features: Tensor) -> list[Tensor]:
    """The features `[size, count]`, each hidden layer, and the outputs."""
    if model.table:
        return [features, model.layers[0].split(flat)[0][_cells(model, features)].T]
    rows = [features]
    for number, layer in enumerate(model.layers, 1):
        weights, biases = layer.split(flat)
        outputs = torch.addmm(biases[:, None], weights.T, rows[-1])
        rows.append(outputs if number == len(model.layers) else outputs.relu())
    return rows


def backward(model: Network, flat: Tensor, rows: Sequence[Tensor], slopes: Tensor) -> Tensor:
    """The flat gradient, summed over samples, given `forward`'s rows and the output slopes."""
    blocks = []
    for number, layer in reversed(list(enumerate(model.layers))):
        if model.table:
            block = flat.new_zeros(layer.inputs + 1, layer.outputs)
            # Each of these adds in a fixed order on its own device, and by atomics on the other.
            if block.is_cpu:
                block.index_add_(0, _cells(model, rows[0]), slopes.T)
            else:
                block.index_put_((_cells(model, rows[0]),), slopes.T, accumulate=True)
        else:
            block = torch.cat([rows[number] @ slopes.T, slopes.sum(1)[None]])
        blocks.append(torch.nn.functional.pad(block, (0, layer.pitch - layer.outputs)).flatten())
        if number:
            slopes = torch.where(rows[number] > 0, layer.split(flat)[0] @ slopes, 0.0)
    return torch.cat([*blocks[::-1], flat.new_zeros(model.size - model.layers[-1].end)])


def _lane_bytes(rule: Formula) -> int:
    """What a rule holds for each lane: every value that it computes lives until it returns."""
    return sum(n.dtype.itemsize for n in rule.nodes if n.op != "input" and not n.uniform)


def temporary_bytes(program: Program, sizes: Sizes) -> int:
    """A bound on the memory that an eager phase of `Iteration` holds at once, beside the state."""
    model, rules, atoms = program.model, program.rules, program.atoms
    rule = dict(zip(Rules._fields, map(_lane_bytes, rules), strict=True))
    widths = (model.features, *model.widths[1:])
    layers, widest, outputs = 4 * sum(widths), 4 * max(widths), 4 * widths[-1]
    step, results = (
        4 * rules.advance.outputs[2].size,
        4 * sum(g.size for g in rules.advance.outputs),
    )
    descent = 16 * VECTOR if program.prioritized else 0  # int64 indices, and two levels' children
    values = max(layers + widest, 2 * outputs + atoms * rule["average"])
    storing = 2 * results + (sizes.window + 2) * step + 2 * rule["extend"] + descent
    acting = max(
        rule["start"], values, rule["choose"] + outputs, rule["advance"] + results, storing
    )

    targets = rule["backup"] + atoms * (rule["pair"] + rule["spread"]) + 4 * outputs
    pairs = atoms**2 * (rule["compare"] + 4 * rules.compare.outputs[0].size)
    drawing = rule["descend"] + descent if program.prioritized else rule["draw"]
    kept = step + layers + 2 * outputs + 32
    learning = kept + max(drawing, values + outputs, targets + pairs, 3 * widest + widest // 4)
    optimizing = model.size * (rule["optimize"] + 4 * 5)
    envs, batch = round_up(sizes.num_envs, TILE), round_up(sizes.batch_size, TILE)
    return max(envs * (acting + 32), batch * learning + 12 * model.size, batch * kept + optimizing)


class Iteration:
    """A program's phases, each of which changes one agent's state in place."""

    def __init__(self, program: Program, sizes: Sizes, device: torch.device) -> None:
        self.program, self.sizes, self.device = program, sizes, device
        self.rules: Any = Rules(*(to_torch(rule, device) for rule in program.rules))  # type: ignore[arg-type]
        self.levels = tree.level_starts(sizes.capacity)[:-1]
        self.needs_online_next = program.needs_online_next
        self.needs_target_now = program.needs_target_now

    def start(self, s: TrainState) -> None:
        """Begin an episode in every environment."""
        index = lane_numbers(self.sizes.num_envs, self.device)
        (actors,) = self.rules.start(s.clock, s.settings, [index], s.host_step.unbind(1))
        s.actors.copy_(stacked(actors, index.shape, 1))

    def _values(self, s: TrainState, flat: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs `[size, atoms, count]`, and the action values `[actions, count]`."""
        outputs = self._by_atom(forward(self.program.model, flat, features)[-1])
        (shares,) = self.rules.average(s.clock, s.settings, outputs, [0.0] * self.program.actions)
        return outputs, torch.stack(shares).sum(1)

    def _by_atom(self, outputs: Tensor) -> Tensor:
        return outputs.unflatten(0, (self.program.atoms, -1)).transpose(0, 1)

    def choose(self, s: TrainState) -> None:
        """Pick every environment's action."""
        index = lane_numbers(self.sizes.num_envs, self.device)
        features = by_lane(s.actors[:, : self.program.model.features], self.sizes.num_envs)
        q = by_tile(self._values(s, s.parameters[0], features)[1])
        groups = (tensor.unbind(1) for tensor in (q, s.actors, s.choices))
        (choices,) = self.rules.choose(s.clock, s.settings, [index], *groups)
        s.choices.copy_(stacked(choices, index.shape, 1))

    def advance(self, s: TrainState) -> None:
        """Take the chosen actions, store the records that this completes, and move the clock."""
        count, window = self.sizes.num_envs, self.sizes.window
        index = lane_numbers(count, self.device)
        groups = (tensor.unbind(1) for tensor in (s.choices, s.host_step, s.actors, s.totals))
        results = self.rules.advance(s.clock, s.settings, [index], *groups)
        actors, totals, step, events = (stacked(group, index.shape, 1) for group in results)
        s.actors.copy_(actors)
        s.totals.copy_(totals)
        iteration = s.clock[ITERATION : ITERATION + 1]
        s.steps.index_copy_(1, iteration % window, step[:, None])

        positions = torch.arange(window, device=self.device)
        steps = s.steps.index_select(1, (iteration + 1 + positions) % window)
        record = steps[:, 0].unbind(1)
        for k in range(1, window):
            following = steps[:, k].unbind(1)
            (record,) = self.rules.extend(s.clock, s.settings, [positions[k]], record, following)
        records = by_lane(stacked(record[: self.program.record_size], index.shape, 1), count).T
        # Until the first window is full, row 0 takes records that are overwritten before use.
        row = (iteration + 1 - window).clamp(min=0) % self.sizes.replay_rows
        slots = row * count + torch.arange(count, device=self.device)
        s.replay.index_copy_(0, slots, records)
        if self.program.prioritized:
            self._set_priorities(s, slots, s.tree[torch.zeros_like(slots)])

        ended, succeeded = by_lane(events, count).long().sum(1)
        s.clock.copy_(
            torch.stack(self.rules.after_step(s.clock, s.settings, [ended], [succeeded])[0])
        )

    def act(self, s: TrainState) -> None:
        """Choose, then advance."""
        self.choose(s)
        self.advance(s)

    def _children(self, s: TrainState, level: int, nodes: Tensor) -> Tensor:
        first = self.levels[level] + nodes.long() * VECTOR
        return s.tree[first[:, None] + torch.arange(VECTOR, device=self.device)]

    def _set_priorities(self, s: TrainState, nodes: Tensor, priorities: Tensor) -> None:
        # Only indexing: inductor would copy the whole tree in order to write to a slice of it.
        peak = nodes.new_zeros(1)
        s.tree.index_put_((peak,), torch.maximum(s.tree[peak], priorities.max()))
        for level in reversed(range(len(self.levels))):
            s.tree.index_put_((self.levels[level] + nodes,), priorities)
            nodes = nodes // VECTOR
            priorities = self._children(s, level, nodes).sum(1)

    def _sample(self, s: TrainState) -> tuple[Tensor, Tensor]:
        """The batch's slots and importance weights."""
        index = torch.arange(self.sizes.batch_size, dtype=torch.int32, device=self.device)
        if not self.program.prioritized:
            ((slots,),) = self.rules.draw(s.clock, s.settings, [index])
            return slots.long(), torch.ones((), device=self.device)
        slots = torch.zeros_like(index)
        for level, number in enumerate(torch.arange(len(self.levels), device=self.device)):
            children = self._children(s, level, slots).T
            (slots,), (importance,) = self.rules.descend(
                s.clock, s.settings, [index], [number], children, [slots]
            )
        return slots.long(), importance

    def _slopes(
        self, s: TrainState, record: Tensor, outputs: Tensor, importance: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The loss's slopes by `outputs`, and each sample's sums over all pairs of atoms."""
        program, rule = self.program, functools.partial(_apply, s)
        size, atoms, count = program.model.features, program.atoms, self.sizes.batch_size
        online, target = s.parameters[0], s.parameters[1]
        following = record[program.next_features : program.next_features + size]
        next_outputs, q_next = self._values(s, target, following)
        q_online = self._values(s, online, following)[1] if self.needs_online_next else q_next
        q_target = self._values(s, target, record[:size])[1] if self.needs_target_now else q_next
        backup, empty = rule(self.rules.backup, record, q_online, q_next, q_target)
        (pair,) = rule(self.rules.pair, record, backup, next_outputs, self._by_atom(outputs))
        pairs = stacked(pair, (atoms, count))
        atom = torch.arange(atoms, device=self.device)[:, None, None]
        (each,) = rule(self.rules.compare, [atom], pairs[:, :, None], pairs[:, None], empty)
        sums = stacked(each, (atoms, atoms, count)).sum(2)
        slopes, _ = rule(self.rules.spread, record, [importance], sums)
        return stacked(slopes, (atoms, count), 1).flatten(0, 1), sums.sum(1)

    def update(self, s: TrainState) -> None:
        """Sample a batch and take one optimizer step."""
        model, count, rule = self.program.model, self.sizes.batch_size, functools.partial(_apply, s)
        slots, importance = self._sample(s)
        record = s.replay[slots].T
        rows = forward(model, s.parameters[0], record[: model.features])
        slopes, sums = self._slopes(s, record, rows[-1], importance)
        gradient = backward(model, s.parameters[0], rows, slopes)
        reports, (priorities,) = rule(self.rules.report, sums, by_lane(s.reports, count))
        s.reports.copy_(by_tile(torch.stack(reports)))
        if self.program.prioritized:
            self._set_priorities(s, slots, priorities)
        scales = [gradient.square().sum(), importance.max()]
        (parameters,) = rule(self.rules.optimize, scales, [gradient], s.parameters)
        s.parameters.copy_(torch.stack(parameters))
        s.clock.copy_(torch.stack(rule(self.rules.after_update)[0]))


def _apply(s: TrainState, rule: Callable[..., Any], *groups: Any) -> Any:
    return rule(s.clock, s.settings, *groups)
