"""Compiles the statements that raise and catch exceptions."""

import ast
from collections.abc import Sequence
from typing import Any

from fastdqn.envs.compiled.compiler.arguments import Arguments
from fastdqn.envs.compiled.compiler.emitter import Value
from fastdqn.envs.compiled.compiler.flow import KIND_SHIFT, STATUS, Path
from fastdqn.envs.compiled.compiler.registry import Unsupported
from fastdqn.envs.compiled.compiler.rewriting import without_finally
from fastdqn.envs.compiled.compiler.types import BOOL, Type

_UNKNOWN = ast.parse("f'{0!r}'", mode="eval").body
"""A caught exception is only a `Text`, which can be shown."""


def _shown(message: ast.expr | None) -> str:
    """A message, with the expressions of an f-string as they are written."""
    if isinstance(message, ast.JoinedStr):
        return "".join(map(_shown, message.values))
    if isinstance(message, ast.FormattedValue):
        return "{" + ast.unparse(message.value) + "}"
    return str(message.value) if isinstance(message, ast.Constant) else ""


def _message(message: ast.expr | None) -> str:
    """What an exception says. Compiled code formats no text, so it tells how to see the values."""
    if message is None or isinstance(message, ast.Constant):
        return _shown(message)
    text = _shown(message) or ast.unparse(message)
    return f"{text} (--simulator python shows this message with its values)"


class Exceptions(Arguments):
    """An exception has a class and a fixed message, but is no object."""

    _caught: Any = None  # the name, the status and the kinds of the exception in hand

    def _branch(self, paths: list[Path], body: Sequence[ast.stmt]) -> list[Path]:
        return self.attempt(paths, lambda: self.run(body)) if body else paths

    def Assert(self, node: ast.Assert) -> None:
        holds, fails = self.condition(node.test)
        self.attempt(fails, lambda: self.fail(AssertionError, _message(node.msg)))
        self.merge(holds)

    def Raise(self, node: ast.Raise) -> None:
        if self._caught and getattr(node.exc, "id", node.exc) in (None, self._caught[0]):
            self.propagate(*self._caught[1:])
        made = (
            node.exc if isinstance(node.exc, ast.Call) else ast.Call(node.exc or _UNKNOWN, [], [])
        )
        kind = getattr(self.evaluate(made.func).type, "value", None)
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise Unsupported("only a new exception can be raised; write `raise Name(...)`")
        self.fail(kind, _message(made.args[0] if made.args else None))

    def _handle(self, handlers: list[ast.ExceptHandler], kinds: Type, ended: list[Path]) -> None:
        status = self.variables.pop(STATUS).register
        for handler in handlers:
            self._caught = handler.name, status, kinds
            named = self.evaluate(handler.type).constant if handler.type else BaseException
            classes = list(self.program.exceptions)
            numbers = (int(one.value) for one in kinds.members)  # type: ignore[attr-defined]
            if wanted := [n for n in numbers if n and issubclass(classes[n], named)]:
                own, holds = self.emit(f"lshr i64 {status}, {KIND_SHIFT}"), "0"
                for number in wanted:
                    holds = self.emit(f"or i1 {holds}, {self.emit(f'icmp eq i64 {own}, {number}')}")
                caught, other = self.fork(Value(BOOL, (holds,)))
                error = [
                    ast.Assign([ast.Name(handler.name or "")], _UNKNOWN, lineno=handler.lineno)
                ]
                ended.extend(self._branch(caught, error * bool(handler.name) + handler.body))
                self.merge(other)
        self.propagate(status, kinds)

    def Try(self, node: ast.Try) -> None:
        if node.finalbody:
            return self.run(without_finally(node))
        ended, raised, kinds = self.guarded(lambda: self.run(node.body))
        ended = self._branch(ended, node.orelse)
        outer = self._caught
        self.attempt(raised, lambda: self._handle(node.handlers, kinds, ended))
        self._caught = outer
        self.merge(ended)

    def With(self, node: ast.With) -> None:
        if not all(
            ast.unparse(one.context_expr).partition("(")[0].endswith(".errstate")
            for one in node.items
        ):
            raise Unsupported("`with` cannot be compiled; open files and locks in __init__")
        if "raise" in ast.unparse(node).partition("\n")[0]:
            raise Unsupported("numpy cannot be made to raise in compiled code; test with if")
        self.run(node.body)
