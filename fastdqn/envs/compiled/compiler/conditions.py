"""Compiles comparisons and conditions. A test of a variable narrows its type on each path."""

import ast
from typing import Any

from fastdqn.envs.compiled.compiler import scalars
from fastdqn.envs.compiled.compiler.emitter import NOT_ASSIGNED, Value, const
from fastdqn.envs.compiled.compiler.expressions import OPERATORS, Expressions
from fastdqn.envs.compiled.compiler.flow import RESULT, Path
from fastdqn.envs.compiled.compiler.types import (
    UNBOUND,
    Union,
)

Branches = tuple[list[Path], list[Path]]


class Conditions(Expressions):
    """They stop as early as Python's do."""

    def IfExp(self, node: ast.IfExp) -> Value:
        yes, no = self.condition(node.test)
        paths = self.attempt(yes, lambda: self.evaluate(node.body))
        return self.result_of(paths + self.attempt(no, lambda: self.evaluate(node.orelse)))

    def _first_or(self, first: Value, stops_at: bool, later: Any) -> Value:
        """`first` if its truth is `stops_at`, and otherwise the result of `later`."""

        def once(one: Value) -> Value:
            kept = const(stops_at) if one.type.key is bool else one
            truth = self.truth(one)
            return self.either(
                truth if stops_at else scalars.negated(self, truth), lambda: kept, later
            )

        def unbound() -> Value:
            return NOT_ASSIGNED

        if not isinstance(first.type, Union):
            return once(first)
        rest, later = later, unbound  # so that it is compiled once, not for each member
        return self.unless(self.cases(first, once), UNBOUND, rest)

    def BoolOp(self, node: ast.BoolOp, start: int = 0) -> Value:
        first, later = node.values[start], lambda: self.BoolOp(node, start + 1)
        if start + 1 == len(node.values):
            return self.evaluate(first)
        if not self._narrowed(first) or isinstance(first, ast.Name):
            return self._first_or(self.evaluate(first), isinstance(node.op, ast.Or), later)
        stops_at = isinstance(node.op, ast.Or)
        stopping, going = self.condition(first)[:: 1 if stops_at else -1]
        stopped = [
            Path(path.block, path.variables | {RESULT: const(stops_at)}) for path in stopping
        ]
        return self.result_of(stopped + self.attempt(going, later))

    def Compare(self, node: ast.Compare, left: Value | None = None, start: int = 0) -> Value:
        left, how = left or self.evaluate(node.left), node.ops[start]
        if isinstance(how, ast.In | ast.NotIn):
            other = node.comparators[start]
            right = self.read_only(ast.Tuple(other.elts) if isinstance(other, ast.Set) else other)
            result = self.truth(self.call_method(right, "__contains__", left))
        elif isinstance(how, ast.Is | ast.IsNot):
            result = self.identical(left, right := self.evaluate(node.comparators[start]))
        else:
            right = self.evaluate(node.comparators[start])
            result = self.operate(OPERATORS[type(how)], left, right)
        if isinstance(how, ast.NotIn | ast.IsNot):
            result = scalars.negated(self, result)
        if start + 1 == len(node.ops):
            return result
        return self._first_or(result, False, lambda: self.Compare(node, right, start + 1))

    def _narrowed(self, test: ast.expr) -> str | None:
        """The variable of several types that `test` tells apart, if there is one."""
        subject = test
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Is | ast.IsNot):
            subject = test.left if len(test.ops) == 1 else test
        elif isinstance(test, ast.Call) and getattr(test.func, "id", "") == "isinstance":
            subject = test.args[0]
        name = subject.id if isinstance(subject, ast.Name) else ""
        return name if isinstance(self.variables.get(name, NOT_ASSIGNED).type, Union) else None

    def _condition_on(self, paths: list[Path], test: ast.expr) -> Branches:
        found: list[Branches] = []
        self.attempt(paths, lambda: found.append(self.condition(test)))
        return found[0] if found else ([], [])

    def condition(self, test: ast.expr) -> Branches:
        """The paths on which `test` is true, and those on which it is false."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return self.condition(test.operand)[::-1]
        if isinstance(test, ast.BoolOp):
            order = 1 if isinstance(test.op, ast.And) else -1
            going, stopped = [self.here()], list[Path]()
            for part in test.values:
                going, more = self._condition_on(going, part)[::order]
                stopped += more
            return (going, stopped) if order == 1 else (stopped, going)
        if not (name := self._narrowed(test)):
            return self.fork(self.truth(self.evaluate(test)))
        value, yes, no = self.variables[name], list[Path](), list[Path]()
        for path, member in self.members(value):
            self.enter(path)
            true, false = self._condition_on(
                [self.here(**{name: self.narrow(value, member)})], test
            )
            yes, no = yes + true, no + false
        return yes, no
