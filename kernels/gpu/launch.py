"""A program's kernels, their grids, and the scratch memory that they take."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .. import count_of
from ..buffers import Sizes
from ..program import Backward, Each, Program, Reduce, Stage, walk
from ..state import TrainState, allocate, allocated_bytes
from ..tracing.tables import StoredTable
from . import compatibility, network, reductions, spec
from .formulas import jit_source
from .lowering import Kernel
from .spec import DeviceProperties, NetworkSpec

compatibility.mend_interpreter()

OPTIONS = {
    "num_warps": 4,
    "num_stages": 1,  # a load that is fetched early might pass a barrier
    "maxnreg": 255,  # left to itself, the assembler spills a little to fit one more block
    "enable_fp_fusion": False,  # only a formula's own `fma` may skip the rounding of a product
}

BLOCKS_A_PROCESSOR = {"num_envs": 3, "batch_size": 2, "parameters": 16}
"""About as many as its registers hold at once."""

LONE_LANES = 256
"""The lanes of a block that works alone."""

SCRATCH_FLOATS, FEWEST_BLOCKS = 2**24, 16
"""A seed has fewer blocks where they would need more scratch memory, but no fewer than this."""


class Compiled(NamedTuple):
    """A stage's kernel, with what it needs in order to be launched."""

    stage: Stage
    kernel: Any
    parameters: tuple[str, ...]
    network: NetworkSpec
    workspace: int  # floats for each block
    tables: dict[StoredTable, str]  # the parameter for each

    def has(self, kind: type) -> int:
        """How many passes of this kind the stage has."""
        return sum(isinstance(each, kind) for each in walk(self.stage.body))


def _with_epilogues(stages: Sequence[Stage]) -> Iterator[tuple[Stage, Stage | None]]:
    """A stage on single numbers is not worth a launch, so it joins the one before it."""

    def joins(before: Stage | None, stage: Stage | None) -> bool:
        if not before or not before.over or not stage or stage.over:
            return False
        return not any(isinstance(each, Each) for each in walk(stage.body))

    padded = [None, *stages, None]
    for before, stage, after in zip(padded, stages, padded[2:], strict=False):
        if not joins(before, stage):
            yield stage, after if joins(stage, after) else None


class Build(NamedTuple):
    """The block sizes of one build of a program. It runs any sizes, though it suits some best."""

    program: Program
    gpu: DeviceProperties
    env_lanes: int
    batch_lanes: int
    precision: str

    @classmethod
    def of(cls, program: Program, sizes: Sizes, gpu: DeviceProperties) -> "Build":
        """The best for these sizes. The number of seeds has no say, so it cannot change bits."""
        if not program.update:  # one build serves any number of episodes
            return cls(program, gpu, gpu.lanes(spec.TILE), 0, spec.EXACT)
        return cls(program, gpu, gpu.lanes(sizes.num_envs), gpu.lanes(sizes.batch_size), spec.QUICK)

    def _compile(self, stage: Stage, epilogue: Stage | None) -> Compiled:
        net = self.program.network
        lanes = {
            "num_envs": self.env_lanes,
            "batch_size": self.batch_lanes,
            "parameters": spec.fit(net.size // (2 * self.gpu.processors), 32, 1024),
            None: LONE_LANES,
        }[stage.over]
        printed = Kernel(stage, epilogue, net, lanes)
        scope = printed.scope | {"network": network, "reductions": reductions}
        numbers = [name for name in printed.parameters if name.endswith(("stride", "count"))]
        numbers += [name for name in printed.parameters if hasattr(Sizes, name)]
        kernel = jit_source(stage.name, printed.source, scope, do_not_specialize=numbers)
        constants = spec.network_spec(net, lanes, self.gpu, self.precision)
        workspace = printed.workspace_rows * lanes * ("workspaces" in printed.parameters)
        return Compiled(
            stage, kernel, tuple(printed.parameters), constants, workspace, printed.tables
        )

    @functools.cache  # noqa: B019 - as compiled code is, builds are kept
    def kernels(self) -> dict[str, list[Compiled]]:
        """The kernels of each phase."""
        return {
            phase: list(itertools.starmap(self._compile, _with_epilogues(stages)))
            for phase, stages in self.program.phases.items()
        }

    def blocks(self, compiled: Compiled, sizes: Sizes) -> int:
        """How many blocks share a stage's lanes."""
        size, over = self.program.network.size, compiled.stage.over
        if over is None:
            return 1
        count = size if over == "parameters" else getattr(sizes, over)
        scratch = compiled.workspace + size * compiled.has(Backward)
        affordable = max(FEWEST_BLOCKS, SCRATCH_FLOATS // max(scratch, 1))
        busy = BLOCKS_A_PROCESSOR[over] * self.gpu.processors
        return min(count_of(count, compiled.network.lanes), busy, affordable)

    def scratch_floats(self, sizes: Sizes) -> dict[str, int]:
        """One seed's scratch memory, beside the program's own buffers."""
        each = [(c, self.blocks(c, sizes)) for phase in self.kernels().values() for c in phase]
        return {
            "workspaces": max(blocks * c.workspace for c, blocks in each),
            "shards": max(blocks * c.has(Backward) for c, blocks in each)
            * self.program.network.size,
            "partials": max(blocks * c.has(Reduce) for c, blocks in each),
        }

    def scratch_bytes(self, sizes: Sizes) -> int:
        """All that `launches` allocates for one seed."""
        floats = sum(self.scratch_floats(sizes).values())
        return 4 * (floats + 1) + allocated_bytes(self.program, sizes, "phase")


class Launch(NamedTuple):
    """A kernel with its grid of (blocks, seeds) and its arguments by name."""

    kernel: Any
    grid: tuple[int, int]
    arguments: dict[str, Any]

    def __call__(self) -> None:
        self.kernel[self.grid](**self.arguments, **OPTIONS)


def launches(build: Build, sizes: Sizes, state: TrainState) -> dict[str, list[Launch]]:
    """The launches of each phase, for all the seeds of `state`."""
    program, counters = build.program, state.counters
    seeds, floats = len(counters), build.scratch_floats(sizes)
    tensors = state.tensors() | allocate(program, sizes, seeds, counters.device, "phase").tensors()
    values: dict[str, Any] = {
        **{f"{name}_": tensor for name, tensor in tensors.items()},
        **{f"{name}_stride": tensor[0].numel() for name, tensor in tensors.items()},
        **{name: counters.new_zeros(seeds * n, dtype=torch.float32) for name, n in floats.items()},
        **sizes.by_name(),
        "arrivals": counters.new_zeros(seeds, dtype=torch.int32),
        "shard_count": floats["shards"] // program.network.size,
    }

    def launch(compiled: Compiled) -> Launch:
        given = values | {name: t.on(counters.device) for t, name in compiled.tables.items()}
        arguments = {name: given[name] for name in compiled.parameters}
        grid = build.blocks(compiled, sizes), seeds
        return Launch(compiled.kernel, grid, arguments | {"NETWORK": compiled.network})

    return {phase: list(map(launch, kernels)) for phase, kernels in build.kernels().items()}
