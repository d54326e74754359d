"""Reads a user's functions for what they do too rarely for a probe to see."""

import dis
import random
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from fastdqn.envs.user.ownership import is_users_module
from fastdqn.envs.user.rng_state import has_state

_MUTATORS = ("append", "appendleft", "extend", "add", "update", "setdefault", "pop", "put")
_TORCH_DRAWS = "rand randn randint randperm rand_like randn_like normal bernoulli multinomial"
_GLOBAL_GENERATORS: dict[int, Any] = {
    id(vars(random)["random"].__self__): random,
    id(vars(np.random)["random"].__self__): np.random,
}


class Use(NamedTuple):
    """An expression `a.b.c` whose `a` lies outside the function, and whether it is changed."""

    name: str
    value: Any
    writes: bool


def codes(code: types.CodeType) -> Iterator[types.CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes(constant)


def cells(function: types.FunctionType) -> dict[str, types.CellType]:
    """The variables of its closure that have a value."""
    pairs = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell for name, cell in pairs if cell != types.CellType()}


def _uses(function: types.FunctionType, code: types.CodeType) -> Iterator[Use]:
    closure = {name: cell.cell_contents for name, cell in cells(function).items()}
    use, last = None, ""
    for step in dis.get_instructions(code):
        operation, name = step.opname, step.argval
        outside = closure if operation.endswith("_DEREF") else function.__globals__
        if operation in ("STORE_GLOBAL", "STORE_DEREF"):
            use = Use(name, None, operation == "STORE_GLOBAL" or name in closure)
        elif operation in ("LOAD_GLOBAL", "LOAD_DEREF") and (name in outside or name == "type"):
            use = Use(name, outside.get(name), False)
        elif operation == "LOAD_ATTR" and name == "__class__":
            use = Use("type", None, False)
        elif use and operation in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
            holds_names = isinstance(use.value, types.ModuleType | type)
            value = getattr(use.value, name, None) if holds_names else None
            mutates = name in _MUTATORS and not holds_names
            writes = operation == "STORE_ATTR" or last == "COPY" or mutates  # COPY begins `+=`
            use = Use(f"{use.name}.{name}", value, writes)
        elif not (
            use and use.name == "type" and operation.startswith(("LOAD_FAST", "PRE", "CALL"))
        ):
            use = use if operation == "COPY" else None
        last = operation
        if use:
            yield use


def uses(functions: Iterable[types.FunctionType]) -> list[Use]:
    """What the user's own among `functions` take from outside."""
    own = [one for one in functions if is_users_module(sys.modules.get(one.__module__))]
    return [use for one in own for code in codes(one.__code__) for use in _uses(one, code)]


def generator_of(use: Use) -> Any:
    """The generator that it draws from, or None. A module stands for its global one."""
    if any(use.value is getattr(torch, name) for name in _TORCH_DRAWS.split()):
        return torch
    is_method = isinstance(use.value, types.MethodType | types.BuiltinMethodType)
    owner = use.value.__self__ if is_method else use.value
    return _GLOBAL_GENERATORS.get(id(owner), owner) if has_state(owner) else None
