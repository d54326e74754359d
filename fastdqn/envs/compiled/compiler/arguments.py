"""Compiles the arguments of calls."""

import ast
import collections
import inspect
import types
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler import memory
from fastdqn.envs.compiled.compiler.comprehensions import Comprehensions
from fastdqn.envs.compiled.compiler.emitter import Value, const, is_tuple, packed
from fastdqn.envs.compiled.compiler.registry import (
    MODELS,
    Immutable,
    Method,
    Super,
    Unsupported,
    field_names,
)
from fastdqn.envs.compiled.compiler.types import NEVER, UNBOUND, Const, Ref, Struct, class_of
from fastdqn.envs.compiled.compiler.world import is_compilable

_ONLY_READ = (min, max, sum, any, all, len, sorted, enumerate, zip, tuple)
_USING_UP = (list, tuple, sorted, set, frozenset, dict, collections.deque, collections.Counter)
"""They take all the items of a generator before they do anything that it could notice."""


def _among(function: Any, functions: tuple[Any, ...]) -> bool:
    return any(function is one for one in functions)


def _in_numpy(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    return module.startswith("numpy") or isinstance(function, np.ufunc)


def _function_of(callee: Value) -> tuple[Any, Value | None]:
    """The function, if it is known, and the object of a method."""
    is_method = isinstance(callee.type, Struct) and callee.type.cls is Method
    function, owner = callee.items if is_method else (callee, None)
    return function.constant if isinstance(function.type, Const) else None, owner


def _arity(callee: Value) -> int | None:
    """How many arguments it takes, if that is fixed."""
    function, owner = _function_of(callee)
    if isinstance(function, type) and issubclass(function, tuple):
        return None if getattr(function, "_field_defaults", True) else len(field_names(function))
    is_class = isinstance(function, type)
    function = function.__init__ if is_class else function
    if not (isinstance(function, types.FunctionType) and is_compilable(function)):
        return None
    code = function.__code__
    if function.__defaults__ or code.co_flags & inspect.CO_VARARGS:
        return None
    return code.co_argcount - bool(is_class or owner)


class Arguments(Comprehensions):
    """A list that a function only reads is passed as a cheaper tuple."""

    def keywords_in(self, given: Value) -> dict[str, Value]:
        """What `**given` passes."""
        if getattr(given.type, "cls", None) is MODELS["keywords"]:
            return dict(zip(given.items[0].constant, given.items[1].items, strict=True))
        if isinstance(given.type, Ref) and issubclass(class_of(given.type), dict):
            site = given.type.site.root
            keys = [key for one in site.objects[:1] for key in one]
            keys += [name[1:] for name in site.names(self.function) if name.startswith("[")]
            fields = {key: memory.load_field(self, given, f"[{key}") for key in keys}
            fields = {key: one for key, one in fields.items() if one.type is not UNBOUND}
            is_fixed = not any(UNBOUND in one.type.members for one in fields.values())
            is_fixed &= memory.load_field(self, given, "size").type is Const.of(len(fields))
            if is_fixed and site.flag("table").read(self.function) is NEVER:
                return fields
        raise Unsupported("** needs a dict that always has the same keys; name each argument")

    def _starred(self, node: ast.Call, star: ast.Starred, callee: Value) -> list[Value]:
        given, count = self.evaluate(star.value), _arity(callee)
        if _function_of(callee)[0] is print:
            return [self.library(list, given)]
        stars = sum(isinstance(one, ast.Starred) for one in node.args)
        if count is None or stars > 1 or node.keywords or is_tuple(given):
            return self.unpacked(given)
        return self.unpacked(given, count - len(node.args) + 1)

    def _zip_of_rows(self, star: ast.Starred) -> Value:
        def once(rows: Value) -> Value:
            if is_tuple(rows):
                return self._used_once(self.call(const(zip), rows.items))
            return self.library("transposed", rows)

        return self.cases(self.evaluate(star.value), once)

    def _used_once(self, iterator: Value) -> Value:
        """The library gives a tuple for an iterator over tuples, which its own loops unroll."""
        wraps = is_tuple(iterator) and not self.source.in_library
        return packed([iterator], MODELS["iterator"]) if wraps else iterator

    def Call(self, node: ast.Call) -> Value:
        callee, args = self.evaluate(node.func), list[Value]()
        function, owner = _function_of(callee)
        if function is super:
            own = [ast.Name("__class__"), ast.Name(self.source.positional[0])]
            return packed(map(self.evaluate, node.args or own), Super)
        first, *rest = node.args or [node]
        if (
            isinstance(first, ast.GeneratorExp)
            and not node.keywords
            and (result := self._on_generator(function, first, rest))
        ):
            return result
        if function is zip and isinstance(first, ast.Starred) and not (rest or node.keywords):
            return self._zip_of_rows(first)
        in_numpy = _in_numpy(function)
        of_immutable = bool(owner) and issubclass(getattr(owner.type, "cls", object), Immutable)  # type: ignore[union-attr]
        of_immutable = of_immutable and class_of(owner.type) is not dict  # type: ignore[union-attr]
        only_reads = _among(function, _ONLY_READ) and (not rest or function is zip)
        uses_up = in_numpy or _among(function, _USING_UP)
        uses_up |= _among(function, (min, max)) and "key" not in (k.arg for k in node.keywords)
        uses_up |= getattr(function, "__name__", "") == "join" and not hasattr(function, "__code__")

        def argument(one: ast.expr) -> Value:
            if isinstance(one, ast.JoinedStr) and _among(function, (print, MODELS["nothing"])):
                return self.JoinedStr(one, only_shown=True)
            if isinstance(one, ast.GeneratorExp) and uses_up:
                return self.ListComp(one)
            if in_numpy or of_immutable or only_reads:
                return self.read_only(one, in_numpy)
            return self.evaluate(one)

        for one in node.args:
            args += (
                self._starred(node, one, callee)
                if isinstance(one, ast.Starred)
                else [argument(one)]
            )
        keywords: dict[str, Value] = {}
        for keyword in node.keywords:
            value = (
                self.evaluate(keyword.value)
                if keyword.arg == "default"
                else argument(keyword.value)
            )
            keywords |= {keyword.arg: value} if keyword.arg else self.keywords_in(value)
        result = self.call(callee, args, keywords)
        return self._used_once(result) if _among(function, (zip, enumerate, reversed)) else result
