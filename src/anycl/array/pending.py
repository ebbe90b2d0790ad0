"""The arrays that each thread has made and not yet computed."""

import threading
from collections.abc import Iterable
from typing import Any
from weakref import ref

from anycl.execution.lazy import realize
from anycl.graph.node import Node, in_order
from anycl.runtime import Device

_FEW = 64
_MOST_HELD_BYTES = 1 << 29


class WeakList:
    """Holds objects without keeping them alive. Adding takes a tenth of the time that a WeakSet needs."""

    __slots__ = ("_limit", "_references")

    def __init__(self) -> None:
        self._references: list[ref[Any]] = []
        self._limit = _FEW

    def add(self, member: Any) -> None:
        references = self._references
        references.append(ref(member))
        if len(references) > self._limit:
            references[:] = [reference for reference in references if reference() is not None]
            self._limit = _FEW + 2 * len(references)

    def take(self) -> list[Any]:
        """Remove the members, and give those that are alive."""
        references, self._references = self._references, []
        members = {}
        for reference in references:
            if (member := reference()) is not None:
                members[id(member)] = member
        return list(members.values())


class _Thread(threading.local):
    def __init__(self) -> None:
        self.lazy = WeakList()
        self.readers = WeakList()  # lazy arrays that read external memory, as they may within `fused`
        self.fusing = 0
        self.new_bytes = 0


thread = _Thread()


def lazy_nodes(arrays: WeakList, device: Device) -> list[Node]:
    """The nodes that are still to be computed on `device`. Arrays that have been computed leave the list."""
    nodes = []
    for array in arrays.take():
        node = array.node
        if node.op != "data" and not node.static:
            arrays.add(array)
            if array.device is device:
                nodes.append(node)
    return nodes


def data_under(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in in_order(nodes) if node.op == "data"]


def _bytes(node: Node) -> int:
    return int(node.size) * node.dtype.itemsize


def count_new_data(nbytes: int, device: Device) -> None:
    """Now and then, compute arrays that keep far more memory alive than they need, as a running sum does."""
    thread.new_bytes += nbytes
    limit = min(_MOST_HELD_BYTES, device.capabilities.global_memory // 16)
    if thread.new_bytes > limit:
        thread.new_bytes = 0
        for node in lazy_nodes(thread.lazy, device):
            if sum(map(_bytes, data_under([node]))) > max(limit // 2, 8 * _bytes(node)):
                _start([node], device)


def _start(nodes: list[Node], device: Device) -> None:
    try:
        realize(nodes, device)
    except Exception:
        # An array that cannot be computed raises when it is read, and not again at every other chance.
        for array in thread.lazy.take():
            if array.node not in nodes:
                thread.lazy.add(array)
        raise


def _start_all(device: Device) -> None:
    if nodes := lazy_nodes(thread.lazy, device):
        # What is too large to store can still be part of an expression that is not.
        nodes = [node for node in nodes if _bytes(node) <= device.capabilities.max_allocation]
        for first in range(0, len(nodes), _FEW):
            _start(nodes[first : first + _FEW], device)


Device.before_synchronize.append(_start_all)
