"""Decodes ONNX's protocol buffers in place.

The onnx package takes a second to import, and its parser copies every weight twice. These messages have the
field names of its classes, so the reader takes either, but their `raw_data` is a view of the file.
"""

import struct
from typing import Any

import numpy as np

from anycl.errors import ModelError

DEEPEST_MESSAGE = 200
_LONGEST_LIST = 1 << 17  # bytes of an attribute

# Each field is "number name type". A star marks a repeated one. Fields that are left out are skipped.
_SCHEMA = {
    "Model": "1 ir_version int, 2 producer_name text, 4 domain text, 5 model_version int, 6 doc_string text, "
    "7 graph Graph, 8 opset_import Opset*, 14 metadata_props Entry*, 25 functions Function*",
    "Opset": "1 domain text, 2 version int",
    "Entry": "1 key text, 2 value text",
    "Function": "1 name text, 4 input text*, 5 output text*, 7 node Node*, 9 opset_import Opset*, "
    "10 domain text, 11 attribute_proto Attribute*, 13 overload text",
    "Graph": "1 node Node*, 2 name text, 5 initializer Tensor*, 10 doc_string text, 11 input ValueInfo*, "
    "12 output ValueInfo*, 15 sparse_initializer SparseTensor*",
    "Node": "1 input text*, 2 output text*, 3 name text, 4 op_type text, 5 attribute Attribute*, "
    "7 domain text, 8 overload text",
    "Attribute": "1 name text, 2 f float, 3 i int, 4 s bytes, 5 t Tensor, 6 g Graph, 7 floats float*, "
    "8 ints int*, 9 strings bytes*, 10 tensors Tensor*, 14 tp Type, 20 type int, 21 ref_attr_name text, "
    "22 sparse_tensor SparseTensor",
    "Tensor": "1 dims int*, 2 data_type int, 4 float_data float*, 5 int32_data int*, 6 string_data bytes*, "
    "7 int64_data int*, 8 name text, 9 raw_data bytes, 10 double_data double*, 11 uint64_data int*, "
    "13 external_data Entry*, 14 data_location int",
    "SparseTensor": "1 values Tensor, 2 indices Tensor, 3 dims int*",
    "ValueInfo": "1 name text, 2 type Type",
    "Type": "1 tensor_type TensorType, 4 sequence_type Container, 5 map_type Map, "
    "8 sparse_tensor_type Unread, 9 optional_type Container",
    "TensorType": "1 elem_type int, 2 shape Shape",
    "Container": "1 elem_type Type",
    "Map": "1 key_type int, 2 value_type Type",
    "Shape": "1 dim Dimension*",
    "Dimension": "1 dim_value int, 2 dim_param text",
    "Unread": "",
}
_FIELDS = {
    message: {
        int(number): (name, kind.rstrip("*"), kind.endswith("*"))
        for number, name, kind in (field.split() for field in fields.split(",") if field)
    }
    for message, fields in _SCHEMA.items()
}
_ABSENT = {"int": 0, "float": 0.0, "text": "", "bytes": b""}
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_UNPACKED = {"int": _VARINT, "float": _FIXED32, "double": _FIXED64}


class WireError(Exception):
    """The bytes are not a message of the expected type."""


class TruncatedError(WireError):
    """The bytes end inside a field."""


class Message:
    def HasField(self, name: str) -> bool:
        return name in self.__dict__


_CLASSES = {
    message: type(
        message,
        (Message,),
        {name: () if repeated else _ABSENT.get(kind) for name, kind, repeated in fields.values()},
    )
    for message, fields in _FIELDS.items()
}


def _varint(data: memoryview, position: int, end: int) -> tuple[int, int]:
    value = 0
    for count in range(min(10, end - position)):
        byte = data[position + count]
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return (value + (1 << 63)) % (1 << 64) - (1 << 63), position + count + 1
    raise TruncatedError if end - position < 10 else WireError


def _packed(data: memoryview, kind: str) -> np.ndarray:
    if kind != "int":
        dtype = np.dtype("<f4" if kind == "float" else "<f8")
        if len(data) % dtype.itemsize:
            raise WireError
        return np.frombuffer(data, dtype)
    octets = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(octets < 0x80) + 1
    lengths = np.diff(ends, prepend=0)
    if lengths.sum() != octets.size or lengths.max(initial=0) > 10:
        raise WireError
    values = np.zeros(ends.size, np.int64)
    for count in range(lengths.max(initial=0)):
        longer = lengths > count
        values[longer] |= (octets[(ends - lengths)[longer] + count] & 0x7F).astype(np.int64) << (7 * count)
    return values


def _parsed_by_onnx(attribute: memoryview) -> Any:
    """A forest's lists have millions of fields, which would take this file longer than importing onnx."""
    from google.protobuf.message import DecodeError
    from onnx import AttributeProto

    try:
        return AttributeProto.FromString(bytes(attribute))
    except DecodeError:
        raise WireError from None


def decode(message: str, data: memoryview, depth: int = 0) -> Any:
    if depth > DEEPEST_MESSAGE:
        raise ModelError(f"its messages nest more than {DEEPEST_MESSAGE} deep")
    result, fields = _CLASSES[message](), _FIELDS[message]
    found = result.__dict__
    position, end = 0, len(data)
    value: Any
    while position < end:
        tag, position = (
            (data[position], position + 1) if data[position] < 0x80 else _varint(data, position, end)
        )
        encoding, field = tag & 7, fields.get(tag >> 3)
        if tag < 8 or encoding not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
            raise WireError
        if (
            field
            and encoding != _UNPACKED.get(field[1], _DELIMITED)
            and not (encoding == _DELIMITED and field[2])
        ):
            raise WireError
        if encoding in (_FIXED32, _FIXED64):
            value = 4 if encoding == _FIXED32 else 8
        elif position < end and data[position] < 0x80:
            value, position = data[position], position + 1
        else:
            value, position = _varint(data, position, end)
        if encoding != _VARINT:
            if not 0 <= value <= end - position:
                # Only the outermost message can be cut short, and only in a field that it should have.
                raise TruncatedError if depth == 0 and field is not None and position > 2 else WireError
            value, position = data[position : position + value], position + value
        if field is None:
            continue
        name, kind, repeated = field
        if repeated and end > _LONGEST_LIST and message == "Attribute":
            return _parsed_by_onnx(data)
        if kind == "text":
            value = str(value, "utf-8", "replace")
        elif kind in _FIELDS:
            value = decode(kind, value, depth + 1)
        elif encoding == _DELIMITED and kind != "bytes":
            value = _packed(value, kind)
            found[name] = np.concatenate([found[name], value]) if name in found else value
            continue
        elif kind in ("float", "double"):
            value = struct.unpack("<f" if kind == "float" else "<d", value)[0]
        if not repeated:
            found[name] = value
        elif isinstance(found.setdefault(name, []), list):
            found[name].append(value)
        else:
            found[name] = [*found[name], value]
    return result
