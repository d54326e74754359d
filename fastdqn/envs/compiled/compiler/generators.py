"""Generators. A loop over one is compiled as the generator's own code, with the loop's body in
place of each `yield`. So everything happens in Python's order, and nothing is stored.

An iterator has no state of its own here, so code may go through it only once.
"""

import ast
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from fastdqn.envs.compiled.compiler import memory
from fastdqn.envs.compiled.compiler.calls import CLOSURE, described
from fastdqn.envs.compiled.compiler.conditions import Conditions
from fastdqn.envs.compiled.compiler.emitter import Value
from fastdqn.envs.compiled.compiler.flow import Path
from fastdqn.envs.compiled.compiler.iteration import Body
from fastdqn.envs.compiled.compiler.objects import is_users_object
from fastdqn.envs.compiled.compiler.registry import MODELS, Cell, Unsupported
from fastdqn.envs.compiled.compiler.types import Type, Union

DEEPEST = 12


class Consumer(NamedTuple):
    """The loop for which a generator runs. `take` compiles its body for one item."""

    take: Callable[[Value], None]
    changing: Sequence[str]
    ends: list[Path]


def _is_generator(kind: Type) -> bool:
    return getattr(kind, "cls", None) is MODELS["generator"]


class Generators(Conditions):
    """While a generator's code is compiled, `source` is its own, and it has a `consumer`."""

    consumer: Consumer | None = None
    _depth = 0

    def run(self, body: Sequence[ast.stmt]) -> None:
        """Compile statements along the current path."""
        raise NotImplementedError

    def start(self, given: Mapping[str, Value]) -> None:
        """Bind the parameters of `source`, and run its body."""
        source, own = self.source, dict(given)
        if closure := own.pop(CLOSURE, None):
            captured = dict(zip(source.free, closure.items[1].items, strict=True))
            self.variables |= {source.name: closure} | captured
        for name, value in own.items():
            self.check_kept(name, value)
        self.variables |= own
        for name in source.cells:
            first = {"value": own[name]} if name in own else {}
            self.variables[name] = memory.new_object(self, Cell, first, name)
        self.run([*source.body, ast.Return(None, lineno=source.node.lineno)])

    def for_each(
        self, iterable: Value, changing: Sequence[str], live: Collection[str] | None, body: Body
    ) -> list[Path]:
        ends: list[Path] = []

        def once(one: Value) -> None:
            ends.extend(self.for_each(one, changing, live, body))

        if isinstance(iterable.type, Union) and any(map(_is_generator, iterable.type.members)):
            for path, member in self.members(iterable):
                self.attempt([path], lambda one=member: once(self.narrow(iterable, one)))  # type: ignore[misc]
        elif _is_generator(iterable.type):
            return self._inlined(iterable, changing, live, body)
        elif is_users_object(iterable) and (found := self.method(iterable, "__iter__")):
            if is_users_object(iterator := self.call(found, ())):
                raise Unsupported(f"{described(iterator)} has __next__; use `yield` in __iter__")
            once(iterator)
        else:
            return super().for_each(iterable, changing, live, body)
        return ends

    def _inlined(
        self, generator: Value, changing: Sequence[str], live: Collection[str] | None, body: Body
    ) -> list[Path]:
        source, names, values = generator.items
        if self._depth == DEEPEST:
            raise Unsupported(f"{source.constant.name} yields from itself; have it return a list")
        outer, prefix = (self.source, self.consumer), f"${self._depth}."

        def take(item: Value) -> None:
            inner, (self.source, self.consumer) = (self.source, self.consumer), outer
            try:
                self.merge(self.turn([self.here()], body, item, None), live)
            finally:
                self.source, self.consumer = inner

        def without_own(variables: dict[str, Value]) -> dict[str, Value]:
            return {name: one for name, one in variables.items() if not name.startswith(prefix)}

        renamed = (name if name == CLOSURE else prefix + name for name in names.constant)
        given, ends = dict(zip(renamed, values.items, strict=True)), list[Path]()
        self.source, self.consumer = source.constant.renamed(prefix), Consumer(take, changing, ends)
        self.variables, self._depth = without_own(self.variables), self._depth + 1
        try:
            self.attempt([self.here()], lambda: self.start(given))
        finally:
            (self.source, self.consumer), self._depth = outer, self._depth - 1
        return [Path(path.block, without_own(path.variables)) for path in ends]

    def give(self, node: ast.Yield | ast.YieldFrom) -> None:
        """Compile a statement that only yields."""
        consumer = self.consumer
        assert consumer
        value = self.evaluate(node.value or ast.Constant(None))

        def body(item: Value) -> list[Path]:
            consumer.take(item)
            return [self.here()]

        if isinstance(node, ast.Yield):
            consumer.take(value)
        else:
            self.merge(self.for_each(value, consumer.changing, None, body))

    def GeneratorExp(self, node: ast.GeneratorExp) -> Value:
        first = self.looped_over(node.generators[0].iter)
        return self.call(self.Lambda(self.source.as_function(node)), [first])
