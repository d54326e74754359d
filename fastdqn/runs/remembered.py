"""Keeps the objects that a run was given, such as a class in a cell, which no file can name."""

import os
import weakref
from collections.abc import Mapping
from typing import Any

from fastdqn.policy.policy import Policy

Objects = Mapping[str, Any]
"""By the name of their setting."""

_OF_POLICIES: weakref.WeakKeyDictionary[Policy, Objects] = weakref.WeakKeyDictionary()


class RunPath(str):
    """A `Result`'s folder. It is text, so it carries the objects through a `Config`."""

    objects: Objects

    @classmethod
    def of(cls, folder: str | os.PathLike[str], objects: Objects) -> "RunPath":
        """`folder`, with its run's objects."""
        path = cls(os.fspath(folder))
        path.objects = objects
        return path

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def attach(policy: Policy, objects: Objects) -> Policy:
    """Note the objects of the run that `policy` is from, and return it."""
    _OF_POLICIES[policy] = objects
    return policy


def objects_of(run: Any) -> Objects:
    """The objects that a `Result`, its path or its policy remembers; none for anything else."""
    if isinstance(run, Policy):
        return _OF_POLICIES.get(run, {})
    path = os.fspath(run) if isinstance(run, os.PathLike) else run
    return path.objects if isinstance(path, RunPath) else {}
