"""Derivatives of strided views, gathers and scatters."""

from collections.abc import Iterator

from anycl.graph import primitives
from anycl.graph.derivatives.formulas import Formula, coordinate, zeros_like
from anycl.graph.derivatives.rules import Shares, derivative_of
from anycl.graph.dtypes import INT64
from anycl.graph.node import Node
from anycl.graph.sizes import Shape, Size, current, product


def _overlaps(shape: Shape, strides: Shape) -> bool:
    """Whether a view may name an element twice."""
    reach: Size = 0
    for extent, stride in sorted(zip(shape, strides, strict=True), key=lambda pair: abs(current(pair[1]))):
        if extent != 1:
            if abs(stride) <= reach:
                return True
            reach += (extent - 1) * abs(stride)
    return False


def _summed_rows(x: Node, places: Formula, rows: Node) -> Node:
    """Zeros in the shape of `x`, taken as a matrix, to which the `rows` are added at their `places`."""
    count, width = rows.shape
    base = primitives.fill(0, (x.size // width, width), x.dtype)
    return primitives.reshape(
        primitives.scatter(base, primitives.reshape(places.node, (count,)), rows, "sum"), x.shape
    )


@derivative_of("strided")
def _strided(node: Node, g: Node) -> Shares:
    (x,), offset, strides = node.inputs, node["offset"], node["strides"]
    if not _overlaps(node.shape, strides):
        return [(x, primitives.strided_update(zeros_like(x), g, offset, strides))]
    places = Formula(primitives.fill(offset, node.shape, INT64))
    for axis, stride in enumerate(strides):
        places += coordinate(node.shape, axis) * stride
    return [(x, _summed_rows(x, places, primitives.reshape(g, (g.size, 1))))]


@derivative_of("strided_update")
def _strided_update(node: Node, g: Node) -> Shares:
    (base, value), place = node.inputs, (node["offset"], node["strides"])
    return [
        (base, primitives.strided_update(g, zeros_like(value), *place)),
        (value, primitives.strided(g, *place, value.shape)),
    ]


def gathered_gradient(source: Node, index: Node, axis: int, g: Node) -> tuple[Node, Node]:
    """What was gathered from and its cotangent. An embedding's table gets whole rows."""
    x, index = (node.inputs[0] if node.op == "broadcast" else node for node in (source, index))
    if x.shape[axis] != source.shape[axis]:
        x = source
    whole = [
        place
        for place in range(g.ndim)
        if place != axis and index.shape[place] == 1 and x.shape[place] == g.shape[place]
    ]
    leading = [place for place in range(g.ndim) if place not in whole]
    shape = tuple(1 if place in whole else size for place, size in enumerate(g.shape))
    places = Formula(primitives.fill(0, shape, INT64))
    for place in leading:
        if place == axis:
            places = places * x.shape[axis] + Formula(index).checked_index(x.shape[axis])
        elif x.shape[place] != 1:
            places = places * x.shape[place] + coordinate(shape, place)
    order = (*leading, *whole)
    rows = primitives.reshape(primitives.transpose(g, order), (product(shape), g.size // product(shape)))
    summed = _summed_rows(primitives.transpose(x, order), places, rows)
    return x, primitives.transpose(summed, primitives.inverse(order))


@derivative_of("gather")
def _gather(node: Node, g: Node) -> Shares:
    return [gathered_gradient(node.inputs[0], node.inputs[1], node["axis"], g)]


@derivative_of("scatter")
def _scatter(node: Node, cotangent: Node) -> Iterator[tuple[Node, Node]]:
    (base, index, rows), combine, g = node.inputs, node["combine"], Formula(cotangent)
    column = primitives.reshape(index, (index.size, 1))

    def at_rows(values: Formula) -> Formula:
        spread = primitives.broadcast(column, (index.size, values.node.shape[1]))
        return Formula(primitives.gather(values.node, spread, 0))

    def combined(reduction: str | None, old: Formula, new: Formula) -> Formula:
        return Formula(primitives.scatter(old.node, index, new.node, reduction, distinct=node["distinct"]))

    old, new = Formula(base), Formula(rows)
    if combine == "sum":
        shares = g, at_rows(g)
    elif combine is None:
        # Of several writes to one row, only the last has any effect.
        numbers = coordinate(column.shape, 0)
        last = combined(None, Formula(primitives.fill(-1, (base.shape[0], 1), INT64)), numbers)
        shares = last.less(0).where(g, 0), at_rows(last).equal(numbers).where(at_rows(g), 0)
    elif combine == "prod":
        zeros = combined("sum", old.equal(0).cast(node.dtype), new.equal(0).cast(node.dtype))
        rest = g * combined("prod", old.equal(0).where(1, old), new.equal(0).where(1, new))
        shares = other_factors(old, rest, zeros), other_factors(new, at_rows(rest), at_rows(zeros))
    else:
        is_old, is_new = old.equal(Formula(node)), new.equal(at_rows(Formula(node)))
        each = g / combined("sum", is_old.cast(node.dtype), is_new.cast(node.dtype))
        shares = is_old.where(each, 0), is_new.where(at_rows(each), 0)
    yield base, shares[0].node
    yield rows, shares[1].node


def other_factors(x: Formula, rest: Formula, zeros: Formula) -> Formula:
    """A product without its factor `x`, from the count of its `zeros` and the product of the `rest`."""
    return x.equal(0).where(
        zeros.equal(1).where(rest, 0), zeros.equal(0).where(rest / x.equal(0).where(1, x), 0)
    )
