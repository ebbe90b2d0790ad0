"""Derivatives of matrix products and triangular solves."""

from anycl.graph import primitives
from anycl.graph.derivatives.formulas import Formula, coordinate, matrix_transpose
from anycl.graph.derivatives.rules import Shares, derivative_of, refusal
from anycl.graph.node import Node
from anycl.graph.sizes import product, same


def _lies_transposed(x: Node) -> bool:
    """Whether `x` is a transposed view. Images only look like one: their memory is channels-last."""
    turns = False
    while x.op in (*primitives.VIEWS, "after", "cast"):
        turns |= x.op == "transpose" and x["axes"][-1] != x.ndim - 1
        x = x.inputs[0]
    return turns and (x.op == "keep" or x.ndim < 4)


def _product_like(model: Node, a: Node, b: Node) -> Node:
    """`a @ b`, computed so that it lies in memory as `model` does, and needs no transposing afterwards."""
    if _lies_transposed(model):
        return matrix_transpose(primitives.matmul(matrix_transpose(b), matrix_transpose(a), model.dtype))
    return primitives.matmul(a, b, model.dtype)


def product_gradients(a: Node, b: Node, g: Node) -> tuple[Node, Node]:
    """The cotangents of `a` and `b`, from that of `a @ b`."""
    left, right = primitives.cast(a, g.dtype), primitives.cast(b, g.dtype)
    return (
        primitives.cast(_product_like(left, g, matrix_transpose(right)), a.dtype),
        primitives.cast(_product_like(right, matrix_transpose(left), g), b.dtype),
    )


@derivative_of("matmul")
def _matmul(node: Node, g: Node) -> Shares:
    a, b = node.inputs
    if needed := node.attributes.get("needed"):
        g = _triangle(g, lower=needed == "lower")
    shared = b.inputs[0] if b.op == "broadcast" else b
    if node.ndim == 2 or not all(map(same, shared.shape, (*[1] * (node.ndim - 2), *b.shape[-2:]))):
        return zip((a, b), product_gradients(a, b, g), strict=True)
    # A batch that shares its weights is one taller product, which also sums their gradient.
    rows, flat = (primitives.reshape(x, (product(x.shape[:-1]), x.shape[-1])) for x in (a, g))
    shares = product_gradients(rows, primitives.reshape(shared, b.shape[-2:]), flat)
    return [(x, primitives.reshape(share, x.shape)) for x, share in zip((a, shared), shares, strict=True)]


def _triangle(x: Node, *, lower: bool, diagonal: bool = True) -> Node:
    row, column = (coordinate(x.shape, axis) for axis in (x.ndim - 2, x.ndim - 1))
    near, far = (column, row) if lower else (row, column)
    return (near.less_equal(far) if diagonal else near.less(far)).where(Formula(x), 0).node


@derivative_of("triangular_solve")
def _triangular_solve(node: Node, g: Node) -> Shares:
    (a, b), lower, is_unit = node.inputs, node["lower"], node["unit_diagonal"]
    if node["band"]:
        raise refusal("a triangular solve with a band matrix")
    share = primitives.triangular_solve(matrix_transpose(a), g, lower=not lower, unit_diagonal=is_unit)
    outer = primitives.apply("negative", primitives.matmul(share, matrix_transpose(node)))
    return [(a, _triangle(outer, lower=lower, diagonal=not is_unit)), (b, share)]
