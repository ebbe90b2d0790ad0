"""Each layer against its definition, written out in NumPy."""

import itertools
import math
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from scipy.special import expit, softmax

from anycl.caffe.layer import CONVERTERS
from tests.caffe.nets import caffemodel, random, run_opencv

X = random(2, 4, 5, 6)
Y = X[::-1, ::-1].copy()
POSITIVE = np.abs(X) + 0.5
C = random(4)
C4 = C[:, None, None]
TIED = np.array([[1, 3, 3, 2], [5, 0, 5, 5]], np.float32)
INDICES = np.array([1, 0, 1], np.float32)


def convolve(x, weights, bias=None, *, stride=1, pad=0, dilation=1, group=1):
    count = x.ndim - 2
    stride, pad, dilation = (np.broadcast_to(value, count) for value in (stride, pad, dilation))
    x = np.pad(x, [(0, 0), (0, 0), *zip(pad, pad, strict=True)])
    span = (np.array(weights.shape[2:]) - 1) * dilation + 1
    y = np.zeros((len(x), len(weights), *((x.shape[2:] - span) // stride + 1)))
    for image, output, *place in np.ndindex(y.shape):
        first = output // (len(weights) // group) * weights.shape[1]
        window = map(slice, place * stride, place * stride + span, dilation)
        y[image, output, *place] = (
            x[image, first : first + weights.shape[1], *window] * weights[output]
        ).sum()
    return y if bias is None else y + bias.reshape(-1, *[1] * count)


def deconvolve(x, weights, bias=None, *, stride, pad, group=1):
    per_group, side = weights.shape[1:3]
    height, width = ((size - 1) * stride + side for size in x.shape[2:])
    y = np.zeros((len(x), per_group * group, height, width))
    for image, channel, row, column in np.ndindex(x.shape):
        first = channel // (x.shape[1] // group) * per_group
        rows, columns = (slice(place * stride, place * stride + side) for place in (row, column))
        y[image, first : first + per_group, rows, columns] += (
            x[image, channel, row, column] * weights[channel]
        )
    y = y[:, :, pad : height - pad, pad : width - pad]
    return y if bias is None else y + bias[:, None, None]


def pool(x, method, side, stride, pad, rounding=math.ceil):
    sides, strides, pads = (np.broadcast_to(value, 2) for value in (side, stride, pad))
    spans = []
    for size, side, stride, pad in zip(x.shape[2:], sides, strides, pads, strict=True):
        count = rounding((size + 2 * pad - side) / stride) + 1
        count -= bool(pads.any() and (count - 1) * stride >= size + pad)
        spans.append([(i * stride - pad, min(i * stride - pad + side, size + pad)) for i in range(count)])
    y = np.zeros((*x.shape[:2], *map(len, spans)))
    for (i, (top, bottom)), (j, (left, right)) in itertools.product(*map(enumerate, spans)):
        window = x[:, :, max(top, 0) : bottom, max(left, 0) : right]
        if method == "MAX":
            y[:, :, i, j] = window.max((2, 3), initial=np.finfo(np.float32).min)
        else:
            y[:, :, i, j] = window.sum((2, 3)) / ((bottom - top) * (right - left))
    return y


def pyramid(x, method, height):
    levels = []
    for bins in 2 ** np.arange(height):
        sides = -(-np.array(x.shape[2:]) // bins)
        levels.append(
            pool(x, method, sides, sides, (sides * bins - x.shape[2:] + 1) // 2).reshape(len(x), -1)
        )
    return np.hstack(levels)


def standardise(x, axes, *, inside=0.0, outside=0.0):
    return (x - x.mean(axes, keepdims=True)) / (np.sqrt(x.var(axes, keepdims=True) + inside) + outside)


def stretch(x, height, width):
    grid = np.meshgrid(
        np.linspace(0, x.shape[2] - 1, height), np.linspace(0, x.shape[3] - 1, width), indexing="ij"
    )
    return np.array([[map_coordinates(plane, grid, order=1) for plane in image] for image in x])


def case(type_name, options, inputs, weights, expected):
    """`options` is "block: fields", for `block_param { fields }`."""
    text = "{}_param {{ {} }}".format(*options.split(": ", 1)) if options else ""
    return pytest.param(type_name, text, inputs, weights, expected, id=f"{type_name} {options}")


W = random(6, 4, 3, 3)
B = random(6)
NEAR_SQUARES = np.stack([(X[:, max(c - 1, 0) : c + 2] ** 2).sum(1) for c in range(4)], 1)
TENT = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 16
WINDOWS = np.lib.stride_tricks.sliding_window_view(X, (2, 2), (2, 3))
WIDE = random(1, 2, 13, 10)

# fmt: off
CASES = [
    case("AbsVal", "", [X], [], np.abs(X)),
    case("BNLL", "", [X * 60], [], np.logaddexp(0, X * 60)),
    case("Sigmoid", "", [X], [], expit(X)),
    case("TanH", "", [X], [], np.tanh(X)),
    case("ReLU", "", [X], [], np.maximum(X, 0)),
    case("ReLU", "relu: negative_slope: 0.1 engine: CUDNN", [X], [], np.where(X > 0, X, X / 10)),
    case("ReLU6", "", [X * 5], [], np.clip(X * 5, 0, 6)),
    case("PReLU", "", [X], [C], np.where(X > 0, X, X * C4)),
    case("PReLU", "prelu: channel_shared: true", [X], [np.float32(0.3)], np.where(X > 0, X, X * 0.3)),
    case("ELU", "elu: alpha: 0.5", [X], [], np.where(X > 0, X, np.expm1(X) / 2)),
    case("Swish", "swish: beta: 2", [X], [], X * expit(2 * X)),
    case("Clip", "clip: min: -0.5 max: 1", [X], [], np.clip(X, -0.5, 1)),
    case("Threshold", "threshold: threshold: 2", [TIED], [], TIED > 2),
    case("Power", "", [X], [], X),
    case("Power", "power: power: 2 scale: 3 shift: -1", [X], [], (3 * X - 1) ** 2),
    case("Exp", "", [X], [], np.exp(X)),
    case("Exp", "exp: base: 2 scale: 0.5 shift: 1", [X], [], 2 ** (X / 2 + 1)),
    case("Log", "log: base: 10 scale: 2 shift: 1", [POSITIVE], [], np.log10(2 * POSITIVE + 1)),
    case("Dropout", "dropout: dropout_ratio: 0.3", [X], [], X),
    case("Dropout", "dropout: dropout_ratio: 0.3 scale_train: false", [X], [], X * 0.7),
    case("Eltwise", "", [X, Y, POSITIVE], [], X + Y + POSITIVE),
    case("Eltwise", "eltwise: coeff: [2, -1]", [X, Y], [], 2 * X - Y),
    case("Eltwise", "eltwise: operation: PROD", [X, Y], [], X * Y),
    case("Eltwise", "eltwise: operation: 2", [X, Y], [], np.maximum(X, Y)),
    case("Scale", "scale: bias_term: true", [X], [C, C * 2], X * C4 + 2 * C4),
    case("Scale", "scale: axis: 2 num_axes: -1", [X], [X[0, 0]], X * X[0, 0]),
    case("Scale", "scale: num_axes: 0", [X], [np.float32(3)], X * 3),
    case("Scale", "scale: axis: 0", [X, TIED], [], X * TIED[:, :, None, None]),
    case("Scale", "scale: bias_term: true", [X, C], [C * 2], X * C4 + 2 * C4),
    case("Bias", "", [X], [C], X + C4),
    case("Bias", "bias: axis: -2", [X, X[0, 0]], [], X + X[0, 0]),
    case("Axpy", "", [TIED[:, :, None, None], X, Y], [], TIED[:, :, None, None] * X + Y),

    case("Convolution", "convolution: num_output: 6 kernel_size: 3", [X], [W, B], convolve(X, W, B)),
    case("Convolution", "convolution: num_output: 6 kernel_size: 3", [X, Y], [W, B],
         [convolve(X, W, B), convolve(Y, W, B)]),
    case("Convolution", "convolution: num_output: 6 kernel_size: 3 pad: 2 dilation: 2 stride: 2 group: 2",
         [X], [W[:, :2], B], convolve(X, W[:, :2], B, pad=2, dilation=2, stride=2, group=2)),
    case("Convolution", "convolution: num_output: 6 kernel_h: 1 kernel_w: 3 pad_w: 1 stride_h: 2 stride_w: 1",
         [X], [W[:, :, :1], B], convolve(X, W[:, :, :1], B, pad=(0, 1), stride=(2, 1))),
    case("Convolution", "convolution: num_output: 2 kernel_size: [2, 3, 1] bias_term: false", [X[None]],
         [random(2, 2, 2, 3, 1)], convolve(X[None], random(2, 2, 2, 3, 1))),
    case("Convolution", "convolution: num_output: 6 kernel_size: 3", [X[:, :, 0]], [W[:, :, 0], B],
         convolve(X[:, :, 0], W[:, :, 0], B)),
    case("ConvolutionDepthwise", "convolution: num_output: 4 kernel_size: 3", [X], [W[:4, :1], C],
         convolve(X, W[:4, :1], C, group=4)),
    case("DepthwiseConvolution", "convolution: num_output: 4 kernel_size: 3 group: 4", [X], [W[:4, :1], C],
         convolve(X, W[:4, :1], C, group=4)),
    case("Deconvolution", "convolution: num_output: 6 kernel_size: 3 stride: 2 pad: 1 group: 2", [X],
         [W[:4, :3], B], deconvolve(X, W[:4, :3], B, stride=2, pad=1, group=2)),
    case("Im2col", "convolution: kernel_size: 2", [X], [],
         WINDOWS.transpose(0, 1, 4, 5, 2, 3).reshape(2, 16, 4, 5)),
    case("InnerProduct", "inner_product: num_output: 6", [X], [random(6, 120), B],
         X.reshape(2, -1) @ random(6, 120).T + B),
    case("InnerProduct", "inner_product: num_output: 6 axis: 2 transpose: true", [X], [random(30, 6), B],
         X.reshape(2, 4, -1) @ random(30, 6) + B),
    case("InnerProduct", "inner_product: num_output: 3 transpose: true bias_term: false", [TIED],
         [random(4, 3)], TIED @ random(4, 3)),
    case("Embed", "embed: num_output: 4 input_dim: 2", [INDICES], [TIED, C], TIED[[1, 0, 1]] + C),
    case("Parameter", "parameter: shape { dim: [2, 4] }", [], [TIED], TIED),
    case("DummyData", "dummy_data: shape { dim: [2, 3] } data_filler { value: 7 }", [], [],
         np.full((2, 3), 7)),

    case("BatchNorm", "batch_norm: eps: 0.1", [X], [C, C**2, np.float32([4])],
         (X - C4 / 4) / np.sqrt(C4**2 / 4 + 0.1)),
    case("BatchNorm", "batch_norm: eps: 0.25", [TIED], [C, C**2, np.float32([0])], TIED * 2),
    case("BatchNorm", "batch_norm: use_global_stats: false", [X], [],
         standardise(X, (0, 2, 3), inside=1e-5)),
    case("LRN", "lrn: local_size: 3 alpha: 0.6 beta: 0.7 k: 2", [X], [],
         X / (2 + 0.2 * NEAR_SQUARES) ** 0.7),
    case("LRN", "lrn: local_size: 3 norm_region: WITHIN_CHANNEL", [X], [],
         X / (1 + pool(X**2, "AVE", 3, 1, 1)) ** 0.75),
    case("MVN", "mvn: eps: 0.1", [X], [], standardise(X, (2, 3), outside=0.1)),
    case("MVN", "mvn: across_channels: true normalize_variance: false", [X], [],
         X - X.mean((1, 2, 3), keepdims=True)),
    case("Normalize", "norm: across_spatial: false channel_shared: false", [X], [C],
         X / np.linalg.norm(X, axis=1, keepdims=True) * C4),
    case("Normalize", "", [X], [np.float32(20)], X / np.sqrt((X**2).sum((1, 2, 3), keepdims=True)) * 20),
    case("Softmax", "", [X], [], softmax(X, 1)),
    case("Softmax", "softmax: axis: -2", [X], [], softmax(X, 2)),

    case("Pooling", "pooling: global_pooling: true", [X], [], X.max((2, 3), keepdims=True)),
    case("Pooling", "pooling: global_pooling: true pool: AVE", [X], [], X.mean((2, 3), keepdims=True)),
    case("Pooling", "pooling: kernel_h: 2 kernel_w: 3 stride_h: 2 stride_w: 1 pad_h: 0 pad_w: 1 pool: AVE",
         [X], [], pool(X, "AVE", (2, 3), (2, 1), (0, 1))),
    case("Pooling", "pooling: kernel_size: 2 stride: 2 round_mode: FLOOR", [X], [],
         pool(X, "MAX", 2, 2, 0, math.floor)),
    case("Pooling", "pooling: kernel_size: 2 stride: 2 ceil_mode: false", [X], [],
         pool(X, "MAX", 2, 2, 0, math.floor)),
    case("Pooling", "pooling: kernel_size: 1 stride: 2", [X], [], pool(X, "MAX", 1, 2, 0)),
    case("Pooling", "pooling: kernel_size: 2 stride: 2 pool: STOCHASTIC", [POSITIVE], [],
         pool(POSITIVE**2, "AVE", 2, 2, 0) / pool(POSITIVE, "AVE", 2, 2, 0)),
    case("Pooling", "pooling: kernel_size: 6 stride: 6", [X], [],
         [X.max((2, 3), keepdims=True), X.reshape(2, 4, -1).argmax(2).reshape(2, 4, 1, 1)]),
    case("SPP", "spp: pyramid_height: 3", [WIDE], [], pyramid(WIDE, "MAX", 3)),
    case("SPP", "spp: pyramid_height: 3 pool: AVE", [WIDE], [], pyramid(WIDE, "AVE", 3)),
    case("ROIPooling", "roi_pooling: pooled_h: 2 pooled_w: 2 spatial_scale: 0.5",
         [X, np.float32([[1, 2, 0, 8, 6]])], [], pool(X[1:, :, :4, 1:5], "MAX", 2, 2, 0)),
    case("Reduction", "", [X], [], X.sum()),
    case("Reduction", "reduction: operation: ASUM axis: 2", [X], [], np.abs(X).sum((2, 3))),
    case("Reduction", "reduction: operation: SUMSQ axis: -1 coeff: 2", [X], [], 2 * (X**2).sum(3)),
    case("Reduction", "reduction: operation: MEAN axis: 1", [X], [], X.mean((1, 2, 3))),
    case("ArgMax", "", [X], [], X.reshape(2, -1).argmax(1).reshape(2, 1, 1, 1)),
    case("ArgMax", "argmax: axis: 1", [X], [], X.argmax(1, keepdims=True)),
    case("ArgMax", "argmax: axis: 3 out_max_val: true top_k: 2", [X], [], np.sort(X)[..., :-3:-1]),
    case("ArgMax", "argmax: top_k: 2 out_max_val: true", [TIED], [],
         np.array([[[2, 1], [3, 3]], [[3, 2], [5, 5]]])),
    case("Interp", "interp: height: 7 width: 4", [X], [], stretch(X, 7, 4)),
    case("Interp", "interp: zoom_factor: 2", [X], [], stretch(X, 9, 11)),
    case("Interp", "interp: shrink_factor: 2", [X], [], stretch(X, 3, 3)),
    case("Interp", "", [X, WIDE], [], stretch(X, 13, 10)),
    case("Upsample", "upsample: scale: 3", [X], [], X.repeat(3, 2).repeat(3, 3)),

    case("Split", "", [X], [], [X, X]),
    case("Concat", "", [X, Y], [], np.concatenate([X, Y], 1)),
    case("Concat", "concat: concat_dim: 0", [X, Y], [], np.concatenate([X, Y], 0)),
    case("Slice", "", [X], [], np.split(X, 2, 1)),
    case("Slice", "slice: axis: -1 slice_point: 1 slice_point: 4", [X], [], np.split(X, [1, 4], 3)),
    case("Crop", "crop: offset: 1", [X, random(1, 1, 3, 4)], [], X[:, :, 1:4, 1:5]),
    case("Crop", "crop: axis: 1 offset: [2, 0, 1]", [X, random(1, 1, 3, 4)], [], X[:, 2:3, :3, 1:5]),
    case("Flatten", "", [X], [], X.reshape(2, -1)),
    case("Flatten", "flatten: axis: 0 end_axis: 1", [X], [], X.reshape(8, 5, 6)),
    case("Reshape", "reshape: shape { dim: [0, 2, -1, 0] }", [X], [], X.reshape(2, 2, 10, 6)),
    case("Reshape", "reshape: shape { dim: [2, 2] } axis: 1 num_axes: 1", [X], [], X.reshape(2, 2, 2, 5, 6)),
    case("Reshape", "reshape: shape { dim: 1 } axis: -1 num_axes: 0", [X], [], X[..., None]),
    case("Permute", "permute: order: [0, 2]", [X], [], X.transpose(0, 2, 1, 3)),
    case("Tile", "tile: axis: 2 tiles: 2", [X], [], np.concatenate([X, X], 2)),
    case("ShuffleChannel", "shuffle_channel: group: 2", [random(1, 6, 2, 2)], [],
         random(1, 6, 2, 2)[:, [0, 3, 1, 4, 2, 5]]),
    case("BatchReindex", "", [X, INDICES], [], X[[1, 0, 1]]),
    case("Filter", "", [X, TIED, INDICES[1:]], [], [X[1:], TIED[1:]]),
]
# fmt: on


@pytest.mark.parametrize(("type_name", "options", "inputs", "weights", "expected"), CASES)
def test_layer(check_layer, type_name, options, inputs, weights, expected):
    check_layer(type_name, options, inputs, weights, expected)


def test_every_layer_has_a_test():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    tested = set(re.findall(r'(?:case|check_layer)\(\s*"(\w+)"', tests))
    assert {converter.type for converter in CONVERTERS.values()} <= tested


@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize(
    ("side", "stride", "pad"), [(2, 2, 0), (3, 2, 0), (3, 2, 1), (2, 2, 1), (3, 3, 2), (3, 1, 1)]
)
@pytest.mark.parametrize("size", [(6, 7), (2, 8)])
def test_pooling_rounds_up_and_clips_its_windows(check_layer, method, side, stride, pad, size):
    x = random(1, 2, *size)
    options = f"pooling_param {{ pool: {method} kernel_size: {side} stride: {stride} pad: {pad} }}"
    expected = pool(x, method, side, stride, pad)
    path = check_layer("Pooling", options, [x], [], expected)
    if side <= min(size):
        np.testing.assert_allclose(run_opencv(path, {"x0": x}, ["only"])[0], expected, atol=1e-5)


def test_bilinear_upsampling_needs_no_saved_weights(check_layer, tmp_path):
    (tmp_path / "net.caffemodel").write_bytes(caffemodel({"another": [B]}))
    options = """convolution_param { num_output: 4 group: 4 kernel_size: 4 stride: 2 pad: 1 bias_term: false
                                     weight_filler { type: "bilinear" } }"""
    expected = deconvolve(X, np.tile(TENT, (4, 1, 1, 1)), stride=2, pad=1, group=4)
    check_layer("Deconvolution", options, [X], [], expected)


STEPS = random(4, 2, 5)
CONTINUES = np.array([[1, 0], [1, 1], [0, 1], [1, 1]], np.float32)


@pytest.mark.parametrize("full", [False, True], ids=["plain", "static input and states"])
def test_lstm(check_layer, full):
    entry, bias, static_entry, recurrence = random(12, 5), random(12), random(12, 4), random(12, 3)
    states = random(2, 1, 2, 3) * full
    hidden, memory = states
    outputs = []
    for x, flag in zip(STEPS, CONTINUES[..., None], strict=True):
        gates = x @ entry.T + bias + (flag * hidden) @ recurrence.T + full * TIED @ static_entry.T
        i, f, o, g = np.split(gates, 4, -1)
        memory = flag * expit(f) * memory + expit(i) * np.tanh(g)
        hidden = expit(o) * np.tanh(memory)
        outputs.append(hidden[0])
    check_layer(
        "LSTM",
        f"recurrent_param {{ num_output: 3 expose_hidden: {full} }}",
        [STEPS, CONTINUES] + [TIED, *states] * full,
        [entry, bias, *[static_entry] * full, recurrence],
        [np.array(outputs)] + [hidden, memory] * full,
    )


def test_rnn(check_layer):
    entry, bias, (recurrence, leave), leave_bias = random(3, 5), random(3), random(2, 3, 3), C[:3]
    hidden, outputs = np.zeros((2, 3)), []
    for x, flag in zip(STEPS, CONTINUES[..., None], strict=True):
        hidden = np.tanh(x @ entry.T + bias + (flag * hidden) @ recurrence.T)
        outputs.append(np.tanh(hidden @ leave.T + leave_bias))
    weights = [entry, bias, recurrence, leave, leave_bias]
    check_layer("RNN", "recurrent_param { num_output: 3 }", [STEPS, CONTINUES], weights, np.array(outputs))
