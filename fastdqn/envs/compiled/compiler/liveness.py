"""Which variables a function assigns, and which it may still read after each statement."""

import ast
import functools
from collections.abc import Iterator, Sequence

FUNCTIONS = (ast.FunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
LOOPS = (ast.For, ast.While)
_LEAVES = (ast.Name, ast.Constant, ast.expr_context, ast.operator)


def own_nodes(node: ast.AST) -> list[ast.AST]:
    """All below `node`, but for what is inside nested functions."""
    found = list(ast.iter_child_nodes(node))
    for child in found:
        if not isinstance(child, (*FUNCTIONS, *_LEAVES)):
            found += ast.iter_child_nodes(child)
    return found


def assignments(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """The name and the node of each binding, but for those of comprehensions' own variables."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Name) and not isinstance(child.ctx, ast.Load):
            yield child.id, child
        elif isinstance(child, ast.FunctionDef | ast.ExceptHandler | ast.MatchAs) and child.name:
            yield child.name, child
        elif isinstance(child, ast.alias):
            yield child.asname or child.name.partition(".")[0], child
        if not isinstance(child, (*FUNCTIONS, *_LEAVES, ast.comprehension)):
            yield from assignments(child)
        elif isinstance(child, ast.comprehension):
            for test in child.ifs:
                yield from assignments(ast.Expr(test))


@functools.lru_cache(maxsize=4096)
def assigned(node: ast.AST) -> tuple[str, ...]:
    """The names of its `assignments`, once each."""
    return tuple(dict(assignments(node)))


@functools.lru_cache(maxsize=4096)
def reads(node: ast.AST) -> frozenset[str]:
    """The names that appear in `node`, other than as targets."""
    names = (one for one in ast.walk(node) if isinstance(one, ast.Name))
    return frozenset(one.id for one in names if not isinstance(one.ctx, ast.Store))


class Liveness:
    """`after` has the live variables after each branching statement, and `at_head` each loop's."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.after: dict[ast.AST, set[str]] = {}
        self.at_head: dict[ast.AST, set[str]] = {}
        self._block(body, set(), None)

    def _block(self, body: Sequence[ast.stmt], live: set[str], loop: ast.AST | None) -> set[str]:
        for statement in reversed(body):
            live = self._statement(statement, live, loop)
        return live

    def _statement(self, node: ast.stmt, live: set[str], loop: ast.AST | None) -> set[str]:
        if isinstance(node, ast.If):
            self.after[node] = live
            branches = self._block(node.body, live, loop) | self._block(node.orelse, live, loop)
            return branches | reads(node.test)
        if isinstance(node, LOOPS):
            return self._loop(node, live, loop)
        if isinstance(node, ast.Break | ast.Continue) and loop:
            return (self.after if isinstance(node, ast.Break) else self.at_head)[loop]
        if isinstance(node, ast.Return | ast.Raise):
            return set(reads(node))
        if isinstance(node, ast.Assign):
            return live - {name for name, _ in self._targets(node.targets)} | reads(node)
        if isinstance(node, ast.Try | ast.With | ast.Match):  # nothing in them is dropped
            live = live | {one.id for one in ast.walk(node) if isinstance(one, ast.Name)}
            return live | self.after[loop] | self.at_head[loop] if loop else live
        return live | reads(node) | {name for name, _ in self._updated(node)}

    def _targets(self, targets: Sequence[ast.expr]) -> Iterator[tuple[str, ast.AST]]:
        return assignments(ast.Tuple(list(targets)))

    def _updated(self, node: ast.stmt) -> Iterator[tuple[str, ast.AST]]:
        return self._targets([node.target] if isinstance(node, ast.AugAssign) else [])

    def _loop(self, node: ast.For | ast.While, live: set[str], outer: ast.AST | None) -> set[str]:
        self.after[node], head = live, self._block(node.orelse, live, outer)
        is_for = isinstance(node, ast.For)
        each_time = node.target if isinstance(node, ast.For) else node.test
        bound = {name for name, _ in self._targets([each_time])} if is_for else set()
        head, before = head | reads(each_time), None
        while head != before:
            self.at_head[node] = before = head
            head = head | self._block(node.body, head, node) - bound
        return head | reads(node.iter) if isinstance(node, ast.For) else head
