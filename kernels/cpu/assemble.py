"""Fills in the records of `job` for a program or a game: machine code, sizes and memory."""

import functools
from typing import Any

import numpy as np
import torch

from .. import TILE, VECTOR, count_of, tree
from ..layers import Network
from ..llvm import jit, network, records, table
from ..llvm.elementwise import compile_formula
from ..program import Game, Program
from ..state import Sizes, TrainState, zeros
from ..tracing.formula import Argument, Formula, trace
from .intrinsics import FLOAT, ROW, Record
from .job import BLOCK, DESK, JOB, MOST_TASKS, SPACING, scratch_shapes, split_batch
from .team import Team


def _passes(model: Network) -> Any:
    return table if model.table else network


@functools.cache
def _forward(model: Network) -> int:
    return jit.load(_passes(model).forward_module(model))


def _shard_sum(shards: int, size: int) -> Formula:
    """Empties the shards as it adds them up.

    Being written here also takes their cache lines from the cores that filled them. Lines that
    both cores still held would take those four times as long to write again.
    """

    def add(parts: list[Any]) -> tuple[list[Any], ...]:
        gradient = sum(parts[1:], parts[0])
        return [0.0] * shards, [gradient], [gradient * gradient]

    parts = Argument(shards, pitch=size)
    return trace("sum_shards", add, [parts], [parts, Argument(), Argument()])


@functools.cache
def _machine_code(program: Program, shards: int) -> dict[str, int]:
    model = program.model
    unused = ("draw",) if program.prioritized else ("descend",)
    rules = {name: rule for name, rule in program.rules._asdict().items() if name not in unused}
    return {
        **{name: compile_formula(rule) for name, rule in rules.items()},
        "forward": _forward(model),
        "backward": jit.load(_passes(model).backward_module(model)),
        "sum_shards": compile_formula(_shard_sum(shards, model.size)),
        "store": jit.load(records.scatter_module(program.record_size)),
        "fetch": jit.load(records.gather_module(program.record_size)),
        "fetch_children": jit.load(records.gather_module(VECTOR)) if program.prioritized else 0,
    }


class Assembly:
    """A job and its team. It keeps alive the memory that the job points to."""

    def __init__(self, fields: dict[str, Any], desk_rows: dict[str, int], threads: int) -> None:
        self._memory: list[torch.Tensor] = []
        board = zeros(((2 + MOST_TASKS) * SPACING // 8,), torch.int64)
        shared = {"board": board, "events": zeros((threads, SPACING // FLOAT))}
        self.job = self._record(JOB, fields | shared)
        desks = []
        for thread in range(threads):
            rows = zeros((sum(desk_rows.values()), TILE)).split(list(desk_rows.values()))
            desks.append(self._record(DESK, dict(zip(desk_rows, rows, strict=True), thread=thread)))
        self.team = Team(self.job, desks, board.numpy())

    def _record(self, dtype: np.dtype, fields: dict[str, Any]) -> Record:
        record = np.zeros(1, dtype)[0]
        for name, value in fields.items():
            if not isinstance(value, torch.Tensor):
                record[name] = value
                continue
            self._memory.append(value)
            address = value.data_ptr()
            record[name] = (address, value.stride(0) * FLOAT) if dtype[name].names else address
        return record


def _model_rows(model: Network) -> dict[str, int]:
    scratch = max(BLOCK // TILE, _passes(model).scratch_rows(model))
    return {"hidden": sum(model.widths[1:-1]), "outputs": model.widths[-1], "scratch": scratch}


def for_training(program: Program, sizes: Sizes, state: TrainState, threads: int) -> Assembly:
    """The job that trains one agent, in place in `state`."""
    model, rules = program.model, program.rules
    span, shards = split_batch(sizes.batch_size, model)
    starts = tree.level_starts(sizes.capacity)
    step_rows = rules.extend.outputs[0].size
    fields = {
        **_machine_code(program, shards),
        **sizes._asdict(),
        **state.tensors(),
        "atoms": program.atoms,
        "size": model.size,
        "span": span,
        "shards": shards,
        "levels": len(starts) - 1 if program.prioritized else 0,
        "record_bytes": program.record_size * FLOAT,
        "step_bytes": step_rows * ROW,
        "atom_bytes": model.widths[-1] // program.atoms * ROW,
        "next_features_bytes": program.next_features * ROW,
        "needs_online_next": program.needs_online_next,
        "needs_target_now": program.needs_target_now,
        "clipped": program.clipped,
        **{name: zeros(shape) for name, shape in scratch_shapes(program, sizes.batch_size).items()},
        "level_starts": torch.tensor(starts, device="cpu"),
    }
    desk_rows = {
        **_model_rows(model),
        **dict.fromkeys(("q_online", "q_next", "q_target"), program.actions),
        "next_outputs": model.widths[-1],
        "record": step_rows,
        "backup": rules.backup.outputs[0].size,
        "sums": rules.backup.outputs[1].size,
        "pairs": 2 * program.atoms,
        "events": 2,
        "children": VECTOR,
    }
    useful = max(count_of(sizes.num_envs, TILE), shards)
    return Assembly(fields, desk_rows, min(threads, useful))


def for_playing(
    game: Game, inputs: dict[str, torch.Tensor], episodes: int, threads: int
) -> Assembly:
    """The job that plays `episodes` into `inputs["actors"]`, from the other inputs."""
    fields = {
        **inputs,
        "start": compile_formula(game.start),
        "play": compile_formula(game.step),
        "forward": _forward(game.model),
        "num_envs": episodes,
        "playing_bytes": game.model.features * ROW,
    }
    return Assembly(fields, _model_rows(game.model), threads)
