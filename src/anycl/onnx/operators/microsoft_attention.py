"""The attention operators that ONNX Runtime's optimiser and model builder leave in models."""

from collections.abc import Sequence
from typing import Any

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.core import apply
from anycl.array.nn import attention
from anycl.array.nn.attention import attend, join_heads, split_heads, within_window
from anycl.array.nn.quantized import matmul_to_float
from anycl.errors import InputError, ModelError
from anycl.graph.dtypes import INT64
from anycl.graph.sizes import Size
from anycl.onnx.operators.attention import rotary_embedding
from anycl.onnx.registry import operator
from anycl.onnx.values import known_scalar

_DOMAIN = "com.microsoft"


def _refuse(**options: Any) -> None:
    for name, value in options.items():
        if value:
            raise ModelError(f"{name} is not supported")


def _allowed_keys(mask: Array, batch: Size, queries: Size, keys: Size) -> Array:
    """A mask in any of its forms, as bools that broadcast to [batch, heads, queries, keys]."""
    if mask.ndim == 1:
        ends_and_starts, key = mask[:, None, None, None], xp.arange(keys)
        allowed = key < ends_and_starts[:batch]
        return allowed & (key >= ends_and_starts[batch:]) if mask.size == 2 * batch else allowed
    if mask.ndim == 4:
        return mask[:, :, keys - queries : keys, :keys] > 0
    return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0


def _attend_masked(
    heads: Sequence[Array],
    past: Sequence[Array | None],
    mask: Array | None,
    bias: Array | None,
    mask_filter_value: float,
    scale: float,
    unidirectional: int,
) -> tuple[Array, Array, Array, Array]:
    """The output, all keys and values, and the scores."""
    q, (k, v) = heads[0], map(attention.after_past, past, heads[1:])
    queries, keys, visible = q.shape[2], k.shape[2], None
    if mask is not None:
        mask = attention.bias_from(_allowed_keys(mask, q.shape[0], queries, keys), q.dtype, mask_filter_value)
    if unidirectional and queries > 1:
        visible = within_window(queries, keys, keys - heads[1].shape[2], -1, 0)
    result = attend(q, k, v, [bias, mask, visible], scale=scale or None)
    return join_heads(result.output), k, v, result.biased


