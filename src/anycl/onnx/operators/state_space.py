"""The layers of language models that carry a state of fixed size in place of a key-value cache."""

import math

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.nn import attention
from anycl.errors import InputError, ModelError
from anycl.graph.dtypes import FLOAT32
from anycl.onnx.registry import operator


@operator("CausalConvWithState", since=27)
@operator("CausalConvWithState", domain="com.microsoft")
def causal_conv(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    past: Array | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    ndim: int = 1,
) -> tuple[Array, Array]:
    if activation not in ("none", "silu", "swish") or ndim != 1:
        raise ModelError(f"the activation {activation!r} over {ndim} spatial axes is not supported")
    shape = (*x.shape[:2], (weights.shape[2] - 1) * dilation)
    if past is not None and past.shape != shape:
        raise InputError(f"the state must have the shape {shape}, got {past.shape}")
    history = xp.concat([xp.zeros(shape, dtype=x.dtype) if past is None else past, x], axis=2)
    wide = [xp.astype(operand, FLOAT32) for operand in (history, weights)]
    y = nn.conv(*wide, strides=(1,), dilations=(dilation,), pads=[(0, 0)], groups=int(x.shape[1]))
    y = y if bias is None else y + bias[:, None]
    return xp.astype(y if activation == "none" else y * nn.sigmoid(y), x.dtype), history[:, :, x.shape[2] :]


@operator("LinearAttention", since=27)
@operator("LinearAttention", domain="com.microsoft")
def linear_attention(
    query: Array,
    key: Array,
    value: Array,
    past: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
    output_count: int,
) -> tuple[Array, ...]:
    rule = "_".join(["gated"] * (decay is not None) + ["delta"] * (beta is not None)) or "linear"
    if rule != update_rule:
        raise ModelError(f"its update_rule is {update_rule!r}, but its inputs are those of {rule!r}")
    heads = q_num_heads, kv_num_heads, v_num_heads or kv_num_heads
    if not 1 <= kv_num_heads == min(heads[::2]) or max(heads) % kv_num_heads:
        raise ModelError(f"query, key and value cannot have {heads} heads")

    def split(x: Array, count: int, wanted: int = heads[2]) -> Array:
        return xp.repeat(attention.split_heads(xp.astype(x, FLOAT32), count), wanted // count, axis=1)

    q, k = split(query, q_num_heads, max(q_num_heads, heads[2])), split(key, kv_num_heads)
    v, state = split(value, heads[2]), None if past is None else xp.astype(past, FLOAT32)
    decay = None if decay is None else xp.exp(split(decay, heads[2]))
    rate = None if beta is None else split(beta, int(beta.shape[2]))[..., 0]
    output, *states = attention.linear_attention(q, k, v, state, decay, rate, keeps_states=output_count > 2)
    output = attention.join_heads(output * (scale or 1 / math.sqrt(k.shape[3])))
    state_dtype = query.dtype if past is None else past.dtype
    return xp.astype(output, query.dtype), *[xp.astype(x, state_dtype) for x in states]
