"""Finds the syntax tree of a function, and what its variables are."""

import ast
import dis
import functools
import linecache
import types
from collections.abc import Iterator
from typing import Any

from fastdqn.envs.compiled.compiler import liveness, rewriting
from fastdqn.envs.compiled.compiler.liveness import FUNCTIONS, LOOPS, Liveness, own_nodes
from fastdqn.envs.compiled.compiler.registry import Unsupported
from fastdqn.envs.compiled.compiler.types import is_library
from fastdqn.envs.user.ownership import is_library_file

Definition = ast.FunctionDef | ast.Lambda
UNSPLIT = ("Item", "Unsplit")


class Source:
    """A function's code. `free` are the variables that it takes from the functions around it."""

    def __init__(self, node: Definition, function: types.FunctionType, free: list[str]) -> None:
        self.node, self.function, self.free = node, function, free
        self.file, self.in_library = function.__code__.co_filename, is_library(function)
        self.name = getattr(node, "name", "lambda")
        self.body: list[ast.stmt] = (
            [ast.copy_location(ast.Return(node.body), node)]
            if isinstance(node, ast.Lambda)
            else node.body
        )
        given = node.args
        self.positional = [one.arg for one in (*given.posonlyargs, *given.args)]
        self.positional_only = len(given.posonlyargs)
        self.keyword_only = [one.arg for one in given.kwonlyargs]
        self.star, self.double_star = (one and one.arg for one in (given.vararg, given.kwarg))
        with_default = self.positional[len(self.positional) - len(given.defaults) :]
        named = zip(self.keyword_only, given.kw_defaults, strict=True)
        self.defaults = dict(zip(with_default, given.defaults, strict=True))
        self.defaults |= {name: default for name, default in named if default}
        parameters = [one for one in own_nodes(given) if isinstance(one, ast.arg)]
        self._parameters = {one.arg for one in parameters}
        self.split = [
            one.arg
            for one in (parameters if self.in_library else ())
            if getattr(one.annotation, "id", "") not in UNSPLIT
        ]
        self._nodes = list(own_nodes(module := ast.Module(self.body, [])))
        self.nonlocals, self.globals = self._declared(ast.Nonlocal), self._declared(ast.Global)
        self._assignments = list(liveness.assignments(module))
        self.locals = self._parameters | {name for name, _ in self._assignments}
        self.locals -= self.nonlocals | self.globals
        self.is_generator = any(isinstance(n, ast.Yield | ast.YieldFrom) for n in self._nodes)
        self._nested: dict[ast.AST | str, Source] = {}
        self._functions: dict[ast.AST, ast.FunctionDef] = {}

    @functools.cached_property
    def liveness(self) -> Liveness:
        """That of its variables."""
        return Liveness(self.body)

    def _declared(self, kind: type[ast.Nonlocal | ast.Global]) -> set[str]:
        return {name for node in self._nodes if isinstance(node, kind) for name in node.names}

    def nested(self, node: Definition, visible: Any) -> "Source":
        """A function that this one defines where the variables `visible` exist too."""
        if node not in self._nested:
            inner = Source(node, self.function, [])
            named = (liveness.reads(node) | inner.nonlocals) - inner.locals - inner.globals
            outer = {*self.locals, *self.free, *visible}
            inner.free = sorted(name for name in named & outer if name != inner.name)
            self._nested[node] = inner
        return self._nested[node]

    def renamed(self, prefix: str) -> "Source":
        """The same, with `prefix` before each name."""
        if prefix not in self._nested:
            free = [prefix + name for name in self.free]
            self._nested[prefix] = Source(rewriting.renamed(self.node, prefix), self.function, free)
        return self._nested[prefix]

    def as_function(self, node: ast.GeneratorExp) -> ast.FunctionDef:
        """A generator expression as a function. Its captured variables must not change."""
        if node not in self._functions:
            function = rewriting.generator_function(node)
            captured = liveness.reads(function) - Source(function, self.function, []).locals
            for statement in self._nodes:
                held = getattr(statement, "iter", None) or getattr(statement, "value", None)
                if isinstance(statement, ast.For | ast.Assign) and node in ast.walk(held):  # type: ignore[arg-type]
                    self._refuse_changes(captured, statement)
            self._functions[node] = function
        return self._functions[node]

    def _refuse_changes(self, names: frozenset[str], statement: ast.For | ast.Assign) -> None:
        last = statement.end_lineno if isinstance(statement, ast.For) else self.node.end_lineno
        for name, place in self._assignments:
            if name in names and statement.lineno <= getattr(place, "lineno", 0) <= (last or 0):
                name = rewriting.plain_name(name)
                raise Unsupported(f"{name} changes after a generator has it; write a list, in [ ]")

    def reads_once(self, name: str) -> bool:
        """Whether no value of a variable can be read twice."""
        names = (one for one in ast.walk(self.node) if isinstance(one, ast.Name))
        found = [one for one in names if one.id == name and isinstance(one.ctx, ast.Load)]
        if len(found) != 1:
            return not found
        assigned = {place for own, place in self._assignments if own == name}
        for node in self._nodes:
            if isinstance(node, (*LOOPS, *FUNCTIONS, *liveness.COMPREHENSIONS)):
                once = getattr(getattr(node, "generators", [node])[0], "iter", ast.Pass())
                repeated = set(ast.walk(node)) - set(ast.walk(once))
                if found[0] in repeated and not (assigned and assigned <= repeated):
                    return False
        return True

    @functools.cached_property
    def cells(self) -> list[str]:
        """The variables that may change after a nested function has captured them."""
        if not any(isinstance(one, FUNCTIONS) for one in self._nodes):
            return []
        called_at_once = {
            one.value for one in self._nodes if isinstance(one, ast.keyword) and one.arg == "key"
        }
        loops = [set(own_nodes(one)) for one in self._nodes if isinstance(one, LOOPS)]
        found = set[str]()
        for node in self._nodes:
            if isinstance(node, FUNCTIONS) and node not in called_at_once:
                inner = Source(node, self.function, [])
                declared = (one for one in ast.walk(node) if isinstance(one, ast.Nonlocal))
                found.update(name for one in declared for name in one.names)
                captured = liveness.reads(node) - inner.locals
                for name, place in self._assignments:
                    later = getattr(place, "lineno", 0) >= node.lineno and place is not node
                    again = any({node, place} <= loop for loop in loops) and place is not node
                    found |= {name} & captured if later or again else set()
        return sorted(found & self.locals)


