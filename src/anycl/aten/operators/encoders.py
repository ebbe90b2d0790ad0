"""The operators that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` use for inference."""

from typing import Any

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.nn.attention import attend, join_heads, split_heads
from anycl.aten.operators.linear_algebra import add_matmul
from anycl.aten.operators.norms import layer_norm
from anycl.aten.registry import cast, operator

_KEY_PADDING = 1  # the kind of mask that is [batch, keys]


def _linear(x: Array, weights: Array, bias: Array) -> Array:
    return cast(add_matmul(bias, x, weights.T), x.dtype)


@operator("_native_multi_head_attention")
def multi_head_attention(q: Array, k: Array, v: Array, _: Any, heads: int, *rest: Any) -> list[Any]:
    options = rest + (None, True, True, None)[len(rest) - 4 :]
    weights, biases, last_weights, last_bias, hidden, has_weights, averages, mask_kind = options
    parts = zip((q, k, v), xp.split(weights, 3), xp.split(biases, 3), strict=True)
    q, k, v = [split_heads(_linear(*part), heads) for part in parts]
    if hidden is not None and mask_kind == _KEY_PADDING:
        hidden = hidden[:, None, None]
    attended = attend(q, k, v, [None if hidden is None else hidden == 0])
    result = _linear(join_heads(attended.output), last_weights, last_bias)
    if not has_weights:
        return [result, None]
    return [result, xp.mean(attended.weights, 1) if averages else attended.weights]


@operator("_transformer_encoder_layer_fwd")
def encoder_layer(x: Array, width: Any, heads: int, *rest: Any) -> Array:
    projections, (uses_gelu, norms_first, epsilon), norms, dense = (
        rest[:4],
        rest[4:7],
        rest[7:11],
        rest[11:15],
    )
    mask, mask_kind = (*rest[15:], None, None)[:2]

    def attention(x: Array) -> Array:
        return multi_head_attention(x, x, x, width, heads, *projections, mask, False, False, mask_kind)[0]

    def feed_forward(x: Array) -> Array:
        x = _linear(x, dense[0], dense[1])
        return _linear(nn.gelu(x) if uses_gelu else xp.maximum(x, 0), dense[2], dense[3])

    def normalized(x: Array, first: int) -> Array:
        return cast(layer_norm(x, [width], norms[first], norms[first + 1], epsilon)[0], x.dtype)

    for first, block in ((0, attention), (2, feed_forward)):
        x = x + block(normalized(x, first)) if norms_first else normalized(x + block(x), first)
    return x
