"""The compiler's stages, in order."""

from collections.abc import Sequence

from anycl.compiler.bundling import add_bundles
from anycl.compiler.calibration import calibrated_for
from anycl.compiler.chaining import add_chains, add_cpu_chains, add_decoder_chains
from anycl.compiler.lowering import (  # noqa: F401
    blocks,
    classifiers,
    elements,
    factorizations,
    fourier,
    joins,
    ordering,
    products,
    recurrences,
    reductions,
    solves,
    weight_gradients,
    writes,
)
from anycl.compiler.lowering.walk import Lowering
from anycl.compiler.passes.precision import lowered, rounds_to_half
from anycl.compiler.passes.simplify import simplify
from anycl.compiler.passes.wavefront import join_stacked_layers
from anycl.compiler.probes import matrix_unit, overlapping_probes
from anycl.compiler.steps import Program
from anycl.graph.node import Node
from anycl.kernels.codegen.builder import Kernel
from anycl.kernels.units.dots import left_dtype
from anycl.runtime import Device, KernelLimitError, OpenCLDevice

# Its inputs, its outputs, and the inputs that may be overwritten.
Graph = tuple[Sequence[Node], Sequence[Node], Sequence[Node]]


@overlapping_probes
def compile_programs(
    graphs: Sequence[Graph],
    device: Device,
    *,
    precision: str = "native",
    fold: bool = True,
    specialize: bool = False,
    is_model: bool = False,
) -> list[tuple[list[Node], Program | None]]:
    """Each graph's rewritten outputs and, on an OpenCL device, a program whose kernels have been built.

    With `fold`, whatever depends only on constants is left for the host to compute once. With `specialize`,
    numbers are compiled in and expressions may be longer, which gives fewer kernels that no other graph is
    likely to share. A model's graph runs many times unchanged, so on a CPU it may get a build of its own.
    """
    results = [
        simplify(outputs, fold=fold, left_dtype=left_dtype(device.capabilities)) for _, outputs, _ in graphs
    ]
    if not isinstance(device, OpenCLDevice):
        return [(outputs, None) for outputs in results]
    capabilities = device.capabilities
    results = [join_stacked_layers(outputs, capabilities) if fold else outputs for outputs in results]
    if rounds_to_half(precision) or (precision == "tf32" and matrix_unit(device, "tf32", capabilities)):
        # A CPU multiplies in float32 whatever it reads, so only smaller weights gain it anything.
        results = [
            lowered(outputs, precision, activations=capabilities.uses_work_groups) for outputs in results
        ]
    while True:
        programs = []
        for (inputs, _, overwritable), outputs in zip(graphs, results, strict=True):
            lowering = Lowering(device, capabilities, fold=fold, precision=precision, specialize=specialize)
            programs.append(lowering.lower(inputs, outputs, overwritable))
        if any(calibrated_for(program, device) for program in programs):
            continue
        for program in programs:
            add_chains(program, device, capabilities)
            add_bundles(program, capabilities)
            add_decoder_chains(program, device, capabilities)
            if is_model:
                add_cpu_chains(program, device, capabilities)
        try:
            device.build(
                step.source for each in programs for step in each.launched if isinstance(step, Kernel)
            )
            return list(zip(results, programs, strict=True))
        except KernelLimitError as error:
            # A kernel's own limit shows only once it is built.
            if not (narrowed := error.narrowed(capabilities)):
                raise
            capabilities = narrowed
