"""A kernel's source, the ways its build can fail, and progress reports."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from anycl.errors import DeviceError


@dataclass(frozen=True)
class KernelSource:
    """One kernel. Its name holds a digest of its text, which can be joined with others into one program."""

    name: str
    text: str
    group_size: int
    standalone: bool = False  # big enough to be a program of its own


class BuildError(DeviceError):
    """The driver's compiler rejected a program; `log` is what it said."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class KernelLimitError(DeviceError):
    """A kernel was built but cannot run. `group_size` is the largest group worth trying instead."""

    def __init__(self, message: str, source: KernelSource, group_size: int) -> None:
        super().__init__(message)
        self.source = source
        self.group_size = group_size

    def __reduce__(self) -> tuple[type, tuple[str, KernelSource, int]]:
        return type(self), (str(self), self.source, self.group_size)


_progress: ContextVar[Callable[[int, int], object] | None] = ContextVar("progress", default=None)


@contextmanager
def build_progress(callback: Callable[[int, int], object]) -> Iterator[None]:
    """Call `callback(done, total)` while this thread builds kernels from source."""
    token = _progress.set(callback)
    try:
        yield
    finally:
        _progress.reset(token)


def report_progress(done: int, total: int) -> None:
    if callback := _progress.get():
        callback(done, total)
