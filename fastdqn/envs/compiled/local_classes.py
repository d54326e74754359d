"""A factory that defines a class makes a new one for each copy. Compiled copies need one."""

import types
from typing import Any

import gymnasium

from fastdqn.envs.compiled.compiler.link import NotCompilable
from fastdqn.envs.python.attributes import wrapper_stack
from fastdqn.envs.python.bytecode import cells

_IMMUTABLE = (int, float, str, bytes, range, gymnasium.Space)
_BOOKKEEPING = ("__dict__", "__weakref__", "__annotations__", "_abc_impl")


def _parts(value: Any) -> tuple[Any, ...] | None:
    """All that decides what a definition does."""
    if isinstance(value, types.FunctionType):
        enclosed = (cell.cell_contents for cell in cells(value).values())
        keywords = (value.__kwdefaults__ or {}).values()
        return value.__code__, value.__defaults__, *keywords, *enclosed, *vars(value).items()
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    return value if isinstance(value, tuple) else None


def _same(a: Any, b: Any, assumed: set[tuple[int, int]]) -> bool:
    """Whether one can stand for the other. Nothing that can change can, unless it is the other."""
    if a is b or (id(a), id(b)) in assumed:
        return True
    if type(a) is not type(b):
        return False
    if (ours := _parts(a)) is None or (theirs := _parts(b)) is None:
        return isinstance(a, _IMMUTABLE) and a == b and repr(a) == repr(b)
    if isinstance(a, types.FunctionType):  # it may call itself
        assumed.add((id(a), id(b)))
    return len(ours) == len(theirs) and all(
        _same(x, y, assumed) for x, y in zip(ours, theirs, strict=True)
    )


def _definition(cls: type) -> tuple[Any, ...]:
    members = (item for item in vars(cls).items() if item[0] not in (*_BOOKKEEPING, "metadata"))
    return cls.__bases__, repr(getattr(cls, "metadata", None)), *members


def adopt_classes(env: gymnasium.Env[Any, Any], first: gymnasium.Env[Any, Any]) -> None:
    """Give `env` and its wrappers the classes of `first`, where one statement has made both."""
    for layer, model in zip(wrapper_stack(env), wrapper_stack(first), strict=False):
        own, cls = type(layer), type(model)
        if own is cls or (own.__module__, own.__qualname__) != (cls.__module__, cls.__qualname__):
            continue
        if not _same(_definition(own), _definition(cls), {(id(own), id(cls))}):
            codes = (f.__code__ for f in vars(cls).values() if isinstance(f, types.FunctionType))
            raise NotCompilable(
                f"each copy has a class {cls.__name__} of its own; define it outside the function, "
                "and pass what it needs to __init__",
                [(code.co_filename, code.co_firstlineno) for code in codes][:1],
            )
        layer.__class__ = cls
