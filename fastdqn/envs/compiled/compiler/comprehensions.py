"""Compiles comprehensions, and the generator expressions that are used up where they stand."""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

from fastdqn.envs.compiled.compiler import liveness
from fastdqn.envs.compiled.compiler.emitter import Value, const, packed
from fastdqn.envs.compiled.compiler.flow import RESULT, Path
from fastdqn.envs.compiled.compiler.generators import Generators
from fastdqn.envs.compiled.compiler.objects import is_users_object
from fastdqn.envs.compiled.compiler.registry import MODELS, Unsupported
from fastdqn.envs.compiled.compiler.world import LONGEST_TUPLE

_TOTAL = "$total"


@functools.lru_cache(maxsize=4096)
def _captures(node: ast.expr, names: frozenset[str]) -> bool:
    """Whether it makes a function that may read one of these variables at a later turn."""
    calls = [one for one in ast.walk(node) if isinstance(one, ast.Call)]
    used_at_once = {one.value for call in calls for one in call.keywords if one.arg == "key"}
    used_at_once |= {
        call.args[0] for call in calls if getattr(call.func, "id", "") in ("map", "filter")
    }
    return any(
        names & liveness.reads(one.body) - {own.arg for own in one.args.args}
        for one in ast.walk(node)
        if isinstance(one, ast.Lambda) and one not in used_at_once
    )


class Comprehensions(Generators):
    """They are loops in the function that has them."""

    def _generate(
        self,
        node: Any,
        each: Callable[[], list[Path]],
        first: Value | None = None,
        more: Sequence[str] = (),
    ) -> list[Path]:
        """Run `each` with every binding of the variables; return the paths that reach the end."""
        clauses: list[ast.comprehension] = node.generators
        changing = [*liveness.assigned(node), *more]

        def clause(number: int, iterable: Value | None = None) -> list[Path]:
            if number == len(clauses):
                return each()

            def body(item: Value) -> list[Path]:
                self.assign(clauses[number].target, item)
                tests = clauses[number].ifs
                passed, skipped = self.condition(ast.BoolOp(ast.And(), tests))
                return skipped + self.turn(passed, lambda _: clause(number + 1), item, None)

            return self.for_each(
                iterable or self.looped_over(clauses[number].iter), changing, None, body
            )

        return clause(0, first)

    def _scoped(self, node: Any, action: Callable[[Value], Value]) -> Value:
        """Run `action` on the first iterable, with the comprehension's variables its own."""
        first = self.looped_over(node.generators[0].iter)
        names = dict(liveness.assignments(ast.Tuple([one.target for one in node.generators])))
        outer = {name: self.variables.pop(name) for name in names if name in self.variables}
        if _captures(node, frozenset(names)):
            raise Unsupported("a lambda here shares the loop's variable; make it a default")

        def restored(variables: dict[str, Value]) -> dict[str, Value]:
            return {name: one for name, one in variables.items() if name not in names} | outer

        raising = self.handlers[-1] if self.handlers else []
        before = len(raising)
        try:
            return action(first)
        finally:
            self.variables = restored(self.variables)
            raising[before:] = [Path(block, restored(own)) for block, own in raising[before:]]

    def _collect(self, node: Any, maker: Any, method: str, parts: list[ast.expr]) -> Value:
        def fill(first: Value) -> Value:
            made = self.library(maker)

            def add() -> list[Path]:
                self.call_method(made, method, *map(self.evaluate, parts))
                return [self.here()]

            self.merge(self._generate(node, add, first))
            return made

        return self._scoped(node, fill)

    def ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Value:
        return self._collect(node, "list display", "append", [node.elt])

    def SetComp(self, node: ast.SetComp) -> Value:
        return self._collect(node, set, "add", [node.elt])

    def DictComp(self, node: ast.DictComp) -> Value:
        return self._collect(node, "dict display", "__setitem__", [node.key, node.value])

    def _search(self, node: ast.GeneratorExp, function: Any, default: Value | None) -> Value:
        """`any`, `all` or `next`, which stop early."""
        found: list[Path] = []

        def look() -> list[Path]:
            if function is next:
                found.append(self.here(**{RESULT: self.evaluate(node.elt)}))
                return []
            stopping, going = self.condition(node.elt)[:: 1 if function is any else -1]
            found.extend(self.attempt(stopping, lambda: const(function is any)))
            return going

        def at_the_end() -> Value:
            if function is not next:
                return const(function is all)
            return default or self.fail(StopIteration, "next() found nothing")

        def search(first: Value) -> Value:
            ended = self.attempt(self._generate(node, look, first), at_the_end)
            self.merge(found + ended)
            return self.variables.pop(RESULT)

        return self._scoped(node, search)

    def _sum(self, node: ast.GeneratorExp) -> Value:
        total = _TOTAL + self.new_register()

        def add() -> list[Path]:
            item = self.evaluate(node.elt)
            return [self.here(**{total: self.operate("add", self.variables[total], item)})]

        def run(first: Value) -> Value:
            self.variables[total] = const(0)
            self.merge(self._generate(node, add, first, [total]))
            return self.variables.pop(total)

        return self._scoped(node, run)

    def _tuple(self, node: ast.GeneratorExp) -> Value:
        """It has a fixed length if it is made from something that has one."""

        def unrolled(first: Value) -> Value:
            unsized = (
                getattr(one, "cls", None) is MODELS["generator"] for one in first.type.members
            )
            size = (
                None
                if any(unsized) or is_users_object(first)
                else self.call_method(first, "__len__")
            )
            if not (size and size.is_constant) or size.constant > LONGEST_TUPLE:
                return self.library(tuple, self._collect_from(node, first))
            items = []
            for item in self.unpacked(first):
                self.assign(node.generators[0].target, item)
                if all(self.truth(self.evaluate(test)).constant for test in node.generators[0].ifs):
                    items.append(self.evaluate(node.elt))
            return packed(items)

        if node.generators[1:] or (node.generators[0].ifs and not self.source.in_library):
            return self.library(tuple, self.ListComp(node))
        return self._scoped(node, unrolled)

    def _collect_from(self, node: ast.GeneratorExp, first: Value) -> Value:
        made = self.library("list display")

        def add() -> list[Path]:
            self.call_method(made, "append", self.evaluate(node.elt))
            return [self.here()]

        self.merge(self._generate(node, add, first))
        return made

    def _on_generator(
        self, function: Any, node: ast.GeneratorExp, rest: list[ast.expr]
    ) -> Value | None:
        if function is next:
            return self._search(node, next, self.evaluate(rest[0]) if rest else None)
        if rest:
            return None
        if function is any or function is all:
            return self._search(node, function, None)
        return (
            self._sum(node) if function is sum else self._tuple(node) if function is tuple else None
        )
