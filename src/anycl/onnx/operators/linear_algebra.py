"""Einsum, determinants, inverses and products with chosen matrices."""

import anycl.array as xp
from anycl.array import Array
from anycl.errors import InputError
from anycl.graph.dtypes import INT64, computed_as
from anycl.onnx.registry import operator

_LARGEST_MATRIX = 1024  # elimination is traced column by column


@operator("Einsum", since=12)
def einsum(*operands: Array, equation: str) -> Array:
    return xp.einsum(equation, *operands)


def _order(x: Array) -> int:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] > _LARGEST_MATRIX:
        raise InputError(f"expected square matrices of at most {_LARGEST_MATRIX} rows, got shape {x.shape}")
    return int(x.shape[-1])


def _pivoted(rows: Array, column: int) -> tuple[Array, Array]:
    """Swap the largest element of `column`, from the diagonal down, onto it, and say where it moved."""
    best = xp.argmax(xp.abs(rows[..., column:, column : column + 1]), axis=-2, keepdims=True) + column
    number = xp.arange(rows.shape[-2])[:, None]
    order = xp.where(number == column, best, xp.where(number == best, column, number))
    return xp.take_along_axis(rows, order, axis=-2), best[..., 0, 0] != column


@operator("Det", since=11)
def determinant(x: Array) -> Array:
    rest = xp.astype(x, computed_as(x.dtype))
    result = xp.ones(x.shape[:-2], dtype=rest.dtype)
    for _ in range(_order(x)):
        rest, swapped = _pivoted(rest, 0)
        pivot = rest[..., :1, :1]
        result = xp.where(swapped, -result, result) * pivot[..., 0, 0]
        rest = rest[..., 1:, 1:] - rest[..., 1:, :1] / xp.where(pivot == 0, 1, pivot) * rest[..., :1, 1:]
    return xp.astype(result, x.dtype)


@operator("Inverse", domain="com.microsoft")
def inverse(x: Array) -> Array:
    order, real = _order(x), computed_as(x.dtype)
    rows = xp.concat([xp.astype(x, real), xp.broadcast_to(xp.eye(order, dtype=real), x.shape)], axis=-1)
    for column in range(order):
        rows, here = _pivoted(rows, column)[0], slice(column, column + 1)
        unit = rows[..., here, :] / rows[..., here, here]
        rows = xp.where(xp.arange(order)[:, None] == column, unit, rows - rows[..., here] * unit)
    return xp.astype(rows[..., order:], x.dtype)


@operator("GroupedMatMul", since=29)
def grouped_matmul(
    x: Array, weights: Array, group_indices: Array, bias: Array | None = None, *, transB: int = 0
) -> Array:
    if (x.ndim, weights.ndim, group_indices.ndim) != (2, 3, 2) or group_indices.shape[0] != x.shape[0]:
        raise InputError(
            f"rows {x.shape}, weights {weights.shape} and groups {group_indices.shape} do not fit"
        )
    groups, sums = xp.astype(group_indices, INT64), computed_as(x.dtype)
    if group_indices.size < weights.shape[0]:
        # Few tokens read only the matrices that they chose.
        chosen = xp.astype(xp.take(weights, groups, axis=0), sums)
        y = (xp.astype(x, sums)[:, None, None] @ (chosen.mT if transB else chosen))[:, :, 0]
    else:
        every = xp.astype(x, sums) @ xp.astype(weights.mT if transB else weights, sums)
        y = xp.take_along_axis(xp.moveaxis(every, 0, 1), groups[..., None], axis=1)
    return xp.astype(y if bias is None else y + xp.take(bias, groups, axis=0), x.dtype)


@operator("CDist", domain="com.microsoft")
def distances(a: Array, b: Array, *, metric: str = "sqeuclidean") -> Array:
    if metric not in ("euclidean", "sqeuclidean"):
        raise InputError(f"there is no metric {metric!r}")
    squares = xp.sum(xp.square(a[:, None] - b[None]), axis=-1)
    return xp.sqrt(squares) if metric == "euclidean" else squares
