"""Seeded single nodes with random attributes, ranks and dtypes.

A generator draws what is in the model from `d.pick` and its like, and what is in the inputs from `d.size` and
`d.data`. So one seed gives the same model at several input shapes.
"""

from dataclasses import dataclass, field

import numpy as np

from tests.onnx.drawing import Fixed

FLOATS = ("float32", "float32", "float64", "float16")
NUMBERS = (*FLOATS, "int32", "int64")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
ANY = (*NUMBERS, "uint8", "int8", "bool")
HUGE = 2**63 - 1

GENERATORS = {}


@dataclass
class Case:
    op_type: str
    opset: int
    inputs: list
    attributes: dict = field(default_factory=dict)
    outputs: int = 1


def integers(values, dtype="int64"):
    return Fixed(np.array(values, dtype))


def generator(*op_types):
    def register(function):
        for op_type in op_types:
            GENERATORS[op_type] = lambda d, op_type=op_type: Case(op_type, *function(d, op_type))
        return function

    return register


def with_axes(op_opset, since, x, axes, attributes=None):
    """The axes are an attribute before opset `since`, and an input from then on."""
    if axes is None:
        return op_opset, [x], attributes or {}
    if op_opset >= since:
        return op_opset, [x, integers(axes)], attributes or {}
    return (
        op_opset,
        [x],
        {"axes": [axis if op_opset >= 11 else axis % x.ndim for axis in axes], **(attributes or {})},
    )


@generator("Add", "Sub", "Mul", "Div", "Max", "Min", "Less", "GreaterOrEqual", "Equal", "Mod")
def binary(d, op):
    dtype, shapes = d.pick(*NUMBERS, *INTEGERS), d.broadcasting(2)
    a, b = (
        d.extreme(shape, dtype) if dtype in INTEGERS and d.flag() else d.data(shape, dtype)
        for shape in shapes
    )
    if op in ("Div", "Mod"):
        b = np.where(b == 0, np.ones_like(b), b)
    # ONNX Runtime takes 64-bit integers through float64 for fmod.
    fmod = 1 if dtype in FLOATS else d.flag() * (np.dtype(dtype).itemsize < 8)
    return d.pick(13, 14, 19), [a, b], {"fmod": fmod} if op == "Mod" else {}


@generator("BitwiseAnd", "BitwiseXor", "BitShift")
def bits(d, op):
    dtype, shapes = d.pick(*INTEGERS[1::2]), d.broadcasting(2)
    attributes = {"direction": d.pick("LEFT", "RIGHT")} if op == "BitShift" else {}
    return 18, [d.extreme(shapes[0], dtype), d.data(shapes[1], dtype)], attributes


@generator("Sum", "Mean")
def variadic(d, op):
    return d.pick(8, 13), [d.data(shape) for shape in d.broadcasting(d.between(1, 4))]


@generator("Pow")
def power(d, op):
    shapes, base, exponent = d.broadcasting(2), d.pick(*NUMBERS), d.pick("float32", "int32", "int64")
    if d.flag():
        constant = d.pick(0, 1, 2, 3, 4) if base in INTEGERS else d.pick(-2, -0.5, 0, 0.5, 2, 3)
        return 15, [d.data(shapes[0], base), Fixed(np.array(constant).astype(exponent))]
    return 15, [d.data(shapes[0], base), np.asarray(abs(d.data(shapes[1], exponent, ties=True)))]


@generator("Where")
def where(d, op):
    shapes, dtype = d.broadcasting(3), d.pick(*NUMBERS)
    return 16, [d.data(shapes[0], "bool"), d.data(shapes[1], dtype), d.data(shapes[2], dtype)]


_ATTRIBUTES = {
    "LeakyRelu": "alpha", "Elu": "alpha", "Celu": "alpha", "Selu": "alpha gamma", "HardSigmoid": "alpha beta",
    "ThresholdedRelu": "alpha", "Shrink": "bias lambd",
}  # fmt: skip


