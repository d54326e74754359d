"""Loads the code that a user names."""

import contextlib
import importlib
import inspect
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastdqn.envs.user.ownership import PACKAGE
from fastdqn.envs.user.user_errors import reported
from fastdqn.errors import unknown
from fastdqn.kernels import lazy_torch


def is_file(reference: str) -> bool:
    """Whether `reference` has the form `path/to/file.py:Name`."""
    return reference.rpartition(":")[0].endswith(".py")


def absolute(reference: str) -> str:
    """The reference in a form that holds in any working directory."""
    source, _, name = reference.rpartition(":")
    return f"{Path(source).expanduser().resolve()}:{name}" if is_file(reference) else reference


def reference_to(obj: Any) -> str:
    """`file.py:Name` for a class or function that a file can give again, else `<Name>`."""
    name, module = getattr(obj, "__qualname__", type(obj).__name__), inspect.getmodule(obj)
    path = getattr(module, "__file__", None)
    if path and module and module.__name__ != "__main__" and getattr(module, name, None) is obj:
        return absolute(f"{path}:{name}") if not module.__package__ else f"{module.__name__}:{name}"
    return f"<{name}>"


_neighbours: set[str] = set()
"""The modules that the last file imported from its own folder."""


@contextlib.contextmanager
def _importing_afresh(folder: Path) -> Iterator[None]:
    """Find the modules in `folder` first, and as they are now: they may have been edited."""
    if any(path.stem in sys.stdlib_module_names for path in folder.glob("*")):
        lazy_torch.load()  # first, or it might take the user's `code.py` for Python's
    for name in _neighbours:
        sys.modules.pop(name, None)
    _neighbours.clear()
    importlib.invalidate_caches()
    before, writing = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # bytecode misses an edit within the same second
    try:
        yield
    finally:
        sys.dont_write_bytecode = writing
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:  # a method may import from it later
            sys.path.append(str(folder))
        for name in sys.modules.keys() - before:
            place, file = folder / name.split(".")[0], getattr(sys.modules[name], "__file__", None)
            own = file and (Path(file) == place.with_suffix(".py") or place in Path(file).parents)
            if own and place != PACKAGE:
                _neighbours.add(name)


def import_source(source: str) -> types.ModuleType:
    """A module by its name, or a file read afresh, with its folder on the import path."""
    with reported(f"cannot load {source}"):
        if not source.endswith(".py"):
            return importlib.import_module(source)
        path = Path(source)
        module = types.ModuleType(f"_fastdqn_{path.stem}")
        module.__file__, sys.modules[module.__name__] = source, module
        with _importing_afresh(path.parent):
            exec(compile(path.read_bytes(), source, "exec"), vars(module))
        return module


def load(reference: str) -> Any:
    """The object that `file.py:Name` or `module:Name` names."""
    source, _, name = absolute(reference).rpartition(":")
    module = import_source(source)
    if not hasattr(module, name):
        raise unknown(f"name in {source}:", name, [key for key in vars(module) if key[0] != "_"])
    return getattr(module, name)
