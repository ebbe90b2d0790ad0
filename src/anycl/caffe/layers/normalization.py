"""Layers that rescale a blob by its own statistics, or by saved ones."""

import numpy as np

from anycl.caffe.layer import Layer, converts, per_channel, require_image
from anycl.caffe.schema import Region
from anycl.errors import ModelError
from anycl.onnx.builder import Value


@converts("BatchNorm", "batch_norm_param")
def batch_norm(layer: Layer, x: Value) -> Value:
    options = layer.options
    layer.require(scale_bias=False)
    if not (options.use_global_stats if options.HasField("use_global_stats") else not layer.training):
        axes = [0, *range(2, x.rank)]
        centred = x - x.apply("ReduceMean", axes)
        return centred / ((centred * centred).apply("ReduceMean", axes) + options.eps).apply("Sqrt")
    channels = x.size(1) if x.rank > 1 else 1
    mean, variance, count = layer.array(channels), layer.array(channels), layer.array()
    # Caffe saves running sums, and what to divide them by.
    factor = 1 / count if count else 0
    ones, zeros = np.ones_like(mean), np.zeros_like(mean)
    return x.apply("BatchNormalization", ones, zeros, mean * factor, variance * factor, epsilon=options.eps)


@converts("LRN", "lrn_param")
def local_response(layer: Layer, x: Value) -> Value:
    options, size = layer.options, layer.positive("local_size")
    require_image(x)
    if size % 2 == 0:
        raise ModelError(f"local_size must be odd, and is {size}")
    if options.norm_region == Region.ACROSS_CHANNELS:
        return x.apply("LRN", size=size, alpha=options.alpha, beta=options.beta, bias=options.k)
    mean = (x * x).apply("AveragePool", kernel_shape=[size] * 2, pads=[size // 2] * 4, count_include_pad=1)
    # Within a channel, Caffe ignores k.
    return x * (mean * options.alpha + 1.0).apply("Pow", -options.beta)


@converts("MVN", "mvn_param")
def mean_and_variance(layer: Layer, x: Value) -> Value:
    axes = list(range(1 if layer.options.across_channels else 2, x.rank))
    if not axes:
        raise ModelError(f"its input has only {x.rank} axes, so there is nothing to average")
    centred = x - x.apply("ReduceMean", axes)
    if not layer.options.normalize_variance:
        return centred
    return centred / ((centred * centred).apply("ReduceMean", axes).apply("Sqrt") + layer.options.eps)


@converts("Normalize", "norm_param")
def unit_length(layer: Layer, x: Value) -> Value:
    options = layer.options
    if x.rank < 2:
        raise ModelError("its input must have at least 2 axes")
    axes = list(range(1, x.rank)) if options.across_spatial else [1]
    length = ((x * x).apply("ReduceSum", axes) + options.eps).apply("Sqrt")
    return x / length * per_channel(layer.weights(1 if options.channel_shared else x.size(1)), x)


@converts("Softmax", "softmax_param")
def softmax(layer: Layer, x: Value) -> Value:
    return x.apply("Softmax", axis=layer.axis(x))
