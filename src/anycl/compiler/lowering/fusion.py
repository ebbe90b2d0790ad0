"""Decides which results are stored, and joins element-wise work to the kernel that produces its input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from anycl.graph.dtypes import INT8, UINT8
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import VIEWS
from anycl.graph.sizes import Shape, Size, current, same
from anycl.kernels.codegen.fields import Epilogue, Field, Term

INLINE = frozenset({*VIEWS, "map", "cast", "bitcast", "gather", "keep"})
_ELEMENTWISE = frozenset({"map", "cast", "bitcast"})


@dataclass(eq=False)
class Producer:
    """A kernel that has been deferred until it is known what its consumer does with its result.

    Its result would be dense, with `extents` as the sizes of its indices.
    """

    node: Node
    extents: Shape
    emit: Callable[[Epilogue], None]
    source: Field | None = None  # of a softmax, which attention may take over


def siblings(outputs: Sequence[Node], consumers: dict[Node, list[Node]]) -> list[Node]:
    """A "siblings" node for each group of element-wise outputs that have work or an input in common.

    Nothing but more element-wise work may follow such an output, so one kernel can compute them all last.
    """
    last: set[Node] = set()
    for node in reversed(consumers):
        if node.op in _ELEMENTWISE and last.issuperset(consumers[node]):
            last.add(node)
    groups: list[tuple[list[Node], set[Node]]] = []
    for output in dict.fromkeys(outputs):
        if output in last:
            sources = {node for node in in_order([output], lambda node: node not in last) if not node.static}
            related = [group for group in groups if not sources.isdisjoint(group[1])]
            groups = [group for group in groups if not any(group is other for other in related)]
            members = [member for group in related for member in group[0]]
            groups.append(([*members, output], sources.union(*[group[1] for group in related])))
    return [
        Node("siblings", members, members[0].shape, members[0].dtype) for members, _ in groups if members[1:]
    ]


def reused_nodes(nodes: Sequence[Node], outputs: Sequence[Node]) -> set[Node]:
    """The nodes whose consumers lie in more than one kernel."""
    kernels: dict[Node, set[Node]] = {node: set() for node in nodes}
    results, reused = set(outputs), set()
    for node in reversed(nodes):
        if len(kernels[node]) + (node in results) > 1:
            reused.add(node)
        is_root = node in reused or node in results or node.op not in INLINE
        for source in node.inputs:
            if source in kernels:
                kernels[source] |= {node} if is_root else kernels[node]
    return reused


def codes_to_store(nodes: Sequence[Node], reused: set[Node]) -> set[Node]:
    """Where two deferred results meet, the older one is stored. It is smallest once it has been quantised."""
    # For each node, the primitive whose epilogue it would be in, and the first bytes on the way from that.
    origins: dict[Node, tuple[Node, Node | None]] = {}
    stored: set[Node] = set()
    for node in nodes:
        if node.op not in INLINE and node.inputs:
            origins[node] = node, None
        elif meeting := [
            origins[source] for source in node.inputs if source in origins and source not in reused
        ]:
            newest, codes = max(meeting, key=lambda origin: origin[0].depth)
            stored.update(other for producer, other in meeting if other and producer is not newest)
            origins[node] = newest, node if node.dtype in (INT8, UINT8) and not codes else codes
    return stored


def _regrouped(shape: Shape, extents: Shape) -> tuple[Shape, list[list[int]]] | None:
    """Split the axes of `shape` so that stretches of them make up `extents`."""
    remaining = list(shape)
    finer: list[Size] = []
    groups: list[list[int]] = []
    for extent in extents:
        groups.append([])
        left: Size = extent
        while left != 1:
            if not remaining:
                return None
            size = remaining.pop(0)
            if current(size) > current(left):
                if size % left != 0:
                    return None
                remaining.insert(0, size // left)
                size = left
            elif left % size != 0:
                return None
            groups[-1].append(len(finer))
            finer.append(size)
            left = left // size
    return None if remaining else (tuple(finer), groups)


def as_epilogue(field: Field, load: Term, output: Field, producer: Producer) -> Epilogue | None:
    """The epilogue that stores `field` in `output`, if `load` reads each of the producer's values once."""
    loads = [term for term in field.loads() if term.memory is load.memory]
    alike = all(
        not term.operands
        and same(term.offset, 0)
        and all(
            extent == 1 or same(*pair)
            for extent, *pair in zip(field.shape, term.strides, load.strides, strict=True)
        )
        for term in loads
    )
    order = Field(field.shape, load).memory_order()
    if not alike or not Field(field.shape, load).is_dense(order):
        return None
    regrouped = _regrouped(
        tuple(field.shape[axis] for axis in order if field.shape[axis] != 1), producer.extents
    )
    if regrouped is None:
        return None
    shape, groups = regrouped
    value = Term("value", load.dtype)
    with_value = field.rewritten(field.shape, lambda term: value if term.memory is load.memory else term)
    finer, target = (part.transposed(order).reshaped(shape) for part in (with_value, output))
    return Epilogue(finer, target, groups) if finer and target else None
