"""Chooses the kernels to launch as chains: repeated layers and recurrent steps, while they are small.

A host takes longer to launch a small kernel than a matrix unit takes to run it. A chain has to be built,
though, so only kernels that recur are joined.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np

from anycl.compiler.probes import can_chain
from anycl.compiler.steps import Program, Step
from anycl.errors import DeviceError
from anycl.graph.dtypes import FLOAT32
from anycl.graph.sizes import Symbolic, current
from anycl.kernels import cpu_chain, vector_product
from anycl.kernels.codegen.builder import Kernel
from anycl.kernels.codegen.fields import Memory
from anycl.kernels.units.nvidia.chain import COUNTER_WORDS, chain, chain_of_rounds
from anycl.runtime import Capabilities, OpenCLDevice

_log = logging.getLogger(__name__)
_LAUNCHES_FOR_A_BUILD = 2  # that a chain has to save in each run, for each of its links
_MOST_LINKS = 8
_LARGEST_GROUP = 256  # larger ones leave a link too few registers
_MOST_WORK = 10**7  # for each compute unit; it takes about as long as a launch
_MOST_VECTOR_WORK = 2 * 10**6  # the same for a product of one row, whose time goes on reading
_MOST_GROUPS = 8  # of a link, for each compute unit
_ARGUMENT_BYTES = 3072
_MOST_TICKETS = 1 << 30
_PRODUCTS = "matmul", "conv"
_FEWEST_CPU_LINKS = 24
_MOST_CPU_WORK = 3 * 10**7  # of a plan's average kernel, for each of up to 16 cores
# Past the eighth, a worker needs this much of the average kernel, or it spins for longer than it works.
_LEAST_CPU_WORK = 5 * 10**5


def _can_be_chained(step: Kernel) -> bool:
    return step.link is not None and step.source.group_size % 32 == 0


def _is_small(step: Kernel, compute_units: int) -> bool:
    """A chain has the registers and local memory of its largest link, so few of its groups run at once."""
    return (
        _can_be_chained(step)
        and step.rounds is None
        and step.source.group_size <= _LARGEST_GROUP
        and current(step.groups) <= 2 * compute_units
        and current(step.work) <= _MOST_WORK * compute_units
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


def _gain(links: int, uses: int) -> int:
    """The launches that a chain saves, less what its build is worth."""
    return (links - 1) * uses - _LAUNCHES_FOR_A_BUILD * links


def _best_chain(candidates: dict[int, Kernel]) -> list[range]:
    """The places of the run of kernels that gains most as a chain, if any gains."""
    places: dict[tuple[str, ...], list[range]] = defaultdict(list)
    for start in candidates:
        links: list[Kernel] = []
        while (end := start + len(links)) in candidates and _can_follow(candidates[end], links):
            links.append(candidates[end])
            found = places[tuple(link.source.name for link in links)]
            if not found or found[-1].stop <= start:
                found.append(range(start, end + 1))

    return max([[], *places.values()], key=lambda found: _gain(len(found[0]), len(found)) if found else 0)


def links_of_chains(steps: Sequence[Step], capabilities: Capabilities) -> list[list[Kernel]]:
    small = {
        number: step
        for number, step in enumerate(steps)
        if isinstance(step, Kernel) and _is_small(step, capabilities.compute_units)
    }
    chains: list[list[Kernel]] = []
    # Products are links only on matrix units. Elsewhere they take longer than their launch.
    if any(kernel.family in _PRODUCTS for kernel in small.values()):
        while places := _best_chain(small):
            chains += [[small.pop(number) for number in place] for place in places]
    return chains


def _chains_of_layers(
    steps: Sequence[Step], counters: Memory, device: OpenCLDevice, capabilities: Capabilities
) -> Iterator[tuple[Kernel, Kernel]]:
    """Each link, and its chain."""
    arithmetics = {
        "tf32" if (dtype := step.pointers[0].memory.dtype) == FLOAT32 else dtype.name
        for step in steps
        if isinstance(step, Kernel) and _can_be_chained(step) and step.family in _PRODUCTS
    }
    if not arithmetics or not all(can_chain(device, name, capabilities) for name in arithmetics):
        return
    limit = capabilities.launch_work_limit
    for links in links_of_chains(steps, capabilities):
        # Ctrl-C between the parts of a split launch would leave the counters above 0 for all later runs.
        if limit is not None and sum(link.work for link in links) > limit:
            continue
        # This holds now. As a guard, it gives far larger shapes a plan of their own.
        if all(link.groups <= _MOST_GROUPS * capabilities.compute_units for link in links):
            yield from dict.fromkeys(links, chain(links, counters, capabilities)).items()


def _chains_of_rounds(
    steps: Sequence[Step], counters: Memory, device: OpenCLDevice, capabilities: Capabilities
) -> Iterator[tuple[Kernel, Kernel]]:
    """Each kernel whose rounds are small, and their chain."""
    most_work, limit = _MOST_WORK * capabilities.compute_units, capabilities.launch_work_limit
    for step in steps:
        if (
            isinstance(step, Kernel)
            and _can_be_chained(step)
            and step.rounds is not None
            and step.work <= most_work
            and step.groups * step.rounds <= _MOST_TICKETS
            # A round spends most of its time waiting, so the watchdog must allow for the largest.
            and (limit is None or step.rounds * most_work <= limit)
            and can_chain(device, "float16", capabilities)  # the probe that all generations have
        ):
            yield step, chain_of_rounds(step, counters, capabilities)


def _can_build(chains: Iterable[Kernel], device: OpenCLDevice) -> bool:
    try:
        device.build(joined.source for joined in chains)
    except DeviceError as error:
        _log.warning("%s cannot chain launches, so small networks are slower: %s", device.name, error)
        device.has_fallen_back = True
        return False
    return True


def add_chains(program: Program, device: OpenCLDevice, capabilities: Capabilities) -> None:
    if not capabilities.inline_ptx:
        return
    counters = Memory(np.dtype(np.uint32), COUNTER_WORDS)
    for chains in (_chains_of_layers, _chains_of_rounds):
        program.chains.update(chains(program.steps, counters, device, capabilities))
    if program.chains and _can_build(program.chains.values(), device):
        program.state[counters] = np.zeros(COUNTER_WORDS, np.uint32)
    else:
        program.chains.clear()


def _runs_of_vector_products(launches: Sequence[Step], compute_units: int) -> list[list[Kernel]]:
    """Small products of one row that follow each other, as the last three of a decoder's layer do."""
    runs: list[list[Kernel]] = [[]]
    for step in launches:
        if not (
            isinstance(step, Kernel)
            and step.family == vector_product.FAMILY
            and _can_be_chained(step)
            and _can_follow(step, [])
            and step.groups <= _MOST_GROUPS * compute_units
            and step.work <= _MOST_VECTOR_WORK * compute_units
        ):
            runs.append([])
        elif _can_follow(step, runs[-1]):
            runs[-1].append(step)
        else:
            runs.append([step])
    kinds = [tuple(link.source.name for link in run) for run in runs]
    return [
        run for run, kind in zip(runs, kinds, strict=True) if run and _gain(len(run), kinds.count(kind)) > 0
    ]


