"""Narrow networks with random weights, in the structure that PyTorch exports for real ones."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import helper

from tests.onnx.graphs import declared, model_of


class Builder:
    """`builder.Relu(x)` adds a node and gives the name of its output. Arrays become initialisers."""

    def __init__(self):
        self.nodes, self.constants, self.random = [], {}, np.random.default_rng(0)

    def __getattr__(self, op_type):
        def add(*inputs, **attributes):
            name = f"{op_type}{len(self.nodes)}"
            self.nodes.append(helper.make_node(op_type, list(map(self.named, inputs)), [name], **attributes))
            return name

        return add

    def named(self, value):
        if isinstance(value, str):
            return value
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.asarray(value, np.float32 if isinstance(value, float) else None)
        return name

    def weight(self, *shape, spread=0.1, around=0):
        return (around + spread * self.random.standard_normal(shape)).astype(np.float32)


def resnet(width=16):
    b = Builder()

    def conv(x, channels, filters, side, stride=1):
        weights = b.weight(filters, channels, side, side, spread=(channels * side * side) ** -0.5)
        x = b.Conv(x, weights, strides=[stride] * 2, pads=[side // 2] * 4)
        return b.BatchNormalization(x, *[b.weight(filters, around=around) for around in (1, 0, 0, 1)])

    x = b.MaxPool(
        b.Relu(conv("pixel_values", 3, width, 7, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    )
    channels = width
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            inner, stride = width << stage, 2 if stage and not block else 1
            y = b.Relu(conv(b.Relu(conv(x, channels, inner, 1)), inner, inner, 3, stride))
            y = conv(y, inner, 4 * inner, 1)
            x, channels = b.Relu(b.Add(y, x if block else conv(x, channels, 4 * inner, 1, stride))), 4 * inner
    logits = b.Gemm(b.Flatten(b.GlobalAveragePool(x)), b.weight(100, channels), b.weight(100), transB=1)
    return model_of(
        b.nodes, [declared("pixel_values", "float32", ["batch", 3, 224, 224])], [logits], b.constants, 20
    )


def classifier(width=8):
    """One of each layer that image classifiers have."""
    b = Builder()

    def conv(x, channels, filters, side=1, stride=1, group=1):
        weights = b.weight(filters, channels // group, side, side, spread=(channels // group) ** -0.5 / side)
        return b.Conv(x, weights, b.weight(filters), strides=[stride] * 2, pads=[side // 2] * 4, group=group)

    x = b.Relu(conv("pixel_values", 3, width, 7, 2))
    x = b.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = b.Relu(b.Add(conv(x, width, width, 3), x))
    x = b.Concat(b.Clip(conv(x, width, width, 3, group=width), 0.0, 6.0), conv(x, width, width), axis=1)
    logits = b.Gemm(b.Flatten(b.GlobalAveragePool(x)), b.weight(40, 2 * width), b.weight(40), transB=1)
    pictures = declared("pixel_values", "float32", ["batch", 3, "height", "width"])
    return model_of(b.nodes, [pictures], [logits], b.constants, 20)


def quantized(model, inputs=None, **options):
    """As ONNX Runtime's quantiser writes it: calibrated on `inputs`, or without them dynamic."""
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        onnx.save(onnx.shape_inference.infer_shapes(model), source)
        if inputs is None:
            quantization.quantize_dynamic(source, result, **options)
        else:
            samples = [None, inputs]
            quantization.quantize_static(source, result, SimpleNamespace(get_next=samples.pop), **options)
        return onnx.load(result)


