"""Decides which results are stored, and joins element-wise work to the kernel that produces its input."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

from anycl.graph.dtypes import INT8, UINT8, computed_as
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import VIEWS, is_training, replaced
from anycl.graph.sizes import Shape, Size, always_multiple, current, product, same, structure
from anycl.kernels.codegen.fields import Epilogue, Field, Memory, Term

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
    source: Field | None = None  # of a softmax or a norm, which a product may take over
    gives_pairs: bool = False  # its kernel stores vectors of an even width along its last index


def _is_array(node: Node) -> bool:
    """Rather than a constant, or one number that is repeated."""
    return not node.static and not (node.op == "broadcast" and same(node.inputs[0].size, 1))


def siblings(
    outputs: Sequence[Node], consumers: dict[Node, list[Node]], replacing: Container[Node]
) -> list[Node]:
    """A "siblings" node for each group of element-wise outputs that have work or an input in common.

    Nothing but more element-wise work may follow such an output, so one kernel can compute them all last.
    One that is `replacing` an input gets a group even if it is alone.
    """
    last: set[Node] = set()
    for node in reversed(consumers):
        if node.op in _ELEMENTWISE and last.issuperset(consumers[node]):
            last.add(node)
    groups: list[tuple[list[Node], set[Node]]] = []
    for output in dict.fromkeys(outputs):
        if output in last:
            sources = set(filter(_is_array, in_order([output], lambda node: node not in last)))
            related = [group for group in groups if not sources.isdisjoint(group[1])]
            groups = [group for group in groups if not any(group is other for other in related)]
            members = [member for group in related for member in group[0]]
            groups.append(([*members, output], sources.union(*[group[1] for group in related])))
    return [
        Node("siblings", members, members[0].shape, members[0].dtype)
        for members, _ in groups
        if members[1:] or members[0] in replacing
    ]


def _widens(node: Node) -> bool:
    return node.op == "cast" and node.dtype == computed_as(node.inputs[0].dtype)


def product_operands(nodes: Sequence[Node]) -> set[Node]:
    """What products read, directly or through views. It has to be stored, however cheap it is."""
    found: set[Node] = set()
    for node in reversed(nodes):
        if node.op in ("matmul", "conv", "conv_weights") or (
            node in found and node.op in ("reshape", "transpose")
        ):
            found.update(node.inputs)
    return found


def reused_nodes(nodes: Sequence[Node], outputs: Sequence[Node]) -> set[Node]:
    """The nodes whose consumers lie in more than one kernel."""
    kernels: dict[Node, set[Node]] = {node: set() for node in nodes}
    results, reused, trains = set(outputs), set(), is_training(nodes)
    for node in reversed(nodes):
        # A training step keeps 16-bit floats as they are, and each kernel widens them.
        if len(kernels[node]) + (node in results) > 1 and not (trains and _widens(node)):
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


def _is_alike(load: Term, other: Term, shape: Shape) -> bool:
    axes = zip(shape, load.strides, other.strides, strict=True)
    return not load.operands and all(extent == 1 or same(*pair) for extent, *pair in axes)


def _arranged(field: Field, output: Field, places: Field, extents: Shape) -> Epilogue | None:
    """An epilogue for a kernel with these `extents`, whose values `field` needs in the order of `places`."""
    order = places.memory_order()
    if not places.is_dense(order):
        return None
    regrouped = _regrouped(tuple(field.shape[axis] for axis in order if field.shape[axis] != 1), extents)
    if regrouped is None:
        return None
    shape, groups = regrouped
    finer, target = (part.transposed(order).reshaped(shape) for part in (field, output))
    return Epilogue(finer, target, groups) if finer and target else None


def as_epilogue(field: Field, load: Term, output: Field, producer: Producer) -> Epilogue | None:
    """The epilogue that stores `field` in `output`, if `load` reads each of the producer's values once."""
    loads = [term for term in field.loads() if term.memory is load.memory]
    if not all(same(term.offset, 0) and _is_alike(term, load, field.shape) for term in loads):
        return None
    value = Term("value", load.dtype)
    with_value = field.rewritten(field.shape, lambda term: value if term.memory is load.memory else term)
    return _arranged(with_value, output, Field(field.shape, load), producer.extents)


def _by_pairs(field: Field, load: Term, output: Field) -> tuple[Field, Field]:
    """If an axis counts the members of a pair, a field of half the size that stores both, and its output."""
    for axis, (extent, stride) in enumerate(zip(field.shape, load.strides, strict=True)):
        if same(extent, 2) and (same(stride, 1) or same(stride, -1)):
            zeros, shape = (0,) * len(field.shape), replaced(field.shape, axis, 1)
            first, second, target, other = (
                whole.sliced(replaced(zeros, axis, member), (1,) * len(shape), shape)
                for whole in (field, output)
                for member in (0, 1)
            )
            return first.beside(second, other), target
    return field, output


def as_paired_epilogue(field: Field, load: Term, output: Field, producer: Producer) -> Epilogue | None:
    """As `as_epilogue`, where each element needs two neighbouring columns, as in a rotation or a gate."""
    *others, columns = producer.extents
    if not producer.gives_pairs or not always_multiple(columns, 4):
        return None
    memory = load.memory
    field, output = _by_pairs(field, load, output)
    loads = [term for term in field.loads() if term.memory is memory]
    strides = [
        0 if extent == 1 else stride for extent, stride in zip(field.shape, loads[0].strides, strict=True)
    ]
    if not all(always_multiple(stride, 2) for stride in strides) or not all(
        (same(term.offset, 0) or same(term.offset, 1)) and _is_alike(term, loads[0], field.shape)
        for term in loads
    ):
        return None
    values = [Term("value", load.dtype, value=member) for member in (0, 1)]
    known: dict[Any, Term] = {}

    def shared(term: Term) -> Term:
        """Both members read the same angles, which should be one argument."""
        if term.op != "load" or term.operands:
            return term
        if term.memory is memory:
            return values[current(term.offset)]
        return known.setdefault((term.memory, structure((term.offset, term.strides))), term)

    halved = Memory(load.dtype, product(others) * (columns // 2))
    places = Term("load", load.dtype, memory=halved, strides=tuple(stride // 2 for stride in strides))
    with_values = field.rewritten(field.shape, shared)
    return _arranged(with_values, output, Field(field.shape, places), (*others, columns // 2))
