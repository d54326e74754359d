"""Reads a function's body, and the names that it uses and changes, from source or bytecode."""

import ast
import dis
import functools
import linecache
import re
import types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

_MUTATING_METHODS = {
    *("append", "appendleft", "extend", "insert", "pop", "popleft", "popitem", "remove", "clear"),
    *("add", "discard", "update", "setdefault", "sort", "reverse", "fill", "rotate"),
}
_ITEM_STORES = ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")
_CONSTRUCTORS = ("__init__", "__post_init__")


class CodeFacts(NamedTuple):
    """The names in a function and in the functions inside it."""

    globals: set[str]
    names: set[str]  # of attributes and globals, and strings that could be either
    imports: set[str]  # relative ones start with dots
    rebound: set[str]  # assigned as globals, as nonlocals or as attributes of anything but self
    rebound_on_self: set[str]  # outside the constructor
    mutated: set[str]  # changed in place
    aliases: set[tuple[str, str]]  # (new name, old name)


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    """`code`, and that of every function inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return [op for op in dis.get_instructions(code) if op.opname not in ("NOP", "EXTENDED_ARG")]


def _loaded_name(op: dis.Instruction) -> str | None:
    loads = op.opname.startswith("LOAD_") and op.opname != "LOAD_CONST"
    return op.argval if loads and isinstance(op.argval, str) else None


def _start(op: dis.Instruction) -> tuple[Any, Any]:
    return (op.positions.lineno, op.positions.col_offset) if op.positions else (None, None)


@functools.lru_cache(maxsize=4096)
def facts_of(function: types.CodeType) -> CodeFacts:
    """The names that a function's bytecode uses and changes."""
    facts = CodeFacts(set(), set(), set(), set(), set(), set(), set())
    for code in nested_code(function):
        facts.names.update(code.co_names, (c for c in code.co_consts[1:] if isinstance(c, str)))
        ops = _instructions(code)
        loads = [(_start(op), name) for op in ops if (name := _loaded_name(op))]
        for at, op in enumerate(ops):
            kind, name = op.opname, op.argval
            on_self = kind == "STORE_ATTR" and ops[at - 1].argval == "self"
            if kind in ("LOAD_GLOBAL", "LOAD_NAME"):
                facts.globals.add(name)
            elif kind == "IMPORT_NAME":
                facts.imports.add("." * ops[at - 2].argval + name)
            elif on_self:
                facts.rebound_on_self.update([] if code.co_name in _CONSTRUCTORS else [name])
            elif kind in ("STORE_GLOBAL", "STORE_ATTR") or (
                kind == "STORE_DEREF" and name in code.co_freevars
            ):
                facts.rebound.add(name)
            if (on_self or kind == "STORE_FAST") and (old := _loaded_name(ops[at - 1 - on_self])):
                facts.aliases.add((name, old))
            if kind in _ITEM_STORES or _loaded_name(op) in _MUTATING_METHODS:
                facts.mutated.update(name for start, name in loads if start == _start(op))
            elif _loaded_name(op) == "shuffle":
                facts.mutated.update(name for start, name in loads if start[0] == _start(op)[0])
    return facts


class _Bare(ast.NodeTransformer):
    """Drops docstrings and annotations."""

    def visit_Expr(self, node: ast.Expr) -> Any:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> Any:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        plain = node.value and ast.Assign([node.target], self.visit(node.value))
        return plain and ast.copy_location(plain, node)


def _text(node: Any) -> str:
    """Like `ast.dump`, without the empty fields, which differ between versions of Python."""
    if isinstance(node, ast.AST):
        fields = (f"{k}={_text(v)}" for k, v in ast.iter_fields(node) if v not in (None, []))
        return f"{type(node).__name__}({','.join(fields)})"
    return f"[{','.join(map(_text, node))}]" if isinstance(node, list) else repr(node)


def _outline(code: types.CodeType) -> tuple[Any, ...]:
    return code.co_firstlineno, code.co_name, code.co_names, code.co_varnames


class _Source(NamedTuple):
    functions: dict[tuple[int, str], list[ast.AST]]  # by first line and name
    outlines: set[tuple[Any, ...]]
    assignments: dict[tuple[str, str], list[ast.expr]]  # by class ("" for the module) and name


@functools.lru_cache(maxsize=64)
def _parse(text: str) -> _Source:
    source = _Source({}, set(), {})
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            source.outlines.update(map(_outline, nested_code(compile(tree, "", "exec"))))
    except (SyntaxError, ValueError):
        return source
    for node in ast.walk(_Bare().visit(tree)):
        if isinstance(node, ast.Lambda):
            source.functions.setdefault((node.lineno, "<lambda>"), []).append(node)
        elif isinstance(node, ast.FunctionDef):
            line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            source.functions[line, node.name] = [node]
        elif isinstance(node, ast.Module | ast.ClassDef):
            for statement in (one for one in node.body if isinstance(one, ast.Assign)):
                for target in (part for whole in statement.targets for part in ast.walk(whole)):
                    if isinstance(target, ast.Name):
                        key = getattr(node, "name", ""), target.id
                        source.assignments.setdefault(key, []).append(statement.value)
    return source


def _source(filename: str) -> _Source:
    linecache.checkcache(filename)
    return _parse("".join(linecache.getlines(filename)))


def _bytecode(code: types.CodeType) -> str:
    ops, words = _instructions(code), []
    for op in ops:
        value = op.argval
        if isinstance(value, types.CodeType):
            value = _bytecode(value)
        elif isinstance(value, frozenset):
            value = sorted(map(repr, value))
        elif op.opcode in dis.hasjrel:
            value = sum(other.offset < value for other in ops)
        words.append((op.opname, value))
    return repr(words)


def body_of(code: types.CodeType) -> str:
    """A function's syntax tree; or its bytecode, if its source is missing or was edited."""
    source = _source(code.co_filename)
    nodes = source.functions.get((code.co_firstlineno, code.co_name), [])
    return (
        _text(nodes) if len(nodes) == 1 and _outline(code) in source.outlines else _bytecode(code)
    )


def initializer(filename: str, class_name: str, name: str) -> str:
    """The expressions that a module, or a class in it, assigns to `name`. Empty with no source."""
    return _text(_source(filename).assignments.get((class_name, name), []))


def is_volatile(expression: str) -> bool:
    """Whether an `initializer` asks for the time, the process or the file's place."""
    words = "time|perf_counter|monotonic|now|strftime|getpid|getcwd|mkdtemp|uuid4"
    called = rf"func=(Name\(id=|Attribute\(value=[\w(=',)]*?,attr=)'({words})'"
    return "'__file__'" in expression or bool(re.search(called, expression))
