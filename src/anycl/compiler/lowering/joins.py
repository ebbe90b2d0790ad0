"""Lowering of concatenations and padding. A roll or a border is left to the kernel that reads it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from anycl.compiler.lowering.destinations import order_like
from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.graph.dtypes import BOOL, INT64
from anycl.graph.node import Node
from anycl.graph.primitives import replaced
from anycl.graph.sizes import current, same, structure
from anycl.kernels.codegen.fields import Field, Term, integer

_MOST_COPIES_TOGETHER = 4  # each count is another kernel to build
_MOST_SCALAR_READS = 4096  # on a CPU, beyond which copying by vectors is worth its launches


def _interleaved(lowering: Lowering, node: Node) -> Field | None:
    """One kernel for a pair that is stacked along a new last axis, as the parts of complex numbers are."""
    if node["axis"] != node.ndim - 1 or len(node.inputs) != 2 or not same(node.shape[-1], 2):
        return None
    output, shape = Field.fresh(node.shape, node.dtype), node.shape[:-1]
    # From before their reshape, which would copy the terms that they have in common.
    sources = [part.inputs[0] if part.op == "reshape" else part for part in node.inputs]
    if any(source.shape != shape or lowering.is_folded(source) for source in sources):
        return None
    columns = [
        output.sliced((*[0] * len(shape), column), (1,) * node.ndim, (*shape, 1)).split(shape)
        for column in (0, 1)
    ]
    lowering.store_together(list(zip(map(lowering.field, sources), columns, strict=True)))
    return output


def _coordinate(rank: int, axis: int) -> Term:
    return Term("position", INT64, strides=replaced((0,) * rank, axis, 1))


def _read_in_place(
    lowering: Lowering, source: Node, axes: Sequence[int], move: Callable[[Field], Field]
) -> Field | None:
    """`move` of the source's field, which shifts its elements along `axes`, unless a copy is quicker."""
    field = lowering.field(source)
    # Shifting the innermost axis breaks up its vectors.
    breaks_vectors = lowering.natural_order(field)[-1] in axes and not lowering.capabilities.uses_work_groups
    if breaks_vectors and current(field.size) > _MOST_SCALAR_READS:
        return None
    if not lowering.pending(field) and lowering.has_room(moved := move(field)):
        return moved
    moved = move(lowering.tensor(source))
    return moved if lowering.has_room(moved) else None


def _rolled(lowering: Lowering, node: Node) -> Field | None:
    """The end of an array followed by its start."""
    if len(node.inputs) != 2 or any(part.op != "slice" or set(part["steps"]) != {1} for part in node.inputs):
        return None
    (end, start), axis, zeros = node.inputs, node["axis"], (0,) * node.ndim
    source, shift, extent = end.inputs[0], start.shape[axis], node.shape[axis]
    starts = replaced(zeros, axis, shift)
    found, wanted = (*end["starts"], *start["starts"], *node.shape), (*starts, *zeros, *source.shape)
    if start.inputs[0] is not source or not all(map(same, found, wanted)):
        return None

    def move(field: Field) -> Field:
        is_before_end = Term("less", BOOL, (_coordinate(node.ndim, axis), integer(extent)))
        back = Term("where", INT64, (is_before_end, integer(0), integer(-extent)))
        return field.shifted({axis: back}).sliced(starts, (1,) * node.ndim, node.shape)

    return _read_in_place(lowering, source, [axis], move)


@lowers("concat")
def _concat(lowering: Lowering, node: Node) -> Field:
    if field := _interleaved(lowering, node) or _rolled(lowering, node):
        return field
    places = zip(node.inputs, lowering.destinations.of_parts(node), strict=True)
    missing = {place: lowering.field(part) for part, place in places if not place.is_written}
    result = lowering.destinations.whole[node].tensor(list(missing.values()))
    copies: dict[Any, list[tuple[Field, Field]]] = defaultdict(list)
    for place, part in missing.items():
        place.mark_written()
        target = place.tensor([part])
        if lowering.pending(part) or part.memory_order()[-1] != target.memory_order()[-1]:
            lowering.store(part, target)
        else:
            copies[structure(part.shape)].append((part, target))
    for alike in copies.values():
        for first in range(0, len(alike), _MOST_COPIES_TOGETHER):
            lowering.store_together(alike[first : first + _MOST_COPIES_TOGETHER])
    return result


def _padded(lowering: Lowering, node: Node) -> Field | None:
    """An array inside a border. Where the border is, the nearest element is read and then set aside."""
    border, source = node.inputs
    is_uniform = border.op in ("fill", "parameter") or (
        border.op == "broadcast" and border.inputs[0].size == 1
    )
    if not is_uniform or set(node["steps"]) != {1} or source.size == 0:
        return None
    axes = [axis for axis in range(node.ndim) if structure(source.shape[axis]) != structure(node.shape[axis])]

    def move(field: Field) -> Field:
        corrections, zero = dict[int, Term](), integer(0)
        for axis in axes:
            place = _coordinate(node.ndim, axis)
            nearest = Term("maximum", INT64, (place, zero))
            nearest = Term("minimum", INT64, (nearest, integer(source.shape[axis] - 1)))
            corrections[axis] = Term("subtract", INT64, (nearest, place))
        distance = reduce(lambda *pair: Term("or", INT64, pair), corrections.values())
        is_inside = Term("equal", BOOL, (distance, zero))
        # The border may have been stored for another consumer, so only its first element is read.
        outside = lowering.field(border).sliced((0,) * node.ndim, (0,) * node.ndim, source.shape)
        choice = Term("where", node.dtype, (is_inside, field.shifted(corrections).term, outside.term))
        starts = tuple(-start for start in node["starts"])
        return Field(source.shape, choice).sliced(starts, (1,) * node.ndim, node.shape)

    return _read_in_place(lowering, source, axes, move) if axes else None


@lowers("update")
def _update(lowering: Lowering, node: Node) -> Field:
    if padded := _padded(lowering, node):
        return padded
    base, value = map(lowering.field, node.inputs)
    output = Field.fresh(node.shape, node.dtype, order_like([base, value]))
    lowering.store(base, output)
    lowering.store(value, output.sliced(node["starts"], node["steps"], value.shape))
    return output
