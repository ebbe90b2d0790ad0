"""Collects a kernel's definitions, arguments and generated functions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from anycl.errors import InternalError
from anycl.graph.dtypes import INT32, INT64
from anycl.graph.primitives import reach
from anycl.graph.reuse import favours_reuse
from anycl.graph.sizes import Shape, Size, always_multiple, derive, divide_up
from anycl.kernels.codegen.c_types import register_dtype, storage_type, value_type
from anycl.kernels.codegen.fields import Memory, Term
from anycl.kernels.codegen.source import Body, Signature, assemble, interned, template
from anycl.runtime import Capabilities, KernelSource

# Tiles and rounded-up grids reach a little past the end of an array.
LARGEST_32_BIT_SIZE = 2**31 - 2**24
_GROUPS_PER_CORE = 32
_REGISTERS_IN_WIDER_SUB_GROUPS = 64  # that a kernel can count on
_LIGHT_FAMILIES = ("map", "reduce", "transpose", "pack", "scan", "scatter", "triangular_solve")
_UINT32 = np.dtype(np.uint32)


@dataclass(frozen=True, eq=False)
class Pointer:
    """A buffer, and a 64-bit offset in elements."""

    memory: Memory
    offset: Size
    writes: bool


@dataclass(frozen=True, eq=False)
class Number:
    value: Any  # a number, a size or a Parameter
    dtype: np.dtype

    @property
    def size(self) -> int:
        return register_dtype(self.dtype).itemsize


@dataclass(eq=False)
class Kernel:
    """One launch, with sizes that may be symbolic.

    It takes the pointers' buffers, the flag for an index out of range if it `can_fault`, and one struct of
    the pointers' offsets and the numbers. A driver spends time on every argument of every launch.
    A kernel with `rounds` is launched that many times in a row, and takes the round's number last.
    """

    family: str
    source: KernelSource
    pointers: list[Pointer]
    numbers: list[Number]  # widest first, so that the struct has no gaps
    can_fault: bool
    groups: Size
    work: Size  # roughly how many operations
    iterations: Size  # roughly how many loop trips one work-item makes
    extents: Shape  # of the work, for reports
    fused: list[str]
    variant: str
    link: Body | None = field(default=None, metadata={"transient": True})  # if it can be a link
    tunable: "Tunable | None" = field(default=None, metadata={"transient": True})
    rounds: "Size | None" = None
    table_of: Sequence["Kernel"] = ()  # a CPU's chain runs these in turn, and takes its struct in a buffer

    @property
    def grid(self) -> Shape:
        """What `Launch.resize` takes."""
        return self.groups, self.work, self.iterations, 1 if self.rounds is None else self.rounds


@dataclass(frozen=True)
class Alternative:
    """One way to do a piece of work."""

    choice: str
    split_k: int
    kernels: list[Kernel]


@dataclass(frozen=True)
class Tunable:
    """What the tuner needs to try other ways of doing the work that starts with a kernel."""

    kind: str
    extents: Shape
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
    return (
        4 if capabilities.uses_work_groups else capabilities.vector_bytes // (8 if dtype.itemsize == 8 else 4)
    )


class Builder:
    """Templates see the arguments by name. PARAMETERS declares them all, and ARGUMENTS passes them all on."""

    def __init__(self, family: str, capabilities: Capabilities) -> None:
        self.family = family
        self.capabilities = capabilities
        is_light = family in _LIGHT_FAMILIES or (family == "matmul" and not capabilities.uses_work_groups)
        self.serves_any_size = is_light and favours_reuse()
        self.fused: list[str] = []
        self._definitions: dict[str, Any] = {"USES_WORK_GROUPS": capabilities.uses_work_groups}
        self._pointers: dict[str, Pointer] = {}
        self._sizes: dict[str, Size] = {}
        self._numbers: dict[str, Number] = {}
        self._can_fault = False
        self._unchecked: dict[str, Term] | None = None
        self._functions: list[str] = []
        self._extents: list[Size] = []
        self._counts: dict[str, int] = {}

    def define(self, **definitions: Any) -> None:
        self._definitions |= definitions

    def needs_registers(self, count: int) -> None:
        """Define KERNEL_ATTRIBUTES for a kernel whose work-items need about `count` registers each."""
        # Intel's work-items share out a thread's registers, and its compilers may spill to run more.
        lanes = self.capabilities.narrowest_sub_group * (count > _REGISTERS_IN_WIDER_SUB_GROUPS)
        self.define(KERNEL_ATTRIBUTES=f"__attribute__((intel_reqd_sub_group_size({lanes})))" if lanes else "")

    def repeat(self, name: str, *counts: int) -> None:
        """Define `name`(DO) as DO(0, 0) DO(0, 1) and so on, with one index for each of the `counts`."""
        calls = (f"DO({', '.join(map(str, indices))})" for indices in np.ndindex(counts))
        self._definitions[f"{name}(DO)"] = " ".join(calls)

    def lanes(self, name: str, count: int) -> None:
        """Like `repeat`, with the hexadecimal digits that name a vector's lanes."""
        self._definitions[f"{name}(DO)"] = " ".join(f"DO({lane:x})" for lane in range(count))

    def counts_on_multiple(self, size: Size, width: int) -> bool:
        """Whether the kernel may be written for sizes that `width` divides, and no others."""
        return always_multiple(size, width) and (width == 1 or not self.serves_any_size)

    def vectors(self, dtype: np.dtype, width: int, extent: Size) -> None:
        """Define the types of a kernel that walks `extent` elements, `width` at a time."""
        ragged = not self.counts_on_multiple(extent, width)
        self.define(SCALAR=value_type(dtype), VECTOR=value_type(dtype, width), WIDTH=width, RAGGED=ragged)

    def new_name(self, stem: str) -> str:
        self._counts[stem] = self._counts.get(stem, -1) + 1
        return f"{stem}{self._counts[stem]}"

    def size(self, name: str, value: Size) -> str:
        self._sizes[name] = value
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
        self._numbers[name] = Number(value, dtype)
        return name

    def pointer(self, name: str, memory: Memory, offset: Size = 0, *, writes: bool = False) -> str:
        """Declare `name` and `name`_offset, and give their sum. Unchecked, so for a kernel's own scratch."""
        self._pointers[name] = Pointer(memory, offset, writes)
        self.counts_to(memory.size)
        return f"{name} + {name}_offset"

    def tensor(self, name: str, shape: Shape, term: Term, *, writes: bool = False) -> str:
        """A pointer for a load or a store, after checking that its memory holds all that it can touch.

        Comparing symbolic sizes records guards, so a plan repeats the check whenever it takes new sizes.
        """
        assert term.memory is not None
        lowest, highest = (
            term.displacement.reach if term.displacement else reach(term.offset, term.strides, shape)
        )
        if self._unchecked is not None:
            self._unchecked[name] = term
            return self.pointer(name, term.memory, term.offset, writes=writes)
        fits = lowest >= 0 and highest < term.memory.size and term.dtype == term.memory.dtype
        if not fits and 0 not in shape and highest >= lowest:
            raise InternalError(
                f"a {self.family} kernel would {'write' if writes else 'read'} {term.dtype} elements "
                f"{lowest} to {highest} of a buffer of {term.memory.size} {term.memory.dtype} elements"
            )
        return self.pointer(name, term.memory, term.offset, writes=writes)

    @contextmanager
    def unchecked(self) -> Iterator[dict[str, Term]]:
        """Collects the tensors declared meanwhile, for a kernel that puts checked ones in their stead."""
        self._unchecked = {}
        yield self._unchecked
        self._unchecked = None

    def pointer_type(self, name: str) -> str:
        pointer = self._pointers[name]
        return f"global {'const ' * (not pointer.writes)}{storage_type(pointer.memory.dtype)} *"

    def fault(self) -> None:
        self._can_fault = True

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
        linkable: bool = False,
        rounds: "Size | None" = None,
    ) -> Kernel:
        """`templates` name `.cl` files. A task is what EACH_TASK hands to a group.

        `resident` asks for registers to be rationed so that as many groups fit a compute unit at once.
        A `linkable` kernel has no local memory but one LOCAL_ARRAY.
        With `rounds`, the template sees `this_round`, and `work` and `iterations` are those of one round.
        """
        groups = tasks
        if not self.capabilities.uses_work_groups:
            # A CPU driver pays for each group, and some build a kernel again for a large grid.
            each = derive(_tasks_each, tasks, self.capabilities.compute_units * _GROUPS_PER_CORE)
            self.sizes(tasks=tasks, tasks_each=each)
            groups, iterations = divide_up(tasks, each), iterations * each
        small = all(extent <= LARGEST_32_BIT_SIZE for extent in self._extents)
        index = INT32 if small else INT64
        self.define(GROUP_SIZE=group_size, INDEX=value_type(index), INDEX_BITS=8 * index.itemsize)
        numbers = {name: Number(value, index) for name, value in self._sizes.items()} | self._numbers
        numbers = dict(sorted(numbers.items(), key=lambda item: -item[1].size))
        header = "".join(
            f"#define {name} {int(value) if isinstance(value, bool) else value}\n"
            for name, value in self._definitions.items()
        )
        text = "\n".join([header, template("codegen/common"), *self._functions, *map(template, templates)])
        body = Body(self._signature(numbers, group_size, rounds is not None), text)
        source = assemble(self.family, body, self.capabilities.uses_work_groups, standalone, resident)
        arguments = list(self._pointers.values()), list(numbers.values()), self._can_fault
        link = interned(body) if linkable else None
        described = extents, self.fused, variant
        return Kernel(
            self.family, source, *arguments, groups, work, iterations, *described, link, rounds=rounds
        )

    def _signature(self, numbers: dict[str, Number], group_size: int, has_rounds: bool) -> Signature:
        buffers = [(f"{self.pointer_type(name)}restrict", name) for name in self._pointers]
        members = [("long", f"{name}_offset") for name in self._pointers]
        members += [(value_type(number.dtype), name) for name, number in numbers.items()]
        buffers += [("global int *", "fault")] * self._can_fault
        spare_bytes = -sum(number.size for number in numbers.values()) % INT64.itemsize
        # Only Intel's sub-groups of 8 are so narrow that wider ones are worth the risk of spills.
        lanes = self.capabilities.narrowest_sub_group * (self.capabilities.narrowest_sub_group > 8)
        return Signature(tuple(buffers), tuple(members), spare_bytes, group_size, has_rounds, lanes)
