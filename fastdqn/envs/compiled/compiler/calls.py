"""Calls: of Python functions, of the library's stand-ins, and of classes."""

import dataclasses
import enum
import functools
import inspect
import math
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler import memory, scalars
from fastdqn.envs.compiled.compiler.emitter import Unsplit, Value, const, packed, typed
from fastdqn.envs.compiled.compiler.flow import Flow
from fastdqn.envs.compiled.compiler.program import Call, Function
from fastdqn.envs.compiled.compiler.registry import (
    MODELS,
    OVERLOADS,
    PURE,
    Closure,
    Immutable,
    Method,
    Staged,
    Unsupported,
    field_names,
)
from fastdqn.envs.compiled.compiler.source import Source, source_of
from fastdqn.envs.compiled.compiler.types import NEVER, Const, Union, class_of
from fastdqn.envs.compiled.compiler.world import (
    FIXED,
    Opaque,
    defaults_of,
    is_compilable,
    is_plain_class,
)

CLOSURE = "$closure"
MOST_FOLDED = 256
Keywords = Mapping[str, Value]
_NONE: Keywords = {}

_ADVICE = {
    **dict.fromkeys(("time", "datetime"), "count steps, not seconds"),
    **dict.fromkeys(("pygame", "cv2", "PIL", "matplotlib"), "draw only in render(), or with numpy"),
    **dict.fromkeys(
        ("open", "pandas", "json", "os"), "read data in __init__, into arrays or lists"
    ),
    "id": "compare objects with `is`",
}


def result_text(function: Function) -> str:
    """The LLVM type of the status and the result."""
    return "{" + ", ".join(("i64", *function.result.type.slots)) + "}"


def name_of(thing: Any) -> str:
    """As a message gives a function or a class."""
    module = (getattr(thing, "__module__", None) or "builtins").partition(".")[0].lstrip("_")
    name = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", type(thing).__name__)
    return name if module == "builtins" or module.startswith("fastdqn") else f"{module}.{name}"


def described(value: Value) -> str:
    """The class of a value, for a message."""
    found = value.type.value if isinstance(value.type, Const) else None
    return name_of(found.cls if isinstance(found, Opaque) else class_of(value.type))


def is_data(value: Any) -> bool:
    """Whether Python can be asked now what an operation on this constant gives."""
    if type(value) is tuple:
        return all(map(is_data, value))
    return isinstance(value, (*FIXED, int, float, np.generic))


def _can_be_folded(args: Sequence[Value], keywords: Keywords) -> bool:
    """Whether each argument is a constant, or one of a few constant strings."""
    texts = [one for one in args if isinstance(one.type, Union)]
    if math.prod(len(one.type.members) for one in texts) > MOST_FOLDED:
        return False
    members = (member for one in texts for member in one.type.members)
    others = (one for one in (*args, *keywords.values()) if one not in texts)
    return all(isinstance(getattr(one, "value", None), str) for one in members) and all(
        one.is_constant and is_data(one.constant) for one in others
    )


def is_generated(function: Any) -> bool:
    """Whether `dataclasses` wrote it."""
    return isinstance(function, types.FunctionType) and function.__code__.co_filename == "<string>"


@functools.cache
def _staged_parameters(function: Callable[..., Any]) -> tuple[inspect.Signature, list[str]]:
    """Its signature without the frame, and the parameters that take one type at a time."""
    own = list(inspect.signature(function).parameters.values())[1:]
    return inspect.Signature(own), [one.name for one in own if one.annotation is not Unsplit]


