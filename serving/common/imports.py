"""Imports the modules and objects that a user names on the command line."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from serving.common.errors import UserError


def import_user_module(name: str) -> ModuleType:
    """Imports a module by its dotted name, or by the path of its `.py` file."""
    if not name.endswith(".py"):
        return importlib.import_module(name)
    path = Path(name).expanduser().resolve()
    if not path.is_file():
        raise UserError(f"there is no Python file {name}")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # the file may import its neighbours
    # The path as module name keeps a file such as `random.py` from replacing another module.
    module_name = path.with_suffix("").as_posix().replace(".", "_")
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec and spec.loader
        sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[module_name]
            raise
    return sys.modules[module_name]


def import_user_object(reference: str) -> Any:
    """Returns the object named by `module:name` or `path/file.py:name`."""
    module_name, _, name = reference.rpartition(":")
    if not module_name:
        raise UserError(f"expected module:name or path/file.py:name, not {reference!r}")
    value: Any = import_user_module(module_name)
    for attribute in name.split("."):
        value = getattr(value, attribute)
    return value
