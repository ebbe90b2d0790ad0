"""Attention, key-value caches and rotary position embedding. Heads are [batch, heads, tokens, width]."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import anycl.array as xp
from anycl.array.core import Array
from anycl.array.nn.dropout import dropout
from anycl.array.nn.norms import softmax
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.dtypes import BOOL, computed_as
from anycl.graph.sizes import Size, same


class Attended(NamedTuple):
    """The result, and the scores at each stage. Those that nobody uses are never computed."""

    output: Array
    products: Array
    capped: Array
    biased: Array
    weights: Array


def split_heads(x: Array, heads: int | None) -> Array:
    """From [batch, tokens, heads * width]."""
    if x.ndim != 3 or not heads or heads < 0 or x.shape[2] % heads != 0:
        raise InputError(f"a tensor of shape {x.shape} cannot be split into {heads} heads")
    return xp.moveaxis(xp.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def join_heads(x: Array) -> Array:
    return xp.reshape(xp.moveaxis(x, 1, 2), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def bias_from(mask: Array, dtype: Any, penalty: float = -math.inf) -> Array:
    return xp.where(mask, xp.zeros((), dtype=dtype), penalty) if mask.dtype == BOOL else mask


def within_window(queries: Size, keys: Size, offset: Any, left: int, right: int) -> Array | None:
    """Which keys each query sees, if query `i` stands at `offset + i`. A negative side is unbounded."""
    ahead = xp.arange(keys) - (xp.arange(queries)[:, None] + offset)
    limits = [ahead >= -left] * (left >= 0) + [ahead <= right] * (right >= 0)
    return reduce(xp.logical_and, limits) if limits else None


def attend(
    q: Array,
    k: Array,
    v: Array,
    masks: Sequence[Array | None] = (),
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    sink: Array | None = None,
    softmax_dtype: Any = None,
    zero_if_all_masked: bool = False,
    dropout_rate: float = 0.0,
    dropout_key: Array | None = None,
) -> Attended:
    """Scaled dot-product attention, in which neighbouring query heads may share a key and value head.

    A mask says which keys a query may see if it is bool, and is otherwise added to the scores.
    `sink` is, for each head, a score that takes part in the softmax but has no value.
    """
    if not q.ndim == k.ndim == v.ndim == 4 or k.shape[:3] != v.shape[:3] or q.shape[1] % k.shape[1] != 0:
        raise InputError(f"queries {q.shape}, keys {k.shape} and values {v.shape} do not match")
    (batch, heads, queries, width), groups = q.shape, k.shape[1]

    def grouped(x: Array) -> Array:
        if heads == groups:
            return x
        x = xp.broadcast_to(x, (batch, heads, queries, x.shape[-1]))
        return xp.reshape(x, (batch, groups, heads // groups, queries, x.shape[-1]))

    def ungrouped(x: Array) -> Array:
        return xp.astype(xp.reshape(x, (batch, heads, queries, x.shape[-1])), q.dtype)

    def shared(x: Array) -> Array:
        if heads == groups:
            return x
        x = x[:, :, None]
        if not same(batch * groups, 1):
            return x
        # The compiler would take all the heads of a single group as the rows of one, in a single task.
        return x.like(primitives.keep(primitives.broadcast(x.node, (1, 1, heads, *x.shape[3:]))))

    scale = 1 / math.sqrt(width) if scale is None else scale
    if computed_as(q.dtype) == q.dtype or scale < 0:
        products = grouped(q) @ shared(k).mT * scale
    else:
        # Unscaled products could overflow 16 bits.
        products = grouped(q * math.sqrt(scale)) @ shared(k * math.sqrt(scale)).mT
    capped = xp.tanh(products / softcap) * softcap if softcap > 0 else products
    biases = [bias_from(mask, q.dtype) for mask in masks if mask is not None]
    biased = capped + grouped(xp.astype(reduce(xp.add, biases), q.dtype)) if biases else capped
    scores = xp.astype(biased, softmax_dtype or q.dtype)
    if sink is None:
        weights = softmax(scores)
    else:
        column = xp.broadcast_to(grouped(sink[:, None, None]), (*scores.shape[:-1], 1))
        weights = softmax(xp.concat([scores, column], axis=-1))[..., :-1]
    kept = dropout(weights, dropout_rate, dropout_key) if dropout_rate else weights
    output = xp.astype(kept, q.dtype) @ shared(v)
    result = Attended(*map(ungrouped, (output, products, capped, biased, weights)))
    if not (zero_if_all_masked and biases):
        return result
    bias, _ = xp.broadcast_arrays(reduce(xp.add, biases), xp.arange(k.shape[-2]))
    sees = xp.any(bias != -math.inf, axis=-1, keepdims=True)
    return result._replace(output=xp.where(sees, result.output, 0), weights=xp.where(sees, result.weights, 0))


def after_past(past: Array | None, new: Array) -> Array:
    return new if past is None else xp.concat([past, new], axis=2)


def updated_cache(past: Array | None, new: Array, offset: Array, room: Size) -> Array:
    """A cache of `room` tokens: those of `past` up to each row's `offset`, then the `new` ones."""
    token = xp.arange(room)
    place = token[:, None] - offset
    count = new.shape[2]
    fresh = new if same(count, 1) else xp.take_along_axis(new, xp.clip(place, 0, count - 1), axis=2)
    old: Any = 0
    if past is not None and past.shape[2] != 0:
        # Gathering, unlike padding, needs no copy of its own.
        old = xp.take(past, xp.minimum(token, past.shape[2] - 1), axis=2)
    return xp.where(place < 0, old, xp.where(place < count, fresh, 0))


