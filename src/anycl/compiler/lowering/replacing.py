"""Lets a plan's last, element-wise outputs take the memory of the inputs that they replace."""

from collections import Counter
from collections.abc import Mapping, Sequence

from anycl.graph.node import Node
from anycl.kernels.codegen.fields import Field, Memory


def without_overwrites(
    outputs: Sequence[Node], overwritable: Sequence[Node]
) -> tuple[list[Node], dict[Node, Node]]:
    """The outputs' values, and for some of those the input that each may overwrite."""
    values = [node.inputs[0] if node.op == "overwrite" else node for node in outputs]
    if len(set(values)) < len(values):  # a repeated output is copied at the very end, perhaps from an input
        return values, {}
    allowed = set(overwritable)
    return values, {
        node.inputs[0]: node.inputs[1]
        for node in outputs
        if node.op == "overwrite" and node.inputs[1] in allowed
    }


def safe_to_overwrite(groups: Sequence[Sequence[Field]], olds: Mapping[Memory, int]) -> set[Memory]:
    """Those of the `olds` that only their own group reads, and each element only for its own place."""
    strays: Counter[Memory | None] = Counter()
    for number, fields in enumerate(groups):
        for field in fields:
            for load in field.loads():
                if load.memory and load.memory in olds:
                    strays[load.memory] += (
                        olds[load.memory] != number or not Field(field.shape, load).is_dense()
                    )
    return {memory for memory in olds if not strays[memory]}
