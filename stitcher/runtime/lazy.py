"""The one place for late imports. A small job would spend most of its time importing what it never uses."""

from importlib import import_module
from types import ModuleType
from typing import Any


class _LateModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self.__name__), name)


def module(name: str) -> Any:
    """Stands for a module, which is imported when one of its names is first used.

    Unlike `importlib.util.LazyLoader` in Python 3.11, this is safe on threads. To keep a module's types, write:

        if TYPE_CHECKING:
            import tifffile
        else:
            tifffile = lazy.module("tifffile")
    """
    return _LateModule(name)


def load(*modules: ModuleType) -> None:
    """Imports now what will soon be used."""
    for each in modules:
        import_module(each.__name__)
