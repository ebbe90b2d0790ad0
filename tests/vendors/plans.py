"""The kernels that real networks get on a chip that is not here."""

from functools import cache
from unittest import mock

import numpy as np

import anycl
import anycl.array as xp
import anycl.compiler.compile  # which registers the lowering rules
from anycl import nn
from anycl.array.context import using
from anycl.array.core import Array, constant
from anycl.array.nn.packed import GGUF_FORMATS, PackedWeights
from anycl.array.staging import Staged
from anycl.compiler import probes
from anycl.compiler.compile import compile_programs
from anycl.graph import numerics, primitives
from anycl.graph.sizes import Scope
from anycl.kernels.codegen.builder import Kernel
from anycl.kernels.units.registry import candidates
from anycl.language.architecture import architecture_of
from anycl.language.layers import Step
from anycl.language.weights import Layer, Linear
from anycl.runtime import DeviceFacts, OpenCLDevice
from tests.onnx import forests, networks
from tests.onnx.graphs import parsed
from tests.onnx.operators.oracle import one_node


def _lstm(hidden):
    inputs = [np.zeros(shape, np.float32) for shape in ((2, 2, hidden), *[(1, 4 * hidden, hidden)] * 2)]
    source, _ = one_node("LSTM", inputs, constants=[1, 2], hidden_size=hidden)
    for axis, name in zip(source.graph.input[0].type.tensor_type.shape.dim, ("time", "batch"), strict=False):
        axis.dim_param = name
    return source


def _block_quantized(x):
    """Between them these formats have every kind of field, and one rounds its activations to int8."""
    for name in ("Q4_0", "Q8_0", "Q5_K", "Q2_K", "IQ4_NL"):
        format = GGUF_FORMATS[name].format
        words = constant(np.zeros(format.words_shape(4096, 4096), np.uint32), x.device)
        weights = PackedWeights(words, format, (4096, 4096))
        x = weights.linear(weights.linear(x, int8=True) if name == "Q4_0" else x)
    return x


def _forest():
    trees = forests.by_identifiers(np.random.default_rng(0), "target", 3)
    return forests.regressor(np.zeros((2, 4), np.float32), 3, **trees)


_MODELS = {
    "forest": _forest,
    "gemm": lambda: parsed("g (float[4096, 4096] a, float[4096, 4096] b) => (c) { c = MatMul(a, b) }"),
    "resnet50": lambda: networks.resnet(64),
    "gemm-int8": lambda: parsed(
        "g (int8[4096, 4096] a, int8[4096, 4096] b) => (c) { c = MatMulInteger(a, b) }"
    ),
    "classifier-int8": lambda: networks.quantized(
        networks.classifier(128),
        {"pixel_values": np.random.default_rng(0).random((1, 3, 32, 32), np.float32)},
    ),
    "mobilenet": networks.mobilenet,
    "densenet121": lambda: networks.densenet(32),
    "lstm128": lambda: _lstm(128),
    "lstm1024": lambda: _lstm(1024),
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
    "gemm-int8": ("gemm-int8", dict.fromkeys("ab", (4096, 4096))),
    "classifier-int8": ("classifier-int8", {"pixel_values": (32, 3, 224, 224)}),
    "mobilenet-8": ("mobilenet", {"pixel_values": (8, 3, 224, 224)}),
    "densenet121-8": ("densenet121", {"pixel_values": (8, 3, 224, 224)}),
    "bert-1": ("bert", dict.fromkeys(("input_ids", "attention_mask"), (1, 128))),
    "bert-32": ("bert", dict.fromkeys(("input_ids", "attention_mask"), (32, 128))),
    "lstm128-1": ("lstm128", {"x0": (50, 1, 128)}),
    "lstm1024-64": ("lstm1024", {"x0": (50, 64, 1024)}),
    "forest": ("forest", {"x0": (100_000, 4)}),
    "decoder-prompt": ("decoder", {"tokens": (1, 200)} | _PAST),
    "decoder-step": ("decoder", {"tokens": (1, 1)} | _PAST),
    **{f"token-{form}": (form, {"x": (1, 4096)}) for form in ("float16", "Q4_0")},
    "training": ("training", {"pictures": (32, 3, 56, 56)}),
    "numerics": ("numerics", {"x": (2, 200, 200)}),
    **{f"blocks-{rows}": ("blocks", {"x": (rows, 4096)}) for rows in (1, 4, 512)},
}


class _Pretended(OpenCLDevice):
    """A GPU that is not here, and so builds and times nothing."""

    is_simulated = True

    def build(self, sources):
        pass


@cache
def _model(name):
    return anycl.load(_MODELS[name](), device="numpy")