@operator("Attention", domain=_DOMAIN)
def packed_attention(
    x: Array,
    weights: Array | None,
    bias: Array | None = None,
    mask_index: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    past_sequence_length: Array | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] | None = None,
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Array, Array | None]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    x = x if weights is None else x @ weights
    x, sizes = x if bias is None else x + bias, qkv_hidden_sizes or [x.shape[-1] // 3] * 3
    if len(sizes) != 3 or sum(sizes) != x.shape[-1]:
        raise InputError(f"{x.shape[-1]} columns of weights do not split into {tuple(sizes)}")
    first, second = sizes[0], sizes[0] + sizes[1]
    heads = [split_heads(part, num_heads) for part in (x[..., :first], x[..., first:second], x[..., second:])]
    pasts = (None, None) if past is None else (past[0], past[1])
    options = mask_filter_value, scale, unidirectional
    output, k, v, _ = _attend_masked(heads, pasts, mask_index, attention_bias, *options)
    return output, xp.stack([k, v]) if k.shape == v.shape else None


@operator("QAttention", domain=_DOMAIN, passes_to=[packed_attention])
def quantized_attention(
    x: Array,
    weights: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask_index: Array | None = None,
    x_zero: Array | None = None,
    weight_zero: Array | None = None,
    past: Array | None = None,
    **options: Any,
) -> tuple[Array, Array | None]:
    projected = matmul_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return packed_attention(projected, None, None, mask_index, past, **options)


@operator("MultiHeadAttention", domain=_DOMAIN)
def multi_head_attention(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    key_padding_mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_sequence_length: Array | None = None,
    cache_indirection: Array | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Array, Array, Array, Array]:
    _refuse(
        past_sequence_length=past_sequence_length is not None, cache_indirection=cache_indirection is not None
    )
    heads: list[Array] = []
    for given in (query, key, value):
        if given is not None and given.ndim == 5:
            heads += [xp.moveaxis(given[:, :, :, part], 2, 1) for part in range(given.shape[3])]
        elif given is not None:
            heads.append(given if given.ndim == 4 else split_heads(given, num_heads))
    if len(heads) != 3:
        raise InputError(f"the inputs hold {len(heads)} of the three tensors query, key and value")
    if bias is not None:
        # Keys and values that come split into heads are from a cache, and have their bias already.
        for number in range(1 if key is not None and key.ndim == 4 else 3):
            start, width = number * num_heads * heads[0].shape[3], heads[number].shape[3]
            part = xp.reshape(bias[start : start + num_heads * width], (num_heads, 1, width))
            heads[number] = heads[number] + part
    past = (None, None) if past_key is None or past_value is None else (past_key, past_value)
    options = mask_filter_value, scale, unidirectional
    return _attend_masked(heads, past, key_padding_mask, attention_bias, *options)


@operator("GroupQueryAttention", domain=_DOMAIN)
def group_query_attention(
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    seqlens_k: Array,
    total_sequence_length: Array,
    cos_cache: Array | None = None,
    sin_cache: Array | None = None,
    position_ids: Array | None = None,
    attention_bias: Array | None = None,
    head_sink: Array | None = None,
    k_scale: Array | None = None,
    v_scale: Array | None = None,
    q_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    query_seqlens: Array | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> tuple[Array, Array, Array, Array]:
    _refuse(
        k_quant_type=k_quant_type != "NONE",
        v_quant_type=v_quant_type != "NONE",
        sliding_window_cache=sliding_window_cache,
    )
    if key is None or value is None:
        packed = split_heads(query, num_heads + 2 * kv_num_heads)
        q, k, v = packed[:, :num_heads], packed[:, num_heads:-kv_num_heads], packed[:, -kv_num_heads:]
    else:
        q, k, v = map(split_heads, (query, key, value), (num_heads, kv_num_heads, kv_num_heads))
    if q_norm_weight is not None and k_norm_weight is not None:
        q = nn.normalize(q, 3, q_norm_epsilon or qk_norm_epsilon, center=False) * q_norm_weight
        k = nn.normalize(k, 3, k_norm_epsilon or qk_norm_epsilon, center=False) * k_norm_weight
    batch, queries, total = q.shape[0], q.shape[2], known_scalar(total_sequence_length)
    room = total if past_key is None else max(total, past_key.shape[2])
    lengths = apply("checked_index", xp.reshape(xp.astype(seqlens_k, INT64), (batch, 1, 1, 1)), room) + 1
    # A first prompt may be padded on the right, and so be longer than its length.
    valid = queries if query_seqlens is None else xp.reshape(query_seqlens, lengths.shape)
    offset = xp.maximum(lengths - valid, 0)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        if position_ids is None or position_ids.shape != (batch, queries):
            position_ids = offset[:, 0, 0] + xp.arange(queries)
        angles = cos_cache, sin_cache, position_ids
        q, k = (attention.rotate(x, *angles, interleaved=bool(rotary_interleaved)) for x in (q, k))
    keys, values = (
        attention.updated_cache(past, new, offset, room) if new.shape[2] != 0 or past is None else past
        for past, new in ((past_key, k), (past_value, v))
    )
    left = local_window_size - 1 if local_window_size > 0 else -1
    visible = within_window(queries, total, offset, left, 0 if causal else -1)
    allowed = xp.arange(total) < lengths if visible is None else (xp.arange(total) < lengths) & visible
    masks = [allowed, None if attention_bias is None else attention_bias[..., :total]]
    if head_sink is None and smooth_softmax == 1:
        head_sink = xp.zeros(num_heads, dtype=q.dtype)
    k, v = keys[:, :, :total], values[:, :, :total]
    # Only the padding of a prompt can see no key at all, through a window.
    result = attend(
        q, k, v, masks, scale=scale or None, softcap=softcap, sink=head_sink, zero_if_all_masked=left >= 0
    )
    return join_heads(result.output), keys, values, result.weights if qk_output == 2 else result.products


@operator("RotaryEmbedding", domain=_DOMAIN)
def rotary_embedding_from_offset(
    x: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    if position_ids.ndim < 2:
        position_ids = (xp.reshape(position_ids, (1,)) + xp.arange(x.shape[-2]))[None]
    width = rotary_embedding_dim or 2 * cos_cache.shape[1]
    sizes = {"num_heads": num_heads or x.shape[-1] // width, "rotary_embedding_dim": width}
    return rotary_embedding(x, cos_cache, sin_cache, position_ids, interleaved=interleaved, **sizes)
