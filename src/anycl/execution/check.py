"""Compares each step of a device plan with the NumPy reference."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from anycl import reference
from anycl.compiler.steps import HostStep, written_by
from anycl.execution.device_plan import DevicePlan
from anycl.execution.plan import Plan
from anycl.execution.stored import Stored
from anycl.graph.dtypes import is_float
from anycl.graph.node import in_order
from anycl.graph.sizes import Symbolic, substitute, text_of


def _difference(found: np.ndarray, expected: np.ndarray, tolerance: float) -> str | None:
    if is_float(expected.dtype):
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        wrong = ~np.isclose(found, expected, rtol=0, atol=tolerance * peak, equal_nan=True)
    else:
        wrong = found != expected
    if not wrong.any():
        return None
    first = tuple(map(int, np.argwhere(wrong)[0]))
    example = f"at {first} it has {found[first]}, not {expected[first]}"
    return f"{wrong.sum()} of {wrong.size} elements differ; {example}"


def check(plan: Plan, inputs: Sequence[Stored]) -> tuple[list[Stored], str | None]:
    """Run the plan, and name the first step whose result differs from the NumPy reference.

    The reference starts each step from the device's own earlier results, so errors do not add up.
    """
    if not isinstance(plan, DevicePlan):
        return plan.run(inputs), None
    plan.prepare(plan.program.steps)
    nodes = in_order(plan.trace.outputs)
    given = {node: stored.read() for node, stored in zip(plan.trace.inputs, inputs, strict=True)}
    given |= {node: node.payload.read() for node in nodes if node.op == "data"} | plan.parameters_in(nodes)
    buffers, results = plan.bind(inputs)
    checkpoints: dict[int, list] = {}
    for done, node, tensor in plan.program.checkpoints:
        checkpoints.setdefault(done, []).append((node, tensor))
    writers, finding = {}, None
    known: dict[str, int] = {}

    def resolve(size: Symbolic) -> int:
        """The plan has worked out only the sizes that its kernels take, and the graph has others."""
        if text_of(size) not in known:
            (known[text_of(size)],) = size.scope.evaluator([size])(*plan.symbols)  # type: ignore[misc]
        return known[text_of(size)]

    for number, step in enumerate(plan.program.steps):
        if isinstance(step, HostStep):
            plan.run_on_host(step, buffers)
        else:
            plan.device.enqueue([plan.launches[step]])
        writers.update(dict.fromkeys(written_by(step), number))
        for node, tensor in checkpoints.get(number + 1, []):
            if finding or node in given or tensor.memory not in writers:
                continue
            size, offset, shape, strides = substitute(
                (tensor.memory.size, tensor.term.offset, tensor.shape, tensor.strides), resolve
            )
            bits = plan.read(tensor.memory, size, buffers).view(f"u{node.dtype.itemsize}")
            found = (
                as_strided(bits[offset:], shape, [stride * bits.itemsize for stride in strides])
                .copy()
                .view(node.dtype)
            )
            (expected,) = reference.evaluate([node], given, resolve)
            given[node] = found
            rough = node.dtype.itemsize == 2 or plan.program.precision != "native"
            if difference := _difference(found, expected, 2e-2 if rough else 1e-4):
                culprit = writers[tensor.memory]
                report = plan.report().steps[culprit]
                finding = f"step {culprit + 1} ({report.name} {report.description}): {difference}"
    return results, finding
