"""Compares a Python object with its compiled counterpart, as `images.Reader` gives that."""

import collections
from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.images import Attributes
from fastdqn.envs.compiled.compiler.types import NUMBERS, UNBOUND
from fastdqn.envs.compiled.compiler.world import field_of
from fastdqn.envs.compiled.library import tables
from fastdqn.envs.compiled.library.dicts import Pairs

TOLERANCE = 2e-5
"""numpy's sines, powers and products may round otherwise than the C library's, also in float32."""


class Difference(Exception):
    """The field that differs, and both values."""

    def __init__(self, field: str, python: Any, compiled: Any) -> None:
        shown = (" ".join(f"{value!r:.120}".split()) for value in (python, compiled))
        super().__init__("{} is {} in Python, but {} compiled".format(field, *shown))


class Comparison:
    """Raises a `Difference`. `is_exact` stays true until floats differ within the tolerance."""

    def __init__(self) -> None:
        self.is_exact, self._seen = True, set[int]()

    def numbers(self, field: str, python: Any, compiled: Any) -> None:
        """Compare two numbers, or two arrays."""
        a, b = np.asarray(python), np.asarray(compiled)
        if a.shape != b.shape and (a.size or b.size):
            raise Difference(f"the shape of {field}", a.shape, b.shape)
        if not a.size or (a == b).all():
            return
        same = a == b
        if "f" in (a.dtype.kind, b.dtype.kind):
            same, self.is_exact = np.isclose(a, b, TOLERANCE, TOLERANCE, equal_nan=True), False
        if not same.all():
            index = tuple(np.argwhere(~same)[0].tolist())
            raise Difference(
                field + (str(list(index)) if index else ""), a.item(index), b.item(index)
            )

    def values(self, field: str, python: Any, compiled: Any) -> None:
        """Compare any two values."""
        if compiled is NotImplemented or python is compiled:
            return
        python = tables.comparable(python)
        if type(compiled) in NUMBERS and type(python) in NUMBERS:
            return None if python == compiled else self.numbers(field, python, compiled)
        if isinstance(compiled, np.ndarray) and isinstance(python, np.ndarray):
            if compiled.dtype != object:
                return self.numbers(field, python, compiled)
            return self.values(field, python.tolist(), compiled.tolist())
        if isinstance(compiled, Attributes) and type(python) is compiled.cls:
            if id(compiled) not in self._seen:
                self._seen.add(id(compiled))
                for name, value in compiled.fields.items():
                    self.values(f"{field}.{name}", field_of(compiled.cls, python, name), value)
        elif isinstance(compiled, Pairs) and isinstance(python, dict):
            self.values(f"the keys of {field}", list(python), [key for key, _ in compiled])
            for (key, own), (_, value) in zip(python.items(), compiled, strict=True):
                self.values(f"{field}[{key!r}]", own, value)
        elif isinstance(compiled, dict) and isinstance(python, dict):
            for key, value in compiled.items():
                self.values(f"{field}[{key!r}]", python.get(key, UNBOUND.value), value)
        elif isinstance(compiled, list | tuple | collections.deque) and isinstance(
            python, type(compiled)
        ):
            if len(python) != len(compiled):
                raise Difference(f"the length of {field}", len(python), len(compiled))
            for index, (own, value) in enumerate(zip(python, compiled, strict=True)):
                self.values(f"{field}[{index}]", own, value)
        elif (
            isinstance(python, np.ndarray) or isinstance(compiled, np.ndarray) or python != compiled
        ):
            raise Difference(field, python, compiled)
