"""Reads a file through the classes that flatc makes of TFLite's schema.

Those check no offset, but they are Python, so one that points outside the file raises an exception.
"""

import math
import re
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from anycl.errors import ModelError
from anycl.onnx.limits import LARGEST_CONVERSION, MOST_OPERATIONS, check_size
from anycl.tflite.structure import Operator, Quantization, Subgraph, Tensor

try:
    import tflite
    from flatbuffers import flexbuffers
except ImportError as error:
    raise ModelError("TFLite files need an extra: pip install 'anycl[tflite]'") from error

_MOST_ENTRIES = 10 * MOST_OPERATIONS  # of all lists together, since many tables may point to one list
_MOST_CUSTOM_BYTES = 1 << 16


@cache
def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (struct.error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{what} truncated or damaged") from error


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")


def _dtype(kind: str) -> np.dtype:
    if not re.fullmatch(r"BOOL|BFLOAT16|FLOAT(16|32|64)|INT4|U?INT(8|16|32|64)", kind):
        raise ModelError(f"its type {kind} is not supported")
    return np.dtype({"BFLOAT16": ml_dtypes.bfloat16, "INT4": np.int8}.get(kind, kind.lower()))  # type: ignore[arg-type]


def _indices(kind: int, table: Any) -> np.ndarray:
    vector = getattr(tflite, _names(tflite.SparseIndexVector)[kind])()
    vector.Init(table.Bytes, table.Pos)
    return vector.ValuesAsNumpy().astype(np.int64) if vector.ValuesLength() else np.zeros(0, np.int64)


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self._data, self._model = data, tflite.Model.GetRootAs(data)
        self._entries, self._bytes = 0, 0

    def _count(self, entries: int) -> int:
        self._entries += entries
        if entries > len(self._data):
            raise IndexError
        if self._entries > _MOST_ENTRIES:
            raise ModelError(f"its lists have more than {_MOST_ENTRIES:,} entries")
        return entries

    def _vector(self, table: Any, name: str) -> np.ndarray:
        count = self._count(getattr(table, f"{name}Length")())
        return getattr(table, f"{name}AsNumpy")() if count else np.zeros(0, np.int64)

    def _tables(self, table: Any, name: str) -> Iterator[Any]:
        count = getattr(table, f"{name}Length")()
        self._count(4 * count)  # the bytes of its offsets, as a table costs more to read than a number
        return map(getattr(table, name), range(count))

    def _entry(self, name: str, number: int) -> Any:
        if number >= getattr(self._model, f"{name}Length")():
            raise IndexError
        return getattr(self._model, name)(number)

    def _octets(self, number: int) -> np.ndarray:
        buffer = self._entry("Buffers", number) if number else None
        if buffer and buffer.Offset() > 1:  # large files keep their weights behind the flatbuffer
            return np.frombuffer(self._data, np.uint8, buffer.Size(), buffer.Offset())
        return buffer.DataAsNumpy() if buffer and buffer.DataLength() else np.zeros(0, np.uint8)

    def _densified(self, values: np.ndarray, shape: list[int], sparsity: Any) -> np.ndarray:
        """Axes are split into blocks and reordered. Each is then dense, or compressed like CSR's columns."""
        order, blocked = (self._vector(sparsity, name).tolist() for name in ("TraversalOrder", "BlockMap"))
        levels, sizes, axes = list(self._tables(sparsity, "DimMetadata")), shape[:], list(range(len(shape)))
        for axis in blocked:
            block = levels[order.index(len(sizes))].DenseSize()
            axes.insert(axes.index(axis) + 1, len(sizes))
            sizes[axis] //= block
            sizes.append(block)
        if sorted(order) != sorted(axes) or math.prod(sizes) != math.prod(shape) or min(sizes) < 1:
            raise ValueError
        places = np.zeros(1, np.int64)
        for level, axis in zip(levels, order, strict=True):
            if level.Format() == tflite.DimensionType.DENSE:
                places = (places[:, None] * sizes[axis] + np.arange(sizes[axis])).ravel()
                continue
            counts = np.diff(_indices(level.ArraySegmentsType(), level.ArraySegments()))
            indices = _indices(level.ArrayIndicesType(), level.ArrayIndices())
            fits = (
                counts.shape == places.shape
                and counts.sum() == len(indices)
                and (counts <= sizes[axis]).all()
            )
            if not fits or ((indices < 0) | (indices >= sizes[axis])).any():
                raise ValueError
            places = np.repeat(places, counts) * sizes[axis] + indices
        dense = np.zeros([sizes[axis] for axis in order], values.dtype)
        dense.reshape(-1)[places] = values.reshape(places.shape)
        return dense.transpose([order.index(axis) for axis in axes]).reshape(shape)

    def _quantization(self, table: Any, dtype: np.dtype, shape: list[int]) -> Quantization | None:
        if table is None or dtype.kind not in "iu":
            return None
        if table.DetailsType():
            raise ModelError("quantisation in blocks, or of a custom kind, is not supported")
        scales, zeros = self._vector(table, "Scale"), self._vector(table, "ZeroPoint")
        if not scales.any():
            return None
        # Old converters gave a depthwise bias the axis of its weights.
        axis = table.QuantizedDimension() if len(scales) > 1 and len(shape) > 1 else 0
        if len(scales) > 1 and (axis < 0 or shape[axis : axis + 1] != [len(scales)]):
            raise ModelError(f"its {len(scales)} scales do not fit axis {axis} of the shape {shape}")
        if (zeros.astype(dtype) != zeros).any() or not np.isfinite(scales).all():
            raise ModelError(f"a scale is not finite, or a zero point does not fit in {dtype}")
        return Quantization(
            scales, np.broadcast_to(zeros if len(zeros) else 0, scales.shape).astype(dtype), axis
        )

    def _tensor(self, table: Any) -> Tensor:
        name, kind = (
            _text(table.Name()),
            _names(tflite.TensorType).get(table.Type(), f"number {table.Type()}"),
        )
        shape, signature = (self._vector(table, field).tolist() for field in ("Shape", "ShapeSignature"))
        self._count(len(name) // 16)
        try:
            dtype, octets, data = _dtype(kind), self._octets(table.Buffer()), None
            check_size([abs(size) for size in shape], dtype.itemsize)
            if len(octets):
                self._bytes += math.prod(map(abs, shape)) * (dtype.itemsize if dtype.kind in "iub" else 4)
                if self._bytes > LARGEST_CONVERSION:
                    raise ModelError(f"with it, the weights pass the limit of {LARGEST_CONVERSION >> 30} GiB")
                if kind == "INT4":
                    nibbles = np.stack([octets << 4, octets], 1).view(np.int8) >> 4
                    octets = nibbles.ravel()[: math.prod(shape)]
                data, sparsity = octets.view(dtype), table.Sparsity()
                data = self._densified(data, shape, sparsity) if sparsity else data.reshape(shape)
            elif 0 in shape and not signature:
                data = np.zeros(shape, dtype)
            quantization = self._quantization(table.Quantization(), dtype, shape)
        except ModelError as error:
            raise ModelError(f"tensor {name!r}: {error}") from None
        sizes = tuple(size if size >= 0 else None for size in signature or shape)
        return Tensor(name, dtype, sizes, data, quantization, table.IsVariable())

    def _options(self, kinds: type, kind: int, table: Any) -> dict[str, Any]:
        if table is None or not kind or kind not in _names(kinds):
            return {}
        options, found = getattr(tflite, _names(kinds)[kind])(), {}
        options.Init(table.Bytes, table.Pos)
        for field in vars(type(options)):
            if not re.match(r"_|GetRootAs|Init$|.*(Identifier|AsNumpy|Length|IsNone)$", field):
                is_list = hasattr(options, f"{field}AsNumpy")
                value = self._vector(options, field).tolist() if is_list else getattr(options, field)()
                found[re.sub(r"(?<=.)([A-Z])", r"_\1", field).lower()] = value
        return found

    def _operator(self, table: Any, kind: str, tensor: Callable[[int], Tensor]) -> Operator:
        options = self._options(tflite.BuiltinOptions, table.BuiltinOptionsType(), table.BuiltinOptions())
        options |= self._options(tflite.BuiltinOptions2, table.BuiltinOptions2Type(), table.BuiltinOptions2())
        options["version"] = self._entry("OperatorCodes", table.OpcodeIndex()).Version()
        options["custom_options"] = self._vector(table, "CustomOptions").tobytes()
        inputs = [
            None if number == -1 else tensor(number) for number in self._vector(table, "Inputs").tolist()
        ]
        return Operator(kind, inputs, list(map(tensor, self._vector(table, "Outputs").tolist())), options)

    def _subgraph(self, table: Any, kinds: list[str]) -> Subgraph:
        @cache
        def tensor(number: int) -> Tensor:
            if not 0 <= number < table.TensorsLength():
                raise IndexError
            return self._tensor(table.Tensors(number))

        inputs, outputs = (
            list(map(tensor, self._vector(table, name).tolist())) for name in ("Inputs", "Outputs")
        )
        operators = [
            self._operator(each, kinds[each.OpcodeIndex()], tensor)
            for each in self._tables(table, "Operators")
        ]
        return Subgraph(_text(table.Name()), inputs, outputs, operators)

    def subgraphs(self, supported: Collection[str]) -> list[Subgraph]:
        kinds = []
        for code in self._tables(self._model, "OperatorCodes"):
            number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
            kind = _names(tflite.BuiltinOperator).get(number, f"number {number}")
            kinds.append(_text(code.CustomCode())[:200] if kind == "CUSTOM" else kind)
        tables = list(self._tables(self._model, "Subgraphs"))
        used = {kinds[each.OpcodeIndex()] for table in tables for each in self._tables(table, "Operators")}
        if unknown := sorted(used - set(supported)):
            raise ModelError(f"it uses operators that anycl does not support: {', '.join(unknown)}")
        return [self._subgraph(table, kinds) for table in tables]


def read_subgraphs(data: memoryview, supported: Collection[str]) -> list[Subgraph]:
    """The first is the model. A file is refused if an operator's kind is not among those `supported`."""
    with _reading("it is a TFLite file, but is"):
        return _Reader(data).subgraphs(supported)


def read_flexbuffer(data: bytes) -> dict[str, Any]:
    """The numbers, and lists of integers, that a custom operator has as its options."""
    with _reading("its options are"):
        if len(data) > _MOST_CUSTOM_BYTES:
            raise ValueError
        entries, options = flexbuffers.GetRoot(data).AsMap, {}
        for place in range(min(len(entries), 100)):
            name, value = entries.Keys[place].AsKey, entries.Values[place]
            if value.IsNumeric or value.IsBool:
                options[name] = value.Value
            elif value.IsTypedVector or value.IsVector:
                items = value.AsTypedVector if value.IsTypedVector else value.AsVector
                options[name] = [items[number].AsInt for number in range(min(len(items), len(data)))]
        return options
