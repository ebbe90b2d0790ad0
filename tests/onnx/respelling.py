"""Writes each part of a graph in one of the ways that exporters do, drawn from a seed."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests.onnx.drawing import Draw
from tests.onnx.graphs import declared, model_of
from tests.onnx.networks import Builder
from tests.onnx.random_nodes import HUGE

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
_OPSET_OF_AXES_AS_INPUT = {"ReduceSum": 13, "Squeeze": 13, "Unsqueeze": 13}  # 18 for the other reductions


class Speller(Builder):
    """A size is an int, or the name of an axis of an input. Names are fixed at `sizes` unless `free`."""

    def __init__(self, seed, opset, sizes=None, free=()):
        super().__init__()
        draw = Draw(seed, 0)
        self.pick, self.flag, self.random = draw.pick, draw.flag, draw.weights
        self.opset, self.sizes, self.free, self.inputs, self.axes = opset, sizes or {}, free, [], {}

    def one_of(self, *spellings):
        """Calls one of the functions. False stands for one that this opset or these values rule out."""
        return self.pick(*filter(None, spellings))()

    def input(self, name, dtype, shape):
        self.axes = {size: (name, axis) for axis, size in enumerate(shape)} | self.axes
        self.inputs.append(declared(name, dtype, [self.resolved(size) for size in shape]))
        return name

    def model(self, outputs):
        return model_of(self.nodes, self.inputs, outputs, self.constants, self.opset)

    def over(self, op_type, x, axes, **attributes):
        if self.opset >= _OPSET_OF_AXES_AS_INPUT.get(op_type, 18):
            return getattr(self, op_type)(x, axes, **attributes)
        return getattr(self, op_type)(x, axes=axes, **attributes)

    # Shape arithmetic

    def resolved(self, size):
        return size if size in self.free else self.sizes.get(size, size)

    def size(self, size):
        """As a scalar. Even a fixed size may be read from its input."""
        if isinstance(size, int) or (size not in self.free and self.flag()):
            return self.named(self.resolved(size))
        name, axis = self.axes[size]
        return self.one_of(
            lambda: self.Gather(self.Shape(name), axis),
            lambda: self.over("Squeeze", self.Slice(self.Shape(name), [axis], [axis + 1]), [0]),
            lambda: self.Cast(self.Cast(self.Gather(self.Shape(name), axis), to=FLOAT), to=INT64),
            self.opset >= 15 and (lambda: self.Squeeze(self.Shape(name, start=axis, end=axis + 1))),
        )

    def shape(self, *sizes):
        """A tuple among the sizes is a product of two."""
        if all(isinstance(self.resolved(size), int) for size in sizes) and self.flag():
            return self.named([self.resolved(size) for size in sizes])
        scalars = [
            self.Mul(*map(self.size, size)) if isinstance(size, tuple) else self.size(size) for size in sizes
        ]
        vectors = [self.over("Unsqueeze", x, [0]) if self.flag() else self.Reshape(x, [-1]) for x in scalars]
        return self.Concat(*vectors, axis=0)

    def reshaped(self, x, *sizes):
        inferred = self.pick(None, *range(len(sizes)))
        shape = self.shape(*[-1 if axis == inferred else size for axis, size in enumerate(sizes)])
        return self.disguised(self.Reshape(x, shape))

    def expanded(self, x, *sizes):
        """`x` is broadcast to the sizes."""
        shape = self.shape(*sizes)
        if self.flag():  # TorchScript replaces any -1
            ones = self.ConstantOfShape(self.Shape(shape), value=numpy_helper.from_array(np.int64([1])))
            shape = self.Where(self.Equal(shape, self.Mul(ones, -1)), ones, shape)
        return self.Expand(x, shape)

    def repeated(self, x, shape, sizes):
        """`x` of `shape` is repeated along the axes where that has a 1 and `sizes` has not."""
        counts = [size if own == 1 else 1 for own, size in zip(shape, sizes, strict=True)]
        return self.expanded(x, *sizes) if self.pick(0, 1, 1) else self.Tile(x, self.shape(*counts))

    # Constants, and nodes that change nothing

    def constant(self, value):
        value = np.asarray(value, np.float32 if isinstance(value, float) else None)
        compact = without_repeats(value)

        def filled():
            element = numpy_helper.from_array(compact.reshape(1))
            return self.ConstantOfShape(self.shape(*value.shape), value=element)

        return self.one_of(
            lambda: self.named(value),
            lambda: self.Constant(value=numpy_helper.from_array(value)),
            value.ndim > 1 and (lambda: self.Transpose(value.T)),
            value.ndim and len(value) > 1 and (lambda: self.Concat(value[:1], value[1:], axis=0)),
            value.ndim and compact.size == 1 and self.opset >= 9 and filled,
            *[
                compact.size < value.size
                and (lambda: self.repeated(self.constant(compact), compact.shape, value.shape))
            ]
            * 4,
        )

    def disguised(self, x):
        """Now and then, `x` after nodes that leave any tensor as it is."""
        if self.pick(0, 1, 1):
            return x
        return self.one_of(
            lambda: self.Identity(x),
            lambda: self.Reshape(x, self.Shape(x)),
            lambda: self.Reshape(self.Flatten(x, axis=0), self.Shape(x)),
            lambda: self.Expand(x, self.Shape(x)),
            lambda: self.Transpose(self.Transpose(x)),
            lambda: self.over("Squeeze", self.over("Unsqueeze", x, [0]), [0]),
            self.opset >= 15 and (lambda: self.CastLike(x, x)),
        )

    def passed_on(self, x):
        """As `disguised`, for a float32 tensor that has an axis."""
        return self.one_of(
            *[lambda: self.disguised(x)] * 8,
            lambda: self.Cast(x, to=FLOAT),
            lambda: self.Dropout(x),
            lambda: self.Mul(x, self.constant(1.0)),
            lambda: self.Add(self.constant(0.0), x),
            lambda: self.Concat(x, axis=-1),
            lambda: self.Slice(x, [0], [HUGE], [0]),
        )

    def vector(self, *shape, around=0):
        """A bias or a scale. Untrained ones hold one value throughout."""
        return self.constant(self.weight(*shape, spread=self.pick(0, 0.2, 0.2), around=around))

    # Layers

    def either_order(self, op_type, a, b):
        return self.passed_on(getattr(self, op_type)(*self.pick((a, b), (b, a))))

    def divided(self, x, divisor):
        return self.one_of(
            lambda: self.Div(x, divisor),
            lambda: self.either_order("Mul", x, self.Reciprocal(divisor)),
            lambda: self.either_order("Mul", x, self.Pow(divisor, -1.0)),
        )

    def linear(self, x, rows, depth, columns):
        """`rows` are the sizes of all axes of `x` but the last."""
        weights = self.weight(depth, columns, spread=depth**-0.5)

        def gemm():
            flat, turned = self.Reshape(x, [-1, depth]), self.flag()
            right = self.constant(weights.T if turned else weights)
            y = self.Gemm(flat, right, self.vector(columns), transB=turned, alpha=self.pick(1.0, 1.0, 0.5))
            return self.reshaped(y, *rows, columns)

        def biased(y):
            return self.either_order("Add", y, self.vector(columns))

        return self.one_of(
            gemm,
            lambda: self.MatMul(x, self.constant(weights)),
            lambda: biased(self.MatMul(x, self.constant(weights))),
            lambda: biased(self.MatMul(x, self.expanded(weights, *rows[:-1], depth, columns))),
            self.opset >= 12 and (lambda: biased(self.Einsum(x, weights, equation="...i,io->...o"))),
        )

    def mean(self, x, axis, count):
        return self.one_of(
            *[lambda: self.over("ReduceMean", x, [axis])] * 2,
            lambda: self.divided(self.over("ReduceSum", x, [axis]), float(count)),
        )

    def norm(self, x, width, axis=-1):
        """Layer or RMS normalisation, over the last axis or over the channels of a picture."""
        shape, centered = (width,) if axis == -1 else (width, 1, 1), self.flag()
        scale, bias, epsilon = self.vector(*shape, around=1), self.vector(*shape), self.pick(1e-5, 0.1)
        if axis == -1 and self.opset >= (17 if centered else 23) and self.flag():
            if centered:
                return self.LayerNormalization(x, scale, bias, epsilon=epsilon)
            return self.RMSNormalization(x, scale, epsilon=epsilon)
        x = self.passed_on(self.Sub(x, self.mean(x, axis, width))) if centered else x
        squares = self.one_of(lambda: self.Mul(x, x), lambda: self.Pow(x, self.constant(2.0)))
        variance = self.either_order("Add", self.mean(squares, axis, width), self.constant(epsilon))
        x = (
            self.divided(x, self.Sqrt(variance))
            if self.pick(0, 1, 1)
            else self.Mul(x, self.Pow(variance, -0.5))
        )
        x = self.either_order("Mul", x, scale)
        return self.either_order("Add", x, bias) if centered else x

    def softmax(self, x):
        def spelt_out():
            powers = self.Exp(self.Sub(x, self.over("ReduceMax", x, [-1])))
            return self.divided(powers, self.over("ReduceSum", powers, [-1]))

        shares = self.one_of(
            *[lambda: self.Softmax(x, axis=-1)] * 3, spelt_out, lambda: self.Exp(self.LogSoftmax(x, axis=-1))
        )
        return self.passed_on(self.Where(self.IsNaN(shares), 0.0, shares) if self.flag() else shares)

    def activation(self, x):
        def gelu(curve):
            factors = self.random.permutation([x, self.constant(0.5), self.either_order("Add", curve, 1.0)])
            return self.Mul(self.Mul(*factors[:2]), factors[2])

        def cubic():
            cube = self.Pow(x, 3.0) if self.flag() else self.Mul(x, self.Mul(x, x))
            return self.Mul(self.Add(x, self.Mul(cube, 0.044715)), math.sqrt(2 / math.pi))

        return self.one_of(
            lambda: gelu(self.Erf(self.divided(x, math.sqrt(2)))),
            lambda: gelu(self.Tanh(cubic())),
            self.opset >= 20 and (lambda: self.Gelu(x, approximate=self.pick("none", "tanh"))),
            lambda: self.either_order("Mul", x, self.Sigmoid(x)),
            lambda: self.Div(self.Mul(x, self.Clip(self.Add(x, 3.0), 0.0, 6.0)), 6.0),
            lambda: self.one_of(lambda: self.Relu(x), lambda: self.Max(x, self.constant(0.0))),
        )

    def parts(self, x, count, width):
        """Equal parts of the last axis."""
        if self.flag():
            return [self.Slice(x, [part * width], [(part + 1) * width], [-1]) for part in range(count)]
        names = [f"Split{len(self.nodes)}.{part}" for part in range(count)]
        counted = {"num_outputs": count} if self.opset >= 18 else {}
        self.nodes.append(helper.make_node("Split", [x], names, axis=-1, **counted))
        return names


def without_repeats(value):
    """The smallest array that broadcasts to `value`."""
    for axis in range(value.ndim if value.size else 0):
        if (value == (first := value.take([0], axis))).all():
            value = first
    return value
