"""Says what a slow first run is doing, on one line of a terminal or notebook. Logs and pipes get nothing."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from time import monotonic

# Stages that follow closely on one another count as one wait, which is shown once it has lasted this long.
DELAY_SECONDS = 2.0
_GAP_SECONDS = 1.0


class Stage:
    """Work that a later run will not repeat. Use it in a `with`. Stages may nest, and the newest is shown."""

    def __init__(self, label: str, total: int = 0) -> None:
        self._label, self._total, self._done = label, total, 0

    def __str__(self) -> str:
        return f"{self._label}: {self._done} of {self._total}" if self._total else self._label

    def __enter__(self) -> "Stage":
        _display.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _display.remove(self)

    def advance(self, count: int = 1) -> None:
        self._done += count
        _display.refresh()


@contextlib.contextmanager
def redirected(show: Callable[[str], object]) -> Iterator[None]:
    """Give the text to a display that already owns the terminal. Empty text ends a wait."""
    _display.redirection = show
    try:
        yield
    finally:
        _display.redirection = None


def _is_watched() -> bool:
    if "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process():
        return False  # a worker would draw over its parent's output
    with contextlib.suppress(AttributeError, ValueError):  # stderr may be missing or closed
        return sys.stderr.isatty() or type(sys.stderr).__module__.startswith(("ipykernel", "marimo"))
    return False


class _Display:
    def __init__(self) -> None:
        self.redirection: Callable[[str], object] | None = None
        self._lock = threading.RLock()
        self._stages: list[Stage] = []
        self._timer: threading.Timer | None = None
        self._shown = ""
        self._is_due = False
        self._waited = self._changed_at = 0.0

    def add(self, stage: Stage) -> None:
        with self._lock:
            if not self._stages and (self.redirection or _is_watched()):
                now = monotonic()
                if now - self._changed_at > _GAP_SECONDS:
                    self._waited = 0.0
                self._changed_at, self._is_due = now, self._waited >= DELAY_SECONDS
                if not self._is_due:
                    self._timer = threading.Timer(DELAY_SECONDS - self._waited, self._fall_due)
                    self._timer.daemon = True
                    with contextlib.suppress(RuntimeError):  # Python is exiting
                        self._timer.start()
            self._stages.append(stage)
            self.refresh()

    def remove(self, stage: Stage) -> None:
        with self._lock:
            self._stages = [other for other in self._stages if other is not stage]
            if not self._stages:
                if self._timer:
                    self._timer.cancel()
                now = monotonic()
                self._waited += now - self._changed_at
                self._changed_at, self._is_due = now, False
            self.refresh()

    def refresh(self) -> None:
        with self._lock:
            text = str(self._stages[-1]) if self._is_due else ""
            if text == self._shown:
                return
            if self.redirection:
                self.redirection(text)
            else:
                line = text and f"anycl: {text}"
                # The cursor goes back to the start, so that other output takes the line's place.
                with contextlib.suppress(OSError, ValueError):
                    print(f"\r{line:<{len(f'anycl: {self._shown}')}}\r", end="", file=sys.stderr, flush=True)
            self._shown = text

    def _fall_due(self) -> None:
        with self._lock:
            self._is_due = bool(self._stages)
            self.refresh()


_display = _Display()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_display.__init__)  # type: ignore[misc]
