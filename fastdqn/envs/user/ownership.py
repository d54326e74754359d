"""Tells a user's own code from that of Python, of installed packages and of fastdqn."""

import os
import sys
import sysconfig
import types
from pathlib import Path

PACKAGE = Path(__file__).parents[2]
"""fastdqn's own folder."""

_LIBRARY_FOLDERS = (f"{PACKAGE}{os.sep}", sysconfig.get_path("stdlib") + os.sep)


def is_library_file(path: str) -> bool:
    """Whether code from `path` is Python's, an installed package's or fastdqn's."""
    installed = f"{os.sep}site-packages{os.sep}" in path or f"{os.sep}dist-packages{os.sep}" in path
    no_file = path in ("frozen", "built-in") or path.startswith("<frozen")
    return installed or no_file or path.startswith(_LIBRARY_FOLDERS)


def is_users_module(module: types.ModuleType | None) -> bool:
    """Whether a module is the user's own. A notebook's, which has no file, is."""
    if module is None or module.__name__ == "__main__":
        return True
    if file := vars(module).get("__file__"):
        return not is_library_file(file)
    package = sys.modules.get(module.__name__.partition(".")[0], module)
    if package is not module:
        return is_users_module(package)
    folders = vars(module).get("__path__", ())
    return module.__name__ not in sys.stdlib_module_names and not any(map(is_library_file, folders))


def is_users_class(cls: type) -> bool:
    """Whether a class is the user's own."""
    made_by_a_call = cls.__module__ in ("abc", "types") and cls.__base__ is not object
    module = sys.modules.get(cls.__module__)
    return is_users_module(module) or (made_by_a_call and not hasattr(module, cls.__name__))
