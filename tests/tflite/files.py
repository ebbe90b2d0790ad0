"""Writes small TFLite files, and runs them on LiteRT."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import tflite

import anycl
from tests.conftest import needed


class Table:
    """One of the schema's tables. A field is a number, a text, an array, a table or a list of tables."""

    def __init__(self, kind, /, **fields):
        self.kind, self.fields = kind, fields


def _written(builder, value):
    if isinstance(value, Table):
        fields = {name: _written(builder, each) for name, each in value.fields.items() if each is not None}
        getattr(tflite, f"{value.kind}Start")(builder)
        for name, each in fields.items():
            getattr(tflite, f"{value.kind}Add{name.title().replace('_', '')}")(builder, each)
        return getattr(tflite, f"{value.kind}End")(builder)
    if isinstance(value, list):
        offsets = [_written(builder, each) for each in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    if isinstance(value, np.ndarray):
        builder.Prep(16, value.nbytes)
        return builder.CreateNumpyVector(value)
    return builder.CreateString(value) if isinstance(value, str) else value


@dataclass(eq=False)
class Tensor:
    """`array` is a constant's content, an input's value in the test, or an example of a result."""

    array: np.ndarray
    is_constant: bool = False
    scaling: tuple | None = None  # scales, zero points and an axis
    fields: dict = field(default_factory=dict)  # of its table, in place of the usual ones


@dataclass
class Operator:
    kind: str
    inputs: list
    outputs: list
    options: Table | bytes | None = None
    version: int = 1


def _subgraph(inputs, operators, outputs, buffers, codes):
    every = [*inputs, *outputs, *[x for each in operators for x in (*each.inputs, *each.outputs) if x]]
    numbers = {tensor: number for number, tensor in enumerate(dict.fromkeys(every))}

    def indices(tensors):
        return np.int32([numbers.get(tensor, -1) for tensor in tensors])

    def tensor_table(tensor):
        array, scaling = tensor.array, None
        buffers.append(Table("Buffer", data=array.ravel().view(np.uint8) if tensor.is_constant else None))
        if tensor.scaling:
            scales, zeros, axis = tensor.scaling
            lists = {"scale": np.float32(scales).ravel(), "zero_point": np.int64(zeros).ravel()}
            scaling = Table("QuantizationParameters", **lists, quantized_dimension=axis)
        fields = {
            "name": f"t:{numbers[tensor]}",
            "shape": np.int32(array.shape),
            "type": getattr(tflite.TensorType, array.dtype.name.upper()),
            "buffer": len(buffers) - 1,
            "quantization": scaling,
        }
        return Table("Tensor", **fields | tensor.fields)

    def operator_table(operator):
        code, options, fields = getattr(tflite.BuiltinOperator, operator.kind, None), operator.options, {}
        naming = (
            {"builtin_code": 32, "custom_code": operator.kind} if code is None else {"builtin_code": code}
        )
        old = min(naming["builtin_code"], 127)
        codes.append(Table("OperatorCode", **naming, deprecated_builtin_code=old, version=operator.version))
        if isinstance(options, Table):
            fields = {
                "builtin_options": options,
                "builtin_options_type": getattr(tflite.BuiltinOptions, options.kind),
            }
        elif options:
            fields = {"custom_options": np.frombuffer(options, np.uint8)}
        ends = {"inputs": indices(operator.inputs), "outputs": indices(operator.outputs)}
        return Table("Operator", opcode_index=len(codes) - 1, **ends, **fields)

    tables = {"tensors": list(map(tensor_table, numbers)), "operators": list(map(operator_table, operators))}
    return Table("SubGraph", **tables, inputs=indices(inputs), outputs=indices(outputs))


def file_of(*subgraphs):
    """Each subgraph is its inputs, its operators and its outputs."""
    buffers, codes, builder = [Table("Buffer")], [], flatbuffers.Builder()
    tables = [_subgraph(*subgraph, buffers, codes) for subgraph in subgraphs]
    model = Table("Model", version=3, operator_codes=codes, subgraphs=tables, buffers=buffers)
    builder.Finish(_written(builder, model), b"TFL3")
    return bytes(builder.Output())


def random(*shape):
    return np.random.default_rng([*shape, len(shape)]).standard_normal(shape).astype(np.float32)


def given(*shape):
    return Tensor(random(*shape))


def weights(*shape):
    return Tensor(random(*shape) / 2, True)


def convolution(**fields):
    usual = {"stride_h": 1, "stride_w": 1, "dilation_h_factor": 1, "dilation_w_factor": 1}
    return Table("Conv2DOptions", **usual | fields)


def classifier():
    """Pictures of 6 by 6 in a free batch, through float16 and int8 weights, to three classes."""

    def batch(*shape):
        return Tensor(random(1, *shape), fields={"shape_signature": np.int32([-1, *shape])})

    x, features, pooled = batch(6, 6, 3), batch(6, 6, 4), batch(3, 3, 4)
    rows, scores, y = batch(36), batch(3), batch(3)
    halves, filters, matrix = Tensor(random(4, 3, 3, 3).astype("f2"), True), given(4, 3, 3, 3), given(3, 36)
    codes = Tensor((random(3, 36) * 30).astype(np.int8), True, ([0.01, 0.002, 0.003], [0] * 3, 0))
    window = Table("Pool2DOptions", stride_h=2, stride_w=2, filter_height=2, filter_width=2)
    operators = [
        Operator("DEQUANTIZE", [halves], [filters], version=3),
        Operator("DEQUANTIZE", [codes], [matrix], version=5),
        Operator("CONV_2D", [x, filters, weights(4)], [features], convolution(fused_activation_function=3)),
        Operator("MAX_POOL_2D", [features], [pooled], window),
        Operator("RESHAPE", [pooled, Tensor(np.int32([-1, 36]), True)], [rows]),
        Operator("FULLY_CONNECTED", [rows, matrix, None], [scores], Table("FullyConnectedOptions")),
        Operator("SOFTMAX", [scores], [y], Table("SoftmaxOptions", beta=1.0)),
    ]
    return file_of(([x], operators, [y]))


def on_litert(data, arrays, resolver="BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
    litert = needed("ai_edge_litert") and needed("ai_edge_litert.interpreter")
    peer = litert.Interpreter(
        model_content=data, experimental_op_resolver_type=litert.OpResolverType[resolver]
    )
    inputs = list(zip(peer.get_input_details(), arrays, strict=True))
    for info, array in inputs:
        peer.resize_tensor_input(info["index"], array.shape)
    peer.allocate_tensors()
    for info, array in inputs:
        peer.set_tensor(info["index"], array)
    peer.invoke()
    return [peer.get_tensor(info["index"]) for info in peer.get_output_details()]


def run(data, arrays, device="numpy"):
    model = anycl.load(data, device=device)
    return list(model.run({info.name: x for info, x in zip(model.inputs, arrays, strict=True)}).values())
