"""Joins small kernels into one launch, which spares the host all the others. See chain.cl and rounds.cl."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from anycl.graph.sizes import Size
from anycl.kernels.codegen.builder import Builder, Kernel
from anycl.kernels.codegen.fields import Memory
from anycl.kernels.codegen.source import link_source
from anycl.runtime import Capabilities, KernelSource

# In a link, the group's number within that link is an argument.
_OWN_GROUP_INDEX = "#undef GROUP_INDEX\n#define GROUP_INDEX this_group\n"
# The count of finished groups comes first. Tickets are counted a cache line away from its readers.
_TICKETS = 32
COUNTER_WORDS = _TICKETS + 1
_HELPERS = "units/nvidia/shuffle", "units/nvidia/tickets"


def _arguments(builder: Builder, name: str, kernel: Kernel) -> list[str]:
    buffers = [f"{name}_buffer{index}" for index in range(len(kernel.pointers))]
    for buffer, pointer in zip(buffers, kernel.pointers, strict=True):
        builder.pointer(buffer, pointer.memory, pointer.offset, writes=pointer.writes)
    if kernel.can_fault:
        builder.fault()
    numbers = [
        builder.number(f"{name}_number{index}", number.value, number.dtype)
        for index, number in enumerate(kernel.numbers)
    ]
    return [
        *buffers,
        *["fault"] * kernel.can_fault,
        *[f"{buffer}_offset + zero" for buffer in buffers],
        *numbers,
    ]


@lru_cache(maxsize=256)  # equal layers share the text, which is long
def _with_links(source: KernelSource, *links: str) -> KernelSource:
    return replace(source, text="".join([_OWN_GROUP_INDEX, *links, source.text]))


def chain(kernels: Sequence[Kernel], counters: Memory, capabilities: Capabilities) -> Kernel:
    """`counters` are uints that are 0 between launches. No kernel may write what an earlier one reads."""
    builder, texts, links, first = Builder("chain", capabilities), {}, [], "0"
    builder.pointer("counters", counters, writes=True)
    groups: Size = 0
    for number, kernel in enumerate(kernels):
        assert kernel.link is not None
        function, texts[function] = link_source(kernel.link)
        groups = groups + kernel.groups
        end, arguments = (
            builder.size(f"link{number}_end", groups),
            _arguments(builder, f"link{number}", kernel),
        )
        call = f"{function}({', '.join(arguments)}, group - {first}, pool, is_early)"
        links.append(f"LINK({kernel.source.group_size}, {first}, {end}, {call})")
        first = end
    builder.size("groups", groups)
    needs = "".join(f"uint4 room{number}[{function}_chunks]; " for number, function in enumerate(texts))
    builder.define(POOL_CHUNKS=f"(sizeof(union {{ {needs}}}) / 16)", LINKS=" \\\n    ".join(links))
    builder.define(HAS_TMA=capabilities.inline_ptx >= 90, TICKETS=_TICKETS)
    joined = builder.finish(
        [*_HELPERS, "units/nvidia/chain"],
        extents=(len(kernels),),
        tasks=groups,
        group_size=max(kernel.source.group_size for kernel in kernels),
        work=sum(kernel.work for kernel in kernels),
        standalone=True,
    )
    return replace(joined, source=_with_links(joined.source, *texts.values()))


def chain_of_rounds(kernel: Kernel, counters: Memory, capabilities: Capabilities) -> Kernel:
    """As `chain`, where the links are one kernel's rounds."""
    assert kernel.link is not None and kernel.rounds is not None
    builder, (function, text) = Builder("chain", capabilities), link_source(kernel.link)
    builder.pointer("counters", counters, writes=True)
    arguments = ", ".join(_arguments(builder, "link", kernel))
    builder.define(**{"ROUND(group)": f"{function}({arguments}, group, pool, false, this_round)"})
    builder.define(POOL_CHUNKS=f"{function}_chunks", HAS_TMA=False, TICKETS=_TICKETS)
    builder.divisor("groups", kernel.groups)
    builder.size("tickets", kernel.groups * kernel.rounds)
    joined = builder.finish(
        [*_HELPERS, "units/nvidia/rounds"],
        extents=(kernel.rounds,),
        tasks=kernel.groups,
        group_size=kernel.source.group_size,
        work=kernel.work * kernel.rounds,
        standalone=True,
    )
    return replace(joined, source=_with_links(joined.source, text))
