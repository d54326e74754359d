"""The lines of a kernel being printed, and how they read and write buffers.

Triton gives an element to whichever threads it likes, often to several. So a barrier is put
between a store and any other use of the same buffer, in either order.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from .. import TILE
from ..buffers import LANE, Buffer, View
from ..network import Network
from ..tracing.tables import StoredTable


class Source:
    """The body of a kernel for blocks of `lanes`. `shape` is that of a row's values just now."""

    def __init__(self, network: Network, lanes: int) -> None:
        self.network, self.lanes = network, lanes
        self.parameters: dict[str, None] = {}
        self.tables: dict[StoredTable, str] = {}
        self._lines, self._indent, self._serials = list[str](), 1, itertools.count()
        self._homes: dict[Buffer, tuple[str, int, Buffer]] = {}  # pointer, pitch, whose memory
        self._registers: dict[tuple[Buffer, int], str] = {}
        self._loaded, self._stored = set[Buffer](), set[Buffer]()
        self.shape, self._mask = f"{lanes},", "None"

    def line(self, text: str) -> None:
        self._lines.append("    " * self._indent + text)

    @contextlib.contextmanager
    def indented(self, head: str) -> Iterator[None]:
        self.line(head)
        self._indent += 1
        yield
        self._indent -= 1

    def new_name(self) -> str:
        return f"v{next(self._serials)}"

    def let(self, expression: str) -> str:
        """A new variable with this value."""
        self.line(f"{(name := self.new_name())} = {expression}")
        return name

    def argument(self, name: str) -> str:
        self.parameters[name] = None
        return name

    def table(self, table: StoredTable) -> str:
        """The argument that points to a formula's table."""
        return self.argument(self.tables.setdefault(table, f"table{len(self.tables)}"))

    def count(self, name: str) -> str:
        return str(self.network.size) if name == "parameters" else self.argument(name)

    def barrier(self) -> None:
        self.line("tl.debug_barrier()")
        self._loaded, self._stored = set(), set()

    def touch(self, buffer: Buffer, storing: bool) -> None:
        memory = self._homes[buffer][2] if buffer in self._homes else buffer
        if memory in self._stored or (storing and memory in self._loaded):
            self.barrier()
        (self._stored if storing else self._loaded).add(memory)

    def _base(self, buffer: Buffer) -> str:
        """This seed's tensor."""
        name = self.argument(f"{buffer.name}_")
        fixed = {None: buffer.rows, "parameters": buffer.rows * self.network.size}
        return f"{name} + seed * {fixed.get(buffer.over) or self.argument(f'{name}stride')}"

    def pointer(self, view: View) -> tuple[str, int]:
        """The view's first row at the current lanes, and the distance between its rows."""
        buffer = view.buffer
        if buffer in self._homes:
            base, pitch, _ = self._homes[buffer]
        elif view.uniform:
            base, pitch = self._base(buffer), 1
        elif buffer.over == "parameters":
            base, pitch = f"{self._base(buffer)} + lane", self.network.size
        else:
            copies = self.argument("window") if buffer.copies == "window" else 1
            tile = f"(lane // {TILE}).to(tl.int64) * {copies} * {buffer.rows * TILE}"
            base, pitch = f"{self._base(buffer)} + {tile} + lane % {TILE}", TILE
        moved = f" + {self.read(view.index)[0]} * {view.stride * pitch}" if view.index else ""
        return self.let(f"{base}{moved} + {view.start * pitch}"), pitch

    def _in_memory(self, buffer: Buffer) -> bool:
        return buffer.scope != "local" or buffer in self._homes

    def load(self, view: View, address: str) -> str:
        mask = "" if view.uniform or view.buffer in self._homes else ", real, 0"
        return self.let(f"tl.load({address}{mask})")

    def store(self, view: View, address: str, value: str) -> None:
        if view.buffer in self._homes:  # so that lanes past the last add no gradient
            stored = f"tl.where(real, {value}, 0.0), {self._mask}"
        else:
            stored = value if view.uniform else f"{value}, real"
        self.line(f"tl.store({address}, {stored})")

    def read(self, view: View, rows: Sequence[int] | None = None) -> list[str]:
        """A variable for each row of the view; 0 for those that are not among `rows`."""
        if view == LANE:
            return ["lane"]
        wanted = range(view.size) if rows is None else rows
        found = {
            row: self._registers.get((view.buffer, view.start + row)) if not view.index else None
            for row in wanted
        }
        if missing := [row for row, name in found.items() if name is None]:
            pointer, pitch = self.pointer(view)
            self.touch(view.buffer, storing=False)
            found |= {row: self.load(view, f"{pointer} + {row * pitch}") for row in missing}
        if not view.index:
            self._registers |= {(view.buffer, view.start + i): v for i, v in found.items() if v}
        return [found.get(row) or "0" for row in range(view.size)]

    def write(self, view: View, values: Sequence[str]) -> None:
        """Set the view's rows. What is stored stays in registers too, for later passes."""
        buffer = view.buffer
        if self._in_memory(buffer):
            pointer, pitch = self.pointer(view)
            self.touch(buffer, storing=True)
            for row, value in enumerate(values):
                self.store(view, f"{pointer} + {row * pitch}", value)
        if not view.index:
            self._registers |= {(buffer, view.start + i): name for i, name in enumerate(values)}

    def forget(self, buffers: Sequence[Buffer]) -> None:
        self._registers = {key: v for key, v in self._registers.items() if key[0] not in buffers}
