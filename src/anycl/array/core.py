"""The Array, and how operands become nodes."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from anycl.array.context import NeedsValueError, chosen_device, current_recording, is_tracing
from anycl.array.methods import Methods
from anycl.array.pending import count_new_data
from anycl.array.promotion import (
    broadcast_shapes,
    category,
    complex_dtype,
    promote,
    real_dtype,
    with_number,
)
from anycl.array.storage import Versioned, data_node, detached
from anycl.compiler.static import static_values
from anycl.errors import DeviceError, DtypeError, InputError
from anycl.execution.lazy import realize
from anycl.execution.stored import Stored
from anycl.graph import primitives
from anycl.graph.dtypes import FLOAT64
from anycl.graph.node import Node, in_order
from anycl.graph.sizes import Shape, Size, Symbolic, product
from anycl.graph.stand_ins import NumberStandIn, SizeStandIn
from anycl.runtime import Device

Function = TypeVar("Function", bound=Callable[..., Any])

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
NUMBERS = (bool, int, float, complex, Symbolic)
# By the name of a scalar function: its form for (operands, their complex dtype, their device).
COMPLEX_FORMS: dict[str, Callable[[tuple[Any, ...], np.dtype, Device], Array]] = {}

_DLPACK_HOST = (1, 0)
_LARGE = 1 << 14  # elements
# The functions behind the operators are defined in terms of Array, so they are looked up when called.
_namespace = sys.modules["anycl.array"]


def _unary(name: str) -> Callable[[Array], Array]:
    return lambda self, /: getattr(_namespace, name)(self)


def _binary(name: str, *, reflected: bool = False) -> Callable[[Array, Any], Array]:
    def method(self: Array, other: Any, /) -> Array:
        if not isinstance(other, _OPERANDS):
            if not isinstance(other, list | tuple | range):
                return NotImplemented
            other = _beside((self,), other)
        function = getattr(_namespace, name)
        return function(other, self) if reflected else function(self, other)

    return method


def _operators(name: str) -> tuple[Callable[..., Array], Callable[..., Array], Callable[..., Array]]:
    forward = _binary(name)

    def update(self: Array, other: Any, /) -> Array:
        result = forward(self, other)
        if result is NotImplemented:
            return result
        if result.shape != self.shape:
            raise InputError(f"a result of shape {result.shape} does not fit an array of shape {self.shape}")
        if result.dtype != self.dtype:
            if category(result.dtype) != category(self.dtype):
                raise DtypeError(
                    f"a result of dtype {result.dtype} does not fit an array of dtype {self.dtype}"
                )
            result = _namespace.astype(result, self.dtype)
        self._real.assign(result._real.node)
        return self

    def in_place(self: Array, other: Any, /) -> Array:
        return (
            _namespace.external.fused(update)(self, other) if self._real.is_external else update(self, other)
        )

    return forward, _binary(name, reflected=True), in_place


class Array(Methods, Versioned):
    """An array on a device. Its shape and dtype are known at once, and its values when they are read."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def like(self, node: Node) -> Array:
        """A new array on this one's device."""
        return Array(node, self.device)

    @property
    def _real(self) -> Array:
        """The real array that holds the value."""
        return self

    @property
    def shape(self) -> tuple[Any, ...]:
        """Ints, or symbolic sizes in a trace."""
        return self._shape

    @property
    def dtype(self) -> np.dtype:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> Any:
        return product(self._shape)

    @property
    def T(self) -> Array:
        return self._permuted(range(self.ndim)[::-1])

    @property
    def mT(self) -> Array:
        return _namespace.matrix_transpose(self)

    def to_device(self, device: Device | str, /, *, stream: None = None) -> Array:
        if stream is not None:
            raise InputError("anycl has no streams to choose from")
        return _namespace.asarray(self, device=device)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version not in API_VERSIONS:
            raise InputError(
                f"anycl.array follows version {API_VERSIONS[-1]} of the standard, not {api_version}"
            )
        return _namespace

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise InputError("an anycl array cannot be given to NumPy without a copy")
        value = self._read()
        return value if dtype is None else value.astype(dtype, copy=False)

    def _read(self) -> np.ndarray:
        node, base, layout = self.node, self._root.node, self._layout
        if node.op in ("constant", "fill") or (node.static and is_tracing()):
            return static_values(node).astype(node.dtype, order="C")
        if is_tracing() and any(member.op in ("placeholder", "parameter") for member in in_order([node])):
            raise NeedsValueError("a traced function cannot read values that depend on its arguments", node)
        if (recording := current_recording()) and recording.sources:
            from anycl.graph.derivatives.sweep import depends_on

            if depends_on(node, recording.sources):
                raise NeedsValueError(
                    "floats that are read on the host have no derivative; to read them all the same, pass "
                    "them through anycl.nn.stop_gradient, or return them with has_aux=True",
                    node,
                )
            return realize(detached([node], self.device), self.device)[0].read()
        if base.op == "data" and layout is not None and layout.is_dense and node.size:
            return base.payload.read(layout.offset, self._shape)
        return realize([node], self.device)[0].read()

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        if copy is False:
            raise BufferError("anycl arrays go through DLPack as a copy in host memory")
        return self._read().__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self, /) -> tuple[int, int]:
        """Where `__dlpack__` puts the values, which consumers ask first."""
        return _DLPACK_HOST

    def __reduce__(self) -> tuple[Any, ...]:
        return from_numpy, (self._read(), self.device)

    def __copy__(self) -> Array:
        return +self

    def __deepcopy__(self, memo: Any) -> Array:
        return +self

    def _item(self) -> Any:
        if self.size != 1:
            raise DtypeError(
                f"only an array of one element can become a Python number, got shape {self.shape}"
            )
        return self._read().item()

    def __bool__(self, /) -> bool:
        return bool(self._item())

    def __int__(self, /) -> int:
        return int(self._item())

    def __float__(self, /) -> float:
        return float(self._item())

    def __complex__(self, /) -> complex:
        return complex(self._item())

    def __index__(self, /) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            raise DtypeError(f"an index must be one integer, got {self.dtype} of shape {self.shape}")
        return self._item()

    def __format__(self, specification: str) -> str:
        return format(self._item(), specification) if specification else str(self)

    def __len__(self) -> int:
        if not self.shape:
            raise DtypeError("an array with no axes has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Array]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any, /) -> Array:
        return _namespace.indexing.get_item(self, key)

    def __setitem__(self, key: Any, value: Any, /) -> None:
        _namespace.indexing.set_item(self, key, value)

    def __str__(self) -> str:
        return repr(self) if is_tracing() else str(self._read())

    def __repr__(self) -> str:
        values = (
            f"shape={self.shape}"
            if is_tracing()
            else np.array2string(self._read(), separator=", ", prefix="Array(")
        )
        return f"Array({values}, dtype={self.dtype}, device={self.device.name!r})"

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
    __neg__ = _unary("negative")
    __pos__ = _unary("positive")
    __abs__ = _unary("abs")
    __invert__ = _unary("bitwise_invert")
    __eq__ = _binary("equal")  # type: ignore[assignment]
    __ne__ = _binary("not_equal")  # type: ignore[assignment]
    __lt__ = _binary("less")
    __le__ = _binary("less_equal")
    __gt__ = _binary("greater")
    __ge__ = _binary("greater_equal")


_OPERANDS = (Array, *NUMBERS, np.ndarray, np.generic)


class ComplexArray(Array):
    """Stands for `pairs`, a real array whose last axis holds each element's two parts. It has no node."""

    __slots__ = ("pairs",)

    def __init__(self, pairs: Array) -> None:
        self.pairs, self.device = pairs, pairs.device
        self._shape, self._dtype = pairs.shape[:-1], complex_dtype(pairs.dtype)

    @property
    def node(self) -> Node:
        raise DtypeError(f"this operation does not take {self.dtype} arrays")

    @property
    def _real(self) -> Array:
        return self.pairs

    def _read(self) -> np.ndarray:
        return self.pairs._read().view(self.dtype).reshape(self.shape)

    def _sliced(self, starts: Shape, steps: Sequence[int], counts: Shape, shape: Shape) -> ComplexArray:
        return ComplexArray(self.pairs._sliced((*starts, 0), (*steps, 1), (*counts, 2), (*shape, 2)))

    def _permuted(self, order: Sequence[int]) -> ComplexArray:
        return ComplexArray(self.pairs._permuted((*order, self.ndim)))

    def _broadcast(self, shape: Shape) -> ComplexArray:
        primitives.broadcast(
            primitives.placeholder(self.shape, self.dtype), shape
        )  # errors name these shapes
        return ComplexArray(self.pairs._broadcast((*shape, 2)))

    def _reshaped(self, shape: Shape, copy: bool | None) -> ComplexArray:
        primitives.reshape(primitives.placeholder(self.shape, self.dtype), shape)
        return ComplexArray(self.pairs._reshaped((*shape, 2), copy))


def from_stored(stored: Stored) -> Array:
    if (size := math.prod(stored.shape)) > _LARGE:
        count_new_data(size * stored.dtype.itemsize, stored.device)
    return Array(data_node(stored), stored.device)


def constant(value: np.ndarray, device: Device | None = None) -> Array:
    """An array that is folded and packed ahead of time, such as a weight. `value` is kept, not copied."""
    return Array(primitives.constant(value), chosen_device(device))


def from_numpy(value: np.ndarray, device: Device) -> Array:
    """`value` is kept, not copied, so it must not change until the array has been used."""
    if category(value.dtype) == "complex":
        interleaved = np.ravel(value).view(real_dtype(value.dtype))
        return ComplexArray(from_numpy(interleaved.reshape(*value.shape, 2), device))
    return constant(value, device) if is_tracing() else from_stored(Stored.of(value, device))


def from_sizes(sizes: Sequence[Size], dtype: np.dtype, device: Device | None = None) -> Array:
    """A vector of sizes that stays known to the host, so `known_values` can give it back."""
    return Array(primitives.size_vector(sizes, dtype), chosen_device(device))


def known_values(x: Array) -> list[Any]:
    """The elements of `x` in a flat list. Those computed from symbolic sizes stay symbolic.

    Where they depend on data this waits for the device or, in a trace, raises NeedsValueError.
    """
    return (static_values(x.node) if x.node.static else np.asarray(x)).reshape(-1).tolist()


def evaluate(*arrays: Array) -> None:
    """Start computing the arrays in one plan, so that they share their work. Does not wait."""
    if arrays and not is_tracing():
        realize([array._real.node for array in arrays], common_device(arrays))


def common_device(operands: Sequence[Any]) -> Device:
    device = None
    for operand in operands:
        if isinstance(operand, Array) and operand.device is not device:
            if device is not None:
                queues = ", as their queues differ" if device.name == operand.device.name else ""
                raise DeviceError(
                    f"arrays on {device.name!r} and on {operand.device.name!r} cannot be combined{queues}"
                )
            device = operand.device
    return device or chosen_device()


def _is_number(operand: Any) -> bool:
    return isinstance(operand, NUMBERS) and not isinstance(operand, np.generic)


def common_dtype(operands: Sequence[Any]) -> np.dtype:
    dtype = None
    for operand in operands:
        if not _is_number(operand):
            if not isinstance(operand, Array | np.ndarray | np.generic):
                raise DtypeError(f"expected an array or a number, got {type(operand).__name__}")
            dtype = operand.dtype if dtype is None else promote(dtype, operand.dtype)
    for operand in operands:
        if _is_number(operand):
            dtype = with_number(dtype, operand)
    assert dtype is not None
    return dtype


def as_node(operand: Any, dtype: np.dtype, device: Device) -> Node:
    """An array, a NumPy value or a number, in `dtype`."""
    if isinstance(operand, Array):
        return primitives.cast(operand.node, dtype)
    if isinstance(operand, np.ndarray):
        return primitives.cast(from_numpy(operand.copy(), device).node, dtype)
    if isinstance(operand, complex | np.complexfloating | str):
        raise DtypeError(f"{operand!r} does not fit in {dtype}")
    try:
        if isinstance(operand, NumberStandIn):
            return operand.as_node(dtype)
        if isinstance(operand, SizeStandIn) and dtype.kind in "iu":
            # Out of range, it is refused like any int.
            operand = operand if np.iinfo(dtype).min <= operand <= np.iinfo(dtype).max else int(operand)
        return primitives.fill(operand, (), dtype)
    except (OverflowError, ValueError, TypeError) as error:
        raise InputError(f"{operand!r} does not fit in {dtype}") from error


def apply(function: str, *operands: Any, dtype: np.dtype | None = None) -> Array:
    """A function of `graph.functions`, on operands that are promoted (or cast to `dtype`) and broadcast."""
    array = operands[0] if type(operands[0]) is Array else operands[-1]
    if type(array) is Array and (dtype is None or dtype is array._dtype):
        # Most operations are on arrays that are already alike, and must cost less than a launch does.
        nodes = []
        for operand in operands:
            if type(operand) is Array:
                if operand._dtype is not array._dtype or operand.device is not array.device:
                    break
                if len(operand._shape) != len(array._shape) or operand._shape != array._shape:
                    break
                nodes.append(operand.node)
            elif type(operand) in (int, float) and array._dtype.kind == "f" and abs(operand) < 1e300:
                nodes.append(primitives.fill(operand, array._shape, array._dtype))
            else:
                break
        else:
            return Array(primitives.apply(function, *nodes), array.device)
    device = common_device(operands)
    dtype = common_dtype(operands) if dtype is None else dtype
    if dtype.kind == "c":
        if function not in COMPLEX_FORMS:
            raise DtypeError(f"{function} does not take {dtype} arrays")
        return COMPLEX_FORMS[function](operands, dtype, device)
    nodes = broadcast_nodes([as_node(operand, dtype, device) for operand in operands])
    return Array(primitives.apply(function, *nodes), device)


def broadcast_nodes(nodes: Sequence[Node]) -> list[Node]:
    shape = broadcast_shapes(*[node.shape for node in nodes]) if len(nodes) > 1 else nodes[0].shape
    return [primitives.broadcast(node, shape) for node in nodes]


def _beside(others: Sequence[Any], value: Any) -> Array:
    """An array on the device of the `others`. Python's floats keep their digits beside float64."""
    x = _namespace.asarray(value, device=common_device(others))
    if hasattr(value, "dtype") or x.dtype.kind not in "fc":
        return x
    if not any(isinstance(each, Array | np.ndarray) and real_dtype(each.dtype) == FLOAT64 for each in others):
        return x
    return _namespace.asarray(value, promote(x.dtype, FLOAT64), device=x.device)


def as_arrays(*values: Any) -> tuple[Array, ...]:
    """Whatever `asarray` takes goes to the device of the arrays among the values."""
    common_device(values)  # which refuses a mix of devices
    return tuple(x if isinstance(x, Array) else _beside(values, x) for x in values)


def as_operands(*values: Any) -> list[Any]:
    """As `as_arrays`, but numbers stay, since they take the dtype of the arrays beside them."""
    return [x if isinstance(x, _OPERANDS) else _beside(values, x) for x in values]


def written(result: Array, out: Any) -> Any:
    """The `result`, or NumPy's argument `out` once that has been given it."""
    if out is None:
        return result
    if not isinstance(out, Array | np.ndarray):
        raise DtypeError(f"out must be an array, got {type(out).__name__}")
    if result.shape != out.shape:
        raise InputError(f"a result of shape {result.shape} does not fit an array of shape {out.shape}")
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise DtypeError(f"a result of dtype {result.dtype} does not fit an array of dtype {out.dtype}")
    out[...] = result
    return out


def on_array(function: Function) -> Function:
    """Let a function take `out`, and as its first argument whatever `asarray` takes."""

    @wraps(function)
    def wrapper(x: Any, /, *arguments: Any, out: Any = None, **options: Any) -> Any:
        if not isinstance(x, Array):
            x = _beside(arguments, x)
        return written(function(x, *arguments, **options), out)

    return cast(Function, wrapper)
