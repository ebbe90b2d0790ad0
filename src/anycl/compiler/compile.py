"""The compiler's stages, in order."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from anycl.compiler.calibration import calibrated_for
from anycl.compiler.chaining import add_chains
from anycl.compiler.device_plan import DevicePlan
from anycl.compiler.lowering import elements, ordering, products, recurrences, reductions, solves, writes  # noqa: F401
from anycl.compiler.lowering.walk import Lowering
from anycl.compiler.numpy_plan import NumPyPlan
from anycl.compiler.passes.precision import lowered
from anycl.compiler.passes.simplify import simplify
from anycl.compiler.passes.wavefront import join_stacked_layers
from anycl.compiler.plan import Plan
from anycl.compiler.probes import matrix_unit, overlapping_probes
from anycl.graph.node import Node
from anycl.graph.sizes import Scope, Size
from anycl.kernels.codegen.builder import Kernel
from anycl.runtime import Device, KernelLimitError, OpenCLDevice


@overlapping_probes
def compile_plan(
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    scope: Scope,
    device: Device,
    *,
    precision: str = "native",
    fold: bool = True,
    extra_sizes: Sequence[Size] = (),
    in_place: bool = False,
    specialize: bool = False,
) -> Plan:
    """A plan from the placeholders `inputs` to `outputs`, which also works out `extra_sizes`.

    With `fold`, whatever depends only on constants is computed now, on the host. With `in_place`, for an
    OpenCL device that has the dtype, the one output is a strided update or a scatter whose base is an input.
    The plan then changes that input's memory, and has no results. With `specialize`, numbers are compiled in
    and expressions may be longer, which gives fewer kernels that no other graph is likely to share.
    """
    outputs = simplify(outputs, fold=fold)
    if not isinstance(device, OpenCLDevice):
        return NumPyPlan(inputs, outputs, scope, device, extra_sizes)
    capabilities = device.capabilities
    outputs = join_stacked_layers(outputs, capabilities) if fold else outputs
    if precision == "float16" or (precision == "tf32" and matrix_unit(device, "tf32", capabilities)):
        # A CPU multiplies in float32 whatever it reads, so only smaller weights gain it anything.
        outputs = lowered(outputs, precision, activations=capabilities.uses_work_groups)
    while True:
        lowering = Lowering(device, capabilities, fold=fold, precision=precision, specialize=specialize)
        program = lowering.lower(inputs, outputs, in_place=in_place)
        if calibrated_for(program, device):
            continue
        add_chains(program, device, capabilities)
        try:
            return DevicePlan(program, inputs, [] if in_place else outputs, scope, device, extra_sizes)
        except KernelLimitError as error:
            # A kernel's own limit shows only once it is built.
            if error.group_size >= capabilities.max_group_size or error.source.group_size == 1:
                raise
            capabilities = replace(capabilities, max_group_size=1 << (error.group_size.bit_length() - 1))


def compile_together(graphs: Sequence[tuple[Sequence[Node], Sequence[Node]]], device: Device) -> list[Plan]:
    """Specialized plans for (inputs, outputs) of fixed sizes, whose kernels share one quicker build."""
    if isinstance(device, OpenCLDevice):
        simplified = [(inputs, simplify(outputs, fold=True)) for inputs, outputs in graphs]
        programs = [
            Lowering(device, device.capabilities, fold=True, precision="native", specialize=True).lower(
                *graph
            )
            for graph in simplified
        ]
        with suppress(KernelLimitError):
            device.build(
                [step.source for program in programs for step in program.steps if isinstance(step, Kernel)]
            )
            pairs = zip(programs, simplified, strict=True)
            return [DevicePlan(program, *graph, Scope(), device, ()) for program, graph in pairs]
    return [compile_plan(*graph, Scope(), device, specialize=True) for graph in graphs]
