"""Prioritized replay (Schaul et al. 2016), on the sum tree that `kernels.tree` lays out."""

import itertools
from collections.abc import Callable, Sequence

from fastdqn.algorithms import replay, schedules
from fastdqn.algorithms.tracing import Tracer
from fastdqn.envs.random import Random, Stream
from fastdqn.kernels import VECTOR
from fastdqn.kernels.buffers import LANE, Domain, View, declare, local, scalars
from fastdqn.kernels.dtypes import INT32, INT64
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.program import Each, Gather, Pass, Reduce, Repeat, Scatter, Stage
from fastdqn.kernels.tracing.layout import Fields, Layout
from fastdqn.kernels.tracing.symbol import Value
from fastdqn.kernels.tree import MOST_LEVELS

SMALLEST_PRIORITY = 1e-3
_BITS = VECTOR.bit_length() - 1  # of a slot's number, for each level

_LEVEL = Layout("children", "parents", "lanes", "first", "last", "shift")
"""For summing one level: where its vectors and its parents start, and which parents to sum."""


def from_td_error(settings: Fields, error: Value) -> Value:
    """The priority of a transition with this absolute TD error."""
    return torch.exp(settings.priority_exponent * torch.log(error + SMALLEST_PRIORITY))


def descend(
    counters: Fields,
    settings: Fields,
    lane: Value,
    level: Value,
    children: Sequence[Value],
    node: Value,
) -> tuple[Value, Value]:
    """A child of `node`, in proportion to its priority; and, for a leaf, its importance weight.

    Each level draws a new number, so the 24 bits of a float32 suffice at any replay size, and an
    empty child is never taken however the sums round.
    """
    rng = Random(counters.seed, Stream.SAMPLE, counters.updates * MOST_LEVELS + level, lane)
    ends = list(itertools.accumulate(children))
    mass = rng.uniform() * ends[-1]
    chosen, priority = torch.zeros_like(node), children[0]
    for position, (child, start) in enumerate(zip(children[1:], ends, strict=False), 1):
        reached = (start <= mass) & (child > 0)
        chosen = torch.where(reached, position, chosen)
        priority = torch.where(reached, child, priority)
    exponent = schedules.importance_exponent(counters, settings)
    return node * len(children) + chosen, torch.exp(-exponent * torch.log(priority))


def _vector_at(_counters: Fields, _settings: Fields, start: Value) -> Value:
    return start >> _BITS


def _new_leaves(
    counters: Fields, _settings: Fields, leaves: Value, peak: Value
) -> tuple[Value, Value]:
    return leaves + replay.row_start(counters, counters.iteration), peak


def _level(
    starts: Sequence[Value], height: Value, first: Value, last: Value, most: Value
) -> Fields:
    """For the slots from `first` to `last`. `starts` are those of the level and of the next."""
    shift = (height + 1) * _BITS
    first, last = first >> shift, last >> shift
    lanes = torch.minimum(last - first + 1, most)
    where = {"children": starts[0] >> _BITS, "parents": starts[1]}
    return Fields(**where, lanes=lanes, first=first, last=last, shift=shift)


def _over_new_row(
    counters: Fields, _settings: Fields, height: Value, starts: list[Value]
) -> Fields:
    first = replay.row_start(counters, counters.iteration - 1)
    return _level(starts, height, first, first + counters.num_envs - 1, counters.num_envs)


def _over_batch(counters: Fields, _settings: Fields, height: Value, starts: list[Value]) -> Fields:
    last = counters.replay_rows * counters.num_envs - 1
    return _level(starts, height, torch.zeros_like(last), last, counters.batch_size)


def _nth_parent(_counters: Fields, _settings: Fields, level: Fields, lane: Value) -> Value:
    return torch.minimum(lane + level.first.int(), level.last.int())


def _sample_parent(
    counters: Fields, settings: Fields, level: Fields, lane: Value, slot: Value
) -> Value:
    """The parent above `slot`; or each in turn, where they are no more than the batch."""
    few = level.last < counters.batch_size
    return torch.where(few, _nth_parent(counters, settings, level, lane), slot >> level.shift.int())


