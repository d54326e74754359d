"""Compiles expressions, and assignments to their targets."""

import ast
import builtins
import functools
import math
import numbers
from typing import Any

from fastdqn.envs.compiled.compiler import memory, scalars
from fastdqn.envs.compiled.compiler.emitter import NOT_ASSIGNED, Value, const, is_tuple, packed
from fastdqn.envs.compiled.compiler.iteration import Iteration
from fastdqn.envs.compiled.compiler.registry import MODELS, Cell, Closure, Text, Unsupported
from fastdqn.envs.compiled.compiler.rewriting import plain_name
from fastdqn.envs.compiled.compiler.types import (
    KEPT_ITERATOR,
    UNBOUND,
    Const,
    Ref,
    class_of,
    runs_out,
)
from fastdqn.envs.compiled.compiler.world import LONGEST_TUPLE

OPERATORS: dict[Any, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Mod: "mod"},
    **{ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and_"},
    **{ast.BitOr: "or_", ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
}
MOST_TEXTS = 64
"""An f-string that could have more values than this is a `Text`."""


def _is_cell(value: Value) -> bool:
    return isinstance(value.type, Ref) and value.type.cls is Cell


def _can_be_spelled(value: Value) -> bool:
    return all(issubclass(class_of(one), str | numbers.Integral) for one in value.type.members)


@functools.lru_cache(maxsize=4096)
def _folded_set(node: ast.Set) -> frozenset[Any] | None:
    """The constant that Python makes of a display, which decides its order."""
    if any(isinstance(one, ast.Name) for one in ast.walk(node)):
        return None
    constants = compile(ast.Expression(node), "", "eval").co_consts
    return constants[0] if len(constants) == 1 and type(constants[0]) is frozenset else None


class Expressions(Iteration):
    """Has a method for each class of node, by its name."""

    def evaluate(self, node: ast.expr) -> Value:
        """The value of an expression."""
        if not (compile_node := getattr(self, type(node).__name__, None)):
            raise Unsupported(f"`{ast.unparse(node)}` cannot be compiled")
        outer, self.node = self.node, node
        try:
            return compile_node(node)
        finally:
            self.node = outer

    def read_only(self, node: ast.expr, nested: bool = False) -> Value:
        """The value of an expression that is used up at once, so a list can be a cheaper tuple."""
        if not isinstance(node, ast.List | ast.Tuple) or len(node.elts) > LONGEST_TUPLE:
            return self.evaluate(node)
        if any(isinstance(one, ast.Starred) for one in node.elts):
            return self.evaluate(node)
        return packed(self.read_only(n, True) if nested else self.evaluate(n) for n in node.elts)

    def looped_over(self, node: ast.expr) -> Value:
        """The value after the `in` of a `for`."""
        folded = _folded_set(node) if isinstance(node, ast.Set) else None
        return self.read_only(node) if folded is None else memory.shared_value(self, folded)

    def assign(self, target: ast.expr, value: Value) -> None:
        """`target = value`."""
        if isinstance(target, ast.Name):
            self.set_variable(target.id, value)
        elif isinstance(target, ast.Attribute):
            self.set_attribute(self.evaluate(target.value), self.private(target.attr), value)
        elif isinstance(target, ast.Subscript):
            owner = self.evaluate(target.value)
            self.call_method(owner, "__setitem__", self.evaluate(target.slice), value)
        elif isinstance(target, ast.Tuple | ast.List):
            for before, one in enumerate(target.elts):
                if isinstance(one, ast.Starred):
                    after = len(target.elts) - before - 1
                    value = self.library("starred target", value, const(before), const(after))
            for one, item in zip(target.elts, self.unpacked(value, len(target.elts)), strict=True):
                self.assign(one.value if isinstance(one, ast.Starred) else one, item)

    def check_kept(self, name: str, value: Value) -> None:
        """Refuse an iterator in a variable that may be read twice."""
        if not self.source.in_library and runs_out(value.type) and not self.source.reads_once(name):
            raise Unsupported(KEPT_ITERATOR)

    def set_variable(self, name: str, value: Value) -> None:
        """Bind a local variable."""
        if name in self.source.globals or (
            name in self.source.nonlocals and name not in self.variables
        ):
            name = plain_name(name)
            raise Unsupported(f"{name} is state outside the environment; keep it on self")
        self.check_kept(name, value)
        if _is_cell(cell := self.variables.get(name, NOT_ASSIGNED)):
            memory.store_field(self, cell, "value", value)
        else:
            self.variables[name] = value

    def private(self, name: str) -> str:
        """An attribute's real name: in a class, `__x` means `_Class__x`."""
        owners = self.source.function.__qualname__.split(".")[:-1]
        if name.startswith("__") and not name.endswith("__") and owners:
            return f"_{owners[-1].lstrip('_')}{name}"
        return name

    def Constant(self, node: ast.Constant) -> Value:
        if isinstance(node.value, complex):
            raise Unsupported("complex numbers are not supported; use a pair of floats")
        return const(node.value)

    def Name(self, node: ast.Name) -> Value:
        name, function = node.id, self.source.function
        if name in self.variables or name in self.source.locals:
            value = self.variables.get(name, NOT_ASSIGNED)
            value = memory.load_field(self, value, "value") if _is_cell(value) else value
            return self.unless(value, UNBOUND, lambda: self.fail(NameError, f"{name} has no value"))
        name = plain_name(name)
        if name in (free := function.__code__.co_freevars):
            holder: Any = (function.__closure__ or ())[free.index(name)]
            name, found = "cell_contents", scalars.folded(self, getattr, holder, "cell_contents")
        elif name in (holder := function.__globals__) or name in (holder := vars(builtins)):
            found = holder[name]
        else:
            assert not self.source.in_library, name
            self.fail(NameError, f"{name} is not defined")
        if not self.source.in_library:
            self.program.world.note(holder, name, found)
        return memory.shared_value(self, found)

    def NamedExpr(self, node: ast.NamedExpr) -> Value:
        self.assign(node.target, value := self.evaluate(node.value))
        return value

    def Attribute(self, node: ast.Attribute) -> Value:
        return self.attribute(self.evaluate(node.value), self.private(node.attr))

    def Subscript(self, node: ast.Subscript) -> Value:
        whole = self.evaluate if isinstance(node.slice, ast.Slice) else self.read_only
        owner, index = whole(node.value), self.evaluate(node.slice)
        if (
            getattr(owner.type, "cls", None) is tuple
            and index.type.key is int
            and index.is_constant
        ):
            return scalars.folded(self, list.__getitem__, owner.items, index.constant)
        return self.call_method(owner, "__getitem__", index)

    def Slice(self, node: ast.Slice) -> Value:
        parts = (
            self.evaluate(n) if n else const(None) for n in (node.lower, node.upper, node.step)
        )
        return packed(parts, MODELS[slice])

    def Tuple(self, node: ast.Tuple) -> Value:
        if not any(isinstance(one, ast.Starred) for one in node.elts):
            return packed(map(self.evaluate, node.elts))
        whole = const(())
        for one in node.elts:
            if isinstance(one, ast.Starred):
                more = self.evaluate(one.value)
                more = more if is_tuple(more) else self.library(tuple, more)
            else:
                more = packed([self.evaluate(one)])
            fixed = is_tuple(whole) and is_tuple(more)
            whole = packed(whole.items + more.items) if fixed else self.operate("add", whole, more)
        return whole

    def List(self, node: ast.List) -> Value:
        if not any(isinstance(one, ast.Starred) for one in node.elts):
            return self.library("list display", *map(self.evaluate, node.elts))
        return self._collected(self.library("list display"), node.elts, "append", "extend")

    def Set(self, node: ast.Set) -> Value:
        if (folded := _folded_set(node)) is not None:
            return self.library(set, memory.shared_value(self, folded))
        return self._collected(self.library(set), node.elts, "add", "update")

    def _collected(self, made: Value, nodes: list[ast.expr], add: str, add_all: str) -> Value:
        for node in nodes:
            if isinstance(node, ast.Starred):
                self.call_method(made, add_all, self.evaluate(node.value))
            else:
                self.call_method(made, add, self.evaluate(node))
        return made

    def Dict(self, node: ast.Dict) -> Value:
        pairs = [
            (key and self.evaluate(key), self.evaluate(value))
            for key, value in zip(node.keys, node.values, strict=True)
        ]
        if all(key for key, _ in pairs):
            return self.library("dict display", *(packed(pair) for pair in pairs))  # type: ignore[arg-type]
        made = self.library("dict display") if pairs[0][0] else self.library(dict, pairs.pop(0)[1])
        for key, value in pairs:
            self.call_method(made, *(("__setitem__", key) if key else ("update",)), value)
        return made

    def JoinedStr(self, node: ast.JoinedStr, only_shown: bool = False) -> Value:
        fields = [one for one in node.values if isinstance(one, ast.FormattedValue)]
        values = [self.evaluate(one.value) for one in fields]
        known = all(isinstance(member, Const) for one in values for member in one.type.members)
        plain = all(one.conversion < 0 and not one.format_spec for one in fields)
        plain &= not only_shown
        if known and plain and math.prod(len(v.type.members) for v in values) <= MOST_TEXTS:
            pieces = (getattr(one, "value", None) for one in node.values)
            pattern = "".join(
                p.replace("{", "{{").replace("}", "}}") if type(p) is str else "{}" for p in pieces
            )
            return self.all_cases(values, lambda *each: self.call(const(pattern.format), each))
        if not plain or not all(map(_can_be_spelled, values)):
            return packed((), Text)
        whole, rest = const(""), iter(values)
        for one in node.values:
            whole = self.library(
                "concatenated", whole, next(rest) if one in fields else self.evaluate(one)
            )
        return whole

    def Lambda(self, node: ast.Lambda | ast.FunctionDef) -> Value:
        source = self.source.nested(node, self.variables)
        outer = (
            name for name in source.free if name not in self.variables and name in self.source.free
        )
        found = {name: self.Name(ast.Name(name)) for name in outer} | self.variables
        captured = packed(found.get(name, NOT_ASSIGNED) for name in source.free)
        defaults = packed(map(self.evaluate, source.defaults.values()))
        return packed([const(source), captured, defaults], Closure)

    def BinOp(self, node: ast.BinOp) -> Value:
        left = self.evaluate(node.left)
        return self.operate(OPERATORS[type(node.op)], left, self.evaluate(node.right))

    def UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return scalars.negated(self, self.truth(self.evaluate(node.operand)))
        return self.unary(OPERATORS[type(node.op)], self.evaluate(node.operand))
