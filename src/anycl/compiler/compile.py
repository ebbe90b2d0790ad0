"""The compiler's stages, in order."""

from collections.abc import Sequence

from anycl.compiler.plan import NumPyPlan, Plan
from anycl.graph.node import Node
from anycl.graph.sizes import Scope, Size
from anycl.runtime import Device


def compile_plan(
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    scope: Scope,
    device: Device,
    *,
    precision: str = "native",
    fold: bool = True,
    extra_sizes: Sequence[Size] = (),
) -> Plan:
    """A plan from the placeholders `inputs` to `outputs`, which also works out `extra_sizes`."""
    return NumPyPlan(inputs, outputs, scope, device, extra_sizes)
