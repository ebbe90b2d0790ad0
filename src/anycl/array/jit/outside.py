"""What a function reaches without being given it as an array or number, and its traces take for constant."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType, ModuleType
from typing import Any

from anycl.array.external import is_pyopencl
from anycl.array.jit.nesting import are_identical, refill
from anycl.array.storage import Versioned

# Code that uses one of these can read an attribute without spelling its name.
_REFLECTION = frozenset({"getattr", "hasattr", "vars", "__dict__", "attrgetter", "copy", "deepcopy"})
# What runs under any array code. It knows nothing of the user's objects.
_LIBRARIES = frozenset(
    {"anycl", "numpy", "abc", "contextlib", "importlib", "typing", "weakref", "_weakrefset"}
)


class UntraceableError(Exception):
    """This call must run as plain array code, for the reason given."""


class Outside:
    def __init__(self) -> None:
        self.arrays: dict[int, Any] = {}  # a weak reference to each that was read, and its node then
        self.objects: dict[int, tuple[Any, dict[str, Any]]] = {}  # each with the attributes that matter
        # Those in the code that has run. Other attributes, such as a count of steps, may change freely.
        self._names: set[str] = set()

    def bases(self) -> list[Versioned]:
        return [base for reference, _ in self.arrays.values() if (base := reference()) is not None]

    def has_changed(self) -> bool:
        for reference, node in self.arrays.values():
            # An array that is gone has been replaced by another.
            if (base := reference()) is None or base._node is not node:
                return True
        return not all(are_identical(self._named(value), then) for value, then in self.objects.values())

    @contextmanager
    def watching(self, values: Sequence[Any]) -> Iterator[None]:
        """Remember the attributes of `values` around a trace, and undo and refuse any assignment to them."""
        before = [(value, dict(vars(value))) for value in values if _has_attributes(value)]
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
            changed = [pair for pair in before if not are_identical(vars(pair[0]), pair[1])]
            for value, attributes in changed:
                refill(vars(value), attributes)
        if changed:
            raise UntraceableError(f"it assigns to an attribute of a {type(changed[0][0]).__name__}")
        self.objects |= {id(value): (value, self._named(value)) for value, _ in before}

    def _note_names(self, frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            self._names.update(frame.f_code.co_names)

    def _named(self, value: Any) -> dict[str, Any]:
        if not self._names.isdisjoint(_REFLECTION):
            return dict(vars(value))
        return {name: item for name, item in vars(value).items() if name in self._names}


def _has_attributes(value: Any) -> bool:
    is_other = isinstance(value, list | dict | type | ModuleType) or is_pyopencl(value)
    return hasattr(value, "__dict__") and not is_other
