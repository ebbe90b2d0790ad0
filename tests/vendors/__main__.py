"""Compiles the kernels of real plans for GPUs that are not here, and checks that they fit."""

import argparse
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

from anycl.graph.sizes import current
from anycl.kernels.units.registry import UNITS
from anycl.runtime import prelude
from tests.vendors.compilers import CompilerError, compile_kernel, install, vendor_of
from tests.vendors.plans import PLANS, kernels_of
from tests.vendors.targets import TARGETS

_PRECISIONS = ["native", "float16", "float16-fast"]
_HEAVY_FAMILIES = ("matmul", "conv", "depthwise", "winograd", "attention", "recurrence")
_FEWEST_WAVES = {"GCN": 2, "RDNA": 8}
_LEAST_MULTIPLY_ADD_SHARE = 0.7
_SHORT_PLANS = ["gemm", "gemm-int8", "resnet50-32", "decoder-prompt"]


def is_float32_gemm(kernel, plan, precision):
    """Where the depth is split, that plan also has a reduction."""
    return (kernel.family, plan, precision) == ("matmul", "gemm", "native")


def faults(chip, use, compiled):
    """What is wrong with the machine code of a `use`: a kernel, with its plan and precision."""
    kernel, capabilities = use[0], TARGETS[chip]
    if compiled.scratch and kernel.family in _HEAVY_FAMILIES:
        yield f"uses {compiled.scratch} bytes of scratch"
    if is_float32_gemm(*use) and vendor_of(chip) == "amd":
        if compiled.waves < (fewest := _FEWEST_WAVES.get(capabilities.gpu_family.name, 1)):
            yield f"has fewer than {fewest} waves a SIMD"
        if compiled.multiply_add_share < _LEAST_MULTIPLY_ADD_SHARE:
            yield f"has under {_LEAST_MULTIPLY_ADD_SHARE:.0%} of multiply-adds in its main loop"
    for unit in UNITS.values():
        is_on_unit = kernel.variant.startswith(f"{unit.label} ") and any(
            unit.exists(arithmetic, capabilities) for arithmetic in unit.arithmetics
        )
        if is_on_unit and not any(re.match(unit.instruction, name) for name in compiled.instructions):
            yield f"has no {unit.instruction} instruction"


def _distinct_kernels(capabilities, options):
    """Each kernel, with the first plan and precision that use it."""
    uses = [
        (kernel, plan, precision)
        for precision in options.precisions
        for plan in options.plans
        for kernel in kernels_of(plan, precision, capabilities)
        if not options.families or kernel.family in options.families
    ]
    if options.short:
        by_work = sorted(uses, key=lambda use: current(use[0].work))
        heaviest = {
            (kernel.family, "int8" if "int8" in plan else precision): kernel
            for kernel, plan, precision in by_work
        }
        uses = [use for use in uses if use[0] in heaviest.values()]
    distinct = {}
    for use in uses:
        distinct.setdefault(use[0].source.name, use)
    return list(distinct.values())


def _check(chip, options, pool):
    """Print a line for each of the chip's kernels. Give the count of those with a fault, and a summary."""
    capabilities, failures, spilling, gemm = TARGETS[chip], 0, 0, ""
    if not (kernels := _distinct_kernels(capabilities, options)):
        sys.exit(f"Those plans have no kernel of those families on {chip}.")

    def compile_one(use):
        source = use[0].source
        keep = options.keep and os.path.join(options.keep, chip, source.name)
        try:
            return compile_kernel(prelude(capabilities) + source.text, chip, source.resident, keep)
        except CompilerError as error:
            return error

    print(f"\n{chip} ({capabilities.gpu_family.name})")
    print(f"{'':75}registers scratch  local lanes waves multiply-adds")
    for use, compiled in zip(kernels, pool.map(compile_one, kernels), strict=True):
        kernel, plan, precision = use
        line = f"  {plan:16}{precision:13}{kernel.family:10}{kernel.variant[:37]:37}"
        if isinstance(compiled, CompilerError):
            found = [str(compiled)]
        else:
            found = list(faults(chip, use, compiled))
            spilling += bool(compiled.scratch)
            if is_float32_gemm(*use):
                gemm = f"{compiled.registers:26}{compiled.waves:6g}{compiled.multiply_add_share:14.0%}"
            line += f"{compiled.registers:6}{compiled.scratch:8}{compiled.local_memory:7}{compiled.lanes:6}"
            line += f"{compiled.waves:6g}" + f"{compiled.multiply_add_share:14.0%}" * bool(compiled.main_loop)
        print(line + "".join(f"\n    FAILED: {kernel.source.name} {fault}" for fault in found), flush=True)
        failures += bool(found)
    return failures, f"{chip:8}{len(kernels):8}{spilling:13}{failures:7}{gemm}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.vendors", description=__doc__)
    parser.add_argument("--chips", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--plans", nargs="+", choices=PLANS)
    parser.add_argument("--precisions", nargs="+", choices=_PRECISIONS, default=_PRECISIONS)
    parser.add_argument("--families", nargs="+", help="only kernels of these families, such as conv")
    parser.add_argument("--short", action="store_true", help="only the heaviest kernel of each heavy family")
    parser.add_argument("--keep", metavar="FOLDER", help="write each kernel's source and listing there")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="compilers to run at once")
    options = parser.parse_args()
    options.plans = options.plans or (_SHORT_PLANS if options.short else list(PLANS))
    options.families = options.families or (_HEAVY_FAMILIES if options.short else None)
    try:
        for vendor in dict.fromkeys(map(vendor_of, options.chips)):
            install(vendor)
    except CompilerError as error:
        sys.exit(str(error))
    with ThreadPoolExecutor(options.jobs) as pool:
        failures, summaries = zip(*[_check(chip, options, pool) for chip in options.chips], strict=True)
    print("\nchip     kernels with scratch failed  float32 GEMM's registers waves multiply-adds")
    print(*summaries, sep="\n", flush=True)
    if any(failures):
        sys.exit(f"\n{sum(failures)} kernels failed.")
    print("\nEvery kernel fits.")


if __name__ == "__main__":
    main()
