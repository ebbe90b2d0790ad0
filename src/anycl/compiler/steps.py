"""What lowering produces: kernels and host steps over memories, and where those memories come from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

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
    outputs: Sequence[Memory] = ()  # one that is also an input has been overwritten
    bound: dict[Memory, Node] = field(default_factory=dict)  # constant expressions and captured arrays
    # Memory of the plan's own that lasts from run to run, with its first contents.
    state: dict[Memory, np.ndarray] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    # For a step that is a link, the launch that runs it: a chain or a bundle.
    chains: dict[Kernel, Kernel] = field(default_factory=dict)
    # Where a node's value can be found once that many steps have run.
    checkpoints: list[tuple[int, Node, Field]] = field(default_factory=list, metadata={"transient": True})

    def reorder(self, steps: list[Step]) -> None:
        """Take the same steps in another order. A checkpoint follows the last step that wrote its value."""
        counts = {step: count for count, step in enumerate(steps, 1)}
        written: dict[Memory, int] = {}
        done, checkpoints = 0, []
        for count, node, tensor in self.checkpoints:
            for step in self.steps[done:count]:
                written |= dict.fromkeys(written_by(step), counts[step])
            done = count
            checkpoints.append((written.get(tensor.memory, 0), node, tensor))
        self.steps, self.checkpoints = steps, checkpoints

    @property
    def launched(self) -> list[Step]:
        """The steps, with each chain in place of its links."""
        return list(
            dict.fromkeys(
                self.chains.get(step, step) if isinstance(step, Kernel) else step for step in self.steps
            )
        )
