"""Attention and rotary position embedding. Heads are laid out [batch, heads, tokens, width]."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import anycl.array as xp
from anycl.array import Array, nn
from anycl.errors import InputError, ModelError
from anycl.graph.dtypes import BOOL, computed_as
from anycl.graph.sizes import Size
from anycl.onnx.operators.resize import repeat_each
from anycl.onnx.registry import operator
from anycl.onnx.values import dtype_of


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


def bias_from(allowed: Array, dtype: Any, penalty: float = -math.inf) -> Array:
    return xp.where(allowed, xp.zeros((), dtype=dtype), penalty)


def within_window(queries: Size, keys: Size, offset: Any, left: int, right: int) -> Array | None:
    """Which keys each query sees, if query `i` stands at `offset + i`. A negative side is unbounded."""
    ahead = xp.arange(keys) - (xp.arange(queries)[:, None] + offset)
    limits = [ahead >= -left] * (left >= 0) + [ahead <= right] * (right >= 0)
    return reduce(xp.logical_and, limits) if limits else None


def attend(
    q: Array,
    k: Array,
    v: Array,
    biases: Sequence[Array] = (),
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    sink: Array | None = None,
    softmax_dtype: Any = None,
) -> Attended:
    """Scaled dot-product attention, in which neighbouring query heads may share a key and value head.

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

    k, v = (k, v) if heads == groups else (k[:, :, None], v[:, :, None])
    scale = 1 / math.sqrt(width) if scale is None else scale
    if computed_as(q.dtype) == q.dtype or scale < 0:
        products = grouped(q) @ k.mT * scale
    else:
        # Unscaled products could overflow 16 bits.
        products = grouped(q * math.sqrt(scale)) @ (k * math.sqrt(scale)).mT
    capped = xp.tanh(products / softcap) * softcap if softcap > 0 else products
    biased = capped + grouped(xp.astype(reduce(xp.add, biases), q.dtype)) if biases else capped
    scores = xp.astype(biased, softmax_dtype or q.dtype)
    if sink is None:
        weights = nn.softmax(scores)
    else:
        column = xp.broadcast_to(grouped(sink[:, None, None]), (*scores.shape[:-1], 1))
        weights = nn.softmax(xp.concat([scores, column], axis=-1))[..., :-1]
    output = xp.astype(weights, q.dtype) @ v
    return Attended(*map(ungrouped, (output, products, capped, biased, weights)))


@operator("Attention", since=23)
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    lengths: Array | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> tuple[Array, Array, Array, Array]:
    if qk_matmul_output_mode not in range(4) or (past_key is None) != (past_value is None):
        raise ModelError("qk_matmul_output_mode must be from 0 to 3, and past_key must come with past_value")
    packed = q.ndim == 3
    if packed:
        q, k, v = split_heads(q, q_num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    offset: Any = 0
    if past_key is not None and past_value is not None:
        k, v, offset = xp.concat([past_key, k], axis=2), xp.concat([past_value, v], axis=2), past_key.shape[2]
    queries, keys, biases = q.shape[-2], k.shape[-2], []
    if mask is not None:
        bias = bias_from(mask, q.dtype) if mask.dtype == BOOL else xp.astype(mask, q.dtype)
        if bias.ndim and bias.shape[-1] < keys:
            bias = nn.pad(bias, [*[(0, 0)] * (bias.ndim - 1), (0, keys - bias.shape[-1])], -math.inf)
        biases.append(bias)
    if lengths is not None:
        lengths = xp.reshape(lengths, (lengths.size, 1, 1, 1))
        offset = lengths - queries if past_key is None else offset
        biases.append(bias_from(xp.arange(keys) < lengths, q.dtype))
    visible = within_window(queries, keys, offset, left_window_size, 0 if is_causal else right_window_size)
    biases += [] if visible is None else [bias_from(visible, q.dtype)]
    softmax_dtype = dtype_of(softmax_precision) if softmax_precision else None
    output, *stages = attend(q, k, v, biases, scale=scale, softcap=softcap, softmax_dtype=softmax_dtype)
    if mask is not None or lengths is not None or left_window_size >= 0:
        sees = xp.any(xp.broadcast_arrays(reduce(xp.add, biases), xp.arange(keys))[0] != -math.inf, axis=-1)
        output, stages[3] = (xp.where(sees[..., None], x, 0) for x in (output, stages[3]))
    output = xp.astype(output, q.dtype)
    return join_heads(output) if packed else output, k, v, stages[qk_matmul_output_mode]


@operator("FlexAttention", domain="ai.onnx.preview")
def flexible_attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    prob_mod: Callable[[Array], list[Any]] | None = None,
    scale: float | None = None,
    score_mod: Callable[[Array], list[Any]] | None = None,
    softmax_precision: int | None = None,
) -> Array:
    real = dtype_of(softmax_precision) if softmax_precision else computed_as(q.dtype)
    scores = attend(xp.astype(q, real), xp.astype(k, real), xp.astype(v, real), scale=scale).products
    weights = nn.softmax(scores if score_mod is None else score_mod(scores)[0])
    weights = weights if prob_mod is None else prob_mod(weights)[0]
    return xp.astype(weights @ repeat_each(v, {1: q.shape[1] // v.shape[1]}), q.dtype)


def rotate(x: Array, cos: Array, sin: Array, *, interleaved: bool) -> Array:
    """Turn pairs from the front of each head by angles of the shape [batch, tokens, pairs]."""
    pairs, leading = cos.shape[-1], x.shape[:-1]
    if 2 * pairs > x.shape[-1] or cos.shape != sin.shape:
        raise InputError(f"cosines {cos.shape} and sines {sin.shape} do not fit heads of shape {x.shape}")
    axis = -1 if interleaved else -2
    turned = xp.reshape(x[..., : 2 * pairs], (*leading, *((pairs, 2) if interleaved else (2, pairs))))
    cos, sin = (xp.expand_dims(xp.expand_dims(table, axis=-3), axis=axis) for table in (cos, sin))
    signs = xp.asarray([-1, 1] if interleaved else [[-1], [1]], dtype=x.dtype)
    turned = xp.astype(turned * cos + xp.flip(turned, axis=axis) * (sin * signs), x.dtype)
    return xp.concat([xp.reshape(turned, (*leading, 2 * pairs)), x[..., 2 * pairs :]], axis=-1)


@operator("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Array,
    cos_cache: Array,
    sin_cache: Array,
    position_ids: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = x if x.ndim == 4 else split_heads(x, num_heads)
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    if cos_cache.shape[-1] < pairs:
        raise InputError(f"a cache of shape {cos_cache.shape} has too few angles for {pairs} pairs")
    cos, sin = (
        (table if position_ids is None else xp.take(table, position_ids, axis=0))[..., :pairs]
        for table in (cos_cache, sin_cache)
    )
    turned = rotate(heads, cos, sin, interleaved=bool(interleaved))
    return turned if x.ndim == 4 else join_heads(turned)