def rotate(x: Array, cos: Array, sin: Array, positions: Array | None, *, interleaved: bool) -> Array:
    """Turn pairs from the front of each head.

    The angles are [batch, tokens, pairs], or tables with a row for each of the [batch, tokens] `positions`.
    """
    cos, sin = (table if positions is None else xp.take(table, positions, axis=0) for table in (cos, sin))
    pairs, leading = cos.shape[-1], x.shape[:-1]
    if 2 * pairs > x.shape[-1] or cos.shape != sin.shape:
        raise InputError(f"cosines {cos.shape} and sines {sin.shape} do not fit heads of shape {x.shape}")
    axis = -1 if interleaved else -2
    turned = xp.reshape(x[..., : 2 * pairs], (*leading, *((pairs, 2) if interleaved else (2, pairs))))
    cos, sin = (xp.expand_dims(xp.expand_dims(table, axis=-3), axis=axis) for table in (cos, sin))
    signs = xp.asarray([-1, 1] if interleaved else [[-1], [1]], dtype=x.dtype)
    turned = xp.astype(turned * cos + xp.flip(turned, axis=axis) * (sin * signs), x.dtype)
    return xp.concat([xp.reshape(turned, (*leading, 2 * pairs)), x[..., 2 * pairs :]], axis=-1)


def linear_attention(
    q: Array,
    k: Array,
    v: Array,
    state: Array | None = None,
    decay: Array | None = None,
    rate: Array | None = None,
    *,
    keeps_states: bool = False,
) -> list[Array]:
    """The outputs, the last [batch, heads, key width, value width] state and, if asked, that of each token.

    Each token scales the state's rows by its `decay`, and then adds its key times its value. With a
    [batch, heads, tokens] `rate`, it follows the delta rule. Neighbouring query heads may share a state.
    """
    (batch, heads, tokens, depth), width, sharing = k.shape, v.shape[3], q.shape[1] // k.shape[1]
    shape = (batch, heads, depth, width)
    if q.shape != (batch, heads * sharing, tokens, depth) or v.shape[:3] != k.shape[:3]:
        raise InputError(f"queries {q.shape}, keys {k.shape} and values {v.shape} do not match")
    if state is not None and state.shape != shape:
        raise InputError(f"the state must have the shape {shape}, got {state.shape}")
    one, state = xp.ones((), dtype=q.dtype), xp.zeros(shape, dtype=q.dtype) if state is None else state
    queries = xp.moveaxis(xp.reshape(q, (batch, heads, sharing, tokens, depth)), 2, 3)
    gates = [xp.broadcast_to(one if x is None else x, k.shape[:rank]) for x, rank in ((decay, 4), (rate, 3))]
    nodes = [xp.reshape(x, (batch * heads, *x.shape[2:])).node for x in (state, queries, k, v, *gates)]
    rows = q.like(primitives.linear_attention(nodes, delta=rate is not None, keeps_states=keeps_states))
    outputs = xp.reshape(rows[:, : tokens * sharing], (batch, heads, tokens, sharing, width))
    states = xp.reshape(
        rows[:, tokens * sharing :], (batch, heads, tokens if keeps_states else 1, depth, width)
    )
    outputs = xp.reshape(xp.moveaxis(outputs, 3, 2), (*q.shape[:3], width))
    return [outputs, states[:, :, -1] if tokens != 0 else state, *[xp.moveaxis(states, 2, 1)] * keeps_states]
