"""Compiles statements, and whole functions."""

import ast
import importlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from fastdqn.envs.compiled.compiler import liveness, memory, scalars
from fastdqn.envs.compiled.compiler.calls import CLOSURE, name_of, result_text
from fastdqn.envs.compiled.compiler.comprehensions import Comprehensions
from fastdqn.envs.compiled.compiler.emitter import NOT_ASSIGNED, Value, const, typed
from fastdqn.envs.compiled.compiler.expressions import OPERATORS
from fastdqn.envs.compiled.compiler.flow import (
    CATCHABLE,
    FIELD,
    KIND_SHIFT,
    PLACE_SHIFT,
    RESULT,
    STATUS,
    Path,
    Unreachable,
    still_open,
)
from fastdqn.envs.compiled.compiler.program import Function, Program
from fastdqn.envs.compiled.compiler.registry import Cell, Unsupported
from fastdqn.envs.compiled.compiler.types import BOOL, Type

MOST_TURNS = 2**26
"""Of one `while`. Machine code does not see Ctrl-C, so an endless loop must end by itself."""

_UNKNOWN = ast.parse("f'{0!r}'", mode="eval").body
"""A caught exception is only a `Text`, which can be shown."""


class _Loop(NamedTuple):
    breaks: list[Path]
    continues: list[Path]