def _total(_counters: Fields, _settings: Fields, children: list[Value]) -> Value:
    return sum(children[1:], children[0])


def _raised(_counters: Fields, _settings: Fields, peak: Value, largest: Value) -> Value:
    return torch.maximum(peak, largest)


class SumTree:
    """The buffers of prioritized replay, and the passes that read and keep the tree."""

    def __init__(self, trace: Tracer) -> None:
        self._trace = trace
        self._tree = declare("priority_tree", None, "tree", "state")  # as a view, its entry 0
        starts = Layout(from_root=MOST_LEVELS, from_leaves=MOST_LEVELS)
        self._starts = declare("level_starts", starts, None, "state", INT64)
        self._leaves = self._starts.field("from_leaves").first()
        self.slots = declare("slots", None, "batch_size", "phase", INT32)
        self.importance = declare("importance", None, "batch_size", "phase")
        self.priorities = declare("priorities", None, "batch_size", "phase")
        self.largest_importance = declare("largest_importance", None, None, "phase")

    def sampling(self) -> list[Pass]:
        """Fill `slots` and `importance` for each lane of the batch."""
        trace, level, offset = self._trace, scalars("level"), scalars("offset")
        node, weight = local("node", None, INT32), local("weight", None)
        children, start = local("children", VECTOR), self._starts.field("from_root").first()
        down = (
            trace.apply(_vector_at, [start.at(level, stride=1)], [offset]),
            Gather(self._tree, offset, node, children),
            trace.apply(descend, [LANE, level, children, node], [node, weight]),
        )
        begin = trace.zero(node), trace.zero(weight)
        end = trace.copy(node, self.slots), trace.copy(weight, self.importance)
        return [*begin, Repeat("levels", level, down), *end]

    def admitting(self) -> list[Pass]:
        """Give each environment's new transition the largest priority so far."""
        offset, priority = scalars("offset"), local("priority", None)
        place = self._trace.apply(_new_leaves, [self._leaves, self._tree], [offset, priority])
        return [place, Scatter(self._tree, offset, LANE, priority)]

    def _summing(
        self, over: Domain, choose: Callable[..., Fields], parent: Callable[..., Value], *more: View
    ) -> Repeat:
        """Sum afresh, from the leaves up, the nodes above the changed ones."""
        trace, height, level = self._trace, scalars("height"), scalars("summed_level", _LEVEL)
        node, total = local("node", None, INT32), local("total", None)
        children = local("children", VECTOR)
        starts = self._starts.field("from_leaves").rows(0, 2).at(height, stride=1)
        each_parent = (
            trace.apply(parent, [level, LANE, *more], [node]),
            Gather(self._tree, level.field("children"), node, children),
            trace.apply(_total, [children], [total]),
            Scatter(self._tree, level.field("parents"), node, total),
        )
        plan = trace.apply(choose, [height, starts], [level])
        return Repeat("inner_levels", height, (plan, Each(over, each_parent, level.field("lanes"))))

    def after_step(self) -> Stage:
        """Bring the sums up to date with the admitted transitions."""
        return Stage(
            "sum_new_priorities", None, (self._summing("num_envs", _over_new_row, _nth_parent),)
        )

    def after_learning(self) -> Stage:
        """Write the batch's `priorities` into the tree, and find its `largest_importance`."""
        largest = declare("largest_priority", None, None, "phase")
        leaves = (
            Scatter(self._tree, self._leaves, self.slots, self.priorities),
            Reduce("max", self.priorities, largest),
            Reduce("max", self.importance, self.largest_importance),
        )
        peak = self._trace.apply(_raised, [self._tree, largest], [self._tree])
        sums = self._summing("batch_size", _over_batch, _sample_parent, self.slots)
        return Stage("update_priorities", None, (Each("batch_size", leaves), peak, sums))
