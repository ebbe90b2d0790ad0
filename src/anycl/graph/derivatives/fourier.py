"""The derivative of a Fourier transform, which is linear: its adjoint."""

from anycl.graph import numerics, primitives
from anycl.graph.derivatives.rules import Shares, derivative_of
from anycl.graph.node import Node


@derivative_of("fft")
def _fft(node: Node, g: Node) -> Shares:
    (x,), axis, zeros = node.inputs, node["axis"], (0,) * node.ndim
    whole = primitives.pad(g, zeros, primitives.replaced(zeros, axis, x.shape[axis] - g.shape[axis]))
    bins, parts = int(x.shape[axis]), int(x.shape[-1])
    return [
        (
            x,
            numerics.fft(
                whole, axis, bins=bins, parts=parts, inverse=not node["inverse"], scale=node["scale"]
            ),
        )
    ]
