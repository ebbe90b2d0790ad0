"""The kernels that real networks get on a chip that is not here."""

from functools import cache
from unittest import mock

import numpy as np

import anycl
from anycl.array.context import using
from anycl.array.core import Array
from anycl.compiler.lowering import operands
from anycl.compiler.lowering.walk import Lowering
from anycl.compiler.passes.precision import lowered, rounds_to_half
from anycl.compiler.passes.simplify import simplify
from anycl.graph import primitives
from anycl.graph.sizes import Scope
from anycl.kernels.codegen.builder import Kernel
from anycl.kernels.codegen.fields import Field
from anycl.kernels.units.registry import candidates
from anycl.runtime import Device
from tests.onnx import networks
from tests.onnx.graphs import parsed

_MODELS = {
    "gemm": lambda: parsed("g (float[4096, 4096] a, float[4096, 4096] b) => (c) { c = MatMul(a, b) }"),
    "resnet50": lambda: networks.resnet(64),
    "mobilenet": networks.mobilenet,
    # Further layers would only repeat these kernels.
    "bert": lambda: networks.bert(768, layers=2, head=64),
    "decoder": lambda: networks.decoder(1024, head=128),
}
_PAST = dict.fromkeys(("keys", "values"), (1, 8, 256, 128))
# Each plan's model, and the shapes of its inputs.
PLANS = {
    "gemm": ("gemm", dict.fromkeys("ab", (4096, 4096))),
    "resnet50-1": ("resnet50", {"pixel_values": (1, 3, 224, 224)}),
    "resnet50-32": ("resnet50", {"pixel_values": (32, 3, 224, 224)}),
    "mobilenet-8": ("mobilenet", {"pixel_values": (8, 3, 224, 224)}),
    "bert-1": ("bert", dict.fromkeys(("input_ids", "attention_mask"), (1, 128))),
    "bert-32": ("bert", dict.fromkeys(("input_ids", "attention_mask"), (32, 128))),
    "decoder-prompt": ("decoder", {"tokens": (1, 200)} | _PAST),
    "decoder-step": ("decoder", {"tokens": (1, 1)} | _PAST),
}


class _WithoutWeights(Lowering):
    """Kernels depend on the shapes of constants, and not on their values."""

    def constant(self, node):
        return Field.fresh(node.shape, node.dtype)


@cache
def _model(name):
    return anycl.load(_MODELS[name](), device="numpy")


@cache
def _graph(plan):
    name, shapes = PLANS[plan]
    model, scope = _model(name), Scope()
    symbol, inputs = cache(lambda label, size: scope.symbol(size)), {}
    for info in model.inputs:
        # As in a run, the sizes that the model names are symbolic unless they are 1.
        pairs = zip(info.shape, shapes[info.name], strict=True)
        shape = [
            symbol(label, size) if isinstance(label, str) and size > 1 else size for label, size in pairs
        ]
        inputs[info.name] = primitives.placeholder(tuple(shape), np.dtype(info.dtype))
    with using(model.device, tracing=True):
        results = model.run_on_device({name: Array(node, model.device) for name, node in inputs.items()})
    return list(inputs.values()), simplify([result.node for result in results.values()], fold=True)


def _unprobed_unit(device, arithmetic, capabilities):
    return next(iter(candidates(arithmetic, capabilities)), None)


def kernels_of(plan, precision, capabilities):
    """The plan's kernels, if every unit that the chip should have passed its probe."""
    inputs, outputs = _graph(plan)
    if rounds_to_half(precision):
        outputs = lowered(outputs, precision, activations=True)
    device = Device("pretended", "gpu", capabilities, "")
    with mock.patch.object(operands, "matrix_unit", _unprobed_unit):
        program = _WithoutWeights(device, capabilities, fold=True, precision=precision).lower(inputs, outputs)
    return [step for step in program.steps if isinstance(step, Kernel)]
