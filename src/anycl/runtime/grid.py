"""Lays a user's grid out as launches, with no need for the non-uniform groups that many drivers lack."""

import itertools
import math
import re
from dataclasses import dataclass

from anycl.errors import InputError
from anycl.runtime.launch import Range
from anycl.runtime.opencl_device import OpenCLDevice
from anycl.runtime.source import KernelSource

_USUAL_GROUP = 256
_GROUP_WORDS = re.compile(
    r"\b(\w*barrier|(__)?local|get_group_id|GROUP_INDEX|get_num_groups|get_local_size|\w*(work|sub)_group\w*)\b"
)
_GRID_WORDS = re.compile(r"\b(get_global_size|get_global_offset|include)\b")

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class GridRules:
    """How one kernel may be launched on one device."""

    group_limit: int  # the kernel's own, which some drivers understate; they judge a user's group at launch
    device_limit: int
    axis_limits: Sizes
    required_group: Sizes | None
    uses_groups: bool  # so its groups must be whole
    divisible: bool  # it cannot tell one launch from several at offsets

    @classmethod
    def of(cls, device: OpenCLDevice, source: KernelSource, code: str) -> "GridRules":
        """`code` is the user's text without its comments."""
        description = device.describe(source)
        required = description.required_group if any(description.required_group) else None
        uses_groups = bool(required or _GROUP_WORDS.search(code))
        divisible = not (
            uses_groups or _GRID_WORDS.search(code) or "global_offset" in device.facts.failed_probes
        )
        return cls(
            description.group_limit,
            device.facts.max_work_group_size,
            device.facts.max_work_item_sizes,
            required,
            uses_groups,
            divisible,
        )

    def ranges(self, grid: Sizes, group: Sizes | None) -> list[Range]:
        if self.required_group:
            if (
                group not in (None, self.required_group[: len(grid)])
                or math.prod(self.required_group[len(grid) :]) > 1
            ):
                raise InputError(f"the kernel requires groups of {self.required_group}")
            group = self.required_group[: len(grid)]
        if group is not None:
            self._check(grid, group)
        if 0 in grid:
            return []
        if self.divisible:
            return _whole_groups_and_edges(grid, group or self._choose(grid, dividing=False))
        if group is None or (not self.uses_groups and any(map(int.__mod__, grid, group))):
            group = self._choose(grid, dividing=True)
        return [(tuple(-(-size // step) * step for size, step in zip(grid, group, strict=True)), group, None)]

    def _check(self, grid: Sizes, group: Sizes) -> None:
        if len(group) != len(grid) or 0 in group:
            raise InputError(f"a group of {group} does not suit a grid of {grid}")
        if math.prod(group) > self.device_limit or any(map(int.__gt__, group, self.axis_limits)):
            raise InputError(
                f"a group of {group} is too large: this device allows {self.device_limit} "
                f"work-items in all, and {self.axis_limits} along the axes"
            )

    def _choose(self, grid: Sizes, *, dividing: bool) -> Sizes:
        room, group = min(self.group_limit, _USUAL_GROUP), []
        for size, limit in zip(grid, self.axis_limits, strict=False):
            largest = min(size, limit, room)
            group.append(next(step for step in range(largest, 0, -1) if not (dividing and size % step)))
            room //= group[-1]
        return tuple(group)


def _whole_groups_and_edges(grid: Sizes, group: Sizes) -> list[Range]:
    """Along each axis: the whole groups, then one smaller group for what is left."""
    axes = []
    for size, step in zip(grid, group, strict=True):
        edge = size % step
        axes.append([part for part in ((size - edge, step, 0), (edge, edge, size - edge)) if part[0]])
    return [tuple(zip(*parts, strict=True)) for parts in itertools.product(*axes)]  # type: ignore[misc]
