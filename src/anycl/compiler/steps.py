"""What lowering produces: kernels and host steps over memories, and where those memories come from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from anycl.compiler.stored import Stored
from anycl.graph.node import Node
from anycl.kernels.codegen.builder import Kernel
from anycl.kernels.codegen.fields import Field, Memory


@dataclass(eq=False)
class HostStep:
    """Work that the device cannot do, which the NumPy reference does between dense memories."""

    given: dict[Node, Memory]
    results: dict[Node, Memory]


Step = Kernel | HostStep


def memories_of(step: Step) -> list[Memory]:
    if isinstance(step, Kernel):
        return [pointer.memory for pointer in step.pointers]
    return [*step.given.values(), *step.results.values()]


def written_by(step: Step) -> list[Memory]:
    if isinstance(step, Kernel):
        return [pointer.memory for pointer in step.pointers if pointer.writes]
    return list(step.results.values())


@dataclass(eq=False)
class Program:
    precision: str
    inputs: Sequence[Memory] = ()
    outputs: Sequence[Memory] = ()
    bound: dict[Memory, Stored] = field(default_factory=dict)  # constants and captured arrays
    steps: list[Step] = field(default_factory=list)
    # For a step that is a link, the launch that runs it.
    chains: dict[Kernel, Kernel] = field(default_factory=dict)
    # Where a node's value can be found once that many steps have run.
    checkpoints: list[tuple[int, Node, Field]] = field(default_factory=list)
