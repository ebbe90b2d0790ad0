"""Joins a CPU's kernels into long launches, so that its threads do not sleep between them. See the template.

All the chains of a plan are one kernel, which holds each distinct link once. Their tables tell them apart.
"""

from collections.abc import Sequence

import numpy as np

from anycl.graph.dtypes import INT32, INT64
from anycl.graph.sizes import Size, derive
from anycl.kernels.codegen.builder import Kernel, Number, Pointer
from anycl.kernels.codegen.c_types import storage_type, value_type
from anycl.kernels.codegen.fields import Memory
from anycl.kernels.codegen.source import body_of, named, template
from anycl.runtime import KernelSource

_SLOTS = 120  # for buffers; OpenCL allows any kernel 128 pointers
_LINE = 128  # counters, one for each link and one to spare
_HEADER = 4  # longs at the start of a link's row
_SPARE_BYTE = Number(0, np.dtype(np.uint8))


def counters_for(workers: int) -> Memory:
    """They must be 0 before the first launch, and are so again after each."""
    return Memory(INT32, (workers + 1) * _LINE)


def _patience(work: int, groups: int) -> int:
    """How many pauses of some 20 ns a worker waits: a third of a millisecond, and more than a group takes."""
    return (1 << 14) + work // max(groups, 1) // 64


def _call(link: Kernel) -> str:
    buffers = [
        f"BUFFER({storage_type(pointer.memory.dtype)}, {index})"
        for index, pointer in enumerate(link.pointers)
    ]
    numbers, byte = [], 8 * (_HEADER + len(buffers))
    for number in [*[Number(0, INT64)] * len(buffers), *link.numbers]:
        numbers.append(f"NUMBER({value_type(number.dtype)}, {byte})")
        byte += number.size
    return f"{link.source.name}_body({', '.join(['group', *buffers, *['fault'] * link.can_fault, *numbers])})"


def _source(bodies: Sequence[Kernel], can_fault: bool) -> KernelSource:
    buffers = [f"buffer{slot}" for slot in range(_SLOTS)]
    parameters = [*[f"global void *{name}" for name in buffers], *["global int *fault"] * can_fault]
    definitions = {
        "SLOTS": _SLOTS,
        "LINE": _LINE,
        "BUFFERS": ", ".join(buffers),
        "BUFFER_PARAMETERS": ", ".join(parameters),
        "FAULT": "fault" if can_fault else 0,
        "CALLS": " \\\n    ".join(f"case {case}: {_call(link)}; break;" for case, link in enumerate(bodies)),
    }
    text = "".join(f"#define {name} {value}\n" for name, value in definitions.items()) + template("cpu_chain")
    name = named("chain", text)
    texts = [*[body_of(link.source) for link in bodies], f"#define NAME {name}\n", text]
    return KernelSource(name, "".join(texts), 1, standalone=True)


def _row(link: Kernel, case: int, slots: dict[Memory, int]) -> list[Number]:
    size = sum(number.size for number in link.numbers)
    length = _HEADER + 2 * len(link.pointers) + -(-size // 8)
    longs: list[Size] = [case, link.groups, derive(_patience, link.work, link.groups), length]
    longs += [slots[pointer.memory] for pointer in link.pointers]
    longs += [pointer.offset for pointer in link.pointers]
    return [*[Number(value, INT64) for value in longs], *link.numbers, *[_SPARE_BYTE] * (-size % 8)]


def _parts(links: Sequence[Kernel], counters: Memory) -> list[tuple[list[Kernel], dict[Memory, int]]]:
    """The links of each launch, and the slot of each of their memories."""
    parts: list[tuple[list[Kernel], dict[Memory, int]]] = []
    for link in links:
        memories = [pointer.memory for pointer in link.pointers]
        if not parts or len(parts[-1][0]) == _LINE - 1 or len(parts[-1][1].keys() | memories) > _SLOTS:
            parts.append(([], {counters: 0}))
        members, slots = parts[-1]
        members.append(link)
        for memory in memories:
            slots.setdefault(memory, len(slots))
    return parts


def can_link(kernel: Kernel) -> bool:
    return kernel.rounds is None and not kernel.source.user_function and len(kernel.pointers) < _SLOTS


def chains(runs: Sequence[Sequence[Kernel]], counters: Memory, workers: int) -> list[Kernel]:
    """The launches for some runs of consecutive kernels."""
    bodies = dict(sorted({link.source.name: link for run in runs for link in run}.items()))
    cases = {name: case for case, name in enumerate(bodies)}
    can_fault = any(link.can_fault for link in bodies.values())
    source, found = _source(list(bodies.values()), can_fault), []
    for links, slots in (part for run in runs for part in _parts(run, counters)):
        written = {pointer.memory for link in links for pointer in link.pointers if pointer.writes}
        memories = [*slots, *[counters] * (_SLOTS - len(slots))]
        table = [number for link in links for number in _row(link, cases[link.source.name], slots)]
        found.append(
            Kernel(
                "chain",
                source,
                [Pointer(memory, 0, memory is counters or memory in written) for memory in memories],
                [*table, Number(-1, INT64)],
                can_fault,
                groups=workers,
                work=sum(link.work for link in links),
                iterations=1,
                extents=(len(links),),
                fused=[],
                variant="",
                table_of=links,
            )
        )
    return found
