"""Keeps a model's plans in the disk cache, so that a later process traces nothing.

A file holds the launches and, for each large constant, the expression that makes it from the model's weights.
The weights themselves stay in the model.
"""

import logging
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from anycl import reference
from anycl.compiler.steps import Program
from anycl.execution.encoding import UnencodableError, decode, encode
from anycl.execution.trace import Trace
from anycl.graph.node import Node
from anycl.graph.primitives import constant, placeholder
from anycl.graph.sizes import Scope
from anycl.runtime import Device, OpenCLDevice, disk_cache, tuning_files

_log = logging.getLogger(__name__)
_MOST_VARIANTS = 16  # plans of one key, whose guards differ
_LARGEST_STORED = 32 << 10  # bytes


@dataclass(frozen=True)
class PlanFiles:
    """The files of one staged function. `name` says which function it is, and with which options."""

    name: object
    device: Device
    weights: Sequence[Node]
    before_reading_weights: Callable[[], None]

    def _entries(self, key: Hashable) -> list[str]:
        device = self.device
        driver = device.facts.identity if isinstance(device, OpenCLDevice) else None
        settings = sorted(
            pair
            for pair in os.environ.items()
            if pair[0].startswith("ANYCL_") and pair[0] != "ANYCL_DEVICE" and pair[0] != "ANYCL_CACHE_DIR"
        )
        tuning = driver and [entry for entry in tuning_files.user_entries() if entry.device == device.name]
        stem = disk_cache.entry_name(
            "plan", disk_cache.source_version(), self.name, key, driver, device.capabilities, tuning, settings
        )
        return [disk_cache.entry_name("plan", stem, variant) for variant in range(_MOST_VARIANTS)]

    def load(
        self, key: Hashable, symbols: tuple[Any, ...], *, skip: bool
    ) -> tuple[Trace, Program | None] | None:
        """The stored plan whose guards these symbols pass, if there is one."""
        self.before_reading_weights()
        for entry in () if skip else self._entries(key):
            if (data := disk_cache.read(entry)) is not None:
                guards, _, rest = data.partition(b"\n")
                try:
                    given = [*self.weights, scope := Scope()]
                    vars(scope).update(decode(guards, given))
                    if scope.evaluator(())(*symbols) is not None:
                        return decode(rest, given)
                except Exception as error:  # whatever is wrong with it, the plan can be made again
                    _log.info("Ignoring the stored plan %s: %r", entry, error)
        return None

    def _stored(self, node: Node) -> Node:
        """A small constant is quicker to read than to make again."""
        if node.op in ("constant", "data") or node.size * node.dtype.itemsize > _LARGEST_STORED:
            return node
        return constant(reference.evaluate([node])[0])

    def save(self, key: Hashable, trace: Trace, program: Program | None) -> None:
        if program is not None:  # its kernels stand for the graph
            program = replace(
                program, bound={item: self._stored(node) for item, node in program.bound.items()}
            )
            trace = replace(trace, outputs=[placeholder(node.shape, node.dtype) for node in trace.outputs])
        try:
            given = [*self.weights, trace.scope]  # every size refers to it
            guards = encode(vars(trace.scope), given)
            data = guards + b"\n" + encode((trace, program), given)
        except UnencodableError as error:
            _log.info("A plan is not stored: %s", error)
            return
        entries = self._entries(key)
        stored = {entry: disk_cache.read(entry) for entry in entries}
        places = [entry for entry, old in stored.items() if old is None or old.startswith(guards + b"\n")]
        disk_cache.write(places[0] if places else entries[-1], data)
