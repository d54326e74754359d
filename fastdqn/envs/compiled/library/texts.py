"""Strings and enums. A string that compiled code tells apart is one of a known set of constants."""

import enum
import logging
import time
import warnings
from typing import Any

import gymnasium

from fastdqn.envs.compiled.compiler.registry import (
    MODELS,
    OVERLOADS,
    PURE,
    Item,
    Model,
    Text,
    constant,
    overload,
)
from fastdqn.envs.compiled.library.intrinsics import (
    give_up,
    is_number,
    nothing,
    unsupported,
)
from fastdqn.envs.compiled.library.spelling import ONLY_SHOWN, concatenated, spelled

PURE.update((str, repr, ord, chr, format))
OVERLOADS.update(dict.fromkeys((print, time.sleep, warnings.warn, gymnasium.logger.warn), nothing))
LEVELS = ("debug", "info", "warning", "error", "critical", "log", "exception")
OVERLOADS.update(dict.fromkeys((getattr(logging, level) for level in LEVELS), nothing))

_GIVING_TEXT = (
    *("format", "join", "upper", "lower", "strip", "lstrip", "rstrip", "ljust", "rjust"),
    *("center", "replace", "title", "zfill", "capitalize"),
)


@overload(str)
def to_string(value: Any) -> Any:
    return spelled(value)


_ASCII = tuple(map(chr, range(128)))


@overload(chr)
def character(code: Any) -> Any:
    if not 0 <= code < len(_ASCII):
        give_up("chr is compiled only for ASCII")
    return _ASCII[code]


@overload(repr, format)
def to_text(*_args: Any) -> Text:
    return Text()


@constant
def _name_and_text(method: Any) -> tuple[str, Any]:
    return method.__name__, method.__self__


def _join(separator: str, parts: Any) -> Any:
    whole = spelled("")
    for number, part in enumerate(parts):
        whole = concatenated(concatenated(whole, separator) if number else whole, part)
    return whole


@overload("text method")
def text_method(method: Any, *args: Any, **_keywords: Any) -> Any:
    name, text = _name_and_text(method)
    if name == "join":
        return _join(text, *args)
    if _holds(_GIVING_TEXT, name):
        return Text()
    return unsupported("this string method needs constant arguments; use numbers")


@constant
def _as_tuple(text: Any) -> Any:
    return tuple(text)


@constant
def _holds(text: Any, part: Any) -> bool:
    return part in text


def _more_text(_text: Any, _other: Item = None, *_args: Any, **_keywords: Any) -> Text:
    return Text()


def _unknown_text(*_args: Any) -> Any:
    unsupported(ONLY_SHOWN)


for _name in (*_GIVING_TEXT, *"__add__ __radd__ __mul__ __rmul__ __mod__".split()):
    setattr(Text, _name, _more_text)
for _name in ("__eq__", "__bool__", "__len__", "__getitem__", "__contains__", "_iterate"):
    setattr(Text, _name, _unknown_text)
Text.__hash__ = object.__hash__


class String(Model):
    """The methods of a constant string that take something else than constants."""

    def __add__(self, other: Any) -> Any:
        return concatenated(self, other) if isinstance(other, str) else NotImplemented

    def __mul__(self, other: Any) -> Any:
        return Text() if is_number(other) else NotImplemented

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


@constant
def _names(cls: Any) -> tuple[str, ...]:
    return tuple(cls.__members__)


class EnumClass(Model):
    """The methods of an enum's class."""

    _iterate, __len__ = String._iterate, String.__len__

    def __getitem__(self, name: Any) -> Any:
        if not _holds(_names(self), name):
            raise KeyError("no member of the enum has this name")
        return getattr(self, name)


MODELS["constant", str] = MODELS["constant", bytes] = String
MODELS["constant", enum.EnumType] = EnumClass


@constant
def _has_fallback(cls: Any) -> bool:
    return cls._missing_.__func__ is not enum.Enum._missing_.__func__


@overload("enum member")
def enum_member(cls: Any, value: Any) -> Any:
    if issubclass(cls, enum.Flag):
        unsupported("a Flag cannot be made from a number in compiled code; use plain integers")
    if isinstance(value, cls):
        return value
    for member in cls:
        if member.value == value:
            return member
    if _has_fallback(cls):
        unsupported("an enum with _missing_ cannot be made from a value; use a dict")
    raise ValueError("no member of the enum has this value")


class Logger(Model):
    """It writes nothing."""

    debug = info = warning = error = critical = log = exception = nothing

    @constant
    def isEnabledFor(self: Any, level: int) -> bool:
        return self.isEnabledFor(level)


MODELS["constant", logging.Logger] = Logger
