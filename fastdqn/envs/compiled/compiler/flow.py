"""Branches, loops and exceptions within one function.

A function returns a status before its result: 0, or the line, the message and the class of the
exception that it raised.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from fastdqn.envs.compiled.compiler.emitter import NOT_ASSIGNED, Block, Emitter, Value
from fastdqn.envs.compiled.compiler.program import Function, Program
from fastdqn.envs.compiled.compiler.registry import reason_for
from fastdqn.envs.compiled.compiler.sites import Fact
from fastdqn.envs.compiled.compiler.types import (
    BOOL,
    INT,
    NEVER,
    NONE,
    Const,
    Type,
    Union,
    join,
    widened,
)

PLACE_SHIFT, KIND_SHIFT = 20, 40
FIELD = 2**20 - 1

RESULT, STATUS = "$result", "$status"


def kinds_of(status: str) -> Type:
    """A constant for the number of this status's class of exception."""
    return Const.of(str(int(status) >> KIND_SHIFT))


class Unreachable(Exception):
    """The code that is being compiled has jumped away, so what follows never runs."""


class Path(NamedTuple):
    """A block that is still open, and the variables at its end."""

    block: Block
    variables: dict[str, Value]


def still_open(paths: Iterable[Path]) -> list[Path]:
    """Those that no loop has discarded."""
    return [path for path in paths if not path.block.discarded]


