"""Runs functions both compiled and in Python, and compares the results to the type and the bit."""

import collections
import copy
import math

import numpy as np

from fastdqn.envs.compiled.compiler.images import Attributes
from fastdqn.envs.compiled.compiler.types import UNBOUND
from fastdqn.envs.compiled.executable import Executable, Heaps
from fastdqn.envs.compiled.library import collector
from fastdqn.envs.compiled.library.dicts import Pairs
from fastdqn.envs.compiled.library.intrinsics import object_at, peek, status_of


class Case:
    def __init__(self, function, args):
        self.function, self.args, self.result = function, args, None

    def run(self):
        self.result = self.function(*self.args)


def _run(lane, kind):
    object_at(peek(lane, collector.HEAP), kind).run()


def _entry(context, lane, kind):
    status = status_of(context, _run, lane, kind)
    collector.collect_after_step(context, lane)
    return status


_entry.__module__ = _run.__module__ = collector.__name__  # so that they may use intrinsics


class Raised(Exception):
    """What compiled code raised, as `Name: message`."""


def compiled(function, *inputs, repeats=1, counter=0):
    """What `function(*args)` gives for each of `inputs`, from one compilation; or a `Raised`.

    An argument that is the same in all inputs is a constant to the compiler, so vary them.
    """
    cases = [Case(function, copy.deepcopy(args)) for args in inputs]
    executable = Executable(_entry, cases)
    heaps, results = Heaps(executable, 1, 1), []
    heaps.contexts[0, collector.COUNTER] = counter
    for image in executable.images:
        heaps.load(0, image.words())
        for _ in range(repeats):
            status = executable.call(heaps.contexts.ctypes.data, heaps.lanes.ctypes.data)
        failure = status and Raised(executable.module.explain(status)[0])
        results.append(failure or heaps.read(0).fields["result"])
    return results


def assert_same(got, expected, rtol=0.0, where="result"):
    if isinstance(got, Attributes):
        assert got.cls is type(expected), where
        for name, value in got.fields.items():
            if value is not UNBOUND.value:
                assert_same(value, getattr(expected, name), rtol, f"{where}.{name}")
    elif isinstance(got, Pairs):
        assert_same(list(got), list(expected.items()), rtol, where)
    elif isinstance(got, dict):
        present = {key: value for key, value in got.items() if value is not UNBOUND.value}
        assert_same(sorted(present.items()), sorted(expected.items()), rtol, where)
    elif isinstance(expected, list | tuple | collections.deque):
        assert isinstance(expected, type(got)) and len(got) == len(expected), (where, got, expected)
        for index, pair in enumerate(zip(got, expected, strict=True)):
            assert_same(*pair, rtol, f"{where}[{index}]")
    elif isinstance(expected, np.ndarray):
        assert isinstance(got, np.ndarray) and got.shape == expected.shape, (where, got, expected)
        if expected.dtype.kind in "biuf":
            assert got.dtype == expected.dtype or not got.size, (where, got.dtype, expected.dtype)
        assert_same(got.tolist(), expected.tolist(), rtol, where)
    else:
        expected = expected.item() if isinstance(expected, np.str_ | np.bytes_) else expected
        assert type(got) is type(expected), (where, got, expected)
        if isinstance(expected, float | np.floating) and got != expected:
            both_nan = math.isnan(got) and math.isnan(expected)
            assert both_nan or math.isclose(got, expected, rel_tol=rtol), (where, got, expected)
        else:
            assert got == expected, (where, got, expected)


def check(function, *inputs, repeats=1, rtol=0.0):
    """Assert that the compiled function gives, or raises, what it does in Python."""
    for args, got in zip(inputs, compiled(function, *inputs, repeats=repeats), strict=True):
        own = copy.deepcopy(args)
        try:
            with np.errstate(all="ignore"):
                expected = [function(*own) for _ in range(repeats)][-1]
        except Exception as error:
            assert isinstance(got, Raised), (args, error, got)
            assert any(str(got).startswith(cls.__name__) for cls in type(error).__mro__), (
                got,
                error,
            )
        else:
            assert not isinstance(got, Raised), (args, got)
            assert_same(got, expected, rtol, f"result for {args!r:.200}")
