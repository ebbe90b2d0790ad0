"""Activations, and arithmetic between blobs."""

import functools
import math

from anycl.caffe.layer import Layer, converts, per_channel
from anycl.caffe.schema import Combination
from anycl.errors import ModelError
from anycl.onnx.builder import Value


@converts("AbsVal")
def absolute(layer: Layer, x: Value) -> Value:
    return x.apply("Abs")


@converts("BNLL")
def softplus(layer: Layer, x: Value) -> Value:
    return x.apply("Softplus")


@converts("Sigmoid")
def sigmoid(layer: Layer, x: Value) -> Value:
    return x.apply("Sigmoid")


@converts("TanH")
def tanh(layer: Layer, x: Value) -> Value:
    return x.apply("Tanh")


@converts("ReLU", "relu_param")
def relu(layer: Layer, x: Value) -> Value:
    slope = layer.options.negative_slope
    return x.apply("LeakyRelu", alpha=slope) if slope else x.apply("Relu")


@converts("ReLU6", "relu_param")
def relu6(layer: Layer, x: Value) -> Value:
    layer.require(negative_slope=0)
    return x.apply("Clip", 0.0, 6.0)


@converts("PReLU", "prelu_param")
def prelu(layer: Layer, x: Value) -> Value:
    shared = layer.options.channel_shared or x.rank < 2
    return x.apply("PRelu", per_channel(layer.weights(1 if shared else x.size(1)), x))


@converts("ELU", "elu_param")
def elu(layer: Layer, x: Value) -> Value:
    return x.apply("Elu", alpha=layer.options.alpha)


@converts("Swish", "swish_param")
def swish(layer: Layer, x: Value) -> Value:
    return x * (x * layer.options.beta).apply("Sigmoid")


@converts("Clip", "clip_param")
def clip(layer: Layer, x: Value) -> Value:
    return x.apply("Clip", layer.options.min, layer.options.max)


@converts("Threshold", "threshold_param")
def threshold(layer: Layer, x: Value) -> Value:
    return x.apply("Greater", layer.options.threshold).to_float()


@converts("Power", "power_param")
def power(layer: Layer, x: Value) -> Value:
    base = x * layer.options.scale + layer.options.shift
    return base if layer.options.power == 1 else base.apply("Pow", layer.options.power)


@converts("Exp", "exp_param")
def exponential(layer: Layer, x: Value) -> Value:
    factor = _log_of_base(layer)
    return (x * (layer.options.scale * factor) + layer.options.shift * factor).apply("Exp")


@converts("Log", "log_param")
def logarithm(layer: Layer, x: Value) -> Value:
    return (x * layer.options.scale + layer.options.shift).apply("Log") * (1 / _log_of_base(layer))


def _log_of_base(layer: Layer) -> float:
    base = layer.options.base
    if base == -1:
        return 1.0
    if base <= 0 or base == 1:
        raise ModelError(f"base must be positive and not 1, or -1 for e, and is {base}")
    return math.log(base)


@converts("Dropout", "dropout_param")
def dropout(layer: Layer, x: Value) -> Value:
    if layer.training:
        raise ModelError("phase: TRAIN is not supported: it would drop values at random")
    ratio = layer.options.dropout_ratio
    kept = x.apply("Dropout", ratio)  # which does nothing until the model is fine-tuned
    return kept if layer.options.scale_train else kept * (1 - ratio)


@converts("Eltwise", "eltwise_param")
def combine(layer: Layer, first: Value, *others: Value) -> Value:
    terms, operation, coefficients = [first, *others], layer.options.operation, layer.options.coeff
    if coefficients and (len(coefficients) != len(terms) or operation == Combination.PROD):
        raise ModelError("coeff is for SUM, and must be given once for each bottom")
    if coefficients and operation == Combination.SUM:
        terms = [term * coefficient for term, coefficient in zip(terms, coefficients, strict=True)]
    operator = {Combination.PROD: "Mul", Combination.SUM: "Add", Combination.MAX: "Max"}[operation]
    return functools.reduce(lambda total, term: total.apply(operator, term), terms)


@converts("Scale", "scale_param")
def scale(layer: Layer, x: Value, factor: Value | None = None) -> Value:
    shape = _operand_shape(layer, x, factor)
    x *= _aligned(layer, x, factor or layer.weights(*shape))
    return x + _aligned(layer, x, layer.weights(*shape)) if layer.options.bias_term else x


@converts("Bias", "bias_param")
def bias(layer: Layer, x: Value, offset: Value | None = None) -> Value:
    return x + _aligned(layer, x, offset or layer.weights(*_operand_shape(layer, x, None)))


def _operand_shape(layer: Layer, x: Value, operand: Value | None) -> list[int | None]:
    """The shape of the weights of Scale or Bias: that of the axes of `x` that they span."""
    count = operand.rank if operand else layer.options.num_axes
    if count == 0:
        return []
    axis = layer.axis(x)
    end = x.rank if count == -1 else axis + count
    if not axis < end <= x.rank:
        raise ModelError(f"{count} axes from axis {axis} do not fit in {x.rank}")
    shape = [x.size(index) for index in range(axis, end)]
    if shape.count(None) > 1 and (not operand or layer.options.bias_term) and layer.saved_weights():
        return list(layer.saved_weights()[0].shape[-len(shape) :])
    return shape


def _aligned(layer: Layer, x: Value, operand: Value) -> Value:
    """Caffe aligns an operand at `axis`, and ONNX at the last axis."""
    rank = len(operand.shape)
    missing = x.rank - layer.axis(x) - rank if rank else 0
    if missing < 0:
        raise ModelError(f"{rank} axes from axis {layer.axis(x)} do not fit in {x.rank}")
    axes = list(range(rank, rank + missing))
    return operand.apply("Unsqueeze", axes) if axes else operand


@converts("Axpy")
def scale_and_add(layer: Layer, factor: Value, x: Value, y: Value) -> Value:
    return factor.reshape(0, 0, *[1] * (x.rank - 2)) * x + y
