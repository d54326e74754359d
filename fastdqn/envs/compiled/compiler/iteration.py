"""Loops over a value.

`value._iterate()` gives a view. The loop counts from 0 while `view._has(i)`, and takes
`view._at(i)`. That is how Python loops over a list, also one that changes meanwhile.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from fastdqn.envs.compiled.compiler import scalars
from fastdqn.envs.compiled.compiler.emitter import Value, const, packed
from fastdqn.envs.compiled.compiler.flow import Path
from fastdqn.envs.compiled.compiler.operators import Operators
from fastdqn.envs.compiled.compiler.registry import Indices
from fastdqn.envs.compiled.compiler.types import Struct

MOST_UNROLLED = 16
"""The library unrolls its loops over tuples up to this length, so items keep their types."""

Body = Callable[[Value], list[Path]]
"""Compiles one turn for an item, and returns the paths that go on to the next."""


class Iteration(Operators):
    """Each method returns the paths on which the items have run out."""

    def turn(
        self, paths: list[Path], body: Body, item: Any, live: Collection[str] | None
    ) -> list[Path]:
        """Run `body` on `paths`, for an item or for the result of a function that gives one."""
        onward: list[Path] = []
        self.attempt(paths, lambda: onward.extend(body(item() if callable(item) else item)), live)
        return onward

    def counted(
        self,
        changing: Sequence[str],
        live: Collection[str] | None,
        has: Callable[[Value], tuple[list[Path], list[Path]]],
        body: Body,
    ) -> list[Path]:
        """Run `body` on 0, 1, 2..., along the first paths that `has` gives for each."""
        counter, ends = f"$turn{self.new_register()}", list[Path]()

        def advance(turn: Value) -> None:
            self.variables[counter] = scalars.unchecked(self, "add", turn, const(1))

        def once() -> list[Path]:
            turn = self.variables.pop(counter)
            going, ended = has(turn)
            ends.extend(ended)
            return self.attempt(
                self.turn(going, body, turn, live=None), lambda: advance(turn), live
            )

        self.variables[counter] = const(0)
        self.loop([*changing, counter], once)
        return ends

    def for_each(
        self, iterable: Value, changing: Sequence[str], live: Collection[str] | None, body: Body
    ) -> list[Path]:
        """Run `body` on each item. It may assign the variables `changing`."""
        cls = iterable.type.cls if isinstance(iterable.type, Struct) else None
        if cls is tuple and self.source.in_library and len(iterable.items) <= MOST_UNROLLED:
            paths = [self.here()]
            for item in iterable.items:
                paths = self.turn(paths, body, item, live)
            return paths
        if cls is Indices:
            return self._nested(iterable.items[0].items, [], changing, live, body)
        view = self.call_method(iterable, "_iterate")
        return self.counted(
            changing,
            live,
            lambda turn: self.fork(self.truth(self.call_method(view, "_has", turn))),
            lambda turn: body(self.call_method(view, "_at", turn)),
        )

    def _nested(
        self, sizes: list[Value], index: list[Value], changing: Sequence[str], live: Any, body: Body
    ) -> list[Path]:
        if not sizes:
            return self.turn([self.here()], body, packed(index), live)
        return self.counted(
            changing,
            live,
            lambda turn: self.fork(self.operate("lt", turn, sizes[0])),
            lambda turn: self._nested(sizes[1:], [*index, turn], changing, live, body),
        )