def add_decoder_chains(program: Program, device: OpenCLDevice, capabilities: Capabilities) -> None:
    """It comes after bundling, since products that can run side by side should not wait for each other."""
    if not capabilities.inline_ptx:
        return
    limit = capabilities.launch_work_limit or math.inf
    runs = _runs_of_vector_products(program.launched, capabilities.compute_units)
    runs = [run for run in runs if sum(link.work for link in run) <= limit]
    if not runs or not can_chain(device, "float16", capabilities):
        return
    counters, joined = Memory(np.dtype(np.uint32), COUNTER_WORDS), dict[Kernel, Kernel]()
    for run in runs:
        joined |= dict.fromkeys(run, chain(run, counters, capabilities))
    if _can_build(joined.values(), device):
        program.chains |= joined
        program.state[counters] = np.zeros(COUNTER_WORDS, np.uint32)


def add_cpu_chains(program: Program, device: OpenCLDevice, capabilities: Capabilities) -> None:
    """A CPU's threads sleep between launches, and a small kernel is over before all of them have woken.

    No other plan can use a chain's build, so only a long plan of small kernels gets one. Its sizes must be
    fixed, unless it is a decoder's step, which runs for every token.
    """
    is_limited = capabilities.launch_work_limit or capabilities.loop_limit
    if not capabilities.is_pocl_cpu or capabilities.uses_work_groups or is_limited:
        return
    stretches = groupby(program.launched, lambda step: isinstance(step, Kernel) and cpu_chain.can_link(step))
    runs: list[list] = [list(steps) for can_link, steps in stretches if can_link]
    works, cores = [link.work for run in runs for link in run], capabilities.compute_units
    vector_products = sum(getattr(step, "family", "") == vector_product.FAMILY for step in program.steps)
    sizes_vary = any(isinstance(work, Symbolic) for work in works)
    if (vector_products if sizes_vary else len(works)) < _FEWEST_CPU_LINKS:
        return
    if (average := sum(map(current, works)) // len(works)) > _MOST_CPU_WORK * min(cores, 16):
        return
    workers = min(cores, max(8, average // _LEAST_CPU_WORK))
    counters = cpu_chain.counters_for(workers)
    joined = {link: each for each in cpu_chain.chains(runs, counters, workers) for link in each.table_of}
    if _can_build(joined.values(), device):
        program.chains = joined | {step: joined.get(each, each) for step, each in program.chains.items()}
        program.state[counters] = np.zeros(counters.size, counters.dtype)
