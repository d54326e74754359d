"""The name `torch`, for code that must load without it: importing it takes longer than many runs.

    from fastdqn.kernels.lazy_torch import Tensor, torch

`torch` imports the real module when an attribute is first used. Its `ELEMENTWISE` functions hand a
traced value straight to the tracer, so rules and built-in environments are traced without it.
`Tensor` and `Generator` stand for those classes in `isinstance`, and import nothing.
"""

import importlib
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

ELEMENTWISE = (
    "where minimum maximum div floor round sign copysign hypot sqrt rsqrt exp expm1 log "
    "sin cos sinh zeros_like ones_like"
).split()


def is_loaded() -> bool:
    """Whether anything has imported torch. Until then, there are no tensors and no settings."""
    return sys.modules.get("torch") is not None


def load() -> types.ModuleType:
    """The real module."""
    return importlib.import_module("torch")


def _elementwise(name: str) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        for arg in args:
            if traced_call := getattr(type(arg), "_traced_call", None):
                return traced_call(name, *args, **kwargs)
        return getattr(load(), name)(*args, **kwargs)

    return function


class _Torch:
    def __init__(self) -> None:
        vars(self).update({name: _elementwise(name) for name in ELEMENTWISE})

    def __getattr__(self, name: str) -> Any:
        return getattr(load(), name)


class _TorchClass(type):
    """A class that matches what torch's class of the same name does."""

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, getattr(sys.modules.get("torch"), cls.__name__, ()))

    def __instancecheck__(cls, value: Any) -> bool:
        return cls.__subclasscheck__(type(value))


if TYPE_CHECKING:
    import torch as torch
    from torch import Generator as Generator
    from torch import Tensor as Tensor
else:
    torch = _Torch()
    Tensor, Generator = _TorchClass("Tensor", (), {}), _TorchClass("Generator", (), {})