class Calls(Flow):
    """`context` is the register with the address of the collector's and the generator's state."""

    context = "%context"

    def method(self, owner: Value, name: str) -> Value | None:
        """A bound method of the value's class, if it has one."""
        raise NotImplementedError

    def call(self, callee: Value, args: Sequence[Value], keywords: Keywords = _NONE) -> Value:
        """`callee(*args, **keywords)`."""
        if isinstance(callee.type, Union):
            return self.cases(callee, lambda one: self.call(one, args, keywords))
        if isinstance(callee.type, Const):
            return self._call_constant(callee.constant, args, keywords)
        if callee.type.cls is Method:
            function, owner = callee.items
            return self.call(function, [owner, *args], keywords)
        if callee.type.cls is Closure:
            source, _, defaults = callee.items
            given = self._bind(source.constant, args, keywords, lambda n: defaults.items[n])
            return self._call_source(source.constant, given | {CLOSURE: callee})
        if found := self.method(callee, "__call__"):
            return self.call(found, args, keywords)
        raise Unsupported(f"a {described(callee)} cannot be called")

    def library(self, original: Any, *args: Value) -> Value:
        """Call a function, or the library function that has this name in `OVERLOADS`."""
        return self.call(const(OVERLOADS[original] if type(original) is str else original), args)

    def _call_constant(self, function: Any, args: Sequence[Value], keywords: Keywords) -> Value:
        if isinstance(function, Staged):
            return self._call_staged(function.function, args, keywords)
        hashable = type(function).__hash__ is not None
        of_text = isinstance(getattr(function, "__self__", None), str | bytes)
        if of_text or isinstance(function, np.ufunc) or (hashable and function in PURE):
            is_own = getattr(function, "constant", False)
            if is_own or _can_be_folded(args, keywords):
                return self._fold(function, args, keywords)
            if of_text:
                return self.call(
                    const(OVERLOADS["text method"]), [const(function), *args], keywords
                )
        stand_in = OVERLOADS.get(function) if hashable else None
        if stand_in:
            return self._call_constant(stand_in, args, keywords)
        if by_class := OVERLOADS.get(("call", type(function))):
            return self._call_constant(by_class, [const(function), *args], keywords)
        if isinstance(function, type):
            return self._construct(function, args, keywords)
        if isinstance(function, functools._lru_cache_wrapper):
            raise Unsupported(f"{name_of(function)} keeps a cache; remove its decorator")
        if function is None:
            self.fail(TypeError, "None cannot be called")
        if not (isinstance(function, types.FunctionType) and is_compilable(function)):
            advice = _ADVICE.get(
                name_of(function).partition(".")[0], "use numbers, lists and numpy"
            )
            advice = "remove its decorator" if hasattr(function, "py_func") else advice
            raise Unsupported(f"{name_of(function)} cannot be compiled; {advice}")
        source = source_of(function)
        parameters = self._bind(
            source, args, keywords, lambda n: memory.shared_value(self, defaults_of(function)[n])
        )
        caller = (self.function, self.node) if vars(function).get("fresh") else None
        return self._call_source(source, parameters, caller)

    def _fold(self, function: Any, args: Sequence[Value], keywords: Keywords) -> Value:
        def once(*given: Value) -> Value:
            named = {name: one.constant for name, one in keywords.items()}
            run = function
            if getattr(function, "constant", False):  # it raises for what it does not support
                return memory.shared_value(self, run(*(one.constant for one in given), **named))
            found = scalars.folded(self, run, *(one.constant for one in given), **named)
            shared = memory.shared_value(self, found)
            return self.library(np.copy, shared) if isinstance(found, np.ndarray) else shared

        return self.all_cases(args, once)

    def _call_staged(self, function: Any, args: Sequence[Value], keywords: Keywords) -> Value:
        signature, split = _staged_parameters(function)
        if not keywords and not any(isinstance(one.type, Union) for one in args):
            return function(self, *args) or const(None)
        try:
            bound = signature.bind(*args, **keywords)
        except TypeError as error:
            raise Unsupported(f"these arguments are not supported: {error}") from None
        given = bound.arguments
        names = [n for n in split if isinstance(getattr(given.get(n), "type", None), Union)]

        def once(*values: Value) -> Value:
            given.update(zip(names, values, strict=True))
            return function(self, *bound.args, **bound.kwargs) or const(None)

        return self.all_cases([given[name] for name in names], once)

    def _bind(
        self,
        source: Source,
        args: Sequence[Value],
        keywords: Keywords,
        default: Callable[[int], Value],
    ) -> dict[str, Value]:
        """A value for each parameter, in order."""
        named = [*source.positional, *source.keyword_only]
        given = dict(zip(source.positional, args, strict=False))
        own = {k: v for k, v in keywords.items() if k in named[source.positional_only :]}
        more, others = args[len(given) :], {k: v for k, v in keywords.items() if k not in own}
        wrong = [name for name in own if name in given] + [*(() if source.double_star else others)]
        given |= own
        for number, name in enumerate(source.defaults):
            if name not in given:
                given[name] = default(number)
        if wrong or (more and not source.star) or not given.keys() >= {*named}:
            what = f"the argument {wrong[0]}" if wrong else f"{len(args)} arguments"
            if source.in_library:
                stood_for = (key for key, one in OVERLOADS.items() if one is source.function)
                shown = next((name_of(key) for key in stood_for if callable(key)), source.name)
                raise Unsupported(f"{shown.strip('_')} is not supported with {what}")
            self.fail(TypeError, f"{source.name}() does not take {what}")
        parameters = {name: given[name] for name in named}
        if source.star:
            parameters[source.star] = packed(more)
        if source.double_star:
            both = const(tuple(others)), packed(others.values())
            parameters[source.double_star] = packed(both, MODELS["keywords"])
        return parameters

    def _call_source(self, source: Source, given: dict[str, Value], caller: Any = None) -> Value:
        for name in source.split:
            if isinstance(given[name].type, Union):
                return self.cases(
                    given[name],
                    lambda one, name=name: self._call_source(source, given | {name: one}, caller),  # type: ignore[misc]
                )
        if source.is_generator:
            parts = const(source), const(tuple(given)), packed(given.values())
            return packed(parts, MODELS["generator"])
        callee = self.program.function(source, {n: one.type for n, one in given.items()}, caller)
        self.block.calls.append(Call(callee, self.function.line, self.excused))
        operands = [f"ptr {self.context}", "i64 %deeper"]
        for name, kind in callee.parameters.items():
            operands += typed(kind.slots, self.convert(given[name], kind).registers)
        kind, text = callee.result.read(self.function), result_text(callee)
        both = self.emit(f"call {text} {callee.name}({', '.join(operands)})")
        status, *result = (
            self.emit(f"extractvalue {text} {both}, {n}") for n in range(1 + len(kind.slots))
        )
        kinds = callee.raises.read(self.function)
        if kind is NEVER:
            self.propagate(status, kinds)
        if kinds is not NEVER:
            self.check_status(self.emit(f"icmp eq i64 {status}, 0"), status, kinds)
        return Value(kind, tuple(result))

    def _by_signature(self, cls: Any, args: Sequence[Value], keywords: Keywords) -> dict[str, Any]:
        """The fields that a call of a named tuple or a dataclass gives."""
        return scalars.folded(self, inspect.signature(cls).bind, *args, **keywords).arguments

    def _construct(self, cls: Any, args: Sequence[Value], keywords: Keywords) -> Value:
        if issubclass(cls, Immutable):
            return packed(args, cls)
        if issubclass(cls, enum.Enum):
            return self.library("enum member", const(cls), *args)
        if issubclass(cls, tuple) and field_names(cls) and "_tuple_new" in cls.__new__.__globals__:
            given = self._by_signature(cls, args, keywords)
            default = functools.partial(memory.shared_value, self)
            return packed(
                (given.get(n) or default(cls._field_defaults[n]) for n in cls._fields), cls
            )
        if cls is types.SimpleNamespace and not args:
            return memory.new_object(self, cls, keywords)
        custom = cls.__new__ is not object.__new__ or type(cls).__call__ is not type.__call__
        if not is_plain_class(cls) or custom or hasattr(cls, "__del__"):
            raise Unsupported(
                f"a {name_of(cls)} cannot be made in compiled code; use a plain class"
            )
        if is_generated(cls.__init__):
            made = memory.new_object(self, cls, self._dataclass_fields(cls, args, keywords))
            setup, args, keywords = self.method(made, "__post_init__"), (), {}
        else:
            made = memory.new_object(self, cls, {})
            setup = self.method(made, "__init__")
        if setup:
            self.call(setup, args, keywords)
        return made

    def _dataclass_fields(self, cls: Any, args: Sequence[Value], keywords: Keywords) -> Keywords:
        given = self._by_signature(cls, args, keywords)
        if inspect.signature(cls).parameters.keys() - {one.name for one in dataclasses.fields(cls)}:
            raise Unsupported(f"{name_of(cls)} has an InitVar; write its __init__ yourself")
        for field in dataclasses.fields(cls):
            if field.name in given:
                continue
            if field.default_factory is not dataclasses.MISSING:
                node, self.node = self.node, (self.node, field.name)
                given[field.name] = self.call(memory.shared_value(self, field.default_factory), ())
                self.node = node
            elif field.default is not dataclasses.MISSING:
                given[field.name] = memory.shared_value(self, field.default)
        return given
