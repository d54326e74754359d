"""How the library declares its stand-ins for Python's and numpy's classes and functions."""

import dataclasses
import functools
import traceback
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

Function = Callable[..., Any]
Class = TypeVar("Class", bound=type)

Item = Any
"""Marks a parameter that may be of several types at once. For any other parameter, a library
function is compiled once for each of them."""

OVERLOADS: dict[Any, Function] = {}
"""The library function that is compiled in place of each of these."""

MODELS: dict[Any, Any] = {}
"""The library class that stands for each of these classes."""

PURE: set[Any] = set()
"""Functions that the compiler calls itself if their arguments are constants."""


class Unsupported(Exception):
    """Code that cannot be compiled faithfully. The message says why, and what to write."""


def reason_for(error: Exception) -> str:
    """Why code was not compiled, also if the compiler itself is at fault."""
    if isinstance(error, Unsupported):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    detail = f"{type(error).__name__} in {place.name}: {str(error).partition(chr(10))[0]:.100}"
    return f"the compiler does not know this construct ({detail}); write it more plainly"


class Model:
    """A library class. Its annotated attributes are its fields."""

    models: ClassVar[Any] = None

    @classmethod
    def from_python(cls, original: Any, name: str) -> Any:
        """The field `name` of the object that stands for `original`."""
        return getattr(original, name)

    @classmethod
    def to_python(cls, fields: dict[str, Any]) -> Any:
        """The object that has these fields, or `NotImplemented` if there is none to compare."""
        return NotImplemented


class Immutable(Model):
    """A library class whose objects are passed by value. Call it with its fields, in order."""

    def __init__(self, *fields: Any) -> None:
        cls: Any = type(self)
        vars(self).update(zip(field_names(cls), fields, strict=True))


@functools.cache
def field_names(cls: Any) -> tuple[str, ...]:
    """Those of a `Model` or a named tuple."""
    if not issubclass(cls, Model):
        return getattr(cls, "_fields", ())
    declared = (vars(base).get("__annotations__", {}) for base in reversed(cls.__mro__))
    return tuple(name for names in declared for name in names if name != "models")


class Method(Immutable):
    """A function with its first argument."""

    function: Any
    owner: Any


class Closure(Immutable):
    """A nested function: its `Source`, and the values of its free variables and its defaults."""

    source: Any
    captured: Any
    defaults: Any


class Super(Immutable):
    """What `super()` gives."""

    after: Any
    owner: Any


class Text(Immutable):
    """A string that is only known at run time. Its characters are not kept."""

    models = str


class Indices(Immutable):
    """A `for` over it runs as nested loops, and gives each index of an array of this shape."""

    shape: Any


class Cell:
    """Holds a variable that a nested function shares."""


@dataclasses.dataclass(frozen=True)
class Storage:
    """The memory behind a Python container: a flat array of numbers, or a list of anything."""

    identity: Hashable
    items: np.ndarray | Sequence[Any]


@dataclasses.dataclass(frozen=True)
class Staged:
    """A function that runs in the compiler. It takes the frame and `Value`s, and writes code."""

    function: Function
    native: Function | None = None

    def __call__(self, *args: Any) -> Any:
        assert self.native, f"{self.function.__name__} only runs compiled"
        return self.native(*args)


def staged(function: Function) -> Any:
    """Declare a `Staged` function."""
    return Staged(function)


def constant(function: Function) -> Function:
    """Declare a function of constants, which the compiler calls and does not compile."""
    PURE.add(function)
    vars(function)["constant"] = True
    return function


def fresh(function: Function) -> Function:
    """Declare that the containers which a function makes differ in type from call to call."""
    vars(function)["fresh"] = True
    return function


def overload(*originals: Any) -> Callable[[Function], Function]:
    """Declare the function that is compiled for calls of `originals`."""

    def register(function: Function) -> Function:
        OVERLOADS.update(dict.fromkeys(originals, function))
        return function

    return register


def model(original: Any) -> Callable[[Class], Class]:
    """Declare the class that stands for `original`."""

    def register(cls: Any) -> Any:
        cls.models, MODELS[original] = original, cls
        return cls

    return register
