"""Package attributes and modules that are imported on first use, so that commands start quickly."""

import importlib
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any


def create_lazy_getattr(package: str, modules: dict[str, str]) -> Callable[[str], Any]:
    """Returns a module `__getattr__`. `modules` maps each name to its submodule of `package`."""

    def get_attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{modules[name]}"), name)

    return get_attribute


class _ModuleProxy(ModuleType):
    """Imports the module of the same name when one of its attributes is read."""

    def __getattr__(self, name: str) -> Any:
        if name == "__file__":  # `inspect` reads it from every module in `sys.modules`
            raise AttributeError(name)
        _unregister_proxy(self)
        return getattr(importlib.import_module(self.__name__), name)


def _unregister_proxy(proxy: _ModuleProxy) -> None:
    if sys.modules.get(proxy.__name__) is proxy:
        del sys.modules[proxy.__name__]


@contextmanager
def defer_imports(module_names: Iterable[str]) -> Iterator[None]:
    """Within the block, importing one of `module_names` returns a proxy, unless it is loaded."""
    proxies = [_ModuleProxy(name) for name in module_names]
    for proxy in proxies:
        sys.modules.setdefault(proxy.__name__, proxy)
    try:
        yield
    finally:
        for proxy in proxies:
            _unregister_proxy(proxy)
