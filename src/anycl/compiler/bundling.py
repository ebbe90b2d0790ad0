"""Chooses the kernels to launch as bundles: those of a decoder's layer that do not wait for each other.

Each is over in microseconds, so the gaps between launches are much of a token's time, on any device.
"""

from collections.abc import Sequence

from anycl.compiler.steps import Program, Step, memories_of, written_by
from anycl.kernels import vector_product
from anycl.kernels.bundle import bundle
from anycl.kernels.codegen.builder import Kernel
from anycl.runtime import Capabilities

_FAMILIES = vector_product.FAMILY, "map", "normalize"
_MOST_LINKS = 4
_FARTHEST_MOVE = 6  # launches; a result that is made early is also kept for longer


def _depends(step: Step, earlier: Step) -> bool:
    return not (
        set(written_by(earlier)).isdisjoint(memories_of(step))
        and set(written_by(step)).isdisjoint(memories_of(earlier))
    )


def _can_bundle(steps: Sequence[Step], capabilities: Capabilities) -> bool:
    kernels = [step for step in steps if isinstance(step, Kernel) and step.link and step.family in _FAMILIES]
    argument_bytes = sum(
        16 * len(kernel.pointers) + sum(number.size for number in kernel.numbers) + 16 for kernel in kernels
    )
    return (
        len(kernels) == len(steps) <= _MOST_LINKS
        and len({(kernel.family, kernel.source.group_size) for kernel in kernels}) == 1
        and argument_bytes <= capabilities.max_argument_bytes - 32
    )


def add_bundles(program: Program, capabilities: Capabilities) -> None:
    """Each kernel moves up to the nearest earlier launch that can take it."""
    steps = program.steps
    if program.chains or not any(getattr(step, "family", "") == vector_product.FAMILY for step in steps):
        return
    launches: list[list] = []
    for step in steps:
        target = None
        for links in reversed(launches[-_FARTHEST_MOVE:]):
            if any(_depends(step, link) for link in links):
                break
            if _can_bundle([*links, step], capabilities):
                target = links
                break
        if target is None:
            launches.append([step])
        else:
            target.append(step)
    for links in launches:
        if len(links) > 1:
            program.chains |= dict.fromkeys(links, bundle(links, capabilities))
    program.reorder([step for links in launches for step in links])
