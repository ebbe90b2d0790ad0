"""Makes kernels the links of one launch: a bundle if they are independent, and otherwise a chain."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from anycl.graph.sizes import Size
from anycl.kernels.codegen.builder import Builder, Kernel
from anycl.kernels.codegen.source import link_source
from anycl.runtime import Capabilities, KernelSource


class Links:
    """Declares kernels as functions of the one that `builder` is making."""

    def __init__(self, builder: Builder, after_offsets: str = "") -> None:
        self.groups: Size = 0
        self._builder, self._after_offsets = builder, after_offsets
        self._texts: dict[str, str] = {}

    def call(self, kernel: Kernel) -> str:
        """The start of a call of the kernel, which lacks its group, its local memory and `is_early`."""
        assert kernel.link is not None
        builder = self._builder
        function, self._texts[function] = link_source(kernel.link, builder.capabilities.uses_work_groups)
        name = builder.new_name("link")
        buffers = [f"{name}_buffer{index}" for index in range(len(kernel.pointers))]
        for buffer, pointer in zip(buffers, kernel.pointers, strict=True):
            builder.pointer(buffer, pointer.memory, pointer.offset, writes=pointer.writes)
        if kernel.can_fault:
            builder.fault()
        numbers = [
            builder.number(f"{name}_number{index}", number.value, number.dtype)
            for index, number in enumerate(kernel.numbers)
        ]
        offsets = [f"{buffer}_offset{self._after_offsets}" for buffer in buffers]
        return f"{function}({', '.join([*buffers, *['fault'] * kernel.can_fault, *offsets, *numbers])}"

    def in_a_row(self, kernels: Sequence[Kernel]) -> list[tuple[str, str, str]]:
        """For each kernel its first group, the end of its groups, and its call up to `is_early`."""
        links, first = [], "0"
        for number, kernel in enumerate(kernels):
            self.groups = self.groups + kernel.groups
            end = self._builder.size(f"link{number}_end", self.groups)
            links.append((first, end, f"{self.call(kernel)}, group - {first}, pool"))
            first = end
        return links

    @property
    def pool_chunks(self) -> str:
        """The local memory of the link that needs most."""
        needs = "".join(f"uint4 room{number}[{name}_chunks]; " for number, name in enumerate(self._texts))
        return f"(sizeof(union {{ {needs}}}) / 16)"

    def joined(self, kernel: Kernel, before: str = "") -> Kernel:
        """The finished kernel, with the links' text in front of its own."""
        return replace(kernel, source=_with_texts(kernel.source, before, *self._texts.values()))


@lru_cache(maxsize=256)  # equal layers share the text, which is long
def _with_texts(source: KernelSource, *texts: str) -> KernelSource:
    return replace(source, text="".join([*texts, source.text]))


def bundle(kernels: Sequence[Kernel], capabilities: Capabilities) -> Kernel:
    """The kernels have groups of one size, and find their tasks with EACH_TASK."""
    builder = Builder("bundle", capabilities)
    links = Links(builder)
    calls = [f"if (group < {end}) {call}, false);" for _, end, call in links.in_a_row(kernels)]
    builder.define(POOL_CHUNKS=links.pool_chunks, LINKS=" \\\n    else ".join(calls))
    kernel = builder.finish(
        ["bundle"],
        extents=(len(kernels),),
        tasks=links.groups,
        group_size=kernels[0].source.group_size,
        work=sum(kernel.work for kernel in kernels),
        iterations=sum(kernel.iterations for kernel in kernels),
    )
    return links.joined(kernel)
