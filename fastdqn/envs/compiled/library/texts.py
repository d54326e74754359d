"""Strings and enums. A string that compiled code tells apart is one of a known set of constants."""

import enum
import logging
import warnings
from typing import Any

import gymnasium

from fastdqn.envs.compiled.compiler.emitter import Value, const
from fastdqn.envs.compiled.compiler.registry import (
    MODELS,
    OVERLOADS,
    PURE,
    Item,
    Model,
    Text,
    constant,
    overload,
    staged,
)
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.library.intrinsics import is_constant, is_number, nothing, unsupported

PURE.update((str, repr, ord, chr, format))
OVERLOADS.update(dict.fromkeys((print, warnings.warn, gymnasium.logger.warn), nothing))
LEVELS = ("debug", "info", "warning", "error", "critical")
OVERLOADS.update(dict.fromkeys((getattr(logging, level) for level in LEVELS), nothing))

_GIVING_TEXT = """format join upper lower strip lstrip rstrip ljust rjust center replace title
    zfill capitalize"""


@overload(str, repr, format)
def to_text(*_args: Any) -> Text:
    return Text()


@constant
def _gives_text(method: Any) -> bool:
    return method.__name__ in _GIVING_TEXT.split()


@overload("text method")
def text_method(method: Any, *args: Any, **_keywords: Any) -> Any:
    if _gives_text(method):
        return Text()
    if len(args) != 1 or not isinstance(args[0], str) or isinstance(args[0], Text):
        unsupported("this string method needs constant arguments; use numbers")
    return _with_constant(method, args[0])


@staged
def _with_constant(frame: Frame, method: Value, argument: Value) -> Value:
    return frame.call(method, [const(argument.constant)])


@constant
def _as_tuple(text: Any) -> Any:
    return tuple(text)


@constant
def _holds(text: Any, part: Any) -> bool:
    return part in text


def _more_text(_text: Any, _other: Item = None, *_args: Any, **_keywords: Any) -> Text:
    return Text()


def _unknown_text(*_args: Any) -> Any:
    unsupported("a string that is made at run time can only be shown; use numbers or tuples")


for _name in (*_GIVING_TEXT.split(), *"__add__ __radd__ __mul__ __rmul__ __mod__".split()):
    setattr(Text, _name, _more_text)
for _name in ("__eq__", "__bool__", "__len__"):
    setattr(Text, _name, _unknown_text)
Text.__hash__ = object.__hash__


class String(Model):
    """The methods of a constant string that take something else than constants."""

    def __add__(self, other: Any) -> Any:
        return Text() if isinstance(other, str) else NotImplemented

    def __mul__(self, other: Any) -> Any:
        return Text() if isinstance(other, int) else NotImplemented

    __rmul__, __mod__ = __mul__, _more_text

    def __len__(self) -> int:
        return len(_as_tuple(self))

    def _iterate(self) -> Any:
        return _as_tuple(self)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _part(self, index.start, index.stop, index.step)
        return _as_tuple(self)[index]

    def __contains__(self, part: Any) -> bool:
        return _holds(self, part)


@constant
def _part(text: Any, *bounds: Any) -> Any:
    return text[slice(*bounds)]


class EnumClass(Model):
    """The methods of an enum's class."""

    _iterate, __len__ = String._iterate, String.__len__

    def __getitem__(self, name: Any) -> Any:
        return getattr(self, name)


MODELS["constant", str] = MODELS["constant", bytes] = String
MODELS["constant", enum.EnumType] = EnumClass


@overload("enum member")
def enum_member(cls: Any, value: Any) -> Any:
    if issubclass(cls, enum.Flag):
        unsupported("a Flag cannot be made from a number in compiled code; use plain integers")
    for member in cls:
        if (
            (member is value)
            if not is_number(value) and is_constant(value) and isinstance(value, cls)
            else member.value == value
        ):
            return member
    raise ValueError("no member of the enum has this value")


class Logger(Model):
    """It writes nothing."""

    debug = info = warning = error = critical = nothing


MODELS["constant", logging.Logger] = Logger
