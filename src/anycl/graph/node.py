"""A node of a computation graph, and walks over graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from anycl.graph.sizes import Shape, Size, product


class KnownSizes(NamedTuple):
    elements: np.ndarray | None  # sizes, as objects; None if the value is no plain arithmetic on sizes


class Node:
    """One value: a primitive, named by `op`, applied to other nodes. `graph.primitives` makes them.

    A node is `static` if it depends on no array's data, only on constants and sizes. Leaves keep what they
    stand for in `payload`: a constant's ndarray, or the storage of a "data" node. A node is `external` if it
    is, or reads, memory that the caller may change at any time through pyopencl.
    """

    __slots__ = (
        "__weakref__",
        "after_folding",
        "attributes",
        "depth",
        "dtype",
        "external",
        "in_loop",
        "inputs",
        "known_constant",
        "known_fingerprint",
        "known_sizes",
        "layout",
        "op",
        "payload",
        "shape",
        "static",
        "was_computed",
    )

    def __init__(
        self,
        op: str,
        inputs: Sequence[Node],
        shape: Shape,
        dtype: np.dtype,
        attributes: dict[str, Any] | None = None,
        payload: Any = None,
    ) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.shape = shape
        self.dtype = dtype
        self.attributes = attributes or {}
        self.payload = payload
        # What compiler/static.py has worked out, or None until it is asked.
        self.known_constant: bool | None = None
        self.known_fingerprint: bytes | None = None
        self.known_sizes: KnownSizes | None = None
        self.after_folding: Callable[[], None] | None = None  # lets go of the pages of a weight's file
        self.layout: Any = None  # of the view that this is, in the array that it was read from
        self.was_computed = False  # by a lazy evaluation that did not store it
        self.in_loop = False  # it was computed because its graph kept growing, as a loop's does
        static, external, depth = op not in ("data", "placeholder", "parameter", "keep"), False, 0
        for source in self.inputs:
            if not source.static:
                static = False
            if source.external:
                external = True
            if source.depth >= depth:
                depth = source.depth + 1
        self.static: bool = static
        self.external: bool = external
        self.depth: int = depth

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        if all(new is old for new, old in zip(inputs, self.inputs, strict=True)):
            return self
        return Node(self.op, inputs, self.shape, self.dtype, self.attributes)

    def become_data(self, payload: Any) -> None:
        """Hold the computed value, and let go of the graph that led to it."""
        self.op, self.inputs, self.attributes, self.payload = "data", (), {}, payload
        self.static, self.external, self.depth = False, False, 0

    def __repr__(self) -> str:
        return f"<{self.attributes.get('function', self.op)} {self.dtype}{list(self.shape)}>"


def in_order(outputs: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """Every node that `outputs` need, each after its inputs. The inputs of `stop` nodes are left out."""
    ordered: list[Node] = []
    seen: set[Node] = set()
    # A stack of our own, as graphs are deeper than Python's recursion limit.
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, inputs_done = stack.pop()
        if inputs_done:
            ordered.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if stop is None or not stop(node):
                stack += [(source, False) for source in reversed(node.inputs)]
    return ordered


def consumers_of(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    consumers: dict[Node, list[Node]] = {}
    for node in nodes:
        consumers.setdefault(node, [])
        for source in dict.fromkeys(node.inputs):
            consumers.setdefault(source, []).append(node)
    return consumers


def rebuilt(
    outputs: Sequence[Node], replaced: Mapping[Node, Node], change: Callable[[Node], Node] = lambda node: node
) -> list[Node]:
    """The outputs of a graph in which some nodes are `replaced`, and the others go through `change`."""
    copies = dict(replaced)
    for node in in_order(outputs, replaced.__contains__):
        if node not in replaced:
            copies[node] = change(node.with_inputs([copies[source] for source in node.inputs]))
    return [copies[node] for node in outputs]
