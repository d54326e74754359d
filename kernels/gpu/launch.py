"""Which kernels make up each phase, on what grid, and with what scratch memory."""

import itertools
from typing import Any, NamedTuple

import torch

from .. import TILE, VECTOR, count_of, tree
from ..program import Game, Program
from ..state import Sizes, TrainState
from . import acting, compatibility, learning, optimizing, priorities, spec
from .spec import DeviceProperties, Spec

compatibility.mend_interpreter()

Tensor = torch.Tensor

OPTIONS = {
    "num_warps": 4,
    "num_stages": 1,  # a load that is fetched early might pass a barrier
    "maxnreg": 255,  # left to itself, the assembler spills a little to fit one more block
    "enable_fp_fusion": False,  # only a formula's own `fma` may skip the rounding of a product
}

ACTORS, LEARNERS = 3, 2
"""Blocks for each processor: about as many as its registers hold at once."""

SCRATCH_FLOATS, FEWEST_BLOCKS = 2**24, 16
"""An agent has fewer blocks where they would need more scratch memory, but no fewer than this."""


class Memory(NamedTuple):
    """The state's tensors, then scratch memory. All but the last have an axis over agents."""

    clock: Tensor
    settings: Tensor
    parameters: Tensor
    actors: Tensor
    choices: Tensor
    totals: Tensor
    reports: Tensor
    steps: Tensor
    replay: Tensor
    tree: Tensor
    desks: Tensor  # [blocks, desk, lanes]: what the threads of one block hand each other
    shards: Tensor  # [blocks, model.size]: each block's part of the gradient
    gradient: Tensor  # [model.size]: their sum, if it is clipped
    squares: Tensor  # [stretches]: parts of its squared norm
    clock_before: Tensor  # int64 [counters]: the clock at the start of an update
    slots: Tensor  # int32 [num_envs or batch_size]: those whose priorities have changed
    priorities: Tensor  # [batch_size]
    importance: Tensor  # [batch_size]
    largest_importance: Tensor  # []
    tally: Tensor  # int64 [2]: blocks that have acted, and their events; zero between launches
    level_starts: Tensor  # int64 [levels + 1]


class Launch(NamedTuple):
    """A kernel with its grid of (blocks, agents) and its arguments."""

    kernel: Any
    grid: tuple[int, int]
    arguments: tuple[Any, ...]

    def __call__(self) -> None:
        self.kernel[self.grid](*self.arguments, **OPTIONS)


