"""The functions of one program, each compiled for the types that it is called with.

A function is compiled again whenever a `Fact` that it has read widens, until none does.
"""

import collections
import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from fastdqn.envs.compiled.compiler.registry import Unsupported
from fastdqn.envs.compiled.compiler.sites import Fact, Site
from fastdqn.envs.compiled.compiler.source import Source
from fastdqn.envs.compiled.compiler.types import UNBOUND, Type, join, widened
from fastdqn.envs.compiled.compiler.world import World

MOST_VARIANTS = 16
"""A user's function is compiled for this many sets of constant arguments, and then for any."""

MOST_COMPILATIONS, DEEPEST_CALL = 20_000, 100

Place = tuple[str, int]
"""A file and a line."""


class Call(NamedTuple):
    """`excused` calls get None where Python would most likely raise, so they need not compile."""

    callee: "Function"
    line: int
    excused: bool


@dataclasses.dataclass(eq=False)
class Function:
    """One source, for one type of each parameter."""

    name: str
    source: Source
    parameters: dict[str, Type]
    result: Fact = dataclasses.field(default_factory=Fact)
    raises: Fact = dataclasses.field(default_factory=Fact)  # see `kinds_of`
    sites: dict[Hashable, Site] = dataclasses.field(default_factory=dict)
    stale: bool = True
    recursive: bool = False  # each cycle of calls has such a function, which limits the depth
    line: int = 0  # that is being compiled
    text: str = ""
    calls: list[Call] = dataclasses.field(default_factory=list)
    problems: list[tuple[int, str]] = dataclasses.field(default_factory=list)  # with their lines


class Numbering(dict[Any, int]):
    """Numbers its keys from 0, as they are first asked for."""

    def __missing__(self, key: Any) -> int:
        return self.setdefault(key, len(self))


class Program:
    """`translate` fills in a function's `text`, `calls` and `problems`."""

    def __init__(self, translate: Callable[["Program", Function], None]) -> None:
        self.world, self._translate = World(), translate
        self._functions: dict[Hashable, Function] = {}
        self._variants = collections.Counter[Source]()
        self._widest: dict[Source, dict[str, Type]] = {}  # for those that call themselves
        self._compilations = 0
        self.stack: list[Function] = []
        self.tags = Numbering({UNBOUND.key: 0})
        self.messages, self.places = Numbering({"": 0}), Numbering({("", 0): 0})
        self.exceptions = Numbering({None: 0})
        self.aliases = Numbering()
        """Kinds of memory that never overlap."""
        self.declarations: dict[str, None] = {}
        self.late: list[Callable[[], int]] = []
        """Numbers that follow from the final layouts. Number `i` stands in the text as `«i»`."""
        self.number_sites: dict[Any, Site] = {}

    def function(self, source: Source, types: dict[str, Type], caller: Hashable = None) -> Function:
        """The function for these parameters, or for wider ones, compiled as far as is known."""
        asked = source, *types.values(), caller
        if asked not in self._functions:
            if not source.in_library:
                types = self._generalized(source, types)
            if (key := (source, *types.values(), caller)) not in self._functions:
                self._variants[source] += 1
                name = f'@"{source.name}.{len(self._functions)}"'
                self._functions[key] = Function(name, source, types)
            self._functions[asked] = self._functions[key]
        found = self._functions[asked]
        if found.stale and found not in self.stack:
            self._compile(found)
        return found

    def _generalized(self, source: Source, types: dict[str, Type]) -> dict[str, Type]:
        """Wider types, where a user's function would else be compiled without end."""
        running = [one for one in self.stack if one.source is source]
        if running[1:]:  # it calls itself, maybe with a new type each time
            self._widest.setdefault(source, running[-1].parameters)
            types = {name: join(own, types[name]) for name, own in running[-1].parameters.items()}
        if self._variants[source] >= MOST_VARIANTS and source in self._widest:
            types = {name: join(own, types[name]) for name, own in self._widest[source].items()}
            self._widest[source] = types
        elif len(running) == 1 or self._variants[source] >= MOST_VARIANTS:
            types = {name: widened(kind) for name, kind in types.items()}
        return types

    def _compile(self, function: Function) -> None:
        self._compilations += 1
        if len(self.stack) > DEEPEST_CALL or self._compilations > MOST_COMPILATIONS:
            raise Unsupported("the types here keep changing; give each variable one type")
        self.stack.append(function)
        try:
            function.stale = False
            self._translate(self, function)
            self.world.sites.settle()
        finally:
            self.stack.pop()

    def reachable(self, entries: list[Function]) -> list[Function]:
        """All that `entries` may call, callees first."""
        seen, done = set[Function](), dict[Function, None]()

        def visit(function: Function) -> None:
            if function not in seen:
                seen.add(function)
                for call in function.calls:
                    visit(call.callee)
                done[function] = None
            elif function not in done and not function.recursive:
                function.recursive = function.stale = True

        for entry in entries:
            visit(entry)
        return list(done)

    def settle(self, entries: list[Function]) -> None:
        """Compile until no fact widens. Callers go first, since they may drop a callee."""
        while stale := [one for one in self.reachable(entries) if one.stale]:
            users = [one for one in stale if not one.source.in_library]
            for function in reversed(users or stale):
                if function.stale:
                    self._compile(function)

    def problem(self, entries: list[Function]) -> tuple[str, list[Place]] | None:
        """The first thing that could not be compiled, and the user's lines that lead to it."""
        seen = set[Function]()

        def visit(function: Function) -> tuple[str, list[Place]] | None:
            seen.add(function)
            found = [(line, text, list[Place]()) for line, text in function.problems[:1]]
            for callee, line, excused in () if found else function.calls:
                if not excused and callee not in seen and (inner := visit(callee)):
                    found = [(line, *inner)]
                    break
            for line, text, places in found:
                own = [] if function.source.in_library else [(function.source.file, line)]
                return text, own + places
            return None

        return next(filter(None, map(visit, entries)), None)

    @property
    def users_place(self) -> Place:
        """The innermost line outside the library that is being compiled."""
        own = [one for one in self.stack if not one.source.in_library] or self.stack
        return own[-1].source.file, own[-1].line
