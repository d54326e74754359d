"""Compiles a program for the CPU, and binds its code to one seed's memory."""

import functools
import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np

from .. import TILE, count_of
from ..buffers import Buffer, Sizes
from ..devices import CPU
from ..llvm import jit, network, stages
from ..llvm.elementwise import compile_formula
from ..program import EPISODES, Backward, Program, Reduce, Stage, walk
from ..state import TrainState, aligned_zeros, allocate
from ..tracing.formula import Argument, Formula, trace
from ..tracing.tables import StoredTable
from .job import SHARED_PARAMETERS, split_batch
from .team import Team

FEWEST_ROUNDED = 16
"""Fewer lanes than this do not repay the rounding of the weights."""


def _functions(program: Program, number: int) -> tuple[int, int]:
    """The addresses of a stage's `run` and `finish`. The second may be 0."""
    finishes = stages.needs_finish(program.stages[number])
    finish = jit.generate(stages.finish_module, program, number) if finishes else 0
    return jit.generate(stages.run_module, program, number), finish


@functools.cache
def _shard_sum(shards: int, size: int) -> Formula:
    """Empties the shards as it adds them up.

    Being written here also takes their cache lines from the cores that filled them. Lines that
    both cores still held would take those four times as long to write again.
    """

    def add(parts: list[Any]) -> tuple[list[Any], ...]:
        return [0.0] * shards, [sum(parts[1:], parts[0])]

    parts = Argument(shards, pitch=size)
    return trace("sum_shards", add, [parts], [parts, Argument()])


class Executable:
    """A program's team of threads, at work on `state`. It keeps their scratch memory alive."""

    def __init__(self, program: Program, sizes: Sizes, state: TrainState, threads: int) -> None:
        self._program, self._sizes, net = program, sizes, program.network
        self._span, self._shards = split_batch(sizes.batch_size, net)
        scratch = allocate(program, sizes, 1, CPU, "phase")[0]
        self._state = TrainState(state.memory | scratch.memory)
        self._memory: list[np.ndarray] = []

        keys, described = list(stages.keys(program)), []
        for number, stage in enumerate(program.stages):
            functions = _functions(program, number)
            described.append((*functions, self._items(stage.over), self._tasks(stage)))
        shared = {key: self._shared(key) for key in keys}
        threads = min(threads, max(count_of(sizes.num_envs, TILE), self._shards))
        bindings = [np.array([*(shared | self._own(keys)).values()]) for _ in range(threads)]
        described.insert(len(program.start), (0, 0, 0, 0))  # see `Team.precede_step`
        counts = (len(own) + (name == "step") for name, own in program.phases.items())
        ends = itertools.accumulate(counts, initial=0)
        phases = dict(zip(program.phases, itertools.pairwise(ends), strict=True))
        episodes = state.read("counters")[EPISODES:].ctypes.data
        self.team = Team(np.array(described, np.int64), phases, bindings, episodes, sizes)

    def _items(self, over: Any) -> int:
        if over is None:
            return 1
        lanes = self._program.network.size if over == "parameters" else getattr(self._sizes, over)
        return count_of(lanes, stages.span_of(over, self._span))

    def _tasks(self, stage: Stage) -> int:
        """How many it must be split into, or 0 for any."""
        if any(isinstance(each, Backward) for each in walk(stage.body)):
            return self._shards
        # A gradient that one core has summed is better used there, than moved for so little work.
        small = self._shards == 1 and self._program.network.size < SHARED_PARAMETERS
        return int(stage.over == "parameters" and small)

    def _new(self, floats: int) -> int:
        self._memory.append(aligned_zeros((floats,)))
        return self._memory[-1].ctypes.data

    def _shared(self, key: Hashable) -> int | None:
        """A binding's value, unless each thread has its own."""
        net = self._program.network
        if isinstance(key, Buffer):
            return None if key.scope == "local" else self._state.read(key.name).ctypes.data
        if isinstance(key, Formula):
            return compile_formula(key)
        if isinstance(key, StoredTable):
            return key.entries.data_ptr()
        if isinstance(key, Reduce):
            return self._new(max(map(self._items, ("num_envs", "batch_size", "parameters"))))
        if isinstance(key, stages.NetworkPass):
            lanes = getattr(self._sizes, key.over) if key.over else 0
            rounds = self._program.may_round and lanes >= FEWEST_ROUNDED
            module = network.backward_module if key.backward else network.forward_module
            return jit.generate(module, net, rounds)
        if key in ("hidden", "scratch") or isinstance(key, stages.WeightCopy):
            return None
        if key == "shards":
            return self._new(self._shards * net.size)
        if key == "span":
            return self._span
        if key == "sum_shards":
            return compile_formula(_shard_sum(self._shards, net.size))
        return jit.generate(*key) if isinstance(key, tuple) else getattr(self._sizes, str(key))

    def _own(self, keys: list[Hashable]) -> dict[Hashable, int]:
        """The addresses of one thread's workspace, in which even a scalar has a row."""
        net = self._program.network
        rows: dict[Hashable, int] = {
            key: key.rows * int(key.copies)
            for key in keys
            if isinstance(key, Buffer) and key.scope == "local"
        }
        rows |= {"hidden": network.hidden_rows(net), "scratch": network.scratch_rows(net)}
        rows |= {key: network.copy_rows(net) for key in keys if isinstance(key, stages.WeightCopy)}
        first = self._new(TILE * sum(rows.values()))
        starts = itertools.accumulate(rows.values(), initial=0)
        return {key: first + 4 * TILE * start for key, start in zip(rows, starts, strict=False)}
