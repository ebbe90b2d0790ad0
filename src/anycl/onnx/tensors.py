"""Turns TensorProtos into ndarrays, without a copy where the bytes are already in order."""

import math
from typing import Any

import numpy as np

from anycl.errors import ModelError
from anycl.execution.model_files import Files
from anycl.onnx.limits import check_size
from anycl.onnx.structure import PackedTensor
from anycl.onnx.values import STRING, dtype_of
from anycl.reference.blocks import split_bytes

_EXTERNAL = 1
_LARGEST_COPIED = 1024  # bytes; a view of the file may be unaligned, and is read again in each trace
_PACKED_BITS = {"uint2": 2, "int2": 2, "uint4": 4, "int4": 4, "float4": 4, "float6": 6}
_LISTS = {
    "float32": "float_data",
    "float64": "double_data",
    "int64": "int64_data",
    "uint32": "uint64_data",
    "uint64": "uint64_data",
}


def text(data: Any) -> str:
    return str(data, "utf-8", "replace")


def _shape(proto: Any, itemsize: int) -> tuple[int, ...]:
    shape = tuple(map(int, proto.dims))
    if any(size < 0 for size in shape):
        raise ModelError(f"its shape {list(shape)} has a negative size")
    check_size(shape, itemsize)
    return shape


def _external_bytes(proto: Any, needed: int, files: Files) -> memoryview:
    entries = {entry.key: entry.value for entry in proto.external_data}
    location = entries.get("location", "")
    data = files.external(location)
    try:
        offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0) or needed
    except ValueError as error:
        raise ModelError("the offset or length of its external data is not a number") from error
    if offset < 0 or length < 0 or offset + length > len(data):
        raise ModelError(
            f"it needs bytes {offset} to {offset + length} of {location!r}, which has {len(data)}; "
            "that file may be truncated, or a Git LFS pointer"
        )
    return data[offset : offset + length]


def _unpacked(octets: np.ndarray, bits: int, count: int) -> np.ndarray:
    if bits == 6:
        stream = np.unpackbits(octets, count=count * bits, bitorder="little")
        return np.packbits(stream.reshape(count, bits), axis=1, bitorder="little")
    return split_bytes(octets, bits)[:count]


def _read(proto: Any, files: Files, keep_packed: bool) -> Any:
    dtype = dtype_of(proto.data_type)
    shape = _shape(proto, dtype.itemsize)
    count = math.prod(shape)
    if dtype == STRING:
        if len(proto.string_data) != count:
            raise ModelError(f"its shape {list(shape)} does not match its {len(proto.string_data)} strings")
        return np.array([text(item) for item in proto.string_data], STRING).reshape(shape)
    type_name = dtype.type.__name__
    bits = _PACKED_BITS.get(type_name.partition("_")[0], 8 * dtype.itemsize)
    if proto.data_location == _EXTERNAL:
        octets = np.frombuffer(_external_bytes(proto, (count * bits + 7) // 8, files), np.uint8)
    elif len(raw := proto.raw_data):
        octets = np.frombuffer(raw, np.uint8)
    else:
        listed = np.asarray(getattr(proto, _LISTS.get(type_name, "int32_data")))
        # Other types are listed as their bits. Six-bit elements are not packed here.
        stored = dtype if type_name in _LISTS else np.dtype(f"u{dtype.itemsize}")
        if listed.dtype.kind == "f" and type_name == "uint64":
            listed = np.array(list(proto.uint64_data), np.uint64)
        octets, bits = listed.astype(stored, copy=False).view(np.uint8), 8 if bits == 6 else bits
    if octets.size != (count * bits + 7) // 8:
        raise ModelError(f"{dtype} of shape {list(shape)} does not match its {octets.size} bytes of data")
    if keep_packed and bits in (2, 4) and octets.size > _LARGEST_COPIED and shape[-1] * bits % 8 == 0:
        return PackedTensor(octets.reshape(*shape[:-1], -1), bits, dtype)
    if bits < 8:
        octets = _unpacked(octets, bits, count)
    elif dtype == np.bool_:
        octets = octets != 0
    elif octets.size <= _LARGEST_COPIED:
        octets = octets.copy()
    return octets.view(dtype).reshape(shape)


def read_tensor(proto: Any, files: Files, *, keep_packed: bool = False) -> Any:
    """An ndarray or, with `keep_packed`, perhaps a `PackedTensor`."""
    try:
        return _read(proto, files, keep_packed)
    except ModelError as error:
        raise ModelError(f"tensor {proto.name!r}: {error}") from error


def read_sparse_tensor(proto: Any, files: Files) -> np.ndarray:
    """Its dense form."""
    if not (proto.HasField("values") and proto.HasField("indices")):
        raise ModelError("a sparse tensor lacks its values or its indices")
    values, indices = read_tensor(proto.values, files), read_tensor(proto.indices, files)
    shape = _shape(proto, values.itemsize)
    dense = np.full(shape, "", STRING) if values.dtype == STRING else np.zeros(shape, values.dtype)
    try:
        if indices.ndim == 2:
            dense[tuple(indices.T)] = values
        else:
            dense.reshape(-1)[indices] = values
    except (IndexError, ValueError) as error:
        raise ModelError(f"sparse tensor {proto.values.name!r}: {error}") from error
    return dense
