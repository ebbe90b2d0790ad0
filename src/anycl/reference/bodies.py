"""What each primitive computes, from the shape and dtype of its result, its operands and its attributes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anycl.errors import InternalError
from anycl.graph.block_formats import BlockFormat, Codes
from anycl.graph.dtypes import BOOL, computed_as, identity
from anycl.graph.functions import FUNCTIONS, checked_index
from anycl.graph.numerics import COMPRESSED_BLOCK
from anycl.graph.primitives import MARKS, Cell, reach
from anycl.reference import blocks, layers, numerics
from anycl.reference.accumulation import COMBINE, summed_as, widened

Extents = tuple[int, ...]
Array = np.ndarray

BODIES: dict[str, Callable[..., Any]] = {}
_BLOCK = 1 << 15  # elements whose temporaries stay in a core's cache


def _body(function: Callable[..., Any]) -> Callable[..., Any]:
    name = function.__name__.lstrip("_")

    def checked(shape: Extents, dtype: np.dtype, *operands: Array, **attributes: Any) -> Array:
        # A kernel would read past the end of a folded constant that is too small.
        result = np.asarray(function(shape, dtype, *operands, **attributes)).astype(dtype, copy=False)
        if result.shape != shape:
            raise InternalError(f"{name} gave a value of shape {result.shape} instead of {shape}")
        return result

    BODIES[name] = checked
    return function


for _function in (numerics.fft, numerics.cholesky, numerics.lu, numerics.qr, numerics.diagonalize):
    _body(_function)
for _function in layers.ALL:
    _body(_function)


def _unrepeated(x: Array) -> Array:
    """`x` with its broadcast axes back at size 1, so that no work or memory is spent on repeats."""
    if 0 not in x.strides:
        return x
    return x[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in x.strides)]


def _slices(starts: Extents, steps: Extents, shape: Extents) -> tuple[Any, ...]:
    stops = [start + step * count for start, step, count in zip(starts, steps, shape, strict=True)]
    parts = zip(starts, stops, steps, shape, strict=True)
    return (
        *(slice(a, b if b >= 0 else None, step) if count else slice(0) for a, b, step, count in parts),
        ...,
    )


@_body
def _fill(shape: Extents, dtype: np.dtype, *, value: Any) -> Array:
    return np.broadcast_to(np.asarray(value).astype(dtype), shape)


@_body
def _iota(shape: Extents, dtype: np.dtype) -> Array:
    return np.arange(shape[0], dtype=dtype)


@_body
def _keep(shape: Extents, dtype: np.dtype, x: Array, *others: Array) -> Array:
    return x


BODIES.update(dict.fromkeys(MARKS, BODIES["keep"]))


@_body
def _map(shape: Extents, dtype: np.dtype, *operands: Array, function: str) -> Array:
    body = FUNCTIONS[function].numpy
    values = [widened(_unrepeated(operand)) for operand in operands]
    if len(values) == 1 and not isinstance(body, np.ufunc) and values[0].size > _BLOCK:
        blocks = np.array_split(values[0].reshape(-1), values[0].size // _BLOCK)
        result = np.concatenate([body(block) for block in blocks]).reshape(values[0].shape)
    else:
        result = np.asarray(body(*values))
    result = result.astype(dtype, copy=False)
    return result if result.shape == shape else np.broadcast_to(result, shape)


@_body
def _cast(shape: Extents, dtype: np.dtype, x: Array) -> Array:
    return np.broadcast_to(widened(_unrepeated(x)).astype(dtype), shape)


@_body
def _bitcast(shape: Extents, dtype: np.dtype, x: Array) -> Array:
    return x.view(dtype)


@_body
def _reshape(shape: Extents, dtype: np.dtype, x: Array) -> Array:
    return x.reshape(shape)


@_body
def _transpose(shape: Extents, dtype: np.dtype, x: Array, *, axes: Extents) -> Array:
    return x.transpose(axes)


@_body
def _broadcast(shape: Extents, dtype: np.dtype, x: Array) -> Array:
    return np.broadcast_to(x, shape)


@_body
def _slice(shape: Extents, dtype: np.dtype, x: Array, *, starts: Extents, steps: Extents) -> Array:
    return x[_slices(starts, steps, shape)]


@_body
def _update(
    shape: Extents, dtype: np.dtype, base: Array, value: Array, *, starts: Extents, steps: Extents
) -> Array:
    result = base.copy()
    result[_slices(starts, steps, value.shape)] = value
    return result


@_body
def _strided(shape: Extents, dtype: np.dtype, x: Array, *, offset: int, strides: Extents) -> Array:
    lowest, highest = reach(offset, strides, shape)
    if 0 not in shape and (lowest < 0 or highest >= x.size):
        raise InternalError(f"a view reaches from element {lowest} to {highest} of an array of {x.size}")
    steps = [stride * x.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(np.ravel(x)[offset:], shape, steps)


def _write_strided(base: Array, value: Array, *, offset: int, strides: Extents) -> None:
    _strided(value.shape, base.dtype, base, offset=offset, strides=strides)[...] = value


@_body
def _strided_update(shape: Extents, dtype: np.dtype, base: Array, value: Array, **place: Any) -> Array:
    result = base.copy()
    _write_strided(result, value, **place)
    return result


@_body
def _concat(shape: Extents, dtype: np.dtype, *parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


@_body
def _gather(shape: Extents, dtype: np.dtype, x: Array, index: Array, *, axis: int) -> Array:
    if 0 in shape:
        return np.empty(shape, dtype)
    index = checked_index(_unrepeated(index), x.shape[axis])
    if index.size == index.shape[axis]:
        # NumPy would first copy out every repeat of a broadcast `x`.
        once = [slice(None if step or place == axis else 1) for place, step in enumerate(x.strides)]
        result = np.take(x[tuple(once)], index.reshape(-1), axis)
    else:
        result = np.take_along_axis(x, index, axis)
    # Where `x` repeats, or the index does along `axis` itself, only one of the repeats was taken.
    return result if result.shape == shape else np.broadcast_to(result, shape)


def _write_rows(base: Array, index: Array, rows: Array, *, combine: str | None, distinct: bool) -> None:
    index = checked_index(index, base.shape[0])
    if combine is None:
        base[index] = rows
    else:
        COMBINE[combine].at(base, index, widened(rows))


@_body
def _scatter(shape: Extents, dtype: np.dtype, base: Array, index: Array, rows: Array, **manner: Any) -> Array:
    result = widened(base).copy()
    _write_rows(result, index, rows, **manner)
    return result


# The forms that change their first operand, which is row-major, instead of giving a copy of it.
IN_PLACE: dict[str, Callable[..., None]] = {"strided_update": _write_strided, "scatter": _write_rows}


@_body
def _reduce(shape: Extents, dtype: np.dtype, x: Array, *, reduction: str, axes: Extents) -> Array:
    x = widened(x)
    working = summed_as(dtype, math.prod(x.shape[axis] for axis in axes)) if reduction == "sum" else x.dtype
    return COMBINE[reduction].reduce(x, axes, working, keepdims=True, initial=identity(reduction, dtype))


@_body
def _scan(shape: Extents, dtype: np.dtype, x: Array, *, reduction: str) -> Array:
    return COMBINE[reduction].accumulate(widened(x), -1, computed_as(dtype))


@_body
def _argsort(shape: Extents, dtype: np.dtype, x: Array) -> Array:
    return np.argsort(widened(x), kind="stable")


@_body
def _sort(shape: Extents, dtype: np.dtype, x: Array) -> Array:
    return np.sort(widened(x), kind="stable")


@_body
def _count_blocks(shape: Extents, dtype: np.dtype, mask: Array) -> Array:
    return np.add.reduceat(mask, np.arange(0, mask.size, COMPRESSED_BLOCK), dtype=dtype)


@_body
def _compress(shape: Extents, dtype: np.dtype, x: Array, mask: Array, ends: Array) -> Array:
    return x[mask]


@_body
def _matmul(shape: Extents, dtype: np.dtype, a: Array, b: Array, *, needed: str | None = None) -> Array:
    sums = computed_as(dtype)
    # BLAS has no integers, but float64 holds sums of 8-bit products exactly.
    exact = dtype.kind in "iu" and a.itemsize == b.itemsize == 1 and dtype != BOOL
    a, b = (operand.astype(np.float64 if exact else sums, copy=False) for operand in (a, b))
    return (a @ b).astype(np.int64) if exact else a @ b


@_body
def _pack_blocks(
    shape: Extents, dtype: np.dtype, octets: Array, *parameters: Array, format: BlockFormat, codes: Codes
) -> Array:
    def read(outputs: slice) -> blocks.Streams:
        streams = {
            name: each[outputs] for name, each in zip(("scales", "zero_points"), parameters, strict=False)
        }
        return streams | {"codes": blocks.read_codes(format, codes, octets, outputs)}

    return blocks.pack(format, codes.outputs, codes.depth, read)


@_body
def _block_matmul(
    shape: Extents, dtype: np.dtype, a: Array, words: Array, *, format: BlockFormat, int8: bool
) -> Array:
    a = blocks.rounded_to_int8(widened(a), format.run) if int8 and a.size else widened(a)
    return blocks.multiply(format, a, words, shape[1])


@_body
def _block_rows(
    shape: Extents, dtype: np.dtype, words: Array, index: Array, *, format: BlockFormat, outputs: int
) -> Array:
    return blocks.unpack_rows(format, shape[1], words, checked_index(index, outputs))


def _on_256_levels(x: Array) -> Array:
    below, above = -x.min((1, 2), keepdims=True, initial=0), x.max((1, 2), keepdims=True, initial=0)
    scale = np.where(above + below > 0, (above + below) / 255, 1)
    return np.minimum(np.rint(x / scale), 255 - np.rint(below / scale)) * scale


@_body
def _recur(
    shape: Extents, dtype: np.dtype, initial: Array, weights: Array, *operands: Array, cells: tuple[Cell, ...]
) -> Array:
    history, (phases, layers, hidden, gates, _) = np.empty(shape, dtype), weights.shape
    history[:, 0] = initial
    matrices = np.ascontiguousarray(weights, dtype).reshape(phases, layers, hidden, gates * hidden)
    parts = [part for operand in operands for part in np.moveaxis(operand, 3, 0)]
    numbers = [np.array(cell.numbers, dtype) for cell in cells]
    for step in range(shape[1] - 1):
        time, phase = divmod(step, phases)
        first = _on_256_levels(history[0, step]) if weights.dtype.kind in "iu" else history[0, step]
        products = (first @ matrices[phase]).reshape(*shape[2:4], gates, hidden).transpose(2, 0, 1, 3)
        values = [*products, *history[:, step], *[part[time] for part in parts], *numbers[phase]]
        for function, places in cells[phase].calls:
            values.append(FUNCTIONS[function].numpy(*[values[place] for place in places]))
        for state, place in enumerate(cells[phase].results):
            history[state, step + 1] = values[place]
    return history


@_body
def _linear_attention(
    shape: Extents, dtype: np.dtype, state: Array, *sequences: Array, delta: bool, keeps_states: bool
) -> Array:
    outputs, states = [state[:, :0]], []
    for queries, key, value, decay, rate in zip(*[x.swapaxes(0, 1) for x in sequences], strict=True):
        state, change = state * decay[..., None], value[:, None]
        if delta:
            change = rate[:, None, None] * (change - key[:, None] @ state)
        state = state + key[..., None] * change
        outputs.append(queries @ state)
        states += [state] * keeps_states
    return np.concatenate(outputs + (states if keeps_states else [state]), 1)


@_body
def _triangular_solve(
    shape: Extents, dtype: np.dtype, a: Array, b: Array, *, lower: bool, unit_diagonal: bool, band: bool
) -> Array:
    # Read backwards, an upper triangle is a lower one.
    step = 1 if lower else -1
    a, x = np.ascontiguousarray(a[..., ::step, ::step]), b[..., ::step, :].copy()
    for row in range(x.shape[-2]):
        stretch = a[..., None, -row - 1 :, row] if band else a[..., None, row, : row + 1]
        x[..., row, None, :] -= stretch[..., :-1] @ x[..., row + 1 - stretch.shape[-1] : row, :]
        if not unit_diagonal:
            x[..., row, :] /= stretch[..., -1]
    return x[..., ::step, :]


@_body
def _forest(
    shape: Extents,
    dtype: np.dtype,
    keys: Array,
    nodes: Array,
    roots: Array,
    leaves: Array,
    *,
    reduction: str,
    depth: int,
) -> Array:
    feature, low, span, following = np.ascontiguousarray(nodes.T)
    unsigned, result = f"u{keys.itemsize}", np.empty(shape, dtype)
    step = max(1, _BLOCK // roots.size)
    for start in range(0, len(keys), step):
        block = keys[start : start + step]
        places, rows = np.repeat(roots.T[..., None], len(block), 2), np.arange(len(block))
        while ((spans := span[places]) != -1).any():
            beyond = (block[rows, feature[places]] - low[places]).view(unsigned) > spans.view(unsigned)
            places = following[places] + beyond
        result[start : start + step] = COMBINE[reduction].reduce(leaves[low[places]]).swapaxes(0, 1)
    return result


@_body
def _couple(shape: Extents, dtype: np.dtype, forms: Array, *, tolerance: float, most_sweeps: int) -> Array:
    shares = np.full(shape, 1 / shape[1], dtype)
    for _ in range(most_sweeps):
        slopes = np.einsum("rij,rj->ri", forms, shares)
        unsettled = np.abs(slopes - np.vecdot(shares, slopes)[:, None]).max(1) >= tolerance
        if not unsettled.any():
            break
        for i in range(shape[1]):
            slopes = np.einsum("rij,rj->ri", forms, shares)
            shares[:, i] += unsettled * (np.vecdot(shares, slopes) - slopes[:, i]) / forms[:, i, i]
            shares /= shares.sum(1, keepdims=True)
    return shares
