"""Chooses the kernels to launch as chains: those of a network's repeated layers, while they are small.

A host takes longer to launch a small kernel than a matrix unit takes to run it. A chain has to be built,
though, so only kernels that recur are joined.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from anycl.compiler.steps import Program, Step
from anycl.compiler.stored import Stored
from anycl.graph.sizes import current
from anycl.kernels.builder import Kernel
from anycl.kernels.chain import chain
from anycl.kernels.fields import Memory
from anycl.runtime import Capabilities, Device

_LONGEST_LAYER = 48
_MOST_LINKS = 8
_LARGEST_GROUP = 256  # larger ones leave a link too few registers
_MOST_WORK = 10**7  # for each compute unit; it takes about as long as a launch
_ARGUMENT_BYTES = 3072


def _layers(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """All the steps, in stretches that a neighbour repeats or else one by one."""
    names = [step.source.name if isinstance(step, Kernel) else step for step in steps]

    def repeats(start: int, length: int) -> bool:
        later = start + length
        return (
            names[start : start + 1] == names[later : later + 1]
            and names[start:later] == names[later : later + length]
        )

    start = 0
    while start < len(steps):
        length = next((length for length in range(2, _LONGEST_LAYER) if repeats(start, length)), 1)
        again = True
        while again:
            again = length > 1 and repeats(start, length)
            yield steps[start : start + length]
            start += length


def _is_small(step: Step, units: int) -> bool:
    """A chain has the registers and local memory of its largest link, so few of its groups run at once."""
    return (
        isinstance(step, Kernel)
        and step.link is not None
        and _can_follow(step, ())
        and step.source.group_size <= _LARGEST_GROUP
        and current(step.groups) <= 2 * units
        and current(step.work) <= _MOST_WORK * units
    )


def _can_follow(kernel: Kernel, earlier: Sequence[Kernel]) -> bool:
    # A compute unit's cache would keep what it read before.
    read = {
        pointer.memory for other in (*earlier, kernel) for pointer in other.pointers if not pointer.writes
    }
    argument_bytes = sum(16 * len(link.pointers) + 8 * len(link.numbers) for link in (*earlier, kernel))
    return (
        len(earlier) < _MOST_LINKS
        and argument_bytes <= _ARGUMENT_BYTES
        and not any(pointer.writes and pointer.memory in read for pointer in kernel.pointers)
    )


def launched_together(steps: Sequence[Step], capabilities: Capabilities) -> list[list[Step]]:
    """All the steps, in the lists that make one launch."""
    units = capabilities.compute_units
    lists: list[list[Step]] = []
    for layer in _layers(steps):
        small = {step for step in layer if _is_small(step, units)}
        # Products are links only on matrix units. Elsewhere they take longer than their launch.
        if not any(isinstance(step, Kernel) and step.family in ("matmul", "conv") for step in small):
            small.clear()
        links: list[Kernel] = []
        for step in layer:
            if isinstance(step, Kernel) and step in small:
                if not links or not _can_follow(step, links):
                    lists.append(links := [])  # type: ignore[arg-type]
                links.append(step)
            else:
                lists.append([step])
                links = []
    return lists


def add_chains(program: Program, device: Device, capabilities: Capabilities) -> None:
    if not capabilities.inline_ptx:
        return
    counter = Memory(np.dtype(np.uint32), 1)
    for steps in launched_together(program.steps, capabilities):
        links = [step for step in steps if isinstance(step, Kernel)]
        # This holds now. As a guard, it gives far larger shapes a plan of their own.
        if links[1:] and all(link.groups <= 8 * capabilities.compute_units for link in links):
            program.chains |= dict.fromkeys(links, chain(links, counter, capabilities))
    if program.chains:
        program.bound[counter] = Stored.of(np.zeros(1, np.uint32), device)