def mobilenet():
    """MobileNetV2, with its batch norms folded."""
    b = Builder()

    def conv(x, channels, filters, side=1, stride=1, group=1):
        weights = b.weight(filters, channels // group, side, side, spread=(channels // group) ** -0.5 / side)
        return b.Conv(x, weights, b.weight(filters), strides=[stride] * 2, pads=[side // 2] * 4, group=group)

    def relu6(x):
        return b.Clip(x, 0.0, 6.0)

    x, channels = relu6(conv("pixel_values", 3, 32, 3, 2)), 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for filters, blocks, stride in stages:
        for block in range(blocks):
            inner = channels if filters == 16 else 6 * channels
            y = x if inner == channels else relu6(conv(x, channels, inner))
            y = conv(relu6(conv(y, inner, inner, 3, 1 if block else stride, inner)), inner, filters)
            x, channels = b.Add(x, y) if block else y, filters
    features = b.Flatten(b.GlobalAveragePool(relu6(conv(x, channels, 1280))))
    logits = b.Gemm(features, b.weight(1000, 1280), b.weight(1000), transB=1)
    return model_of(
        b.nodes, [declared("pixel_values", "float32", ["batch", 3, 224, 224])], [logits], b.constants, 20
    )


def densenet(growth=8, blocks=(6, 12, 24, 16), side=224, nested=False):
    """Each layer joins the whole list of features again, or if `nested` adds to the last concatenation."""
    b = Builder()

    def normed(x, channels):
        return b.Relu(
            b.BatchNormalization(x, *[b.weight(channels, around=around) for around in (1, 0, 0, 1)])
        )

    def conv(x, channels, filters, side, stride=1):
        weights = b.weight(filters, channels, side, side, spread=(channels * side * side / 2) ** -0.5)
        return b.Conv(x, weights, strides=[stride] * 2, pads=[side // 2] * 4)

    channels = 2 * growth
    x = normed(conv("pixel_values", 3, channels, 7, 2), channels)
    x = b.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for number, layers in enumerate(blocks):
        if number:
            x, channels = conv(normed(x, channels), channels, channels // 2, 1), channels // 2
            x = b.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2])
        features = [x]
        for _ in range(layers):
            y = conv(normed(x, channels), channels, 4 * growth, 1)
            features = [*([x] if nested else features), conv(normed(y, 4 * growth), 4 * growth, growth, 3)]
            x, channels = b.Concat(*features, axis=1), channels + growth
    logits = b.Gemm(b.Flatten(b.GlobalAveragePool(normed(x, channels))), b.weight(100, channels), transB=1)
    image = declared("pixel_values", "float32", ["batch", 3, side, side])
    return model_of(b.nodes, [image], [logits], b.constants, 20)


def _attention(b, x, width, head, mask, past=None):
    """The result, and the keys and values with those of the past."""

    def heads():
        return b.Transpose(b.Reshape(_linear(b, x, width, width), [0, 0, -1, head]), perm=[0, 2, 1, 3])

    queries, keys, values = heads(), heads(), heads()
    if past:
        keys, values = b.Concat(past[0], keys, axis=2), b.Concat(past[1], values, axis=2)
    scores = b.MatMul(b.Mul(queries, head**-0.25), b.Mul(b.Transpose(keys, perm=[0, 1, 3, 2]), head**-0.25))
    shares = b.Softmax(b.Add(scores, mask), axis=-1)
    mixed = b.Transpose(b.MatMul(b.Where(b.IsNaN(shares), 0.0, shares), values), perm=[0, 2, 1, 3])
    return _linear(b, b.Reshape(mixed, b.Shape(x)), width, width), keys, values


def _linear(b, x, depth, columns):
    return b.Add(b.MatMul(x, b.weight(depth, columns)), b.weight(columns))


def _norm(b, x, width):
    return b.LayerNormalization(x, b.weight(width, around=1), b.weight(width), epsilon=1e-12)


def _feed_forward(b, x, width):
    return _norm(b, b.Add(x, _linear(b, b.Gelu(_linear(b, x, width, 4 * width)), 4 * width, width)), width)


def bert(width=96, layers=3, head=32):
    b = Builder()
    places = b.Slice(np.arange(512)[None], [0], b.Shape("input_ids", start=1), [1])
    x = _norm(
        b, b.Add(b.Gather(b.weight(20000, width), "input_ids"), b.Gather(b.weight(512, width), places)), width
    )
    mask = b.Where(b.Cast(b.Unsqueeze("attention_mask", [1, 2]), to=9), 0.0, -np.inf)
    for _ in range(layers):
        x = _feed_forward(b, _norm(b, b.Add(x, _attention(b, x, width, head, mask)[0]), width), width)
    inputs = [declared(name, "int64", ["batch", "tokens"]) for name in ("input_ids", "attention_mask")]
    return model_of(b.nodes, inputs, [x], b.constants, 20)


def decoder(width=64, head=32):
    """One causal layer: (tokens, keys, values) to (logits, keys, values)."""
    b = Builder()
    seen, new = b.Squeeze(b.Shape("keys", start=2, end=3)), b.Squeeze(b.Shape("tokens", start=1))
    total = b.Add(seen, new)
    places = b.Range(seen, total, 1)
    mask = b.Where(b.LessOrEqual(b.Range(0, total, 1), b.Unsqueeze(places, [1])), 0.0, -np.inf)
    x = b.Add(b.Gather(b.weight(300, width), "tokens"), b.Gather(b.weight(512, width), places))
    mixed, keys, values = _attention(b, _norm(b, x, width), width, head, mask, ("keys", "values"))
    logits = _linear(b, _feed_forward(b, b.Add(x, mixed), width), width, 300)
    inputs = [declared(name, "float32", [1, width // head, "past", head]) for name in ("keys", "values")]
    return model_of(
        b.nodes, [declared("tokens", "int64", [1, "new"]), *inputs], [logits, keys, values], b.constants, 20
    )
