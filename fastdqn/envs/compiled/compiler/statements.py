"""Compiles statements, and whole functions."""

import ast
import importlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from fastdqn.envs.compiled.compiler import liveness, scalars
from fastdqn.envs.compiled.compiler.calls import result_text
from fastdqn.envs.compiled.compiler.emitter import NOT_ASSIGNED, Value, const, typed
from fastdqn.envs.compiled.compiler.exceptions import Exceptions
from fastdqn.envs.compiled.compiler.expressions import OPERATORS
from fastdqn.envs.compiled.compiler.flow import (
    FIELD,
    PLACE_SHIFT,
    RESULT,
    Path,
    Unreachable,
    still_open,
)
from fastdqn.envs.compiled.compiler.program import Function, Program
from fastdqn.envs.compiled.compiler.registry import Unsupported
from fastdqn.envs.compiled.compiler.rewriting import pattern_test
from fastdqn.envs.compiled.compiler.types import KEPT_ITERATOR, runs_out

MOST_TURNS = 2**26
"""Of one `while`. Machine code does not see Ctrl-C, so an endless loop must end by itself."""

DEEPEST_RECURSION = 10_000


class _Loop(NamedTuple):
    breaks: list[Path]
    continues: list[Path]


class Frame(Exceptions):
    """The compilation of one function. Has a method for each class of statement, by its name."""

    def __init__(self, program: Program, function: Function) -> None:
        super().__init__(program, function)
        self._loops: list[_Loop] = []
        self._returns: list[Path] = []

    def run(self, body: Sequence[ast.stmt]) -> None:
        for node in body:
            self._at_line(node)
            self.node = node
            if not (compile_node := getattr(self, type(node).__name__, None)):
                raise Unsupported(f"`{ast.unparse(node).split()[0]}` cannot be compiled here")
            compile_node(node)

    def _at_line(self, node: ast.stmt) -> None:
        if self.source.file == self.function.source.file:  # a generator may be from another
            self.function.line = node.lineno

    def _live_after(self, node: ast.stmt) -> Collection[str] | None:
        return None if self.consumer else self.source.liveness.after.get(node)

    def Pass(self, _node: ast.stmt) -> None:
        pass

    Global = Nonlocal = Pass

    def Expr(self, node: ast.Expr) -> None:
        if isinstance(node.value, ast.Yield | ast.YieldFrom):
            self.give(node.value)
        else:
            self.evaluate(node.value)

    def Return(self, node: ast.Return) -> None:
        value = self.evaluate(node.value) if node.value else const(None)
        if self.consumer:
            self.consumer.ends.append(self.here())
        else:
            self._returns.append(Path(self.block, {RESULT: value}))
        raise Unreachable

    def Assign(self, node: ast.Assign) -> None:
        unpacks = all(isinstance(one, ast.Tuple | ast.List) for one in node.targets)
        value = self.read_only(node.value) if unpacks else self.evaluate(node.value)
        if node.targets[1:] and runs_out(value.type):
            raise Unsupported(KEPT_ITERATOR)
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
            elif isinstance(target, ast.Name | ast.Attribute):
                self.evaluate(target)  # which raises if there is none
                self.assign(target, NOT_ASSIGNED)
            else:
                raise Unsupported("`del` takes no brackets here; write `del a, b`")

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

    def Match(self, node: ast.Match) -> None:
        subject = ast.Name(f"$subject{node.lineno}")
        self.variables[subject.id] = self.evaluate(node.subject)
        ended, left = list[Path](), [self.here()]
        for case in node.cases:
            tests = [pattern_test(case.pattern, subject), *([case.guard] if case.guard else [])]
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
        assigned = liveness.assigned(node)
        changing = [name for name in assigned if live is None or name in live]
        if self.consumer:
            changing, live = [*changing, *self.consumer.changing], None

        def body(item: Value) -> list[Path]:
            if isinstance(node, ast.For):
                self.assign(node.target, item)
            elif self.source.is_generator or not self.source.in_library:
                going = self.operate("lt", item, const(MOST_TURNS)).register
                self.check(going, None, f"this loop has not ended after {MOST_TURNS:,} turns")
            self._loops.append(own := _Loop(breaks, []))
            try:
                return self._branch([self.here()], node.body) + own.continues
            finally:
                self._loops.pop()
                self._at_line(node)

        if isinstance(node, ast.For):
            ended = self.for_each(self.looped_over(node.iter), changing, live, body)
        else:
            ended = self.counted(changing, live, lambda _: self.condition(node.test), body)
        self.merge(self._branch(ended, node.orelse) + breaks, self._live_after(node))

    For = While = _loop

    def _begin(self) -> None:
        self.do("%deeper = add i64 %depth, 1")
        if self.function.recursive:
            within = self.emit(f"icmp ult i64 %depth, {DEEPEST_RECURSION}")
            self.check(within, None, f"calls are nested over {DEEPEST_RECURSION:,} deep")
        given, self.variables = self.variables, {}
        self.start(given)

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
        function, parameters = self.function, ["ptr %context", "i64 %depth"]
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
