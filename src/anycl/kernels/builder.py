"""Collects a kernel's definitions, arguments and generated functions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from anycl.graph.dtypes import INT32, INT64
from anycl.graph.sizes import Shape, Size, always_multiple, derive, divide_up
from anycl.kernels.c_types import storage_type, value_type
from anycl.kernels.fields import Memory
from anycl.kernels.source import assemble, template
from anycl.runtime import Capabilities, KernelSource

# Tiles and rounded-up grids reach a little past the end of an array.
_LARGEST_32_BIT_SIZE = 2**31 - 2**24
_GROUPS_PER_CORE = 32
_UINT32 = np.dtype(np.uint32)


@dataclass(frozen=True, eq=False)
class Pointer:
    """Two arguments: a buffer, and a 64-bit offset in elements."""

    memory: Memory
    offset: Size
    writes: bool


@dataclass(frozen=True, eq=False)
class Number:
    value: Any  # a number, a size or a Parameter
    dtype: np.dtype


class Fault:
    """The argument for the flag that reports an index out of range."""


@dataclass(eq=False)
class Kernel:
    """One launch, with sizes that may be symbolic."""

    family: str
    source: KernelSource
    arguments: list[Pointer | Number | Fault]
    groups: Size
    work: Size  # roughly how many operations
    iterations: Size  # roughly how many loop trips one work-item makes
    extents: Shape  # of the work, for reports
    fused: list[str]
    variant: str
    tunable: "Tunable | None" = None

    @property
    def pointers(self) -> list[Pointer]:
        return [argument for argument in self.arguments if isinstance(argument, Pointer)]


@dataclass(frozen=True)
class Alternative:
    """One way to do a piece of work."""

    choice: str
    parts: int
    kernels: list[Kernel]


@dataclass(frozen=True)
class Tunable:
    """What the tuner needs to try other ways of doing the work that starts with a kernel."""

    kind: str
    chosen: Alternative
    alternatives: Callable[[], Iterator[Alternative]]


def _shift(divisor: int) -> int:
    return max(divisor - 1, 0).bit_length()


@lru_cache(maxsize=4096)
def _multiplier(divisor: int) -> int:
    """With `_shift`, turns the division of any number below 2^31 into a multiplication."""
    return (2**32 * (2 ** _shift(divisor) - divisor) // divisor + 1) % 2**32 if divisor else 0


def _tasks_each(tasks: int, groups: int) -> int:
    return max(1, -(-tasks // groups))


def vector_width(dtype: np.dtype, capabilities: Capabilities) -> int:
    """How many lanes of `dtype` a work-item computes at once."""
    return 4 if capabilities.cooperative else capabilities.vector_bytes // (8 if dtype.itemsize == 8 else 4)


class Builder:
    """Templates see the arguments by name. PARAMETERS declares them all, and ARGUMENTS passes them all on."""

    def __init__(self, family: str, capabilities: Capabilities) -> None:
        self.family = family
        self.capabilities = capabilities
        self.fused: list[str] = []
        self._definitions: dict[str, Any] = {"COOPERATIVE": capabilities.cooperative}
        self._declarations: dict[str, str] = {}
        self._arguments: list[Any] = []
        self._functions: list[str] = []
        self._extents: list[Size] = []
        self._counts: dict[str, int] = {}

    def define(self, **definitions: Any) -> None:
        self._definitions |= definitions

    def vectors(self, dtype: np.dtype, width: int, extent: Size) -> None:
        """Define the types of a kernel that walks `extent` elements, `width` at a time."""
        ragged = not always_multiple(extent, width)
        self.define(SCALAR=value_type(dtype), VECTOR=value_type(dtype, width), WIDTH=width, RAGGED=ragged)

    def new_name(self, stem: str) -> str:
        self._counts[stem] = self._counts.get(stem, -1) + 1
        return f"{stem}{self._counts[stem]}"

    def size(self, name: str, value: Size) -> str:
        self._declarations[name] = "const INDEX"
        self._arguments.append((value,))
        return name

    def sizes(self, **values: Size) -> None:
        for name, value in values.items():
            self.size(name, value)

    def divisor(self, name: str, value: Size) -> str:
        """A size that DIVIDE can divide by."""
        self.size(name, value)
        self.number(f"{name}_multiplier", derive(_multiplier, value), _UINT32)
        self.number(f"{name}_shift", derive(_shift, value), _UINT32)
        return name

    def number(self, name: str, value: Any, dtype: np.dtype) -> str:
        self._declarations[name] = f"const {value_type(dtype)}"
        self._arguments.append(Number(value, dtype))
        return name

    def pointer(self, name: str, memory: Memory, offset: Size = 0, *, writes: bool = False) -> str:
        """Declare `name` and `name`_offset, and give their sum."""
        self._declarations[name] = (
            f"global {'' if writes else 'const '}{storage_type(memory.dtype)} *restrict"
        )
        self._declarations[f"{name}_offset"] = "const long"
        self._arguments.append(Pointer(memory, offset, writes))
        self.counts_to(memory.size)
        return f"{name} + {name}_offset"

    def fault(self) -> None:
        if "fault" not in self._declarations:
            self._declarations["fault"] = "global int *"
            self._arguments.append(Fault())

    def counts_to(self, extent: Size) -> None:
        """Note that an INDEX has to reach `extent`."""
        self._extents.append(extent)

    def function(self, text: str) -> None:
        self._functions.append(text)

    def finish(
        self,
        templates: Sequence[str],
        *,
        extents: Shape,
        tasks: Size,
        group_size: int = 1,
        work: Size,
        iterations: Size = 1,
        standalone: bool = False,
        resident: int = 0,
        variant: str = "",
    ) -> Kernel:
        """`templates` name `.cl` files. A task is what EACH_TASK hands to a group.

        `resident` asks for registers to be rationed so that as many groups fit a compute unit at once.
        """
        groups = tasks
        if not self.capabilities.cooperative:
            # A CPU driver pays for each group, and some build a kernel again for a large grid.
            each = derive(_tasks_each, tasks, self.capabilities.compute_units * _GROUPS_PER_CORE)
            self.sizes(tasks=tasks, tasks_each=each)
            groups, iterations = divide_up(tasks, each), iterations * each
        small = all(extent <= _LARGEST_32_BIT_SIZE for extent in self._extents)
        self.define(
            GROUP_SIZE=group_size,
            INDEX="int" if small else "long",
            INDEX_BITS=32 if small else 64,
            PARAMETERS=", \\\n    ".join(f"{kind} {name}" for name, kind in self._declarations.items()),
            ARGUMENTS=", ".join(self._declarations),
        )
        header = "".join(
            f"#define {name} {int(value) if isinstance(value, bool) else value}\n"
            for name, value in self._definitions.items()
        )
        text = "\n".join([header, template("common"), *self._functions, *map(template, templates)])
        source = assemble(self.family, text, group_size, self.capabilities.cooperative, standalone, resident)
        index = INT32 if small else INT64
        arguments = [Number(item[0], index) if isinstance(item, tuple) else item for item in self._arguments]
        return Kernel(self.family, source, arguments, groups, work, iterations, extents, self.fused, variant)