class Frame(Comprehensions):
    """The compilation of one function. Has a method for each class of statement, by its name."""

    def __init__(self, program: Program, function: Function) -> None:
        super().__init__(program, function)
        self._loops: list[_Loop] = []
        self._returns: list[Path] = []
        self._caught: Any = None  # the status and the kinds that a bare `raise` raises again

    def run(self, body: Sequence[ast.stmt]) -> None:
        """Compile statements along the current path."""
        for node in body:
            self.function.line, self.node = node.lineno, node
            if not (compile_node := getattr(self, type(node).__name__, None)):
                raise Unsupported(f"`{ast.unparse(node).split()[0]}` cannot be compiled here")
            compile_node(node)

    def _branch(self, paths: list[Path], body: Sequence[ast.stmt], live: Any = None) -> list[Path]:
        return self.attempt(paths, lambda: self.run(body), live) if body else paths

    def _live_after(self, node: ast.stmt) -> Collection[str] | None:
        return self.source.liveness.after.get(node)

    def Pass(self, _node: ast.stmt) -> None:
        pass

    Global = Nonlocal = Pass

    def Expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def Return(self, node: ast.Return) -> None:
        value = self.evaluate(node.value) if node.value else const(None)
        self._returns.append(Path(self.block, {RESULT: value}))
        raise Unreachable

    def Assign(self, node: ast.Assign) -> None:
        unpacks = all(isinstance(one, ast.Tuple | ast.List) for one in node.targets)
        value = self.read_only(node.value) if unpacks else self.evaluate(node.value)
        if getattr(getattr(value.type, "cls", None), "runs_out", False) and not unpacks:
            if not self.source.in_library:
                raise Unsupported("an iterator cannot be kept for later; put it in list()")
        for target in node.targets:
            self.assign(target, value)

    def AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.Assign(ast.Assign([node.target], node.value))

    def AugAssign(self, node: ast.AugAssign) -> None:
        def updated(old: Value) -> Value:
            extends = (
                isinstance(node.op, ast.Add)
                and getattr(getattr(old.type, "cls", None), "models", None) is list
            )
            new = self.read_only(node.value) if extends else self.evaluate(node.value)
            return self.operate(OPERATORS[type(node.op)], old, new, in_place=True)

        if isinstance(target := node.target, ast.Name):
            return self.assign(target, updated(self.Name(target)))
        owner = self.evaluate(target.value)
        if isinstance(target, ast.Attribute):
            name = self.private(target.attr)
            self.set_attribute(owner, name, updated(self.attribute(owner, name)))
        else:
            index = self.evaluate(target.slice)
            new = updated(self.call_method(owner, "__getitem__", index))
            self.call_method(owner, "__setitem__", index, new)

    def Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                self.call_method(
                    self.evaluate(target.value), "__delitem__", self.evaluate(target.slice)
                )
            else:
                self.assign(target, NOT_ASSIGNED)

    def FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise Unsupported("a nested function cannot have a decorator; move it to the module")
        self.set_variable(node.name, self.Lambda(node))

    def _imported(self, name: str) -> Any:
        return scalars.folded(
            self, importlib.import_module, name, self.source.function.__globals__.get("__package__")
        )

    def Import(self, node: ast.Import) -> None:
        for one in node.names:
            module, top = self._imported(one.name), one.name.partition(".")[0]
            self.set_variable(
                one.asname or top, const(module if one.asname else self._imported(top))
            )

    def ImportFrom(self, node: ast.ImportFrom) -> None:
        module = const(self._imported("." * node.level + (node.module or "")))
        for one in node.names:
            self.set_variable(one.asname or one.name, self.attribute(module, one.name))

    def If(self, node: ast.If) -> None:
        yes, no = self.condition(node.test)
        paths = self._branch(yes, node.body) + self._branch(no, node.orelse)
        self.merge(paths, self._live_after(node))

    def Assert(self, node: ast.Assert) -> None:
        holds, fails = self.condition(node.test)
        shown = node.msg.value if isinstance(node.msg, ast.Constant) else ""
        self.attempt(fails, lambda: self.fail(AssertionError, str(shown)))
        self.merge(holds)

    def Raise(self, node: ast.Raise) -> None:
        if node.exc is None:
            self.propagate(*self._caught)
        made = node.exc if isinstance(node.exc, ast.Call) else ast.Call(node.exc, [], [])
        kind = self.evaluate(made.func).constant
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise Unsupported("only a new exception can be raised; write `raise Name(...)`")
        shown = made.args[0] if made.args else None
        self.fail(kind, str(shown.value) if isinstance(shown, ast.Constant) else "")

    def _handle(self, handlers: list[ast.ExceptHandler], kinds: Type, ended: list[Path]) -> None:
        status, outer = self.variables.pop(STATUS).register, self._caught
        self._caught = status, kinds
        for handler in handlers:
            named = self.evaluate(handler.type).constant if handler.type else BaseException
            bits = 0
            for kind in named if isinstance(named, tuple) else [named]:
                if kind not in CATCHABLE:
                    raise Unsupported(f"{name_of(kind)} cannot be caught when compiled; use if")
                bits |= 1 << CATCHABLE.index(kind)
            if any(int(one.value) & bits for one in kinds.members):  # type: ignore[attr-defined]
                own = self.emit(f"and i64 {status}, {bits << KIND_SHIFT}")
                caught, other = self.fork(Value(BOOL, (self.emit(f"icmp ne i64 {own}, 0"),)))
                error = [ast.Assign([ast.Name(handler.name)], _UNKNOWN, lineno=handler.lineno)]
                ended.extend(self._branch(caught, error * bool(handler.name) + handler.body))
                self.merge(other)
        self._caught = outer
        self.propagate(status, kinds)

    def Try(self, node: ast.Try) -> None:
        if node.finalbody:
            raise Unsupported("`finally` cannot be compiled; move its lines after the `try`")
        ended, raised, kinds = self.guarded(lambda: self.run(node.body))
        ended = self._branch(ended, node.orelse)
        self.attempt(raised, lambda: self._handle(node.handlers, kinds, ended))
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

    def _pattern(self, pattern: ast.pattern, subject: ast.expr) -> ast.expr:
        if isinstance(pattern, ast.MatchValue):
            return ast.Compare(subject, [ast.Eq()], [pattern.value])
        if isinstance(pattern, ast.MatchSingleton):
            return ast.Compare(subject, [ast.Is()], [ast.Constant(pattern.value)])
        if isinstance(pattern, ast.MatchOr):
            return ast.BoolOp(ast.Or(), [self._pattern(one, subject) for one in pattern.patterns])
        if isinstance(pattern, ast.MatchAs) and not pattern.pattern and not pattern.name:
            return ast.Constant(True)
        raise Unsupported("only values, | and _ are supported in a `case`; use if")

    def Match(self, node: ast.Match) -> None:
        subject = ast.Name(f"$subject{node.lineno}")
        self.variables[subject.id] = self.evaluate(node.subject)
        ended, left = list[Path](), [self.here()]
        for case in node.cases:
            tests = [self._pattern(case.pattern, subject), *([case.guard] if case.guard else [])]
            chosen, left = self._condition_on(left, ast.BoolOp(ast.And(), tests))
            ended += self._branch(chosen, case.body)
        self.merge(ended + left)
        self.variables.pop(subject.id)

    def Break(self, _node: ast.Break) -> None:
        self._loops[-1].breaks.append(self.here())
        raise Unreachable

    def Continue(self, _node: ast.Continue) -> None:
        self._loops[-1].continues.append(self.here())
        raise Unreachable

    def _loop(self, node: ast.For | ast.While) -> None:
        live, breaks = self.source.liveness.at_head.get(node), list[Path]()
        assigned = dict(liveness.assignments(node))
        changing = [name for name in assigned if live is None or name in live]

        def body(item: Value) -> list[Path]:
            if isinstance(node, ast.For):
                self.assign(node.target, item)
            elif not self.source.in_library:
                going = self.operate("lt", item, const(MOST_TURNS)).register
                self.check(going, None, f"this loop has not ended after {MOST_TURNS:,} turns")
            self._loops.append(own := _Loop(breaks, []))
            try:
                return self._branch([self.here()], node.body) + own.continues
            finally:
                self._loops.pop()
                self.function.line = node.lineno

        if isinstance(node, ast.For):
            ended = self.for_each(self.looped_over(node.iter), changing, live, body)
        else:
            ended = self.counted(changing, live, lambda _: self.condition(node.test), body)
        self.merge(self._branch(ended, node.orelse) + breaks, self._live_after(node))

    For = While = _loop

    def _begin(self) -> None:
        source = self.source
        if source.is_generator:
            raise Unsupported(f"{source.name} has `yield`; have it return a list")
        if closure := self.variables.pop(CLOSURE, None):
            captured = dict(zip(source.free, closure.items[1].items, strict=True))
            self.variables = {source.name: closure} | captured | self.variables
        for name in source.cells:
            first = {"value": self.variables[name]} if name in self.variables else {}
            self.variables[name] = memory.new_object(self, Cell, first, name)
        self.run([*source.body, ast.Return(None, lineno=source.node.lineno)])

    def _finish(self) -> None:
        function = self.function
        for path in (returns := still_open(self._returns)):
            function.result.widen(path.variables[RESULT].type)
        kind, text = function.result.type, result_text(function)
        for path in returns:
            self.block, both = path.block, "zeroinitializer"
            operands = typed(kind.slots, self.convert(path.variables[RESULT], kind).registers)
            for number, operand in enumerate(operands, 1):
                both = self.emit(f"insertvalue {text} {both}, {operand}, {number}")
            self.do(f"ret {text} {both}")
        if not (failures := [one for one in self.failures if not one[0].discarded]):
            return
        self.block = self.new_block()
        self.block.label = "failed"
        status = self.emit("phi i64 " + ", ".join(f"[{s}, %{b.label}]" for b, s, _ in failures))
        if not self.source.in_library:  # the innermost of the user's lines counts
            here = self.emit("phi i64 " + ", ".join(f"[{p}, %{b.label}]" for b, _, p in failures))
            place = self.emit(f"and i64 {status}, {FIELD << PLACE_SHIFT}")
            here = self.select(self.emit(f"icmp eq i64 {place}, 0"), "i64", here, "0")
            status = self.emit(f"or i64 {status}, {here}")
        self.do(f"ret {text} {self.emit(f'insertvalue {text} poison, i64 {status}, 0')}")

    def translate(self) -> None:
        """Fill in the function."""
        function, parameters = self.function, ["ptr %context"]
        function.line = self.source.node.lineno
        for name, kind in function.parameters.items():
            self.variables[name] = self._placeholder(kind)
            parameters += typed(kind.slots, self.variables[name].registers)
        self.attempt([self.here()], self._begin)
        self._finish()
        function.calls = [call for block in self.blocks for call in block.calls]
        function.problems = [problem for block in self.blocks for problem in block.problems]
        body = "\n".join(f"{block.label}:\n" + "\n".join(block.lines) for block in self.blocks)
        head = f"{result_text(function)} {function.name}({', '.join(parameters)})"
        function.text = f"define internal {head} nounwind {{\n{body}\n}}"


def translate(program: Program, function: Function) -> None:
    """Compile one function."""
    Frame(program, function).translate()
