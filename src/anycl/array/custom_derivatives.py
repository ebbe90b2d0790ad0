"""Derivatives of functions that are known better as a whole than step by step."""

from collections.abc import Callable, Sequence

from anycl.array.context import current_recording
from anycl.array.core import Array, ComplexArray
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.node import Node


def is_differentiating() -> bool:
    return (recording := current_recording()) is not None and bool(recording.sources)


def with_derivative(
    result: Array, sources: Sequence[Array], rule: Callable[[Array, Array], Sequence[Array]]
) -> Array:
    """`result`, for which `rule(result, its cotangent)` gives the cotangents of the `sources`.

    The rule must not read an array that may be written to before the backward pass. A complex result keeps
    the derivatives of its steps.
    """
    if not is_differentiating() or isinstance(result, ComplexArray) or result.node.static:
        return result
    like = result.like(result.node).like

    def shares(node: Node, g: Node) -> list[tuple[Node, Node]]:
        found = zip(node.inputs[1:], rule(like(node), like(g)), strict=True)
        return [(source, primitives.cast(share.node, source.dtype)) for source, share in found]

    return like(primitives.custom_derivative(result.node, [source.node for source in sources], shares))


def stop_gradient(x: Array) -> Array:
    """The value of `x`, which derivatives take for a constant."""
    if isinstance(x, ComplexArray):
        return ComplexArray(stop_gradient(x.pairs))
    return with_derivative(x.like(x.node), [], lambda result, g: [])


def require_constant(name: str, x: Array) -> None:
    """Refuse an argument of a function that has no derivative, if one is being taken with respect to it."""
    if (recording := current_recording()) and recording.sources:
        from anycl.graph.derivatives.sweep import depends_on

        if depends_on(x._real.node, recording.sources):
            raise InputError(f"{name} has no derivative; pass its argument through anycl.nn.stop_gradient")
