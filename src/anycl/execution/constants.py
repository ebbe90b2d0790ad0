"""Constant folding. A folded value exists once on each device, for as long as some plan holds it."""

from collections.abc import Collection
from threading import Lock
from weakref import WeakValueDictionary

import numpy as np

from anycl import reference
from anycl.compiler.static import SMALL, fingerprint
from anycl.execution.stored import Stored
from anycl.graph.node import Node, in_order
from anycl.runtime import Device, OpenCLDevice
from anycl.runtime.progress import Stage

_folded: WeakValueDictionary[tuple[int, bytes], Stored] = WeakValueDictionary()
_lock = Lock()


def values_of(nodes: Collection[Node], device: Device) -> list[Stored]:
    """The values of constant expressions, or of "data" nodes."""
    values = []
    with Stage("packing weights", len(nodes)) as stage:
        for node in nodes:
            values.append(_value_of(node, device))
            stage.advance()
    return values


def _value_of(node: Node, device: Device) -> Stored:
    if node.op == "data":
        return node.payload
    key = (id(device), fingerprint(node))
    with _lock:
        stored = _folded.get(key)
        if stored is None:
            stored = kept_on(device, reference.evaluate([node])[0], in_place=node.op == "pack_blocks")
            # A read-only value may be a view of one model's file, which an equal model must not depend on.
            if isinstance(device, OpenCLDevice) or stored.host.flags.writeable:  # type: ignore[union-attr]
                _folded[key] = stored
            for member in in_order([node]):
                if (release := member.after_folding) is not None:
                    release()
    return stored


def kept_on(device: Device, value: np.ndarray, *, in_place: bool) -> Stored:
    """A value that never changes. With `in_place`, a CPU device may use its memory and make no copy."""
    if isinstance(device, OpenCLDevice) and value.size > SMALL:
        # At once, so that the host never holds more than one weight of a model.
        buffer = (device.borrow(value) if in_place else None) or device.uploaded(value)
        return Stored(device, value.shape, value.dtype, buffer=buffer)
    # A weight may lie at any offset of its file, and NumPy would align it again in each product.
    return Stored.of(np.require(value, None, ["C", "ALIGNED"]), device)
