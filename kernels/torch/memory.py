"""A bound on the temporary tensors of `lowering`."""

import math
from collections.abc import Iterator, Sequence

from .. import program as passes
from ..activations import ACTIVATIONS
from ..buffers import Sizes
from ..layers import LayerNorm, Pool, Sliding
from ..network import Network
from ..program import Pass, Program, Stage, buffers_of
from ..tracing import activations


def _network_floats(network: Network, backward: bool) -> int:
    """What one lane's pass holds: each layer's values, and the temporaries of the largest."""
    if network.module:  # a call may hold more than it gives, and each value has a gradient
        return (3 + 3 * backward) * network.module.floats
    kept, needed = network.inputs if network.picture else 0, 0
    for layer in network.layers:
        copies = 2 + backward
        if (name := layer.activation) == "relu":  # in place
            copies -= 1
        elif name:
            nodes = (activations.backward if backward else activations.forward)(name).nodes
            copies = max(copies, sum(node.op not in ("input", "constant") for node in nodes))
            kept += layer.units * ACTIVATIONS[name].needs_input
        floats = (copies + 2 * isinstance(layer, LayerNorm | Pool)) * layer.units
        if isinstance(layer, Sliding):  # its inputs are copied, and so are their gradients
            floats += (2 + 2 * backward) * math.prod(layer.window.padded) * layer.window.shape[2]
        kept, needed = kept + layer.units, max(needed, floats)
    return kept + needed


def _lane_bytes(program: Program, body: Sequence[Pass], turns: int = 1) -> Iterator[int]:
    """For each pass, what it holds for one lane while it runs."""
    for p in body:
        if isinstance(p, passes.Apply):  # every value that a formula computes lives until it ends
            nodes = [node for node in p.formula.nodes if node.op != "input" and not node.uniform]
            moved = [view for view in (*p.inputs, *p.outputs, *p.outputs) if not view.uniform]
            yield turns * (
                sum(node.dtype.itemsize * (node.length or 1) for node in nodes)
                + 4 * sum(view.size for view in moved)
            )
        elif isinstance(p, passes.Forward | passes.Backward):
            yield 4 * _network_floats(program.network, isinstance(p, passes.Backward))
        elif isinstance(p, passes.Gather | passes.Scatter):
            yield 16 * (p.rows.size + 1)  # with int64 indices
        else:
            inner = turns * (p.count if isinstance(p, passes.Map) else 1)
            yield from _lane_bytes(program, getattr(p, "body", ()), inner)


def temporary_bytes(program: Program, sizes: Sizes) -> int:
    """The most memory that an eager phase holds at once, beside the state."""
    size = program.network.size
    counts = {"num_envs": sizes.num_envs, "batch_size": sizes.batch_size, "parameters": size}

    def of(stage: Stage) -> tuple[int, int]:
        """What the stage leaves behind until its phase ends, and what it needs beside that."""
        loops = [each for each in passes.walk([stage]) if isinstance(each, Stage | passes.Each)]
        lanes = max(counts.get(each.over or "", 0) for each in loops)
        kept = [b for b in buffers_of([stage]) if b.scope != "state" and b.over is not None]
        left = sum(4 * buffer.rows * int(buffer.copies) for buffer in kept)
        return lanes * left, lanes * max(_lane_bytes(program, stage.body), default=0)

    def peak(stages: Sequence[Stage]) -> int:
        left, needed = zip(*map(of, stages), strict=True)
        return sum(left) + max(needed)

    return 12 * size + max(peak(stages) for stages in program.phases.values() if stages)
