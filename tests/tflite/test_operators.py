"""Every built-in operator against LiteRT: in float32, and in 8 bits where LiteRT has that."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import anycl.tflite.operators  # noqa: F401
from anycl.tflite.registry import CONVERTERS
from tests.conftest import device_named
from tests.onnx.graphs import assert_same
from tests.tflite.files import (
    Operator,
    Table,
    Tensor,
    convolution,
    file_of,
    given,
    on_litert,
    random,
    run,
    weights,
)

VALID, RELU6 = {"padding": 1}, {"fused_activation_function": 3}
X, Y, ROW = given(2, 6, 7, 4), Tensor(random(7, 4, 2, 6).transpose(2, 3, 0, 1).copy()), given(4)
POSITIVE, FLAGS, OTHER_FLAGS = Tensor(np.abs(X.array) + 0.5), Tensor(X.array > 0), Tensor(Y.array > 0)
WHOLE, DIVISORS = Tensor(np.int32([7, -7, 7, -7, 0])), Tensor(np.int32([2, 2, -2, -2, 3]))
STRIDES, ONE = {"stride_h": 2, "stride_w": 3}, Tensor(np.array(1.5, "f"), True)


@dataclass
class Case:
    kind: str
    inputs: list  # plain numbers and lists are int32 constants
    options: Table | None = None
    results: str = "f"  # NumPy's letter for each output's dtype
    # How its 8-bit form scales the result: "own", "same" as the input, or a scale and a zero point.
    scaling: str | tuple | None = None

    def __str__(self):
        return self.kind


def options(name, **fields):
    return Table(f"{name}Options", **fields)


def depthwise(**fields):
    return Table("DepthwiseConv2DOptions", **convolution(**fields).fields)


def pooling(**fields):
    return options("Pool2D", filter_height=3, filter_width=2, **STRIDES, **fields)


def lstm(*, time_major, extras):
    """With `extras`, it has peepholes and a projection, and no input gate."""
    width, first = (3, None) if extras else (5, True)

    def gates(*shape):
        return [first and weights(*shape), *[Tensor(random(n, *shape)[0] / 2, True) for n in (1, 2, 3)]]

    states = [Tensor(np.zeros((2 + time_major, n), "f"), fields={"is_variable": True}) for n in (width, 5)]
    optional = (
        [None, weights(5), Tensor(-random(5), True), weights(3, 5), weights(3)] if extras else [None] * 5
    )
    inputs = [
        given(2, 3, 4),
        *gates(5, 4),
        *gates(5, width),
        *optional[:3],
        *gates(5),
        *optional[3:],
        *states,
    ]
    fields = {"fused_activation_function": 4, "cell_clip": 0.8, "time_major": time_major}
    return Case("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, options("UnidirectionalSequenceLSTM", **fields))


def each(kinds, *arguments, **keywords):
    return [Case(kind, *arguments, **keywords) for kind in kinds.split()]


PLACES = Tensor(np.int32([[1, 0], [0, 1], [1, 0]]))
CASES = [
    Case("CONV_2D", [X, weights(5, 3, 2, 4), weights(5)], convolution(**STRIDES, **RELU6), scaling="own"),
    Case(
        "CONV_2D",
        [X, weights(6, 2, 3, 2), weights(6)],
        convolution(dilation_h_factor=2, **VALID),
        scaling="own",
    ),
    Case("DEPTHWISE_CONV_2D", [X, weights(1, 3, 3, 4), weights(4)], depthwise(**STRIDES), scaling="own"),
    Case(
        "DEPTHWISE_CONV_2D",
        [X, weights(1, 2, 2, 8), weights(8)],
        depthwise(dilation_w_factor=2),
        scaling="own",
    ),
    Case("CONV_3D", [given(1, 3, 4, 5, 2), weights(2, 2, 3, 2, 3)], options("Conv3D", stride_d=2, **STRIDES)),
    *[
        Case(
            "TRANSPOSE_CONV",
            [shape, weights(3, 3, 4, 4), X, weights(3)],
            options("TransposeConv", padding=padding, **STRIDES),
            scaling="own",
        )
        for padding, shape in ((0, [2, 12, 21, 3]), (0, [2, 11, 19, 3]), (1, [2, 14, 22, 3]))
    ],
    Case(
        "FULLY_CONNECTED", [X, weights(5, 28), weights(5)], options("FullyConnected", **RELU6), scaling="own"
    ),
    Case(
        "FULLY_CONNECTED",
        [X, weights(5, 4), None],
        options("FullyConnected", keep_num_dims=True),
        scaling="own",
    ),
    Case("BATCH_MATMUL", [X, given(6, 5, 4)], options("BatchMatMul", adj_y=True), scaling="own"),
    Case("BATCH_MATMUL", [X, Y], options("BatchMatMul", adj_x=True)),
    *each("MAX_POOL_2D AVERAGE_POOL_2D", [X], pooling(), scaling="same"),
    *each("MAX_POOL_2D AVERAGE_POOL_2D", [X], pooling(**VALID, **RELU6), scaling="same"),
    Case("L2_POOL_2D", [X], pooling()),
    *[
        Case(
            f"RESIZE_{kind.upper()}",
            [X, size],
            options(f"Resize{kind.title().replace('_', '')}", **mode),
            scaling="same",
        )
        for kind in ("bilinear", "nearest_neighbor")
        for mode in ({}, {"align_corners": True}, {"half_pixel_centers": True})
        for size in ([12, 13], [4, 5])
    ],
    Case("SOFTMAX", [X], options("Softmax", beta=0.7), scaling=(1 / 256, -128)),
    Case("LOG_SOFTMAX", [X], scaling=(1 / 16, 127)),
    Case("L2_NORMALIZATION", [X], options("L2Norm"), scaling=(1 / 128, 0)),
    Case(
        "LOCAL_RESPONSE_NORMALIZATION",
        [X],
        options("LocalResponseNormalization", radius=1, bias=2, alpha=0.3, beta=0.6),
    ),
    lstm(time_major=False, extras=False),
    lstm(time_major=True, extras=True),
    *[Case(kind.upper(), [X, ROW], options(kind, **RELU6), scaling="own") for kind in ("Add", "Sub", "Mul")],
    Case("DIV", [X, POSITIVE], options("Div")),
    Case("DIV", [WHOLE, DIVISORS], options("Div"), "i"),
    *each("FLOOR_DIV FLOOR_MOD BITWISE_XOR", [WHOLE, DIVISORS], results="i"),
    *each("FLOOR_DIV FLOOR_MOD ADD_N", [X, Y]),
    *each("MAXIMUM MINIMUM", [X, Y], scaling="same"),
    *each("SQUARED_DIFFERENCE PRELU", [X, ROW], scaling="own"),
    *each("ABS ELU EXP HARD_SWISH RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1", [X], scaling="own"),
    *each("CEIL COS FLOOR NEG ROUND SIGN SIN SQUARE ZEROS_LIKE", [X]),
    *each("LOG SQRT RSQRT", [POSITIVE], scaling="own"),
    Case("POW", [POSITIVE, Y]),
    Case("LOGISTIC", [X], scaling=(1 / 256, -128)),
    Case("TANH", [X], scaling=(1 / 128, 0)),
    Case("LEAKY_RELU", [X], options("LeakyRelu", alpha=0.2), scaling="own"),
    *[Case("GELU", [X], options("Gelu", approximate=flag), scaling="own") for flag in (False, True)],
    *each("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", [WHOLE, 0], results="?"),
    *each("LOGICAL_AND LOGICAL_OR", [FLAGS, OTHER_FLAGS], results="?"),
    Case("LOGICAL_NOT", [FLAGS], results="?"),
    Case("SELECT", [Tensor(np.array([True, False])), X, Y]),
    Case("SELECT_V2", [FLAGS, X, ROW]),
    Case("CAST", [X], results="i"),
    *each("MEAN SUM", [X, [1, -2]], options("Reducer"), scaling="own"),
    *each("REDUCE_MAX REDUCE_MIN", [X, [0, 3, 3]], options("Reducer", keep_dims=True), scaling="same"),
    Case("REDUCE_PROD", [X, 3], options("Reducer")),
    *each("REDUCE_ANY REDUCE_ALL", [FLAGS, [0]], options("Reducer"), "?"),
    Case("ARG_MAX", [X, -1], options("ArgMax", output_type=2), "i"),
    Case("ARG_MIN", [X, [1]], options("ArgMin", output_type=4), "l"),
    Case("TOPK_V2", [X, 2], results="fi"),
    Case("CUMSUM", [X, 2], options("Cumsum", exclusive=True, reverse=True)),
    Case("RESHAPE", [X, [-1, 8]], scaling="same"),
    Case("RESHAPE", [X], options("Reshape", new_shape=np.int32([12, 28]))),
    Case("RESHAPE", [X, Tensor(np.int32([4, -1]))]),
    Case("SQUEEZE", [given(1, 3, 1)], options("Squeeze", squeeze_dims=np.int32([-1]))),
    Case("EXPAND_DIMS", [X, -2]),
    Case("TRANSPOSE", [X, [2, 0, 3, 1]], scaling="same"),
    Case("CONCATENATION", [X, Y], options("Concatenation", axis=-1), scaling="same"),
    Case("PACK", [X, Y], options("Pack", values_count=2, axis=1), scaling="same"),
    Case("UNPACK", [X], options("Unpack", num=2), "ff", "same"),
    Case("SPLIT", [3, X], options("Split", num_splits=2), "ff", "same"),
    Case("SPLIT_V", [X, [2, -1, 1], 2], options("SplitV", num_splits=3), "fff"),
    Case("SLICE", [X, [0, 2, 1, 0], [1, -1, 3, 4]], scaling="same"),
    *[
        Case(
            "STRIDED_SLICE",
            [X, [1, -2, 1], [2, 0, 3], [1, -2, 1]],
            options("StridedSlice", **masks),
            scaling="same",
        )
        for masks in (
            {},
            {"end_mask": 6, "shrink_axis_mask": 1},
            {"begin_mask": 2, "new_axis_mask": 4},
            {"ellipsis_mask": 2},
        )
    ],
    Case("REVERSE_V2", [X, [1]]),
    Case("PAD", [X, [[0, 0], [1, 2], [0, 1], [0, 3]]], scaling="same"),
    Case("PADV2", [X, [[0, 1], [1, 2], [0, 0], [0, 0]], ONE], scaling="same"),
    *[
        Case("MIRROR_PAD", [X, [[0, 0], [1, 2], [3, 0], [0, 0]]], options("MirrorPad", mode=mode))
        for mode in (0, 1)
    ],
    Case("TILE", [X, [1, 2, 1, 3]]),
    Case("BROADCAST_TO", [ROW, [3, 4]]),
    Case("FILL", [Tensor(np.int32([2, 3])), ONE]),
    Case("SHAPE", [X], options("Shape", out_type=2), "i"),
    Case("RANK", [X], results="i"),
    Case("RANGE", [9, Tensor(np.array(2, "i")), -3], results="i"),
    Case("GATHER", [X, PLACES], options("Gather", axis=2), scaling="same"),
    Case("GATHER", [X, [[5, 0, 2], [1, 1, 4]]], options("Gather", axis=1, batch_dims=1)),
    Case("GATHER_ND", [X, PLACES]),
    Case("EMBEDDING_LOOKUP", [Tensor(np.int32([2, 0])), weights(3, 4)]),
    Case("SCATTER_ND", [PLACES, given(3, 4), [2, 2, 4]]),
    Case(
        "ONE_HOT",
        [Tensor(np.int32([[1, -1], [3, 2]])), 3, ONE, Tensor(-ONE.array, True)],
        options("OneHot", axis=1),
    ),
    Case("WHERE", [FLAGS], results="l"),
    Case("DEPTH_TO_SPACE", [given(1, 2, 3, 8)], options("DepthToSpace", block_size=2), scaling="same"),
    Case("SPACE_TO_DEPTH", [given(1, 4, 6, 3)], options("SpaceToDepth", block_size=2), scaling="same"),
    Case("SPACE_TO_BATCH_ND", [X, [2, 3], [[0, 0], [2, 0]]], scaling="same"),
    Case("BATCH_TO_SPACE_ND", [given(12, 2, 3, 2), [2, 3], [[1, 0], [0, 2]]], scaling="same"),
]
# Where the products have their input, their weights and their bias; and the axis of the weights' scales.
PRODUCTS = {
    "CONV_2D": (0, 1, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 1, 2, 3),
    "FULLY_CONNECTED": (0, 1, 2, 0),
    "TRANSPOSE_CONV": (2, 1, 3, 0),
}


def file_and_inputs(operator):
    fed = [x for x in dict.fromkeys(operator.inputs) if x and not x.is_constant and not x.fields]
    return file_of((fed, [operator], operator.outputs)), [x.array for x in fed]


def completed(case):
    """The case's operator, with LiteRT's results in its outputs."""
    inputs = [
        x if x is None or isinstance(x, Tensor) else Tensor(np.array(x, "i"), True) for x in case.inputs
    ]
    outputs = [Tensor(np.zeros((), letter)) for letter in case.results]
    operator = Operator(case.kind, inputs, outputs, case.options, 2 if case.kind == "BROADCAST_TO" else 1)
    return replace(operator, outputs=list(map(Tensor, on_litert(*file_and_inputs(operator)))))


def quantized(tensor, dtype, scales, zeros, axis=0):
    shape, limits = [-1 if each == axis else 1 for each in range(tensor.array.ndim)], np.iinfo(dtype)
    steps = np.rint(tensor.array / np.reshape(scales, shape) + np.reshape(zeros, shape))
    return Tensor(
        np.array(steps.clip(limits.min, limits.max), dtype), tensor.is_constant, (scales, zeros, axis)
    )


def covering(tensors, dtype):
    low, high = min(0, *[x.array.min() for x in tensors]), max(0, *[x.array.max() for x in tensors])
    return (high - low) / 255, round(np.iinfo(dtype).min - low / (high - low) * 255)


def in_eight_bits(case, dtype):
    operator = completed(case)
    reals = [x for x in operator.inputs if x and x.array.dtype == np.float32]
    shared = covering(reals, dtype) if case.scaling == "same" else None
    inputs = [
        quantized(x, dtype, *shared or covering([x], dtype)) if x in reals else x for x in operator.inputs
    ]
    if case.kind in PRODUCTS:
        source, matrix, bias, axis = PRODUCTS[case.kind]
        if dtype == np.int8:
            lines = np.moveaxis(operator.inputs[matrix].array, axis, 0)
            scales = np.abs(lines.reshape(len(lines), -1)).max(1) / 127
            inputs[matrix] = quantized(operator.inputs[matrix], dtype, scales, 0 * scales, axis)
        if inputs[bias]:
            scales = np.float32(inputs[source].scaling[0]) * np.float32(inputs[matrix].scaling[0])
            inputs[bias] = quantized(operator.inputs[bias], np.int32, scales, 0 * scales)
    scaling = covering(operator.outputs, dtype) if case.scaling == "own" else shared or case.scaling
    return replace(operator, inputs=inputs, outputs=[quantized(y, dtype, *scaling) for y in operator.outputs])


def assert_within_a_step(operator, device, resolver):
    data, arrays = file_and_inputs(operator)
    for ours, theirs in zip(run(data, arrays, device), on_litert(data, arrays, resolver), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.ptp(theirs.astype(int)) > 20
        assert np.abs(ours.astype(int) - theirs).max() <= 1


@pytest.mark.parametrize("case", CASES, ids=str)
def test_floats_and_integers(case):
    operator = completed(case)
    assert_same(run(*file_and_inputs(operator)), [y.array for y in operator.outputs])


@pytest.mark.parametrize("case", [case for case in CASES if case.scaling], ids=str)
def test_int8(case):
    for resolver in ("BUILTIN_REF", "AUTO"):
        assert_within_a_step(in_eight_bits(case, np.int8), "numpy", resolver)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("case", [CASES[0], CASES[2], CASES[8]], ids=str)
def test_products_of_bytes_on_a_device(case, dtype):
    assert_within_a_step(in_eight_bits(case, dtype), device_named("opencl"), "BUILTIN_REF")


def test_every_built_in_operator_has_a_case():
    elsewhere = {"DENSIFY", "DEQUANTIZE", "QUANTIZE", "IF", "WHILE", "STABLEHLO_COMPOSITE"}
    assert set(filter(str.isupper, CONVERTERS)) == {case.kind for case in CASES} | elsewhere
