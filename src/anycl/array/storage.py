"""Versioned storage: what an array holds, how its views follow it, and how a write makes a new version.

An array is either a base, whose node is its present value, or a view: a layout over a base. Nodes never
change their value. A write reuses the old version's memory only where nothing else can see that version.

A base may instead be *external*: memory that the caller can also change, through pyopencl. Whatever reads or
writes that is enqueued at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from threading import get_ident
from typing import Any, Self
from weakref import ref

from anycl.array.context import current_recording, is_tracing
from anycl.array.pending import WeakList, data_under, lazy_nodes, thread
from anycl.errors import InputError
from anycl.execution.lazy import DEEPEST_GRAPH, overwrite, realize
from anycl.execution.references import held_once
from anycl.execution.stored import Stored
from anycl.graph import primitives
from anycl.graph.layout import Layout
from anycl.graph.node import Node, in_order
from anycl.graph.sizes import Shape
from anycl.runtime import Device

_DEEPEST_VIEW = 8  # past this a view is read by its layout rather than through the views it came from
_CHEAP_COPY = 1 << 14  # elements
# For each thread that is tracing a `jit` function: the bases from outside that it has read, and their nodes.
watchers: dict[int, dict[int, tuple[ref[Versioned], Node | None]]] = {}


def data_node(stored: Stored) -> Node:
    return Node("data", (), stored.shape, stored.dtype, None, stored)


def detached(nodes: Sequence[Node], device: Device) -> list[Node]:
    """A copy of a recorded graph, which can be computed without cutting short the original.

    What a trace took for a constant is data in it, so that the next batch finds the same plan.
    """
    copies: dict[Node, Node] = {}
    for node in in_order(nodes):
        if node.op == "constant" and node.known_fingerprint is None:
            copies[node] = data_node(Stored.of(node.payload, device))
        elif node.inputs:
            inputs = [copies[source] for source in node.inputs]
            copies[node] = Node(node.op, inputs, node.shape, node.dtype, node.attributes)
        else:
            copies[node] = node
    return [copies[node] for node in nodes]


class Versioned:
    """The part of an Array that keeps its value."""

    __slots__ = (
        "__weakref__",
        "_base",
        "_dtype",
        "_layout",
        "_node",
        "_shape",
        "_traced",
        "_views",
        "device",
    )

    def __init__(self, node: Node, device: Device) -> None:
        self._node: Node | None = node  # a view has one only from a read to the next write
        self._shape, self._dtype, self.device = node.shape, node.dtype, device
        self._base: Versioned | None = None
        self._layout: Layout | None = None  # None for all of the base, in order
        self._views: WeakList | None = None  # those that hold a node
        self._traced = is_tracing()
        if (node.depth or node.external) and not self._traced:
            self._watch(node)

    def _watch(self, node: Node) -> None:
        """Leave a new value to be computed later if that is safe, and else compute it now."""
        if node.external and primitives.unreshaped(node).op == "data":
            self._node = primitives.keep(node)  # a copy, and not another name for that memory
        if node.depth > DEEPEST_GRAPH or (node.external and not thread.fusing):
            self._compute()
        else:
            (thread.readers if node.external else thread.lazy).add(self)

    def _compute(self) -> None:
        node = self.node
        if node.op != "data":
            (stored,) = realize([node], self.device)
            self._node = node if node.op == "data" else data_node(stored)

    @property
    def node(self) -> Node:
        if watchers and not self._traced:
            self._tell_watcher()
        node = self._node
        if node is None:
            assert self._base is not None
            base, layout = self._base.node, self._layout
            node = primitives.reshape(base, self._shape) if layout is None else layout.read(base)
            if self.is_external:
                node.layout = self._placed()
            self._remember(node, self._base, base)
        return node

    def _tell_watcher(self) -> None:
        if self._base is None and (read := watchers.get(get_ident())) is not None:
            read[id(self)] = ref(self), self._node
        elif self._base is not None:
            self._base._tell_watcher()

    @property
    def _root(self) -> Versioned:
        return self if self._base is None else self._base

    @property
    def is_external(self) -> bool:
        base: Any = self if self._base is None else self._base
        return base._node.external and base._node.op == "data" and not base._traced

    def _placed(self) -> Layout:
        return self._layout or Layout.dense(self._shape)

    def _remember(self, node: Node, base: Versioned, source: Node) -> None:
        if source.external and source.op == "data":
            return
        if self._traced or node.depth <= source.depth + _DEEPEST_VIEW:
            if base._views is None:
                base._views = WeakList()
            base._views.add(self)
            self._node = node

    def _view(self, node: Node, layout: Layout | None) -> Self:
        view, base = object.__new__(type(self)), self._root
        view._shape, view._dtype, view.device = node.shape, self._dtype, self.device
        view._base, view._layout, view._traced = base, layout, is_tracing()
        view._node = view._views = None
        view._remember(node, base, base.node)
        return view

    def viewed(self, layout: Layout | None) -> Self:
        """A view of this base, or for None the base itself."""
        return self if layout is None else self._view(layout.read(self.node), layout)

    def _sliced(self, starts: Shape, steps: Sequence[int], counts: Shape, shape: Shape) -> Self:
        """A slice of `counts` elements, in a `shape` that adds or drops only axes of size 1."""
        node = primitives.reshape(primitives.slice_(self.node, starts, steps, counts), shape)
        return self._view(node, self._placed().sliced(starts, steps, counts).reshaped(shape))

    def _permuted(self, order: Sequence[int]) -> Self:
        return self._view(primitives.transpose(self.node, order), self._placed().permuted(order))

    def _broadcast(self, shape: Shape) -> Self:
        return self._view(primitives.broadcast(self.node, shape), self._placed().broadcast(shape))

    def _reshaped(self, shape: Shape, copy: bool | None) -> Self:
        node = primitives.reshape(self.node, shape)
        if not copy:
            layout = self._layout and self._layout.reshaped(shape)
            if layout or not self._layout:
                return self._view(node, layout)
            if copy is not None:
                raise InputError(f"this view of shape {self._shape} cannot take shape {shape} without a copy")
        return type(self)(node, self.device)

    def _forget_views(self) -> None:
        if self._views is not None:
            for view in self._views.take():
                view._node = None

    def assign(self, node: Node) -> None:
        """Write a value of this array's shape and dtype."""
        self._write(self._layout, node)

    def _write(self, layout: Layout | None, value: Node) -> None:
        """Write the elements of the base that `layout` names."""
        base = self._writable_base(layout)
        if value.size == 0:
            return
        if base.is_external:
            base._write_external(layout or Layout.dense(value.shape), value)
        elif layout is None or (value.size == base.node.size and layout.is_dense):
            base._replace(primitives.reshape(value, base._shape))
        else:
            base._change(lambda old: layout.write(old, value), [value])

    def _writable_base(self, layout: Layout | None) -> Versioned:
        if layout is not None and layout.repeats:
            raise InputError("a broadcast array cannot be written to")
        if (recording := current_recording()) and not recording.is_replayed and not self.is_external:
            if not self._root._traced:
                recording.written[id(self._root)] = self._root
        elif is_tracing() and not self._root._traced:
            raise InputError(
                "a traced function cannot write to an array from outside; pass it as an argument"
            )
        return self._root

    def _replace(self, node: Node) -> None:
        self._forget_views()
        self._node = node
        if (node.depth or node.external) and not is_tracing():
            self._watch(node)

    def _change(self, change: Callable[[Node], Node], operands: list[Node]) -> None:
        """Give a base the value `change(old value)`, an update or a scatter that also reads `operands`."""
        if is_tracing():
            self._replace(change(self.node))
            return
        self._forget_views()
        self._compute()
        if self.is_external:
            self._start_readers(None)
            if any(map(self._is_read_by, operands)):
                self._write_external(self._placed(), change(self.node))
                return
        elif not self._is_sole_owner():
            if self.node.size > _CHEAP_COPY:
                self._release_old_version(operands)
            if not self._is_sole_owner():
                self._node = data_node(realize([change(self.node)], self.device)[0])
                return
        overwrite(change(self.node), self.device)

    def prepare_overwrite(self) -> None:
        """Give this base memory that nothing else will read, copying it if need be."""
        self._forget_views()
        self._compute()
        if self.is_external:
            self._start_readers(None)
        elif not self._is_sole_owner():
            self._release_old_version([])
            if not self._is_sole_owner():
                self._node = data_node(self.node.payload.copy())

    def _is_sole_owner(self) -> bool:
        return held_once(self, "_node") and held_once(self._node, "payload") and self.node.payload.is_unshared

    def _release_old_version(self, operands: list[Node]) -> None:
        """Compute what still reads this base, where that costs less than a copy of it."""
        small = [node for node in lazy_nodes(thread.lazy, self.device) if 4 * node.size <= self.node.size]
        nodes = [node.inputs[0] if node.op == "broadcast" else node for node in (*operands, *small)]
        realize([node for node in nodes if self.node in data_under([node])], self.device)

    def _is_read_by(self, node: Node) -> bool:
        """Whether `node` reads this external memory, under any name."""
        handle = self.node.payload.buffer.handle
        return node.external and any(
            data.external and data.payload.buffer.handle == handle for data in data_under([node])
        )

    def _start_readers(self, spared: Node | None) -> None:
        nodes = lazy_nodes(thread.readers, self.device)
        realize([node for node in nodes if node is not spared and self._is_read_by(node)], self.device)

    def _write_external(self, layout: Layout, value: Node) -> None:
        self._start_readers(value)
        # An element may be computed from its own old value, but not from another that is being written.
        for node in in_order([value], lambda node: node.op not in ("map", "cast")):
            in_step = node.layout == layout and node.dtype == self._dtype
            if node.op not in ("map", "cast") and not in_step and self._is_read_by(node):
                copy = data_node(realize([primitives.keep(value)], self.device)[0])
                overwrite(layout.write(self.node, copy), self.device)
                break
        else:
            overwrite(layout.write(self.node, value), self.device)
        for array in thread.readers.take():
            if array.node is value:
                array._replace(layout.read(self.node))
            else:
                thread.readers.add(array)
