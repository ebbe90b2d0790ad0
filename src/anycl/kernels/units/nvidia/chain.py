"""Joins small kernels into one launch, which spares the host all the others. See chain.cl and rounds.cl."""

from collections.abc import Sequence

from anycl.kernels.bundle import Links
from anycl.kernels.codegen.builder import Builder, Kernel
from anycl.kernels.codegen.fields import Memory
from anycl.runtime import Capabilities

# In a link, the group's number within that link is an argument.
_OWN_GROUP_INDEX = "#undef GROUP_INDEX\n#define GROUP_INDEX this_group\n"
# The count of finished groups comes first. Tickets are counted a cache line away from its readers.
_TICKETS = 32
COUNTER_WORDS = _TICKETS + 1
_AFTER_WAITING = " + zero"  # which the wait gives, so that no load is moved ahead of it
_HELPERS = "units/nvidia/shuffle", "units/nvidia/tickets"


def chain(kernels: Sequence[Kernel], counters: Memory, capabilities: Capabilities) -> Kernel:
    """`counters` are uints that are 0 between launches. No kernel may write what an earlier one reads."""
    builder = Builder("chain", capabilities)
    builder.pointer("counters", counters, writes=True)
    links = Links(builder, _AFTER_WAITING)
    calls = [
        f"LINK({kernel.source.group_size}, {first}, {end}, {call}, is_early))"
        for kernel, (first, end, call) in zip(kernels, links.in_a_row(kernels), strict=True)
    ]
    builder.size("groups", links.groups)
    builder.define(POOL_CHUNKS=links.pool_chunks, LINKS=" \\\n    ".join(calls))
    builder.define(HAS_TMA=capabilities.inline_ptx >= 90, TICKETS=_TICKETS)
    joined = builder.finish(
        [*_HELPERS, "units/nvidia/chain"],
        extents=(len(kernels),),
        tasks=links.groups,
        group_size=max(kernel.source.group_size for kernel in kernels),
        work=sum(kernel.work for kernel in kernels),
        standalone=True,
    )
    return links.joined(joined, _OWN_GROUP_INDEX)


def chain_of_rounds(kernel: Kernel, counters: Memory, capabilities: Capabilities) -> Kernel:
    """As `chain`, where the links are one kernel's rounds."""
    assert kernel.rounds is not None
    builder = Builder("chain", capabilities)
    builder.pointer("counters", counters, writes=True)
    links = Links(builder, _AFTER_WAITING)
    builder.define(**{"ROUND(group)": f"{links.call(kernel)}, group, pool, false, this_round)"})
    builder.define(POOL_CHUNKS=links.pool_chunks, HAS_TMA=False, TICKETS=_TICKETS)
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
    return links.joined(joined, _OWN_GROUP_INDEX)
