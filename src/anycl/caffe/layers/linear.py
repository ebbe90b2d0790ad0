"""Convolutions, inner products and embeddings."""

import math

import numpy as np

from anycl.caffe.fillers import bilinear
from anycl.caffe.layer import Layer, converts, transposed
from anycl.errors import ModelError
from anycl.onnx.builder import Value


def _window(layer: Layer, x: Value) -> dict[str, list[int]]:
    """The attributes that ONNX's Conv and ConvTranspose share."""
    if x.rank < 3:
        raise ModelError(f"its input must have at least 3 axes, and has {x.rank}")
    if layer.axis(x) != 1:
        layer.require(axis=1)
    count = x.rank - 2
    return {
        "kernel_shape": layer.sides("kernel_size", "kernel", count, default=None),
        "strides": layer.sides("stride", "stride", count, default=1),
        "dilations": layer.sides("dilation", "dilation", count, default=1),
        "pads": layer.sides("pad", "pad", count, default=0, least=0) * 2,
    }


def _per_group(channels: int, group: int) -> int:
    if channels % group:
        raise ModelError(f"group: {group} does not divide {channels} channels")
    return channels // group


@converts("Convolution", "convolution_param")
def convolution(layer: Layer, x: Value, *others: Value, group: int | None = None) -> list[Value]:
    window, outputs = _window(layer, x), layer.positive("num_output")
    group, channels = group or layer.positive("group"), x.size(1)
    _per_group(outputs, group)
    weights = [layer.weights(outputs, channels and _per_group(channels, group), *window["kernel_shape"])]
    if layer.options.bias_term:
        weights.append(layer.weights(outputs))
    return [bottom.apply("Conv", *weights, group=group, **window) for bottom in (x, *others)]


@converts("ConvolutionDepthwise", "convolution_param")
@converts("DepthwiseConvolution", "convolution_param")
def depthwise_convolution(layer: Layer, x: Value) -> list[Value]:
    return convolution(layer, x, group=None if layer.options.HasField("group") else x.size(1))


@converts("Deconvolution", "convolution_param")
def deconvolution(layer: Layer, x: Value, *others: Value) -> list[Value]:
    window, outputs, group = _window(layer, x), layer.positive("num_output"), layer.positive("group")
    channels, sides = x.size(1), window["kernel_shape"]
    # Nets add such an upsampling layer after training, so that no weights are saved for it.
    if layer.options.weight_filler.type == "bilinear" and channels and not _has_weights(layer):
        weights = [layer.graph.value(bilinear((channels, _per_group(outputs, group), *sides)))]
    else:
        weights = [layer.weights(channels, _per_group(outputs, group), *sides)]
        if layer.options.bias_term:
            weights.append(layer.weights(outputs))
    return [bottom.apply("ConvTranspose", *weights, group=group, **window) for bottom in (x, *others)]


def _has_weights(layer: Layer) -> bool:
    return layer.options.bias_term or layer.has_weights()


@converts("Im2col", "convolution_param")
def image_to_columns(layer: Layer, x: Value) -> Value:
    window, channels = _window(layer, x), x.size(1)
    if channels is None:
        raise ModelError("its input's channels must be known")
    sides = window["kernel_shape"]
    picks = np.tile(np.eye(math.prod(sides)), (channels, 1)).reshape(-1, 1, *sides)
    return x.apply("Conv", picks, group=channels, **window)


@converts("InnerProduct", "inner_product_param")
def inner_product(layer: Layer, x: Value) -> Value:
    axis, outputs, by_rows = layer.axis(x), layer.positive("num_output"), layer.options.transpose
    if x.rank != axis + 1:
        x = x.reshape(*[0] * axis, -1)
    depth = x.size(axis)
    matrix = layer.weights(depth, outputs) if by_rows else layer.weights(outputs, depth)
    bias = [layer.weights(outputs)] if layer.options.bias_term else []
    if axis == 1:
        return x.apply("Gemm", matrix, *bias, transB=int(not by_rows))
    product = x.apply("MatMul", matrix if by_rows else transposed(matrix))
    return product + bias[0] if bias else product


@converts("Embed", "embed_param")
def embed(layer: Layer, indices: Value) -> Value:
    outputs = layer.positive("num_output")
    table = layer.weights(layer.positive("input_dim"), outputs)
    rows = table.apply("Gather", indices.to_integer())
    return rows + layer.weights(outputs) if layer.options.bias_term else rows


@converts("Parameter", "parameter_param")
def parameter(layer: Layer) -> Value:
    if min(layer.options.shape.dim, default=1) < 1:
        raise ModelError("the sizes in shape must be positive")
    return layer.weights(*layer.options.shape.dim).apply("Identity")


@converts("DummyData", "dummy_data_param")
def constant_data(layer: Layer) -> list[Value]:
    options = layer.options
    legacy = [options.num, options.channels, options.height, options.width]
    tops = []
    for index in range(layer.top_count):
        filler = options.data_filler[index % len(options.data_filler)] if options.data_filler else None
        if filler is not None and filler.type != "constant":
            raise ModelError(f"a data_filler of type {filler.type!r} is random: make this layer an Input")
        if options.shape:
            shape = list(options.shape[index % len(options.shape)].dim)
        else:
            shape = [sizes[index % len(sizes)] if sizes else 0 for sizes in legacy]
        if min(shape, default=1) < 1:
            raise ModelError("it needs a shape of positive sizes")
        value = layer.graph.value(0.0 if filler is None else filler.value)
        tops.append(value.apply("Expand", np.array(shape, np.int64)))
    return tops