class Specs(NamedTuple):
    """One build of the kernels. It runs any sizes, though it suits some best."""

    card: DeviceProperties
    acting: Spec
    learning: Spec

    @classmethod
    def of(cls, program: Program, sizes: Sizes, card: DeviceProperties) -> "Specs":
        """The best for these sizes. The number of agents has no say, so it cannot change bits."""
        lanes = card.lanes(sizes.num_envs), card.lanes(sizes.batch_size)
        return cls(card, *(spec.for_training(program, count, card, spec.QUICK) for count in lanes))

    def blocks(self, count: int, lanes: int, scratch: int, each: int) -> int:
        """Blocks for `count` lanes, with `scratch` floats a block and `each` blocks a processor."""
        affordable = max(FEWEST_BLOCKS, SCRATCH_FLOATS // scratch)
        return min(count_of(count, lanes), each * self.card.processors, affordable)


class Scratch(NamedTuple):
    """The blocks that one agent's kernels run in, and the scratch memory that they take."""

    actors: int
    shards: int
    stretches: int
    buffers: dict[str, tuple[int, torch.dtype]]  # the length and type of fields of `Memory`

    @classmethod
    def of(cls, specs: Specs, sizes: Sizes) -> "Scratch":
        """What this build needs at these sizes."""
        _, actor, learner = specs
        envs, batch = sizes.num_envs, sizes.batch_size
        desks = actor.desk * actor.lanes, learner.desk * learner.lanes
        actors = specs.blocks(envs, actor.lanes, desks[0], ACTORS)
        shards = specs.blocks(batch, learner.lanes, desks[1] + learner.size, LEARNERS)
        stretches = count_of(learner.size, learner.stretch)
        buffers = {
            "desks": (max(actors * desks[0], shards * desks[1]), torch.float32),
            "shards": (shards * learner.size, torch.float32),
            "gradient": (learner.size, torch.float32),
            "squares": (stretches, torch.float32),
            "clock_before": (learner.counters, torch.int64),
            "slots": (max(envs, batch), torch.int32),
            "priorities": (batch, torch.float32),
            "importance": (batch, torch.float32),
            "largest_importance": (1, torch.float32),
            "tally": (2, torch.int64),
        }
        return cls(actors, shards, stretches, buffers)

    @property
    def bytes(self) -> int:
        """The size of the buffers."""
        return sum(size * dtype.itemsize for size, dtype in self.buffers.values())


class Schedule:
    """The launches of each phase, for all the agents of `state`."""

    def __init__(self, specs: Specs, sizes: Sizes, state: TrainState) -> None:
        _, actor, learner = specs
        envs, batch, agents = sizes.num_envs, sizes.batch_size, len(state.clock)
        actors, shards, stretches, buffers = Scratch.of(specs, sizes)
        self._agents, self._starts = agents, tree.level_starts(sizes.capacity)
        levels = len(self._starts) - 1
        self.memory = m = Memory(
            **{name: tensor for name, tensor in state.tensors().items() if name in Memory._fields},
            **{
                name: state.clock.new_zeros((agents, size), dtype=dtype)
                for name, (size, dtype) in buffers.items()
            },
            level_starts=state.clock.new_tensor(self._starts),
        )

        def launch(kernel: Any, blocks: int, *arguments: Any) -> Launch:
            return Launch(kernel, (blocks, agents), (m, *arguments))

        self.start = [launch(acting.start, count_of(envs, actor.lanes), envs, actor)]
        self.act = [
            launch(acting.act, actors, envs, sizes.window, sizes.replay_rows, levels, actor)
        ]
        self.update = [launch(learning.learn, shards, batch, sizes.capacity, levels, learner)]
        if learner.prioritized:
            self.act += self._refresh(envs)
            self.update += [launch(priorities.revise, 1, batch, levels), *self._refresh(batch)]
        if learner.clipped:
            self.update.append(launch(optimizing.measure, stretches, shards, learner))
        self.update.append(launch(optimizing.optimize, stretches, shards, learner))

    def _refresh(self, count: int) -> list[Launch]:
        """Launches that sum the tree above `count` slots: one a level, then one for its top."""
        sizes = [stop - start for start, stop in itertools.pairwise(self._starts)]
        launches = []
        for level in range(len(sizes) - 1, 0, -1):
            blocks = count_of(min(sizes[level] // VECTOR, count), priorities.NODES.value)
            highest, span = level if blocks > 1 else 1, VECTOR ** (len(sizes) - level)
            arguments = (self.memory, count, len(sizes), level, highest, span)
            launches.append(Launch(priorities.refresh, (blocks, self._agents), arguments))
            if highest == 1:
                break
        return launches


def playing(
    game: Game, match: tuple[Tensor, Tensor, Tensor], episodes: int, card: DeviceProperties
) -> tuple[Launch, Tensor]:
    """The launch that plays with this clock, settings and weights, and the players it fills."""
    constants, weights = spec.for_playing(game, card.lanes(TILE), card), match[2]
    blocks = count_of(episodes, constants.lanes)
    players = weights.new_zeros(count_of(episodes, TILE), constants.player, TILE)
    desks = weights.new_empty(blocks, constants.desk, constants.lanes)
    return Launch(acting.play, (blocks, 1), (*match, players, desks, episodes, constants)), players