class Flow(Emitter):
    """The state of the compilation along the current path."""

    def __init__(self, program: Program, function: Function) -> None:
        super().__init__(program, function)
        self.variables: dict[str, Value] = {}
        self.failures: list[tuple[Block, str, int]] = []  # with the status and this line's place
        self.handlers: list[list[Path]] = []  # the failures inside each `try`
        self.raised: list[Fact] = []  # and their kinds
        self.excused = False
        self.node: Any = None

    def here(self, **more: Value) -> Path:
        """The current path."""
        return Path(self.block, self.variables | more)

    def enter(self, path: Path) -> None:
        """Go on along `path`."""
        self.block, self.variables = path.block, dict(path.variables)

    def fork(self, condition: Value) -> tuple[list[Path], list[Path]]:
        """The paths on which a bool holds, and those on which it does not."""
        if isinstance(condition.type, Const):
            return ([self.here()], []) if condition.constant else ([], [self.here()])
        yes, no = self.new_block(), self.new_block()
        self.do(f"br i1 {condition.register}, label %{yes.label}, label %{no.label}")
        return [Path(yes, self.variables)], [Path(no, self.variables)]

    def _phi(
        self, paths: Sequence[Path], name: str, kind: Type, target: Block, into: Value
    ) -> None:
        incoming = []
        for path in paths:
            self.block = path.block
            incoming.append(self.convert(path.variables.get(name, NOT_ASSIGNED), kind).registers)
        for number, (slot, register) in enumerate(zip(kind.slots, into.registers, strict=True)):
            each = zip(incoming, paths, strict=True)
            pairs = ", ".join(f"[{own[number]}, %{path.block.label}]" for own, path in each)
            target.lines.insert(0, f"{register} = phi {slot} {pairs}")

    def _placeholder(self, kind: Type) -> Value:
        return Value(kind, tuple(self.new_register() for _ in kind.slots))

    def merge(self, paths: Iterable[Path], live: Collection[str] | None = None) -> None:
        """Go on from all of `paths`. Variables that differ between them are kept only if `live`."""
        if not (paths := still_open(paths)):
            raise Unreachable
        if len(paths) == 1:
            return self.enter(paths[0])
        target, merged = self.new_block(), {}
        for name in dict.fromkeys(name for path in paths for name in path.variables):
            first, *others = (path.variables.get(name, NOT_ASSIGNED) for path in paths)
            if all(other == first for other in others):
                merged[name] = first
            elif live is None or name in live or name[0] == "$":
                kind = first.type
                for other in others:
                    kind = join(kind, other.type)
                merged[name] = self._placeholder(kind)
                self._phi(paths, name, kind, target, merged[name])
        for path in paths:
            path.block.lines.append(f"br label %{target.label}")
        self.block, self.variables = target, merged

    def attempt(
        self, paths: Iterable[Path], action: Callable[[], Any], live: Collection[str] | None = None
    ) -> list[Path]:
        """The path after running `action` on `paths`, unless there is none. It keeps any result."""
        try:
            self.merge(paths, live)
            result = action()
        except Unreachable:
            return []
        except RecursionError:
            raise
        except Exception as error:  # it may yet turn out to be in dead code
            if not self.excused:
                self.block.problems.append((self.function.line, reason_for(error)))
            self._raise(self.status(None, reason_for(error)))
            return []
        return [self.here(**{RESULT: result} if isinstance(result, Value) else {})]

    def result_of(self, paths: Iterable[Path]) -> Value:
        """Merge what `attempt` gave, and return the result."""
        self.merge(paths)
        return self.variables.pop(RESULT)

    def either(
        self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        """The result of one of two actions."""
        if isinstance(condition.type, Const):
            return then() if condition.constant else otherwise()
        yes, no = self.fork(condition)
        return self.result_of(self.attempt(yes, then) + self.attempt(no, otherwise))

    def switch(self, register: str, numbers: Sequence[int]) -> list[Path]:
        """A path for each of `numbers`, one of which the register holds."""
        blocks = [self.new_block() for _ in numbers]
        each = (
            f"i64 {n}, label %{block.label}" for n, block in zip(numbers[:-1], blocks, strict=False)
        )
        self.do(f"switch i64 {register}, label %{blocks[-1].label} [{' '.join(each)}]")
        return [Path(block, self.variables) for block in blocks]

    def members(self, value: Value) -> list[tuple[Path, Type]]:
        """A path for each member of a union."""
        tags = [self.program.tags[member.key] for member in value.type.members]
        return list(zip(self.switch(value.registers[0], tags), value.type.members, strict=True))

    def cases(self, value: Value, action: Callable[[Value], Value]) -> Value:
        """The result of `action`, compiled for each type that `value` may have."""
        if not isinstance(value.type, Union):
            return action(value)
        paths, excused = [], self.excused
        for path, member in self.members(value):
            self.excused = excused or member is NONE
            paths += self.attempt([path], lambda one=member: action(self.narrow(value, one)))  # type: ignore[misc]
        self.excused = excused
        return self.result_of(paths)

    def all_cases(
        self, values: Sequence[Value], action: Callable[..., Value], *done: Value
    ) -> Value:
        """`cases` of several values."""
        if not values:
            return action(*done)
        return self.cases(values[0], lambda one: self.all_cases(values[1:], action, *done, one))

    def unless(
        self,
        value: Value,
        member: Type,
        instead: Callable[[], Value],
        then: Callable[[Value], Value] = lambda v: v,
    ) -> Value:
        """`then(value)`; or the result of `instead`, where `value` is of the type `member`."""
        if member not in value.type.members:
            return then(value)
        if value.type is member:
            return instead()
        rest = Union.of(one for one in value.type.members if one is not member)
        holds = Value(BOOL, (self.has_tag(value, member),))
        return self.either(holds, instead, lambda: then(self.narrow(value, rest)))

    def loop(self, changing: Iterable[str], turn: Callable[[], list[Path]]) -> None:
        """Repeat `turn`, which returns the paths that go round again, and notes the others."""
        entry = self.here()
        kinds = {name: widened(entry.variables.get(name, NOT_ASSIGNED).type) for name in changing}
        while True:
            first, head = len(self.blocks), self.new_block()
            carried = {name: self._placeholder(kind) for name, kind in kinds.items()}
            again: list[Path] = []
            self.attempt([Path(head, entry.variables | carried)], lambda a=again: a.extend(turn()))  # type: ignore[misc]
            paths, before = [entry, *still_open(again)], dict(kinds)
            for path in paths:
                for name, kind in kinds.items():
                    kinds[name] = join(kind, path.variables.get(name, NOT_ASSIGNED).type)
            if kinds == before:
                break
            for block in self.blocks[first:]:
                block.discarded = True
            del self.blocks[first:]
            self.block = entry.block
        for name, kind in kinds.items():
            self._phi(paths, name, kind, head, carried[name])
        for path in paths:
            path.block.lines.append(f"br label %{head.label}")

    def status(self, kind: type[BaseException] | None, message: str) -> str:
        """That of an exception. With no `kind`, Python would raise none, and nothing catches it."""
        text = ": ".join(filter(None, (kind.__name__ if kind else "", message)))
        return str(self.program.exceptions[kind] << KIND_SHIFT | self.program.messages[text])

    def _raise(self, status: str, kinds: Type | None = None) -> None:
        kinds = kinds or kinds_of(status)
        source = self.function.source
        line = ("", 0) if source.in_library else (source.file, self.function.line)
        if self.handlers:
            self.handlers[-1].append(self.here(**{STATUS: Value(INT, (status,))}))
            self.raised[-1].widen(kinds)
        else:
            self.function.raises.widen(kinds)
            self.failures.append((self.block, status, self.program.places[line] << PLACE_SHIFT))
            self.do("br label %failed")

    def propagate(self, status: str, kinds: Type | None = None) -> Any:
        """Raise the exception of this status, which is a literal or else of one of `kinds`."""
        self._raise(status, kinds)
        raise Unreachable

    def fail(self, kind: type[BaseException] | None, message: str) -> Any:
        """Raise an exception."""
        return self.propagate(self.status(kind, message))

    def check_status(self, holds: str, status: str, kinds: Type | None = None) -> None:
        """Raise the exception of this status, unless the condition in the register `holds`."""
        good, bad = self.new_block(), self.new_block()
        self.do(f"br i1 {holds}, label %{good.label}, label %{bad.label}, !prof !0")
        self.block = bad
        self._raise(status, kinds)
        self.block = good

    def check(self, holds: str, kind: type[BaseException] | None, message: str) -> None:
        """Raise an exception unless the condition in the register `holds`."""
        if holds == "0":
            self.fail(kind, message)
        if holds != "1":
            self.check_status(holds, self.status(kind, message))

    def guarded(self, action: Callable[[], Any]) -> tuple[list[Path], list[Path], Type]:
        """As `attempt`; then the paths on which it raises, with a `STATUS`; and their kinds."""
        self.handlers.append([])
        self.raised.append(Fact())
        return self.attempt([self.here()], action), self.handlers.pop(), self.raised.pop().type

    def existing(self, kind: Type) -> Type:
        """`kind`, for a value that is about to be read. None can be if it is `NEVER`."""
        return self.fail(None, "a value was read that was never written") if kind is NEVER else kind
