"""Lazy arrays on any device, after the Python array API standard.

The functions are imported when the first of them is used, since a model that replays stored plans needs none.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anycl.array.namespace import *  # noqa: F403


def _import_functions() -> None:
    namespace = vars(import_module("anycl.array.namespace"))
    if "__array_api_version__" in namespace:  # which it lacks while it is being imported
        names = [name for name in namespace if name[0] != "_" or name.startswith("__array_")]
        globals().update({name: namespace[name] for name in names}, __all__=sorted(names))
        globals().pop("__getattr__", None)  # Python is slower to find any name in a module that has one


def __getattr__(name: str) -> Any:
    if "__all__" not in globals():
        _import_functions()
    if name not in globals():
        raise AttributeError(f"module 'anycl.array' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    _import_functions()
    return list(globals())
