"""Where new arrays go, and whether a function is being traced."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from anycl.array.promotion import ignoring_default_float
from anycl.errors import Error
from anycl.graph.node import Node
from anycl.runtime import Device, get_device

_device: ContextVar[Device | None] = ContextVar("device", default=None)
_tracing: ContextVar[bool] = ContextVar("tracing", default=False)


class NeedsValueError(Error):
    """A traced function asked for a value that depends on its arguments' data."""

    def __init__(self, message: str = "", node: object = None) -> None:
        super().__init__(message)
        self.node = node  # the value that was asked for, if it was one


@dataclass
class Recording:
    """What a trace collects besides its graph. That of a plain call of `grad` is not replayed."""

    is_replayed: bool
    precision: str = "native"
    kept: dict[Hashable, Any] = field(default_factory=dict)  # shared by all the traces of one function
    # See `supplied`: what gives each array to a run, its placeholder, and the array that stands for it.
    supplies: dict[Hashable, tuple[Callable[[], Any], Node, Any]] = field(default_factory=dict)
    written: dict[int, Any] = field(default_factory=dict)  # arrays from outside, unless it is replayed
    sources: list[Node] = field(default_factory=list)  # what is being differentiated with respect to


_recording: ContextVar[Recording | None] = ContextVar("recording", default=None)
is_tracing = _tracing.get
current_recording = _recording.get


@contextmanager
def recording(new: Recording, device: Device) -> Iterator[None]:
    token = _recording.set(new)
    try:
        with using(device, tracing=True):
            yield
    finally:
        _recording.reset(token)


def is_recording_once() -> bool:
    return (current := _recording.get()) is not None and not current.is_replayed


def chosen_device(device: Device | str | None = None) -> Device:
    if isinstance(device, Device):
        return device
    return (device is None and _device.get()) or get_device(device)


@contextmanager
def using(device: Device, *, tracing: bool = False) -> Iterator[None]:
    """Make `device` the default for new arrays."""
    tokens = _device.set(device), _tracing.set(tracing or is_tracing())
    try:
        with ignoring_default_float():
            yield
    finally:
        _device.reset(tokens[0])
        _tracing.reset(tokens[1])
