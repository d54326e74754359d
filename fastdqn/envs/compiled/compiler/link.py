"""Turns a program's functions into one module of machine code."""

import re
from collections.abc import Sequence
from typing import Any

from fastdqn.envs.compiled.compiler import statements
from fastdqn.envs.compiled.compiler.calls import result_text
from fastdqn.envs.compiled.compiler.flow import FIELD, KIND_SHIFT, PLACE_SHIFT
from fastdqn.envs.compiled.compiler.program import Function, Place, Program
from fastdqn.envs.compiled.compiler.source import source_of
from fastdqn.envs.compiled.compiler.types import INT, Type

MOST_LINES = 200_000
"""Of IR. LLVM would take minutes over more."""


class NotCompilable(Exception):
    """`reason` says why, and what to write. `places` are the user's lines, the innermost last."""

    def __init__(self, reason: str, places: Sequence[Place] = ()) -> None:
        super().__init__(reason)
        self.reason, self.places = reason, list(places)


class Module(Program):
    """A program with entries: library functions that take int64s, and then constants."""

    def __init__(self) -> None:
        super().__init__(statements.translate)
        self.entries: list[Function] = []

    def add_entry(self, function: Any, *fixed: Type) -> None:
        """The first int64 is also the entry's context. It returns an int64, or nothing."""
        source = source_of(function)
        kinds = [INT] * (len(source.positional) - len(fixed)) + list(fixed)
        self.entries.append(self.function(source, dict(zip(source.positional, kinds, strict=True))))

    def check(self) -> None:
        """Compile all that the entries call, or raise `NotCompilable`."""
        self.settle(self.entries)
        if problem := self.problem(self.entries):
            raise NotCompilable(*problem)

    def _wrapper(self, number: int, entry: Function) -> str:
        count, text = sum(kind is INT for kind in entry.parameters.values()), result_text(entry)
        operands = ", ".join(f"i64 %a{n}" for n in range(count))
        return f"""define internal i64 @entry.{number}({operands}) nounwind {{
            %context = inttoptr i64 %a0 to ptr
            %both = call {text} {entry.name}(ptr %context, i64 0, {operands})
            %result = extractvalue {text} %both, {len(entry.result.type.slots)}
            ret i64 %result\n}}"""

    def text(self) -> str:
        """The IR. Its `entry(number)` gives the address of each of `entries`."""
        functions = "\n".join(one.text for one in self.reachable(self.entries))
        if functions.count("\n") > MOST_LINES:
            raise NotCompilable("its code is too large; give each variable one type")
        functions = re.sub(r"«(\d+)»", lambda match: str(self.late[int(match[1])]()), functions)
        count = len(self.entries)
        table = f"[{count} x ptr]"
        aliases = (
            f'!{n} = !{{!"{n}", !1, i64 0}}\n!{n + 1} = !{{!{n}, !{n}, i64 0}}'
            for n in range(2, 2 * len(self.aliases) + 2, 2)
        )
        addresses = ", ".join(f"ptr @entry.{n}" for n in range(count))
        parts = [
            functions,
            *(self._wrapper(number, entry) for number, entry in enumerate(self.entries)),
            f"@entries = internal constant {table} [{addresses}]",
            f"""define ptr @"entry"(i64 %number) {{
            %place = getelementptr {table}, ptr @entries, i64 0, i64 %number
            %address = load ptr, ptr %place
            ret ptr %address\n}}""",
            *self.declarations,
            '!0 = !{!"branch_weights", i32 2000, i32 1}\n!1 = !{!"memory"}',
            *aliases,
        ]
        return "\n".join(parts)

    def explain(self, status: int) -> tuple[str, Place, bool]:
        """An exception's message, the user's line, and whether Python would raise it too."""
        place = list(self.places)[status >> PLACE_SHIFT & FIELD]
        return list(self.messages)[status & FIELD], place, status >> KIND_SHIFT != 0
