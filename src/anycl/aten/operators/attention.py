"""Scaled dot-product attention. The backward pass computes the scores again, so none are kept."""

import math
from typing import Any

import anycl.array as xp
from anycl.array import Array
from anycl.array.nn.attention import attend, within_window
from anycl.aten.registry import cotangents, operator
from anycl.aten.seeds import key_of, new_seed


def _attention(
    q: Array, k: Array, v: Array, mask: Array | None, is_causal: bool, scale: Any, rate: float, seed: Any
) -> Array:
    visible = within_window(q.shape[2], k.shape[2], 0, -1, 0) if is_causal else None
    key = key_of(seed) if rate else None
    return attend(
        q,
        k,
        v,
        [mask, visible],
        scale=scale,
        zero_if_all_masked=mask is not None,
        dropout_rate=rate,
        dropout_key=key,
    ).output


def _unused_sums(q: Array, queries: Any) -> Array:
    """PyTorch's own kernels keep each row's log-sum-exp for their backward pass."""
    return xp.full((*q.shape[:2], queries), math.nan)


@operator("_scaled_dot_product_efficient_attention")
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    has_sums: bool,
    rate: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> list[Array]:
    seed = new_seed() if rate else xp.zeros((), xp.int64)
    result = _attention(q, k, v, mask, is_causal, scale, rate, seed)
    return [result, _unused_sums(q, (q.shape[2] + 31) // 32 * 32 * has_sums), seed, xp.zeros_like(seed)]


@operator("_scaled_dot_product_efficient_attention_backward")
def attention_backward(g: Array, *rest: Any, scale: float | None = None) -> list[Array | None]:
    q, k, v, mask, _, _, seed, _, rate, wanted, *causality = rest

    def forward(q: Array, k: Array, v: Array, mask: Array | None = mask) -> Array:
        return _attention(q, k, v, mask, any(causality), scale, rate, seed)

    if mask is not None and wanted[3]:
        return [*cotangents(forward, [q, k, v, mask], g)]
    return [*cotangents(forward, [q, k, v], g), None]


@operator("_scaled_dot_product_flash_attention_for_cpu")
def host_attention(
    q: Array,
    k: Array,
    v: Array,
    _: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> list[Array]:
    """The form that a graph of host tensors has. It never has dropout."""
    return [_attention(q, k, v, attn_mask, is_causal, scale, 0, None), _unused_sums(q, q.shape[2])]


@operator("_scaled_dot_product_flash_attention_for_cpu_backward")
def host_attention_backward(g: Array, *rest: Any, attn_mask: Any = None, scale: Any = None) -> list[Array]:
    return cotangents(lambda q, k, v: _attention(q, k, v, attn_mask, rest[-1], scale, 0, None), rest[:3], g)
