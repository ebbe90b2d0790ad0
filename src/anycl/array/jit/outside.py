"""What a function reaches without being given it as an array or number, and its traces take for constant."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType, ModuleType
from typing import Any

from anycl.array.jit.nesting import are_identical, contents_of, refill
from anycl.array.storage import Versioned

# Code that uses one of these can read an attribute without spelling its name.
_REFLECTION = frozenset({"getattr", "hasattr", "vars", "__dict__", "attrgetter", "copy", "deepcopy"})
# What runs under any array code. It knows nothing of the user's objects.
_LIBRARIES = frozenset(
    {"anycl", "numpy", "abc", "contextlib", "importlib", "typing", "weakref", "_weakrefset"}
)
_FOREIGN = _LIBRARIES | sys.stdlib_module_names | {"pyopencl"}


class UntraceableError(Exception):
    """This call must run as plain array code, for the reason given."""


class Outside:
    def __init__(self) -> None:
        self.arrays: dict[int, Any] = {}  # a weak reference to each that was read, and its node then
        # Each object, list or dict that was reached, with the entries that matter.
        self.objects: dict[int, tuple[Any, Any]] = {}
        # The names in the code that has run. Other attributes, such as a count of steps, may change freely.
        self._names: set[str] = set()

    def bases(self) -> list[Versioned]:
        return [base for reference, _ in self.arrays.values() if (base := reference()) is not None]

    def has_changed(self) -> bool:
        for reference, node in self.arrays.values():
            # An array that is gone has been replaced by another.
            if (base := reference()) is None or base._node is not node:
                return True
        return not all(
            are_identical(self._named(value, _table_of(value)), then) for value, then in self.objects.values()
        )

    @contextmanager
    def watching(self, values: Sequence[Any]) -> Iterator[None]:
        """Remember what `values` hold, at any depth, around a trace. Undo and refuse any change to it."""
        values = [value for value in values if _has_attributes(value)]
        before = _reached(values, lambda value: contents_of(_table_of(value)))
        # A profiler of the user's own is left in place, and then any attribute may matter.
        is_listening = bool(before) and sys.getprofile() is None
        if is_listening:
            sys.setprofile(self._note_names)
        elif before:
            self._names |= _REFLECTION
        try:
            yield
        finally:
            if is_listening:
                sys.setprofile(None)
            named = _reached(values, lambda value: self._named(value, before[id(value)][1]))
            changed = [
                value
                for place, (value, _) in named.items()
                if not are_identical(_table_of(value), before[place][1])
            ]
            for value in changed:
                refill(_table_of(value), before[id(value)][1])
        if changed:
            part = "an attribute" if _has_attributes(changed[0]) else "an entry"
            raise UntraceableError(f"it assigns to {part} of a {type(changed[0]).__name__}")
        self.objects |= named

    def _note_names(self, frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            self._names.update(frame.f_code.co_names)

    def _named(self, value: Any, entries: Any) -> Any:
        """Those of its entries that the function may use."""
        if isinstance(value, list | dict) or not self._names.isdisjoint(_REFLECTION):
            return entries
        return {name: item for name, item in entries.items() if name in self._names}


def _table_of(value: Any) -> Any:
    return value if isinstance(value, list | dict) else vars(value)


def _reached(values: Sequence[Any], entries_of: Callable[[Any], Any]) -> dict[int, tuple[Any, Any]]:
    """The objects, lists and dicts that `values` lead to, each with a copy of its entries."""
    found, waiting = {}, list(values)
    while waiting:
        if isinstance(value := waiting.pop(), tuple):
            waiting += value
        elif id(value) not in found and (isinstance(value, list | dict) or _has_attributes(value)):
            found[id(value)] = value, (entries := entries_of(value))
            waiting += entries.values() if isinstance(entries, dict) else entries
    return found


def _has_attributes(value: Any) -> bool:
    """Whether it is an object of the user's. A library's, such as a logger, may change as it likes."""
    if not hasattr(value, "__dict__") or isinstance(value, list | dict | type | ModuleType):
        return False
    kind = type(value)
    return kind.__module__.partition(".")[0] not in _FOREIGN or kind.__name__.endswith("Namespace")
