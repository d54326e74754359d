"""Traces the rules into the formulas that backends run."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fastdqn.algorithms import replay, schedules
from fastdqn.algorithms.acting import EVENTS, Acting
from fastdqn.algorithms.exploration import CHOICE
from fastdqn.algorithms.optimizers import PARAMETERS, SCALES, Optimizing
from fastdqn.algorithms.schedules import COUNTERS
from fastdqn.algorithms.td import PAIR, REPORTS, SUMS, Learning
from fastdqn.kernels import VECTOR
from fastdqn.kernels.layers import Network
from fastdqn.kernels.program import Game, Program, Rules
from fastdqn.kernels.tracing.formula import INDEX, NUMBER, Argument, Formula, trace
from fastdqn.kernels.tracing.layout import Layout

Port = Layout | Argument | int | tuple[Layout, Argument]
"""How a rule sees a group: by names, as one value, or as a list of that many."""

ROW, SLOT = Argument(), Argument(dtype=torch.int32)
_CLOCK = (COUNTERS, COUNTERS.argument(torch.int64, kind="uniform"))


def _open(port: Port) -> tuple[Argument, Callable[[Any], Any], Callable[[Any], Sequence[Any]]]:
    """A port's group, and the functions from its rows and back to them."""
    if isinstance(port, int):
        return Argument(port), list, list
    if isinstance(port, Argument):
        return port, lambda rows: rows[0], lambda value: [value]
    layout, group = port if isinstance(port, tuple) else (port, port.argument())
    return group, layout.unpack, layout.pack


def trace_rule(
    observations: int, rule: Callable[..., Any], inputs: Sequence[Port], outputs: Sequence[Port]
) -> Formula:
    """The formula of `rule(clock, settings, *inputs)`."""
    settings = schedules.settings_layout(observations)
    opened = [
        _open(port) for port in (_CLOCK, (settings, settings.argument(kind="uniform")), *inputs)
    ]
    closed = [_open(port) for port in outputs]

    def flat(*groups: list[Any]) -> list[Sequence[Any]]:
        results = rule(*(port[1](rows) for port, rows in zip(opened, groups, strict=True)))
        results = results if len(closed) > 1 else (results,)
        return [port[2](result) for port, result in zip(closed, results, strict=True)]

    return trace(rule.__name__, flat, [port[0] for port in opened], [port[0] for port in closed])


@functools.lru_cache(maxsize=32)
def training(model: Network, acting: Acting, learning: Learning, optimizing: Optimizing) -> Program:
    """The program that trains `model`."""
    rule = functools.partial(trace_rule, acting.task.observations)
    actor, totals, host_step = acting.actor, acting.totals, acting.task.host_step
    step, record, backup = acting.step, acting.record, learning.backup_layout
    q, outputs = learning.actions, learning.outputs
    parameters = (PARAMETERS, PARAMETERS.argument(pitch=model.size))
    scales = (SCALES, SCALES.argument(kind="uniform"))
    rules = Rules(
        start=rule(acting.start, [INDEX, host_step], [actor]),
        average=rule(learning.average, [outputs, q], [q]),
        choose=rule(acting.choose, [INDEX, q, actor, CHOICE], [CHOICE]),
        advance=rule(
            acting.advance, [INDEX, CHOICE, host_step, actor, totals], [actor, totals, step, EVENTS]
        ),
        extend=rule(acting.extend, [NUMBER, step, step], [step]),
        after_step=rule(schedules.after_step, [NUMBER, NUMBER], [_CLOCK]),
        draw=rule(replay.draw, [INDEX], [SLOT]),
        descend=rule(replay.descend, [INDEX, NUMBER, VECTOR, SLOT], [SLOT, ROW]),
        backup=rule(learning.backup, [record, q, q, q], [backup, SUMS]),
        pair=rule(learning.pair, [record, backup, outputs, outputs], [PAIR]),
        compare=rule(learning.compare, [NUMBER, PAIR, PAIR, SUMS], [SUMS]),
        spread=rule(learning.spread, [record, ROW, SUMS], [outputs, SUMS]),
        report=rule(learning.report, [SUMS, REPORTS], [REPORTS, ROW]),
        optimize=rule(optimizing.optimize, [scales, ROW, parameters], [parameters]),
        after_update=rule(schedules.after_update, [], [_CLOCK]),
    )
    return Program(
        model,
        rules,
        actions=learning.actions,
        atoms=learning.atoms,
        record_size=record.size,
        next_features=acting.features,
        prioritized=learning.prioritized,
        clipped=optimizing.clipped,
    )


@functools.lru_cache(maxsize=32)
def playing(model: Network, acting: Acting) -> Game:
    """The game that evaluates `model`."""
    rule = functools.partial(trace_rule, acting.task.observations)
    player = acting.player
    return Game(
        model,
        start=rule(acting.start_playing, [INDEX], [player]),
        step=rule(acting.play, [INDEX, NUMBER, acting.task.actions, player], [player]),
    )