@generator(
    *_ATTRIBUTES, "Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish", "Mish", "Gelu", "Erf"
)
@generator(
    "Round", "Floor", "Ceil", "Sign", "Abs", "Neg", "Reciprocal", "Sqrt", "Log", "Atan", "Asinh", "IsNaN"
)
def unary(d, op):
    attributes = {name: d.pick(0.25, 1.5) for name in _ATTRIBUTES.get(op, "").split() if d.flag()}
    if op == "Gelu":
        attributes["approximate"] = d.pick("none", "tanh")
    dtype, shape = d.pick("float32", "float32", "float16"), d.shape(d.between(0, 3), empty=True)
    x = d.data(shape, dtype, ties=True) / 2 if op == "Round" else d.extreme(shape, dtype)
    return 20, [np.asarray(x)], attributes


@generator("Clip")
def clip(d, op):
    if d.between(0, 3) == 0:
        return 7, [d.data(d.shape(2))], {name: d.pick(-0.5, 0.75) for name in ("min", "max") if d.flag()}
    dtype = d.pick(*NUMBERS, "int8")
    limits = [d.pick(None, Fixed(np.array(d.between(-2, 2), dtype))) for _ in range(2)]
    return 13, [d.data(d.shape(2, empty=True), dtype), *limits]


@generator("Cast")
def cast(d, op):
    source, target = d.pick(*FLOATS, *INTEGERS, "bool"), d.pick(1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13)
    x = d.extreme(d.shape(2), source) if source in INTEGERS else d.data(d.shape(2), source)
    if source in FLOATS:
        x = (abs(x) if target in (2, 4, 12, 13) else x) * 20
    return d.pick(9, 13, 21), [x], {"to": target}


@generator("Softmax", "LogSoftmax", "Hardmax")
def softmax(d, op):
    rank, scale = d.between(1, 4), d.pick(1, 1000)
    x = d.data(d.shape(rank, empty=True), ties=op == "Hardmax" or scale > 1) * scale
    return d.pick(11, 13), [x], {"axis": d.axis(rank)} if rank == 1 or d.flag() else {}


