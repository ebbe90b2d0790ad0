"""The Array: a lazy view of versioned storage."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from anycl.array.context import NeedsValueError, chosen_device, is_tracing
from anycl.array.promotion import broadcast_shapes, promote, with_number
from anycl.compiler.eager import realize
from anycl.compiler.static import static_values
from anycl.compiler.stored import Stored
from anycl.errors import DeviceError, DtypeError, InputError
from anycl.graph import primitives
from anycl.graph.dtypes import is_integer, kind_of
from anycl.graph.node import Node, in_order
from anycl.graph.sizes import Size, Symbolic
from anycl.runtime import Device

NUMBERS = (bool, int, float, Symbolic)
_DEEPEST_GRAPH = 96  # past this a lazy chain is computed, so that a loop does not grow it without end


class View:
    """How an array is read from its base, and how a new value of it makes a new value of the base."""

    __slots__ = ("base", "read", "seen", "write")

    def __init__(
        self, base: Array, read: Callable[[Node], Node], write: Callable[[Node, Node], Node]
    ) -> None:
        self.base, self.read, self.write = base, read, write
        self.seen = base.node


def _function(name: str, *, reflected: bool = False) -> Callable[..., Array]:
    """An operator that calls a function of `anycl.array`, which is defined in terms of this class."""

    def method(self: Array, *others: Any) -> Array:
        if others and not isinstance(others[0], (Array, np.ndarray, np.generic, *NUMBERS)):
            return NotImplemented
        function = getattr(self.__array_namespace__(), name)
        return function(*others, self) if reflected else function(self, *others)

    return method


def _operators(name: str) -> tuple[Callable[..., Array], Callable[..., Array], Callable[..., Array]]:
    forward = _function(name)

    def in_place(self: Array, other: Any) -> Array:
        result = forward(self, other)
        if result is NotImplemented:
            return result
        if result.shape != self.shape:
            raise InputError(f"a result of shape {result.shape} does not fit an array of shape {self.shape}")
        if kind_of(result.dtype) != kind_of(self.dtype):
            raise DtypeError(f"a result of dtype {result.dtype} does not fit an array of dtype {self.dtype}")
        self.assign(primitives.cast(result.node, self.dtype))
        return self

    return forward, _function(name, reflected=True), in_place


class Array:
    """An array on a device. Its shape and dtype are known at once, and its values when they are read.

    Nodes never change their value. A write gives the array, and through it its base, a new node.
    """

    __slots__ = ("__weakref__", "_node", "_view", "device")
    __array_ufunc__ = None  # so that `ndarray + Array` comes to us
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, node: Node, device: Device, view: View | None = None) -> None:
        self._node, self.device, self._view = node, device, view
        self._bound_depth()

    def _bound_depth(self) -> None:
        if self._node.depth > _DEEPEST_GRAPH and not is_tracing():
            self._node = data_node(realize([self._node], self.device)[0])

    @property
    def node(self) -> Node:
        view = self._view
        if view is not None and (latest := view.base.node) is not view.seen:
            self._node, view.seen = view.read(latest), latest
        return self._node

    def viewed(self, read: Callable[[Node], Node], write: Callable[[Node, Node], Node]) -> Array:
        """A view. `write(old base, new view)` gives the new base."""
        return Array(read(self.node), self.device, View(self, read, write))

    def assign(self, node: Node) -> None:
        if self._view is None:
            self._node = node
            self._bound_depth()
        else:
            self._view.base.assign(self._view.write(self._view.base.node, node))

    def like(self, node: Node) -> Array:
        """A new array on this one's device."""
        return Array(node, self.device)

    @property
    def shape(self) -> tuple[Any, ...]:
        """Ints, or symbolic sizes in a trace."""
        return self._node.shape

    @property
    def dtype(self) -> np.dtype:
        return self._node.dtype

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    @property
    def size(self) -> Any:
        return self._node.size

    @property
    def T(self) -> Array:
        return self.__array_namespace__().permute_dims(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Array:
        return self.__array_namespace__().matrix_transpose(self)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        import anycl.array

        return anycl.array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise InputError("an anycl array cannot be given to NumPy without a copy")
        node = self.node
        if node.op in ("constant", "fill") or (node.static and is_tracing()):
            value = static_values(node).astype(node.dtype, order="C")
        elif is_tracing() and any(member.op == "placeholder" for member in in_order([node])):
            raise NeedsValueError("a traced function cannot read values that depend on its arguments", node)
        else:
            value = realize([node], self.device)[0].read()
        return value if dtype is None else value.astype(dtype, copy=False)

    def _item(self) -> Any:
        if self.size != 1:
            raise DtypeError(
                f"only an array of one element can become a Python number, got shape {self.shape}"
            )
        return np.asarray(self).item()

    def __bool__(self) -> bool:
        return bool(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def __float__(self) -> float:
        return float(self._item())

    def __index__(self) -> int:
        if not is_integer(self.dtype):
            raise DtypeError(f"an index must be an integer, got {self.dtype}")
        return self._item()

    def __len__(self) -> int:
        if not self.shape:
            raise DtypeError("an array with no axes has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Array]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> Array:
        from anycl.array.indexing import get_item

        return get_item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        from anycl.array.indexing import set_item

        set_item(self, key, value)

    def __repr__(self) -> str:
        values = (
            f"shape={self.shape}"
            if is_tracing()
            else np.array2string(np.asarray(self), separator=", ", prefix="Array(")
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
    __neg__ = _function("negative")
    __pos__ = _function("positive")
    __abs__ = _function("abs")
    __invert__ = _function("bitwise_invert")
    __eq__ = _function("equal")  # type: ignore[assignment]
    __ne__ = _function("not_equal")  # type: ignore[assignment]
    __lt__ = _function("less")
    __le__ = _function("less_equal")
    __gt__ = _function("greater")
    __ge__ = _function("greater_equal")


def data_node(stored: Stored) -> Node:
    return Node("data", (), stored.shape, stored.dtype, payload=stored)


def from_stored(stored: Stored) -> Array:
    return Array(data_node(stored), stored.device)


def constant(value: np.ndarray, device: Device | None = None) -> Array:
    """An array that is folded and packed ahead of time, such as a weight. `value` is kept, not copied."""
    node = primitives.constant(value)
    node.notes["made in a trace"] = is_tracing()
    return Array(node, chosen_device(device))


def from_numpy(value: np.ndarray, device: Device) -> Array:
    """`value` is kept, not copied, so it must not change until the array has been used."""
    kind_of(value.dtype)
    return constant(value, device) if is_tracing() else from_stored(Stored.of(value, device))


def from_sizes(sizes: Sequence[Size], dtype: np.dtype, device: Device | None = None) -> Array:
    """A vector of sizes that stays known to the host, so `known_values` can give it back."""
    if not any(isinstance(size, Symbolic) for size in sizes):
        return constant(np.array(sizes, dtype), device)
    return Array(
        primitives.concat([primitives.fill(size, (1,), dtype) for size in sizes], 0), chosen_device(device)
    )


def known_values(x: Array) -> list[Any]:
    """The elements of `x` in a flat list. Those computed from symbolic sizes stay symbolic.

    Where they depend on data this waits for the device or, in a trace, raises NeedsValueError.
    """
    return (static_values(x.node) if x.node.static else np.asarray(x)).reshape(-1).tolist()


def evaluate(*arrays: Array) -> None:
    """Start computing the arrays in one plan, so that they share their work. Does not wait."""
    if arrays and not is_tracing():
        realize([array.node for array in arrays], common_device(arrays))


def common_device(operands: Sequence[Any]) -> Device:
    device = None
    for operand in operands:
        if isinstance(operand, Array) and operand.device is not device:
            if device is not None:
                raise DeviceError(
                    f"arrays on {device.name!r} and on {operand.device.name!r} cannot be combined"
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
    try:
        return primitives.fill(operand, (), dtype)
    except (OverflowError, ValueError) as error:
        raise InputError(f"{operand} does not fit in {dtype}") from error


def apply(function: str, *operands: Any, dtype: np.dtype | None = None) -> Array:
    """A function of `graph.functions`, on operands that are promoted (or cast to `dtype`) and broadcast."""
    device = common_device(operands)
    dtype = common_dtype(operands) if dtype is None else dtype
    nodes = broadcast_nodes([as_node(operand, dtype, device) for operand in operands])
    return Array(primitives.apply(function, *nodes), device)


def broadcast_nodes(nodes: Sequence[Node]) -> list[Node]:
    shape = broadcast_shapes(*[node.shape for node in nodes]) if len(nodes) > 1 else nodes[0].shape
    return [primitives.broadcast(node, shape) for node in nodes]
