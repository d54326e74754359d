"""Prints a formula that has vectors into a kernel, as loops over rows in memory."""

import contextlib
import math
from collections.abc import Iterator, Sequence

from ..buffers import View
from ..program import Apply
from ..tracing.source import print_node
from ..tracing.symbol import FOLDS
from .formulas import TRITON
from .source import Source


def looped_views(p: Apply) -> list[View]:
    """Those that the pass reads or writes in a loop."""
    arguments = [node.value[0] for node in p.formula.nodes if node.op == "element"]
    for length, results in p.formula.output_loops().items():
        arguments += [argument for argument, _, _ in results if length]
    return [(*p.inputs, *p.outputs)[argument] for argument in dict.fromkeys(arguments)]


class LoopedApply:
    """Adds the pass's lines to `kernel`."""

    def __init__(self, kernel: Source, p: Apply) -> None:
        self._kernel, self._formula = kernel, p.formula.expanded()
        self._views, self._names = (*p.inputs, *p.outputs), dict[int, str]()
        self._pointers = {view: kernel.pointer(view) for view in looped_views(p)}
        for position, node in enumerate(self._formula.nodes):
            if not node.length:
                self._names[position] = self._value(position)
        loops = self._formula.output_loops()
        singles = loops.pop(0, ())
        for results in loops.values():
            self._write(results)
        for argument, row, position in singles:
            kernel.write(self._views[argument].rows(row, 1), [self._names[position]])

    def _address(self, view: View, row: str) -> str:
        pointer, pitch = self._pointers[view]
        return f"{pointer} + ({row}) * {pitch}"

    def _value(self, position: int) -> str:
        kernel, node = self._kernel, self._formula.nodes[position]
        if node.op == "input":
            return kernel.read(self._views[node.value[0]], [node.value[1]])[node.value[1]]
        if node.op in FOLDS:
            first = 0.0 if node.op == "total" else -math.inf
            so_far = kernel.let(f"tl.full(({kernel.shape}), float('{first}'), tl.float32)")
            with self._each_entry(node.args):
                pair = so_far, self._names[node.args[0]]
                combined = print_node(node._replace(op=FOLDS[node.op]), pair, TRITON)
                kernel.line(f"{so_far} = {combined}")
            return so_far
        args = [self._names[arg] for arg in node.args]
        if node.op == "element":
            view = self._views[node.value[0]]
            return kernel.load(view, self._address(view, f"{node.value[1]} + {args[0]}"))
        if node.op == "lookup":
            return kernel.let(
                f"tl.load({kernel.table(self._formula.tables[node.value])} + {args[0]})"
            )
        return kernel.let(print_node(node, args, TRITON))

    @contextlib.contextmanager
    def _each_entry(self, vectors: Sequence[int]) -> Iterator[str]:
        """The lines inside see one entry of `vectors`. Yields the name of its index."""
        kernel, nodes = self._kernel, self._formula.nodes
        body, index = self._formula.loop_body(vectors), kernel.new_name()
        for position in body:  # any barrier belongs before the loop
            if nodes[position].op == "element":
                kernel.touch(self._views[nodes[position].value[0]].buffer, storing=False)
        with kernel.indented(f"for {index} in range({nodes[vectors[0]].length}):"):
            for position in body:
                counts = nodes[position].op == "position"
                value = kernel.let(f"tl.cast({index}, tl.int32)") if counts else None
                self._names[position] = value or self._value(position)
            yield index

    def _write(self, results: Sequence[tuple[int, int, int]]) -> None:
        kernel, views = self._kernel, [self._views[argument] for argument, _, _ in results]
        kernel.barrier()  # so that another is needed in the loop only to work in place
        with self._each_entry([position for _, _, position in results]) as index:
            for buffer in dict.fromkeys(view.buffer for view in views):
                kernel.touch(buffer, storing=True)
            for view, (_, row, position) in zip(views, results, strict=True):
                kernel.store(view, self._address(view, f"{row} + {index}"), self._names[position])
        kernel.barrier()
        kernel.forget([view.buffer for view in views])