@generator("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2")
@generator("ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def reduction(d, op):
    rank, opset, attributes = d.between(1, 4), d.pick(7, 11, 13, 18), {"keepdims": d.flag()}
    dtype = d.pick("float32", "float64") if "Log" in op else d.pick("float32", "float64", "int32", "int64")
    x = d.data([d.size(1, 2 if op == "ReduceProd" and rank > 2 else 3) for _ in range(rank)], dtype)
    x = {"ReduceLogSum": abs(x), "ReduceLogSumExp": x * d.pick(1, 300)}.get(op, x)
    if opset == 18:
        attributes["noop_with_empty_axes"] = d.flag()
    return with_axes(opset, 13 if op == "ReduceSum" else 18, x, d.pick(None, *[d.axes(rank)] * 3), attributes)


@generator("ArgMax", "ArgMin")
def position(d, op):
    rank = d.between(1, 3)
    attributes = {"axis": d.axis(rank), "keepdims": d.flag(), "select_last_index": d.flag()}
    return 13, [d.data(d.shape(rank), d.pick(*NUMBERS), ties=True)], attributes


@generator("CumSum")
def running(d, op):
    rank = d.between(1, 3)
    inputs = [
        d.data(d.shape(rank, empty=True), d.pick(*NUMBERS)),
        integers(d.axis(rank), d.pick("int32", "int64")),
    ]
    return 14, inputs, {"exclusive": d.flag(), "reverse": d.flag()}


@generator("TopK")
def top_k(d, op):
    rank, k = d.between(1, 3), d.between(0, 3)
    x, axis = d.data([d.size(3, 9) for _ in range(rank)], d.pick(*NUMBERS), ties=True), d.axis(rank)
    if d.between(0, 3) == 0:
        return 9, [x.astype("float32")], {"k": k + (k == 0), "axis": axis}, 2
    return 11, [x, integers([k])], {"axis": axis, "largest": d.flag()}, 2


@generator("Reshape")
def reshape(d, op):
    x = d.data([d.size(0), d.size(), 6], d.pick(*ANY))
    return d.pick(7, 14), [x, integers(d.pick([0, -1], [-1, 3, 2], [0, 0, 2, -1], [-1], [0, 3, -1], [2, -1]))]


@generator("Flatten", "Transpose", "Shape", "Size")
def rearrange(d, op):
    rank = d.between(1, 4)
    attributes = {
        "Flatten": {"axis": d.between(-rank, rank)},
        "Transpose": d.pick({}, {"perm": d.choices.sample(range(rank), rank)}),
        "Shape": {name: d.between(-6, 6) for name in ("start", "end") if d.flag()},
    }
    return 15, [d.data(d.shape(rank, empty=True), d.pick(*ANY))], attributes.get(op, {})


@generator("Squeeze", "Unsqueeze")
def squeeze(d, op):
    rank = d.between(1, 4)
    axes = d.axes(rank)
    ones = {axis % rank for axis in axes}
    shape = [1 if axis in ones else d.size() for axis in range(rank) if op == "Squeeze" or axis not in ones]
    return with_axes(d.pick(11, 13), 13, d.data(shape), d.pick(axes, axes if op == "Unsqueeze" else None))


@generator("Expand", "Tile")
def repeat(d, op):
    shape, other = d.broadcasting(2)
    counts = other if op == "Expand" else [d.between(0, 3) for _ in shape]
    return 13, [d.data(shape, d.pick(*ANY)), integers(counts)]


@generator("DepthToSpace", "SpaceToDepth")
def blocks(d, op):
    side = d.between(1, 3)
    if op == "SpaceToDepth":
        return 13, [d.data([d.size(), 2, d.size() * side, d.size() * side])], {"blocksize": side}
    return (
        13,
        [d.data([d.size(), 2 * side**2, *d.shape(2)])],
        {"blocksize": side, "mode": d.pick("DCR", "CRD")},
    )


@generator("Slice")
def slice_(d, op):
    rank = d.between(1, 4)
    x, axes = d.data(d.shape(rank, empty=True), d.pick(*ANY)), d.axes(rank)
    steps = [d.pick(1, 1, 2, 3, -1, -2, -5, 2**40) for _ in axes]
    starts = [d.pick(d.between(-8, 8), d.between(-3, 3), 0, HUGE, -HUGE) for _ in axes]
    ends = [d.pick(d.between(-8, 8), *[HUGE if step > 0 else -HUGE - 1] * 2) for step in steps]
    if d.between(0, 3) == 0:
        return 9, [x], {"starts": starts, "ends": ends, "axes": [axis % rank for axis in axes]}
    return 13, [x, integers(starts), integers(ends), integers(axes), integers(steps)]


@generator("Concat")
def concat(d, op):
    rank, dtype = d.between(1, 3), d.pick(*ANY)
    axis, shape = d.axis(rank), np.array(d.shape(rank, empty=True))
    shapes = [np.where(np.arange(rank) == axis % rank, d.size(0, 3), shape) for _ in range(d.between(1, 4))]
    return 13, [d.data(each, dtype) for each in shapes], {"axis": axis}


@generator("Split")
def split(d, op):
    rank, count, opset = d.between(1, 3), d.between(1, 4), d.pick(11, 13, 18)
    axis, shape, lengths = d.axis(rank), d.shape(rank), [d.between(0, 3) for _ in range(count)]
    if d.flag():
        shape[axis] = sum(lengths)
        if opset == 11:
            return opset, [d.data(shape)], {"axis": axis, "split": lengths}, count
        return opset, [d.data(shape), integers(lengths)], {"axis": axis}, count
    shape[axis] = d.size(4, 6) * count - (opset == 18) * d.size(0, count - 1)
    return opset, [d.data(shape)], {"axis": axis} | ({"num_outputs": count} if opset == 18 else {}), count


@generator("Pad")
def pad(d, op):
    rank, opset, dtype = d.between(1, 3), d.pick(7, 11, 19), d.pick("float32", "float64", "int32", "uint8")
    mode = d.pick("constant", "reflect", "edge", *["wrap"] * (opset == 19))
    axes = d.axes(rank) if opset == 19 and d.flag() else None
    pads = [d.between(-1, 3) for _ in range(2 * len(axes or range(rank)))]
    x = d.data([d.size(5, 8) for _ in range(rank)], "float32" if opset == 7 else dtype)
    if opset == 7:
        return opset, [x], {"mode": mode, "pads": pads, "value": 1.5}
    return (
        opset,
        [x, integers(pads), d.pick(None, integers(3, dtype)), axes and integers(axes)],
        {"mode": mode},
    )


@generator("CenterCropPad")
def crop(d, op):
    axes = d.axes(3)
    return 18, [d.data(d.shape(3)), integers([d.between(1, 7) for _ in axes])], {"axes": axes}


@generator("Trilu", "EyeLike")
def triangle(d, op):
    dtype, k = d.pick("float32", "int64"), d.between(-4, 4)
    if op == "EyeLike":
        return 9, [d.data(d.shape(2), dtype)], {"k": k} | d.pick({}, {"dtype": 6})
    return (
        14,
        [d.data(d.shape(d.between(2, 4), empty=True), dtype), d.pick(None, integers(k))],
        {"upper": d.flag()},
    )


@generator("Range")
def range_(d, op):
    dtype = d.pick("float32", "int32", "int64")
    unit = 0.25 if dtype == "float32" else 1
    numbers = d.size(-9, 9), d.size(-9, 9), d.pick(-3, -1, 1, 2)
    return 11, [integers(number * unit, dtype) for number in numbers]


@generator("ConstantOfShape")
def filled(d, op):
    return (
        9,
        [integers(d.shape(d.between(0, 3), empty=True))],
        d.pick({}, {"value": np.array([7], d.pick(*ANY))}),
    )


@generator("Gather")
def gather(d, op):
    rank = d.between(1, 3)
    axis, shape = d.axis(rank), d.shape(rank)
    indices = d.indices(d.shape(d.between(0, 2), empty=True), shape[axis], d.pick("int32", "int64"))
    return 13, [d.data(shape, d.pick(*ANY)), Fixed(indices)], {"axis": axis}


@generator("GatherElements", "ScatterElements")
def elements(d, op):
    rank, dtype = d.between(1, 3), d.pick("float32", "int32", "int64")
    axis, shape = d.axis(rank), d.shape(rank)
    counts = [d.size(1, 5 if place == axis % rank else size) for place, size in enumerate(shape)]
    inputs = [d.data(shape, dtype), d.indices(counts, shape[axis], d.pick("int32", "int64"))]
    if op == "GatherElements":
        return 13, inputs, {"axis": axis}
    return (
        18,
        [*inputs, d.data(counts, dtype)],
        {"axis": axis, "reduction": d.pick("none", "add", "mul", "max", "min")},
    )


@generator("GatherND", "ScatterND")
def nd(d, op):
    rank, dtype = d.between(1, 4), d.pick("float32", "int64")
    batch = d.between(0, rank - 1) if op == "GatherND" else 0
    shape, depth = d.shape(rank), d.between(1, rank - batch)
    places = shape[:batch] + d.shape(d.between(0, 2), empty=True)
    inputs = [d.data(shape, dtype), d.indices([*places, depth], shape[batch : batch + depth])]
    if op == "GatherND":
        return 13, inputs, {"batch_dims": batch}
    return (
        18,
        [*inputs, d.data(places + shape[depth:], dtype)],
        {"reduction": d.pick("none", "add", "mul", "max", "min")},
    )


@generator("OneHot")
def one_hot(d, op):
    rank = d.between(1, 3)
    inputs = [
        d.indices(d.shape(rank), 7),
        integers(d.between(1, 6)),
        integers([-1, 2], d.pick("float32", "int64")),
    ]
    return 11, inputs, {"axis": d.axis(rank + 1)}


@generator("NonZero", "Compress")
def masks(d, op):
    rank = d.between(1, 3)
    x = d.data(d.shape(rank, empty=op == "NonZero"), d.pick("float32", "int64", "bool"), ties=True)
    if op == "NonZero":
        return 13, [x]
    axis = d.pick(None, d.axis(rank))
    condition = d.data([d.size(1, x.size if axis is None else x.shape[axis])], "bool")
    return 11, [x, Fixed(condition)], {} if axis is None else {"axis": axis}


@generator("ReverseSequence")
def reverse(d, op):
    time, shape = d.flag(), d.shape(d.between(2, 3))
    lengths = d.values.integers(1, shape[time] + 1, shape[1 - time])
    return 10, [d.data(shape), lengths], {"time_axis": time, "batch_axis": 1 - time}


@generator("MatMul")
def matmul(d, op):
    (left, right), depth, dtype = d.broadcasting(2), d.size(0), d.pick(*NUMBERS)
    a, b = (
        d.pick([depth], *[[*left[-2:], d.size(), depth]] * 3),
        d.pick([depth], *[[*right[-2:], depth, d.size()]] * 3),
    )
    return 13, [d.data(a, dtype), d.data(b, dtype)]


@generator("Gemm")
def gemm(d, op):
    rows, columns, depth, flips = d.size(), d.between(1, 5), d.between(1, 5), (d.flag(), d.flag())
    a, b = [rows, depth][:: 1 - 2 * flips[0]], [depth, columns][:: 1 - 2 * flips[1]]
    c = d.pick(None, [], [1], [columns], [rows, 1], [rows, columns])
    attributes = {
        "transA": flips[0],
        "transB": flips[1],
        "alpha": d.pick(1.0, -0.5),
        "beta": d.pick(1.0, 0.0, 2.0),
    }
    return 13, [d.data(a), d.weight(b), None if c is None else d.data(c)], attributes


def movement(d, rank, dilate=True):
    window = [d.between(1, 3) for _ in range(rank)]
    attributes = {"kernel_shape": window, "strides": [d.between(1, 3) for _ in window]}
    mode = d.pick("NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if mode == "NOTSET":
        attributes["pads"] = [d.between(0, width - 1) for width in window * 2]
    if dilate and not mode.startswith("SAME"):  # which ONNX Runtime cannot dilate
        attributes["dilations"] = [d.between(1, 2) for _ in window]
    return attributes | {"auto_pad": mode}


@generator("Conv", "ConvTranspose")
def convolution(d, op):
    rank, groups, channels, filters = d.pick(1, 2, 2, 3), d.between(1, 3), d.between(1, 3), d.between(1, 3)
    attributes = movement(d, rank) | {"group": groups}
    x = d.data([d.size(1, 2), groups * channels, *[d.size(5, 9) for _ in range(rank)]])
    window, bias = attributes["kernel_shape"], d.pick(None, d.weight([groups * filters]))
    if op == "Conv":
        return 11, [x, d.weight([groups * filters, channels, *window]), bias], attributes
    if attributes["auto_pad"].startswith("SAME"):
        # ONNX Runtime's result is smaller than the standard says where a stride is longer than the window.
        attributes["strides"] = list(map(min, attributes["strides"], window))
    elif d.flag():
        attributes["output_padding"] = [d.between(0, stride - 1) for stride in attributes["strides"]]
    elif "pads" not in attributes:
        parts = zip(x.shape[2:], attributes["strides"], window, attributes["dilations"], strict=True)
        sizes = [
            (size - 1) * stride + (width - 1) * step + 1 - d.between(0, 3)
            for size, stride, width, step in parts
        ]
        attributes |= {"auto_pad": "NOTSET", "output_shape": sizes}
    return 11, [x, d.weight([groups * channels, filters, *window]), bias], attributes


@generator("MaxPool", "AveragePool", "LpPool")
def pool(d, op):
    rank, opset = d.pick(1, 2, 2, 3), d.pick(8, 19, 19, 19)
    attributes = movement(d, rank, dilate=opset == 19)
    if opset == 19 and "pads" in attributes:
        attributes["ceil_mode"] = d.flag()
    if attributes["auto_pad"].startswith("SAME"):
        # ONNX Runtime pads by a negative amount where a stride is longer than the window.
        attributes["strides"] = list(map(min, attributes["strides"], attributes["kernel_shape"]))
    extra = {"MaxPool": ("storage_order", d.flag()), "AveragePool": ("count_include_pad", d.flag())}
    name, value = extra.get(op, ("p", d.between(1, 3)))
    x = d.data([d.size(1, 2), 2, *[d.size(5, 9) for _ in range(rank)]], ties=True)
    return opset, [x], attributes | {name: value}, 1 + (op == "MaxPool") * d.flag()


@generator("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(d, op):
    return 13, [d.data(d.shape(d.between(3, 5)))], {"p": d.between(1, 3)} if op == "GlobalLpPool" else {}


@generator("MaxUnpool")
def unpool(d, op):
    x, side = d.data([1, 2, *d.shape(2)]), d.between(2, 3)
    indices = d.values.permutation(x.size * side**2)[: x.size].reshape(x.shape)
    return 11, [x, indices], {"kernel_shape": [side] * 2, "strides": [side] * 2}


@generator("BatchNormalization", "InstanceNormalization", "GroupNormalization")
def channel_norm(d, op):
    x = d.data([d.size(2), 6, *[d.size(3) for _ in range(d.between(op != "BatchNormalization", 3))]])
    inputs, attributes = [x, d.weight([6]), d.weight([6])], {"epsilon": d.pick(1e-5, 0.1)}
    if op != "BatchNormalization":
        return (
            21,
            inputs,
            attributes | ({"num_groups": d.pick(1, 2, 6)} if op == "GroupNormalization" else {}),
        )
    inputs += [d.weight([6]), Fixed(abs(d.weight([6]).value) + 0.1)]
    return d.pick(
        (7, inputs, attributes), (15, inputs, attributes), (15, inputs, attributes | {"training_mode": 1}, 3)
    )


@generator("LayerNormalization", "RMSNormalization")
def layer_norm(d, op):
    rank, dtype = d.between(1, 4), d.pick("float32", "float16")
    axis, shape = d.axis(rank), [d.size(4, 7) for _ in range(rank)]
    inputs = [d.data(each, dtype) for each in (shape, shape[axis:], shape[axis:])]
    if op == "RMSNormalization":
        return 23, inputs[:2], {"axis": axis}
    return 17, inputs[: d.between(2, 3)], {"axis": axis, "epsilon": d.pick(1e-5, 0.1)}, d.pick(1, 3)


@generator("LpNormalization", "MeanVarianceNormalization", "LRN")
def other_norm(d, op):
    attributes = {
        "LpNormalization": {"axis": d.axis(4), "p": d.between(1, 2)},
        "MeanVarianceNormalization": d.pick({}, {"axes": [1, 2, 3]}),
        "LRN": {"size": d.pick(1, 3, 5), "alpha": 0.5, "beta": d.pick(0.75, 0.5), "bias": 2.0},
    }
    return 13, [d.data([d.size(3) for _ in range(4)], ties=op == "LpNormalization")], attributes[op]
