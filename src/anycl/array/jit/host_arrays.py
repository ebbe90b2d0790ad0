"""NumPy arrays as arguments: they are uploaded for the call, and what is written to them is copied back."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from anycl.array.core import Array
from anycl.array.creation import asarray
from anycl.errors import InputError
from anycl.graph.layout import Layout
from anycl.runtime import Device


class Uploads:
    """`arrays` are the given ones on the device. Those that overlap on the host are views of one base."""

    def __init__(self, given: Sequence[Any], device: Device) -> None:
        self._hosts = {place: value for place, value in enumerate(given) if isinstance(value, np.ndarray)}
        groups = {place: {place} for place in self._hosts}
        for first, second in combinations(self._hosts, 2):
            if np.shares_memory(given[first], given[second]):
                joined = groups[first] | groups[second]
                groups |= dict.fromkeys(joined, joined)
        views: dict[int, Array] = {}
        self._uploaded_apart: set[int] = set()
        for place, group in groups.items():
            if len(group) > 1 and place == min(group):
                found = _views_of_one_base({member: given[member] for member in group}, device)
                views |= found
                self._uploaded_apart |= group - found.keys()
        self.arrays = [
            views[place] if place in views else asarray(x, device=device) for place, x in enumerate(given)
        ]
        self._versions = {place: self.arrays[place]._root.node for place in self._hosts}

    def copy_back(self) -> None:
        written = [
            place for place, node in self._versions.items() if self.arrays[place]._root.node is not node
        ]
        if not self._uploaded_apart.isdisjoint(written):
            raise InputError(
                "a jit function cannot write to a NumPy argument that overlaps one of another dtype; "
                "pass a copy"
            )
        for place in written:
            host, array = self._hosts[place], self.arrays[place]
            if host.flags.writeable or array._base is None:  # a read-only view changes through the others
                host[...] = np.asarray(array)


def _views_of_one_base(hosts: dict[int, np.ndarray], device: Device) -> dict[int, Array]:
    """None of them, unless they all have one dtype and their elements line up."""
    first = min(hosts.values(), key=byte_bounds)
    low, high, step = byte_bounds(first)[0], max(byte_bounds(x)[1] for x in hosts.values()), first.itemsize
    places = {place: (x.ctypes.data - low, *x.strides) for place, x in hosts.items()}
    if any(
        x.dtype != first.dtype or any(count % step for count in places[place]) for place, x in hosts.items()
    ):
        return {}
    rising = np.flip(first, tuple(axis for axis, stride in enumerate(first.strides) if stride < 0))
    base = asarray(as_strided(rising, ((high - low) // step,), (step,)), device=device)
    return {
        place: base.viewed(
            Layout(offset // step, hosts[place].shape, tuple(stride // step for stride in strides))
        )
        for place, (offset, *strides) in places.items()
    }