def _numerics(x):
    """Each kernel behind `fft`, `linalg`, long sorts and masks."""
    flat, linalg = x.ravel(), xp.linalg
    mask = (flat > 0).node
    chosen = numerics.compress(
        flat[:, None].node, mask, primitives.scan(numerics.count_blocks(mask), "sum"), 9
    )
    factors = [linalg.cholesky(x), linalg.solve(x, x), *linalg.qr(x), *linalg.eigh(x[:, :32, :32])]
    factors.append(linalg.inv(x[:, :4, :4]))
    transforms = [xp.fft.fft2(x), xp.fft.rfft(flat[:4096])]
    return [*factors, *transforms, xp.sort(flat), xp.argsort(-flat), x.like(chosen)]


def _traced(function, values, *numbers):
    device = anycl.get_device("numpy")
    arrays = [xp.asarray(each, device=device) for each in values]
    staged = Staged(function, device, numbers_vary=True)
    views = [(number, None) for number in range(len(arrays))]
    trace = staged.trace(staged.signatures.of([x.node for x in arrays], views, numbers), arrays)
    return trace.inputs, trace.outputs, trace.overwritable


def _training_step(shape):
    """A network with each kind of backward kernel, and its optimiser."""
    optimizer = anycl.optimizers.AdamW()

    def loss(weights, x):
        stem, taps, gain, matrix = weights
        x = nn.relu(nn.batch_norm(nn.conv(x, stem, stride=2), None, None, gain, training=True))
        x = nn.conv(nn.max_pool(x, 3, stride=2), taps, padding=1)
        x = nn.gelu(nn.linear(nn.layer_norm(xp.moveaxis(x, 1, -1), gain), matrix))
        return xp.sum(nn.attention(x, x, x, dropout=0.1) ** 2)

    def step(arrays):
        optimizer.update(arrays[1:], anycl.grad(loss)(arrays[1:], arrays[0]))
        return []

    shapes = shape, (64, 3, 3, 3), (64, 64, 3, 3), (64,), (64, 64)
    return _traced(step, [np.zeros(each, np.float32) for each in shapes])


def _token(form, shape):
    """A layer of Llama 8B's shape, for one token with enough keys to split."""
    width, device = shape[1], anycl.get_device("numpy")
    config = {"model_type": "llama", "hidden_size": width, "intermediate_size": width, "num_hidden_layers": 1}
    architecture = architecture_of(config | {"num_attention_heads": 32, "num_key_value_heads": 8}, 1)

    def linear(outputs, value):
        """Matrices with the same values would become one."""
        if form not in GGUF_FORMATS:
            return Linear(constant(np.full((outputs, width), value, form), device))
        format = GGUF_FORMATS[form].format
        words = constant(np.full(format.words_shape(outputs, width), value, np.uint32), device)
        return Linear(PackedWeights(words, format, (outputs, width)))

    def step(arrays, position):
        (kind,), (x, table, gains, *cache) = architecture.layers, arrays
        attention = map(linear, (width, width // 4, width // 4, width), range(4))
        norms = dict.fromkeys(["attn_norm", "ffn_norm"], gains)
        layer = Layer(*attention, (linear(2 * width, 4),), linear(width, 5), norms)
        token = Step(architecture, position, {kind: 0}, {kind: table}, np.dtype(np.float16))
        return [token.after_layer(x, layer, kind, cache)]

    arrays = [np.zeros(each, np.float32) for each in (shape, (2, 1024, 64), width)]
    arrays += [np.zeros((1, 8, 1024, 128), np.float16) for _ in range(2)]
    return _traced(step, arrays, 1000)


@cache
def _graph(plan):
    name, shapes = PLANS[plan]
    if plan.startswith("token"):
        return _token(name, shapes["x"])
    if name == "training":
        return _training_step(shapes["pictures"])
    if name in ("blocks", "numerics"):
        x = Array(primitives.placeholder(shapes["x"], np.dtype(np.float32)), anycl.get_device("numpy"))
        with using(x.device, tracing=True):
            return [x.node], [
                y._real.node for y in ([_block_quantized(x)] if name == "blocks" else _numerics(x))
            ]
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
    return list(inputs.values()), [result.node for result in results.values()]


def program_of(plan, precision, capabilities, *, chained=False):
    """The plan's program, if every unit that the chip should have passed its probe."""

    def unprobed(device, arithmetic, capabilities):
        unit = next(iter(candidates(arithmetic, capabilities)), None)
        return probes._Choice(unit, can_chain=chained and unit is not None and unit.can_be_chained)

    device = _Pretended(None, DeviceFacts("pretended", "GPU"), capabilities)
    with mock.patch.object(probes, "_chosen", unprobed):
        ((_, program),) = compile_programs([(*_graph(plan), ())[:3]], device, precision=precision)
    return program


def kernels_of(plan, precision, capabilities):
    return [step for step in program_of(plan, precision, capabilities).launched if isinstance(step, Kernel)]
