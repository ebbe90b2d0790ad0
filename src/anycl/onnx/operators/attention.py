"""Attention and rotary position embedding."""

import math
from collections.abc import Callable
from typing import Any

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.nn.attention import (
    after_past,
    attend,
    bias_from,
    join_heads,
    rotate,
    split_heads,
    within_window,
)
from anycl.errors import InputError, ModelError
from anycl.graph.dtypes import computed_as
from anycl.onnx.registry import operator
from anycl.onnx.values import dtype_of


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
    k, v = after_past(past_key, k), after_past(past_value, v)
    queries, keys, offset, filled = (
        q.shape[-2],
        k.shape[-2],
        0 if past_key is None else past_key.shape[2],
        None,
    )
    if mask is not None:
        mask = xp.astype(bias_from(mask, q.dtype), q.dtype)
        if mask.ndim and mask.shape[-1] < keys:
            mask = nn.pad(mask, [*[(0, 0)] * (mask.ndim - 1), (0, keys - mask.shape[-1])], -math.inf)
    if lengths is not None:
        lengths = xp.reshape(lengths, (lengths.size, 1, 1, 1))
        offset, filled = lengths - queries if past_key is None else offset, xp.arange(keys) < lengths
    visible = within_window(queries, keys, offset, left_window_size, 0 if is_causal else right_window_size)
    masks, real = [mask, filled, visible], dtype_of(softmax_precision) if softmax_precision else None
    can_hide_all = mask is not None or lengths is not None or left_window_size >= 0
    output, *stages = attend(
        q, k, v, masks, scale=scale, softcap=softcap, softmax_dtype=real, zero_if_all_masked=can_hide_all
    )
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
    return xp.astype(weights @ xp.repeat(v, q.shape[1] // v.shape[1], axis=1), q.dtype)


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
    turned = rotate(
        heads, cos_cache[..., :pairs], sin_cache[..., :pairs], position_ids, interleaved=bool(interleaved)
    )
    return turned if x.ndim == 4 else join_heads(turned)
