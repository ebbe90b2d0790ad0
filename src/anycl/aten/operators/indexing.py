"""Reading and writing the elements that indices or masks name."""

from collections.abc import Sequence
from typing import Any

import anycl.array as xp
from anycl.array import Array
from anycl.array.gathering import scatter, scatter_along_axis
from anycl.aten.operators.reductions import along_axis, vector_norm
from anycl.aten.registry import cast, operator, promoted, widened, with_an_axis
from anycl.graph.dtypes import BOOL, INT64, UINT8, identity
from anycl.graph.primitives import replaced

_COMBINE = {"add": "sum", "multiply": "prod", "mean": "sum", "amax": "max", "amin": "min"}


def from_start(index: Array, size: Any) -> Array:
    """An index for which a negative value is out of range, and does not count from the end."""
    return xp.where(index < 0, cast(index, INT64) - size, index)


def _key(indices: Sequence[Array | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if x is None else cast(x, BOOL) if x.dtype == UINT8 else x for x in indices)


@operator("index.Tensor", "_unsafe_index")
def index(x: Array, indices: Sequence[Array | None]) -> Array:
    return x[_key(indices)]


def _placed_in_turn(x: Array, mask: Array, rows: Array) -> Array:
    """For each true element of a mask over the first axes of `x`, the next of the `rows`."""
    if rows.shape[0] == 0:
        return x
    turns = xp.reshape(xp.cumulative_sum(xp.reshape(mask, -1)), mask.shape) - 1
    # A row that does not exist is out of range, and so is reported.
    return xp.take(rows, xp.where(mask, turns, 0), 0)


@operator("index_put", "_index_put_impl", "_unsafe_index_put")
def index_put(
    x: Array, indices: Sequence[Array | None], values: Array, accumulate: bool = False, _: bool = False
) -> Array:
    key, values = _key(indices), cast(values, x.dtype)
    first = key[0]
    if len(key) == 1 and isinstance(first, Array) and first.dtype == BOOL:
        # The host need not learn how many elements the mask has.
        rest = x.shape[first.ndim :]
        if values.ndim > len(rest) and values.shape[0] != 1:
            values = _placed_in_turn(x, first, values)
        elif values.ndim > len(rest):
            values = values[0]
        return xp.where(first[(..., *[None] * len(rest))], x + values if accumulate else values, x)
    if not accumulate:
        result = +x
        result[key] = values
        return result
    if all(isinstance(part, Array) and part.dtype != BOOL for part in key):
        return scatter(promoted(x)[0], key, values, combine="sum")
    places = xp.reshape(xp.arange(x.size), x.shape)[key]
    return xp.reshape(scatter(promoted(xp.reshape(x, -1))[0], [places], values, combine="sum"), x.shape)


@operator("masked_scatter")
def masked_scatter(x: Array, mask: Array, source: Array) -> Array:
    x, mask = xp.broadcast_arrays(x, mask)
    return xp.where(mask, _placed_in_turn(x, mask, xp.reshape(source, -1)), x)


@operator("masked_select")
def masked_select(x: Array, mask: Array) -> Array:
    x, mask = xp.broadcast_arrays(with_an_axis(x), mask)
    return x[mask]


@operator("nonzero")
def nonzero(x: Array) -> Array:
    x = cast(x, BOOL)
    return xp.stack(xp.nonzero(x), 1) if x.ndim else xp.zeros((int(x), 0), INT64)


@operator("repeat_interleave.Tensor")
def repeated_positions(counts: Array, *, output_size: Any = None) -> Array:
    if output_size is None:
        return xp.repeat(xp.arange(counts.size, dtype=counts.dtype), counts)
    return cast(xp.searchsorted(xp.cumulative_sum(counts), xp.arange(output_size), "right"), counts.dtype)


@along_axis("index_select")
def index_select(x: Array, axis: int, index: Array) -> Array:
    return xp.take(x, from_start(with_an_axis(index), x.shape[axis]), axis)


@operator("embedding")
def embedding(table: Array, index: Array, *_: Any) -> Array:
    return xp.take(table, from_start(index, table.shape[0]), 0)


@operator("embedding_renorm")
def limit_norms(table: Array, index: Array, limit: float, order: float) -> Array:
    index = xp.reshape(index, -1)
    rows = widened(table[index])
    norms = vector_norm(rows, order, 1, True)
    return scatter(
        table, [index], cast(xp.where(norms > limit, rows * limit / (norms + 1e-7), rows), table.dtype)
    )


@operator("embedding_dense_backward")
def embedding_backward(g: Array, index: Array, rows: Any, padding: int, by_frequency: bool) -> Array:
    g = widened(g)
    if by_frequency:
        g = g / scatter(xp.zeros(rows, g.dtype), [index], 1, combine="sum")[index][..., None]
    g = xp.where(index[..., None] == padding, 0, g) if padding >= 0 else g
    return scatter(xp.zeros((rows, g.shape[-1]), g.dtype), [index], g, combine="sum")


def _within(x: Array, shape: Sequence[Any]) -> Array:
    return x[tuple(slice(size) for size in shape)]


@operator("gather")
def gather(x: Array, axis: int, index: Array, *, sparse_grad: bool = False) -> Array:
    if index.size == 0:
        return xp.zeros(index.shape, x.dtype)
    x, places = with_an_axis(x), with_an_axis(index)
    x = _within(x, replaced(places.shape, axis % x.ndim, x.shape[axis]))
    return xp.reshape(xp.take_along_axis(x, from_start(places, x.shape[axis]), axis), index.shape)


@operator("take")
def take(x: Array, index: Array) -> Array:
    return xp.take(x, index)


@operator("put")
def put(x: Array, index: Array, values: Array, accumulate: bool = False) -> Array:
    return xp.reshape(
        index_put(xp.reshape(x, -1), [xp.reshape(index, -1)], xp.reshape(values, -1), accumulate), x.shape
    )


def _combined(x: Array, write: Any, values: Array, reduction: str | None, include_self: bool) -> Array:
    """`write(x, values, combine)` scatters."""
    if reduction is None:
        return write(x, values, None)
    combine, (x,) = _COMBINE.get(reduction, reduction), promoted(x)
    start = x if include_self else write(x, cast(identity(combine, x.dtype), x.dtype), None)
    result = write(start, values, combine)
    if reduction != "mean":
        return result
    counts = xp.maximum(write(xp.full_like(x, include_self), 1, "sum"), 1)
    return result // counts if x.dtype.kind in "iu" else result / counts


@along_axis("scatter", "scatter_reduce")
def scatter_(
    x: Array, axis: int, index: Array, values: Any, reduce: str | None = None, *, include_self: bool = True
) -> Array:
    if index.size == 0:
        return x
    places = from_start(with_an_axis(index), x.shape[axis])
    values = (
        _within(with_an_axis(values), places.shape) if isinstance(values, Array) else cast(values, x.dtype)
    )

    def write(x: Array, values: Any, combine: str | None) -> Array:
        return scatter_along_axis(x, places, values, axis=axis, combine=combine)

    return _combined(x, write, values, reduce, include_self)


operator("scatter_add")(lambda *arguments: scatter_(*arguments, "sum"))


@along_axis("index_copy", "index_reduce")
def index_reduce(
    x: Array, axis: int, index: Array, values: Array, reduce: str | None = None, *, include_self: bool = True
) -> Array:
    def write(x: Array, values: Any, combine: str | None) -> Array:
        return scatter(x, [from_start(with_an_axis(index), x.shape[0])], values, combine=combine)

    rows, values = (xp.moveaxis(with_an_axis(each), axis, 0) for each in (x, values))
    return xp.moveaxis(_combined(rows, write, values, reduce, include_self), 0, axis)


@operator("index_add")
def index_add(x: Array, axis: int, index: Array, values: Array, *, alpha: Any = 1) -> Array:
    return index_reduce(x, axis, index, values if alpha == 1 else values * alpha, "sum")


@along_axis("index_fill")
def index_fill(x: Array, axis: int, index: Array, value: Any) -> Array:
    return xp.moveaxis(scatter(xp.moveaxis(x, axis, 0), [index], cast(value, x.dtype)), 0, axis)