_parsed = functools.lru_cache(maxsize=64)(ast.parse)


def _first_line(node: Any) -> int:
    return min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))


def _definitions(node: ast.AST, line: int) -> Iterator[Definition]:
    """The functions below `node` that begin on a line, with their decorators."""
    for child in ast.iter_child_nodes(node):
        last = getattr(child, "end_lineno", None)
        if last is None or (line <= last and _first_line(child) <= line):
            if isinstance(child, FUNCTIONS) and _first_line(child) == line:
                yield child
            yield from _definitions(child, line)


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for one in code.co_consts:
        if isinstance(one, types.CodeType):
            yield from _codes(one)


def _gist(code: types.CodeType) -> tuple[Any, ...]:
    """The names, constants and operators, which do not depend on how the file was run."""
    steps = (step for one in _codes(code) for step in dis.get_instructions(one))
    kinds = ("BINARY_OP", "COMPARE_OP", "LOAD_CONST", "LOAD_FAST", "STORE_FAST", "STORE_ATTR")
    plain = (s for s in steps if s.opname in kinds and not isinstance(s.argval, types.CodeType))
    shown = (
        sorted(map(repr, s.argval)) if type(s.argval) is frozenset else s.argrepr for s in plain
    )
    return code.co_names, *shown


@functools.lru_cache(maxsize=16)
def _compiled(text: str) -> list[types.CodeType]:
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    return list(_codes(compile(text, "", "exec", flags, dont_inherit=True)))


def _holds(node: Definition, code: types.CodeType) -> bool:
    """Whether the instructions of a lambda lie in this one's body."""
    spans = [(line, start) for line, _, start, stop in code.co_positions() if line and stop]
    first, last = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return all(first <= span <= last for span in spans)


@functools.lru_cache(maxsize=4096)
def source_of(function: types.FunctionType) -> Source:
    """The source that `function` was made from, if its file still has it."""
    code, name = function.__code__, function.__qualname__
    if is_users := not is_library_file(code.co_filename):
        linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    try:
        nodes = list(_definitions(_parsed(text), code.co_firstlineno))
    except SyntaxError:
        nodes = []
    nodes = [one for one in nodes if getattr(one, "name", "<lambda>") == code.co_name]
    if len(nodes) > 1:
        nodes = [one for one in nodes if _holds(one, code)]
    if not nodes:
        raise Unsupported(f"the source of {name} cannot be read; keep it in a .py file")
    if is_users and "@pytest_ar" not in function.__globals__:  # pytest rewrites asserts
        same_line = (one for one in _compiled(text) if one.co_firstlineno == code.co_firstlineno)
        if _gist(code) not in map(_gist, same_line):
            raise Unsupported(f"{name} was edited after it was imported; import it again")
    return Source(nodes[-1], function, list(code.co_freevars))
