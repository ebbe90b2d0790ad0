"""Arrays that a traced function uses without being given them, such as an optimiser's moments."""

from collections.abc import Callable, Hashable

import numpy as np

from anycl.array.context import current_recording
from anycl.array.core import Array, from_stored
from anycl.execution.stored import Stored
from anycl.graph import primitives
from anycl.runtime import Device


def supplied(
    key: Hashable, supply: Callable[[], Array], shape: tuple[int, ...], dtype: np.dtype, device: Device
) -> Array:
    """What `supply` gives, which is called again for each replay. Within a trace, a `key` has one array."""
    recording = current_recording()
    if recording is None or not recording.is_replayed:
        return supply()
    if key not in recording.supplies:
        node = primitives.placeholder(shape, dtype)
        recording.supplies[key] = supply, node, Array(node, device)
    return recording.supplies[key][2]


def uploaded(value: np.ndarray, device: Device) -> Array:
    """Data, even where a trace would make it a constant."""
    return from_stored(Stored.of(value, device))


class Variable:
    """An array that lasts from call to call, and that traced functions may write to."""

    def __init__(self, initial: np.ndarray, device: Device) -> None:
        self.stored = uploaded(initial, device)

    @property
    def array(self) -> Array:
        stored = self.stored
        return supplied(self, lambda: self.stored, stored.shape, stored.dtype, stored.device)


def replace(x: Array, new: Array) -> None:
    """Write an element-wise function of `x` to it. Many such writes share a launch, and the old memory."""
    node = primitives.cast(new.node, x.dtype)
    recording = current_recording()
    x.assign(primitives.overwrite(node, x.node) if recording and recording.is_replayed else node)
