"""Complex arrays in terms of real ones, which are all that the graph and the kernels know."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anycl.array.core import (
    Array,
    ComplexArray,
    as_node,
    as_operands,
    broadcast_nodes,
    common_device,
    common_dtype,
    from_numpy,
)
from anycl.array.promotion import category, complex_dtype, default_float, real_dtype
from anycl.errors import DtypeError
from anycl.graph import primitives
from anycl.runtime import Device


def pairs(x: Array) -> Array:
    """A view with a last axis for the real and the imaginary part."""
    assert isinstance(x, ComplexArray)
    return x.pairs


def from_pairs(x: Array) -> Array:
    return ComplexArray(x)


def from_parts(real: Any, imaginary: Any) -> Array:
    """A new complex array from two real arrays or numbers, which are promoted and broadcast."""
    device = common_device((real, imaginary))
    dtype = real_dtype(complex_dtype(common_dtype((real, imaginary))))
    nodes = broadcast_nodes([as_node(part, dtype, device) for part in (real, imaginary)])
    columns = [primitives.reshape(node, (*node.shape, 1)) for node in nodes]
    return ComplexArray(Array(primitives.concat(columns, nodes[0].ndim), device))


def part_view(x: Array, which: int) -> Array:
    return pairs(x)._sliced((*[0] * x.ndim, which), (1,) * (x.ndim + 1), (*x.shape, 1), x.shape)


def parts(x: Array) -> tuple[Array, Array]:
    """The real and the imaginary part, for reading. A run of operations never interleaves them."""
    node = pairs(x).node
    if node.op == "concat" and node["axis"] == x.ndim:
        real, imaginary = (x.like(primitives.reshape(column, x.shape)) for column in node.inputs)
        return real, imaginary
    return part_view(x, 0), part_view(x, 1)


def each_part(function: Callable[[Array], Array], x: Array) -> Array:
    return from_parts(*map(function, parts(x)))


def as_array(operand: Any, dtype: np.dtype, device: Device) -> Array:
    """An array, a NumPy value or a number, in any `dtype`. An array of that dtype is given back itself."""
    if isinstance(operand, Array) and operand.dtype == dtype:
        return operand
    if isinstance(operand, np.ndarray | np.generic) and operand.dtype.kind == "c":
        operand = from_numpy(np.array(operand), device)
    if category(dtype) != "complex":
        if isinstance(operand, ComplexArray | complex):
            raise DtypeError(
                f"{common_dtype([operand])} does not fit in {dtype}; take its real part or its abs"
            )
        return Array(as_node(operand, dtype, device), device)
    part = real_dtype(dtype)
    if isinstance(operand, ComplexArray):
        return each_part(lambda x: as_array(x, part, device), operand)
    real, imaginary = (operand.real, operand.imag) if isinstance(operand, complex) else (operand, 0)
    return from_parts(as_array(real, part, device), as_array(imaginary, part, device))


def promoted(*operands: Any) -> list[Array]:
    given = as_operands(*operands)
    device, dtype = common_device(given), common_dtype(given)
    return [as_array(operand, dtype, device) for operand in given]


def inexact(dtype: np.dtype) -> np.dtype:
    """The dtype itself if it is a real or complex float, else the default float."""
    return dtype if category(dtype) in ("float", "complex") else default_float()
