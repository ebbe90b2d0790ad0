"""Writes a loaded model as an ONNX file again, with other weights."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from anycl.errors import ModelError
from anycl.execution.model_files import Files
from anycl.execution.saving import whole_file
from anycl.onnx.structure import Graph, PackedTensor
from anycl.onnx.tensors import read_tensor

_MOST_INLINE_BYTES = 1900 << 20  # a protobuf message ends at 2 GiB
_SMALLEST_EXTERNAL = 1 << 16
_PAGE = 1 << 16  # external tensors start on one, so that they can be mapped on any system


def _inner_tensors(nodes: Any) -> Iterator[onnx.TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors, *attribute.g.initializer)
        yield from _inner_tensors(attribute.g.node)


def write_model(path: Path, graph: Graph, files: Files, weights: Mapping[str, np.ndarray]) -> None:
    """Beyond 2 GB, the weights go in a second file, with .data added to the name."""
    if files.source is None:
        raise ModelError("a model that was pickled cannot be saved; load it from its file")
    files.check_unchanged()
    model = onnx.ModelProto.FromString(bytes(files.source))
    proto = model.graph
    for tensor in _inner_tensors([*proto.node, *[node for each in model.functions for node in each.node]]):
        if tensor.data_location == tensor.EXTERNAL:
            tensor.CopyFrom(numpy_helper.from_array(read_tensor(tensor, files), tensor.name))
    for node in proto.node:
        if node.op_type == "Constant" and node.output[0] in weights:
            del node.attribute[:]
            node.attribute.append(
                onnx.helper.make_attribute("value", numpy_helper.from_array(weights[node.output[0]]))
            )
    names = [tensor.name for tensor in proto.initializer] + [
        each.values.name for each in proto.sparse_initializer
    ]
    values = [weights.get(name, graph.constants[name]) for name in names]
    arrays = [value.unpacked() if isinstance(value, PackedTensor) else value for value in values]
    del proto.initializer[:], proto.sparse_initializer[:]
    tensors = map(numpy_helper.from_array, arrays, names)
    if sum(array.nbytes for array in arrays) <= _MOST_INLINE_BYTES:
        proto.initializer.extend(tensors)
    else:
        with whole_file(data := path.with_name(f"{path.name}.data")) as file:
            for tensor in tensors:
                if len(raw := tensor.raw_data) >= _SMALLEST_EXTERNAL:
                    file.write(bytes(-file.tell() % _PAGE))
                    onnx.external_data_helper.set_external_data(tensor, data.name, file.tell(), len(raw))
                    file.write(raw)
                    tensor.ClearField("raw_data")
                proto.initializer.append(tensor)
    with whole_file(path) as file:
        file.write(model.SerializeToString())
