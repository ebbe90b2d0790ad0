"""Which constant expressions are computed ahead of time."""

from anycl.compiler.static import is_constant
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import VIEWS

LARGE_MASK = 1 << 20  # elements past which what is made of repeats is computed where it is used
_COUNTING = frozenset({*VIEWS, "map", "cast", "fill", "iota"})


def should_fold(node: Node) -> bool:
    """Whether to compute `node` ahead of time. Repeats and counting cost a kernel less than reading them."""
    if not is_constant(node):
        return False
    source = node
    while source.op in VIEWS and source.op != "broadcast":
        source = source.inputs[0]
    if source.op in ("map", "cast") and source.size > LARGE_MASK:
        # A causal mask would grow with the square of the length.
        return any(
            member.op not in _COUNTING for member in in_order([source], lambda other: other.op == "broadcast")
        )
    return source.op not in ("broadcast", "fill", "iota")
