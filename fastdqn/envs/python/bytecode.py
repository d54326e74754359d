"""Reads a user's functions for what they do too rarely for a probe to see."""

import dis
import inspect
import random
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastdqn.envs.user.ownership import is_users_module
from fastdqn.envs.user.rng_state import has_state
from fastdqn.kernels.lazy_torch import is_loaded, torch

_MUTATORS = ("append", "appendleft", "extend", "add", "update", "setdefault", "pop", "put")
_DRAWS = "rand randn randint randperm rand_like randn_like normal bernoulli multinomial"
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
    steps = [step for step in dis.get_instructions(code) if step.opname != "PRECALL"]
    operations = [step.opname.removesuffix("_BORROW") for step in steps]
    for at, step in enumerate(steps):
        name, in_closure = step.argval, step.opname.endswith("_DEREF")
        outside = closure if in_closure else function.__globals__
        if step.opname == "STORE_GLOBAL" or (step.opname == "STORE_DEREF" and name in closure):
            yield Use(name, None, True)
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and name in outside:
            value, at = outside[name], at + 1
        elif step.opname == "LOAD_ATTR" and name == "__class__":
            value, at = object, at + 1
        elif name == "type" and operations[at : at + 3] == ["LOAD_GLOBAL", "LOAD_FAST", "CALL"]:
            name, value, at = "type(self)", object, at + 3
        else:
            continue
        yield Use(name, value, False)
        while operations[at] in ("LOAD_ATTR", "LOAD_METHOD"):
            key, holds_names = steps[at].argval, isinstance(value, types.ModuleType | type)
            value = inspect.getattr_static(value, key, None) if holds_names else None
            yield Use(name, value, key in _MUTATORS and not holds_names)
            name, at = f"{name}.{key}", at + 1
        if operations[at : at + 2] == ["COPY", "LOAD_ATTR"]:  # how `a.b += c` begins
            yield Use(f"{name}.{steps[at + 1].argval}", None, True)
        elif operations[at] == "STORE_ATTR":
            yield Use(f"{name}.{steps[at].argval}", None, True)
        elif operations[at] in ("LOAD_CONST", "LOAD_FAST", "LOAD_SMALL_INT"):  # maybe an index
            after = operations[at + 1 : at + 3]
            yield Use(name, None, after[0] == "STORE_SUBSCR" or after == ["COPY", "COPY"])


def uses(functions: Iterable[types.FunctionType]) -> list[Use]:
    """What the user's own among `functions` take from outside."""
    own = [one for one in functions if is_users_module(sys.modules.get(one.__module__))]
    return [use for one in own for code in codes(one.__code__) for use in _uses(one, code)]


def generator_of(use: Use) -> Any:
    """The generator that it draws from, or None. A module stands for its global one."""
    if is_loaded() and any(use.value is getattr(torch, name) for name in _DRAWS.split()):
        return torch
    is_method = isinstance(use.value, types.MethodType | types.BuiltinMethodType)
    owner = use.value.__self__ if is_method else use.value
    return _GLOBAL_GENERATORS.get(id(owner), owner) if has_state(owner) else None
