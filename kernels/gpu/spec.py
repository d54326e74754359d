"""What a kernel knows when it is compiled: the formulas, the model, and block sizes.

Counts of environments, samples and records are not among these. They are arguments.
"""

import dataclasses
import functools
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import triton

from .. import TILE, cache, count_of
from ..layers import Network
from ..program import Game, Program
from ..tracing.formula import Formula
from .formulas import to_triton

SHORTEST_SIDE = 16
"""Of a matrix that `tl.dot` takes."""

QUICK, EXACT = "tf32", "tf32x3"
"""Precisions of a product on the tensor cores: 11 bits, or nearly float32's 24 for thrice the work.

Training takes the first. A score should be that of the float32 policy which is saved.
"""


class DeviceProperties(NamedTuple):
    """The properties of a GPU from which block sizes follow."""

    name: str
    processors: int
    shared_bytes: int  # the most for one block

    @classmethod
    def of(cls, device: torch.device) -> "DeviceProperties":
        """The card of `device`. The interpreter runs one block at a time, so it gets few."""
        if device.type != "cuda":
            return cls("interpreter", 1, 2**17)
        card: Any = torch.cuda.get_device_properties(device)
        return cls(card.name, card.multi_processor_count, card.shared_memory_per_block_optin)

    @property
    def piece(self) -> int:
        """The side of the largest square of weights that is multiplied at once."""
        return 64 if self.shared_bytes >= 96 * 1024 else 32

    def lanes(self, count: int, most: int = TILE) -> int:
        """Lanes in a block: as few as still give no processor a second block."""
        return _fit(count_of(count, self.processors), SHORTEST_SIDE, most)


def _fit(size: int, least: int, most: int) -> int:
    return min(max(triton.next_power_of_2(size), least), most)


@dataclasses.dataclass(frozen=True)
class Dense:
    """A `layers.Layer`, cut into pieces of `[rows, columns]`."""

    inputs: int
    outputs: int
    pitch: int
    offset: int
    rows: int
    columns: int
    place: int  # the row of the desk from which its results are kept, if it is a hidden layer


class Spec:
    """Constants by name. Triton knows a constant by its `repr`, so that covers all of them."""

    def __init__(self, formulas: Mapping[str, Formula], **constants: Any) -> None:
        functions = {name: to_triton(formula) for name, formula in formulas.items()}
        vars(self).update(constants, rules=types.SimpleNamespace(**functions))
        sources = [function.fn.__module__ for function in functions.values()]
        self.digest = cache.digest(sources, constants)

    def __getattr__(self, name: str) -> Any:  # tells a type checker that there are more
        raise AttributeError(name)

    def __repr__(self) -> str:
        return f"Spec_{self.digest}"


def _spec(
    model: Network,
    formulas: Mapping[str, Formula],
    atoms: int,
    lanes: int,
    card: DeviceProperties,
    **more: Any,
) -> Spec:
    layers, place = [], 0
    for layer in model.layers:
        sides = (_fit(side, SHORTEST_SIDE, card.piece) for side in layer[:2])
        layers.append(Dense(*layer, *sides, place))  # type: ignore[call-arg]
        place += layer.outputs
    clock, settings = formulas["start"].inputs[:2]
    return Spec(
        formulas,
        lanes=lanes,
        layers=tuple(layers),
        depth=len(layers),
        size=model.size,
        features=model.features,
        hidden=layers[-1].place,
        outputs=layers[-1].outputs,
        atoms=atoms,
        atom_size=layers[-1].outputs // atoms,
        atoms_at_once=_fit(atoms, 1, 512 // lanes),
        counters=clock.size,
        settings=settings.size,
        **more,
    )


@functools.cache
def for_training(program: Program, lanes: int, card: DeviceProperties, precision: str) -> Spec:
    """The constants of the kernels that train."""
    rules, model = program.rules, program.model
    _, _, _, choice, _, actor, totals = rules.advance.inputs
    stretch = _fit(model.size // (2 * card.processors), 32, 1024)
    return _spec(
        model,
        rules._asdict(),
        program.atoms,
        lanes,
        card,
        precision=precision,
        actions=program.actions,
        actor=actor.size,
        choice=choice.size,
        totals=totals.size,
        step=rules.advance.outputs[2].size,
        record=program.record_size,
        next_features=program.next_features,
        sums=rules.compare.outputs[0].size,
        reports=rules.report.outputs[0].size,
        online_next=program.needs_online_next,
        target_now=program.needs_target_now,
        prioritized=program.prioritized,
        clipped=program.clipped,
        desk=sum(model.widths[1:-1]) + 5 * model.widths[-1],  # see `learning.learn`
        stretch=stretch,  # parameters that one block optimizes
        shards_at_once=4096 // stretch,
    )


@functools.cache
def for_playing(game: Game, lanes: int, card: DeviceProperties) -> Spec:
    """The constants of the kernel that plays."""
    formulas = {"start": game.start, "step": game.step}
    player, desk = game.start.outputs[0].size, sum(game.model.widths[1:])
    return _spec(game.model, formulas, 1, lanes, card, precision=EXACT, player=player, desk=desk)
