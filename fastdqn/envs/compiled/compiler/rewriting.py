"""Syntax trees that say the same in the constructs that the compiler has."""

import ast
import copy
from collections import deque
from typing import Any

from fastdqn.envs.compiled.compiler.registry import Unsupported

_SEQUENCES: Any = list, tuple, range, deque


def plain_name(name: str) -> str:
    """A variable's name, without what `renamed` has put before it."""
    return name.rpartition(".")[2]


def renamed(function: Any, prefix: str) -> Any:
    """A copy of a generator function, whose names can stand beside those of another."""
    function = copy.deepcopy(function)
    for node in ast.walk(function):
        is_block = isinstance(node, ast.Try | ast.Import | ast.ImportFrom | ast.FunctionDef)
        if is_block and node is not function:
            raise Unsupported("a generator with try, import or def must return a list instead")
        for field in ("id", "arg", "name"):
            if getattr(node, field, None) and not isinstance(node, ast.keyword):
                setattr(node, field, prefix + getattr(node, field))
        if isinstance(node, ast.Nonlocal | ast.Global):
            node.names = [prefix + name for name in node.names]
    return function


def generator_function(node: ast.GeneratorExp) -> ast.FunctionDef:
    """The function that Python makes of it, which takes the first iterable."""
    if any(isinstance(one, ast.NamedExpr) for one in ast.walk(node)):
        raise Unsupported("this generator has :=; write a list, in [ ]")
    function: Any = ast.parse("def a_generator(first_iterable): first_iterable").body[0]
    body: list[ast.stmt] = [ast.Expr(ast.Yield(node.elt), lineno=node.lineno)]
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = [ast.If(test, body, [], lineno=node.lineno)]
        iterable = function.body[0].value if clause is node.generators[0] else clause.iter
        body = [ast.For(clause.target, iterable, body, [], lineno=node.lineno)]
    function.body = body
    return ast.copy_location(function, node)


def without_finally(node: ast.Try) -> list[ast.stmt]:
    """Statements that run the last block on both ways out."""
    if any(isinstance(one, ast.Return | ast.Break | ast.Continue) for one in ast.walk(node)):
        raise Unsupported("`finally` cannot follow return or break; move its lines after the `try`")
    inner = ast.Try(node.body, node.handlers, node.orelse, [], lineno=node.lineno)
    again = ast.ExceptHandler(None, None, [*node.finalbody, ast.Raise(lineno=node.lineno)])
    body: list[ast.stmt] = [inner] if node.handlers else node.body
    return [ast.Try(body, [ast.copy_location(again, node)], node.finalbody, [], lineno=node.lineno)]


def _builtin(function: Any, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Constant(function), list(args), [])


def pattern_test(pattern: ast.pattern, subject: ast.expr) -> ast.expr:
    """The condition of a `case`, which also binds its names."""
    tests: list[ast.expr] = []
    if isinstance(pattern, ast.MatchValue):
        return ast.Compare(subject, [ast.Eq()], [pattern.value])
    if isinstance(pattern, ast.MatchSingleton):
        return ast.Compare(subject, [ast.Is()], [ast.Constant(pattern.value)])
    if isinstance(pattern, ast.MatchOr):
        return ast.BoolOp(ast.Or(), [pattern_test(one, subject) for one in pattern.patterns])
    if isinstance(pattern, ast.MatchAs):
        tests += [pattern_test(pattern.pattern, subject)] if pattern.pattern else []
        if pattern.name:  # a tuple with an item is true
            tests.append(ast.Tuple([ast.NamedExpr(ast.Name(pattern.name), subject)]))
    elif isinstance(pattern, ast.MatchSequence):
        size = ast.Constant(len(pattern.patterns))
        tests.append(_builtin(isinstance, subject, ast.Constant(_SEQUENCES)))
        tests.append(ast.Compare(_builtin(len, subject), [ast.Eq()], [size]))
        for number, one in enumerate(pattern.patterns):
            tests.append(pattern_test(one, ast.Subscript(subject, ast.Constant(number))))
    elif isinstance(pattern, ast.MatchClass) and not pattern.patterns:
        tests.append(_builtin(isinstance, subject, pattern.cls))
        for name, one in zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True):
            tests.append(pattern_test(one, ast.Attribute(subject, name)))
    else:
        raise Unsupported("this kind of `case` is not supported; use if")
    return ast.BoolOp(ast.And(), tests)
