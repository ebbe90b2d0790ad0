"""Where new arrays go, and whether a function is being traced."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from anycl.errors import Error
from anycl.runtime import Device, get_device

_device: ContextVar[Device | None] = ContextVar("device", default=None)
_tracing: ContextVar[bool] = ContextVar("tracing", default=False)


class NeedsValueError(Error):
    """A traced function asked for a value that depends on its arguments' data."""

    def __init__(self, message: str = "", node: object = None) -> None:
        super().__init__(message)
        self.node = node  # the value that was asked for, if it was one


is_tracing = _tracing.get


def chosen_device(device: Device | str | None = None) -> Device:
    if isinstance(device, Device):
        return device
    return (device is None and _device.get()) or get_device(device)


@contextmanager
def using(device: Device, *, tracing: bool = False) -> Iterator[None]:
    """Make `device` the default for new arrays."""
    tokens = _device.set(device), _tracing.set(tracing or is_tracing())
    try:
        yield
    finally:
        _device.reset(tokens[0])
        _tracing.reset(tokens[1])
