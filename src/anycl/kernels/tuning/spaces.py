"""Picks a kernel's parameters from its family's declared space, and lets the tuner try the others."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from anycl.graph.sizes import Shape, current
from anycl.kernels.codegen.builder import Alternative, Kernel, Tunable
from anycl.kernels.tuning.results import Results
from anycl.runtime import Capabilities

Option = TypeVar("Option")

_GROUP_SIZES = (64, 128, 256, 512)


@dataclass(frozen=True)
class Grouping:
    """The parameters of a kernel that memory bounds. Each family says what its `share` is."""

    size: int
    share: int

    def __str__(self) -> str:
        return f"{self.size} items, share {self.share}"


def groupings(size: int, share: int, shares: Sequence[int], capabilities: Capabilities) -> list[Grouping]:
    """The default, and then every other size of group with each of the `shares`."""
    if not capabilities.uses_work_groups:
        return [Grouping(1, share)]
    default = Grouping(min(size, capabilities.max_group_size), share)
    sizes = [other for other in _GROUP_SIZES if other <= capabilities.max_group_size]
    return list(dict.fromkeys([default, *[Grouping(other, each) for other in sizes for each in shares]]))


def tuned(
    kind: str,
    extents: Shape,
    options: Sequence[Option],
    make: Callable[[Option], list[Kernel]],
    results: Results | None,
) -> list[Kernel]:
    """The kernels of the option that was tuned for like extents, or else of the first.

    No guard is recorded: every option is right at any size, and guards would multiply a model's plans.
    Without `results` they are a part of other work, which is tuned as a whole.
    """
    if results is None or len(options) == 1:
        return make(options[0])
    names = [str(option) for option in options]
    entry = results.nearest(kind, tuple(map(current, extents)), lambda entry: entry.choice in names)
    number = names.index(entry.choice) if entry else 0
    kernels = make(options[number])

    def alternatives() -> Iterator[Alternative]:
        return (Alternative(str(option), 1, make(option)) for option in options)

    kernels[0].tunable = Tunable(kind, extents, Alternative(str(options[number]), 1, kernels), alternatives)
    return kernels
