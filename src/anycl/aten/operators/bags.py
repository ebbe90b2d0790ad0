"""`EmbeddingBag`: the sum, mean or maximum of each run of a table's rows."""

from typing import Any

import anycl.array as xp
from anycl.array import Array
from anycl.array.gathering import scatter, scatter_along_axis
from anycl.aten.operators.indexing import embedding, embedding_backward
from anycl.aten.registry import cast, operator, widened

_MEAN, _MAX = 1, 2


def _bags(index: Array, offsets: Array, count: Any, padding: int) -> tuple[Array, Array, Array]:
    """The bag of each index, whether it counts, and how many count in each bag."""
    bags = xp.searchsorted(offsets, xp.arange(index.size, dtype=offsets.dtype), "right") - 1
    counts = (bags < count) & (index != padding)
    bags = xp.minimum(bags, count - 1)
    return (
        bags,
        counts,
        scatter(xp.zeros(count, index.dtype), [bags], cast(counts, index.dtype), combine="sum"),
    )


@operator("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    table: Array,
    index: Array,
    offsets: Array,
    by_frequency: bool = False,
    mode: int = 0,
    is_sparse: bool = False,
    weights: Array | None = None,
    has_end: bool = False,
    padding: int = -1,
) -> list[Array | None]:
    shape = offsets.size - has_end, table.shape[1]
    bags, counts, sizes = _bags(index, offsets, shape[0], padding)
    rows, chosen = widened(embedding(table, index)), None
    if mode == _MAX:
        rows = xp.where(counts[:, None], rows, -xp.inf)
        peaks = scatter(xp.full(shape, -xp.inf, rows.dtype), [bags], rows, combine="max")
        places = xp.where(counts[:, None] & (rows == peaks[bags]), xp.arange(index.size)[:, None], index.size)
        first = scatter(xp.full(shape, index.size, places.dtype), [bags], places, combine="min")
        result, chosen = (
            xp.where(sizes[:, None] > 0, peaks, 0),
            xp.concat([index, xp.zeros(1, index.dtype)])[first],
        )
    else:
        rows = xp.where(counts[:, None], rows if weights is None else rows * weights[:, None], 0)
        result = scatter(xp.zeros(shape, rows.dtype), [bags], rows, combine="sum")
        result = result / cast(xp.maximum(sizes, 1), rows.dtype)[:, None] if mode == _MEAN else result
    return [result, bags, xp.concat([sizes, xp.zeros(int(has_end), sizes.dtype)]), chosen]


@operator("_embedding_bag_backward")
def embedding_bag_backward(g: Array, index: Array, offsets: Array, *rest: Any) -> Array:
    _, _, chosen, rows, by_frequency, mode, is_sparse, weights = rest[:8]
    padding = rest[8] if rest[8:] else -1
    if is_sparse:
        raise NotImplementedError("anycl lacks the operator aten._embedding_bag_sparse_backward")
    g, (bags, counts, sizes) = widened(g), _bags(index, offsets, g.shape[0], padding)
    if mode == _MAX:
        zeros = xp.zeros((rows, g.shape[1]), g.dtype)
        return scatter_along_axis(zeros, chosen, xp.where(sizes[:, None] > 0, g, 0), axis=0, combine="sum")
    g = (g / cast(xp.maximum(sizes, 1), g.dtype)[:, None] if mode == _MEAN else g)[bags]
    g = xp.where(counts[:, None], g if weights is None else g * weights[:, None], 0)
    return embedding_backward(g, index, rows, -1, by_frequency)


@operator("_embedding_bag_per_sample_weights_backward")
def bag_weights_backward(g: Array, table: Array, index: Array, offsets: Array, *rest: Any) -> Array:
    bags, counts, _ = _bags(index, offsets, g.shape[0], (*rest, -1)[2])
    return xp.where(counts, xp.sum(widened(g)[bags] * embedding(table, index), -1), 0)
