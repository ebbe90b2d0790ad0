"""The decoder of every family, as a function of arrays. Its state between layers is float32."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

import anycl.array as xp
from anycl.array import nn
from anycl.array.core import Array
from anycl.array.nn.attention import attend, join_heads, rotate, split_heads, within_window
from anycl.graph.dtypes import FLOAT32
from anycl.graph.sizes import Size, same
from anycl.language.architecture import Architecture, Attention
from anycl.language.weights import Layer, Linear

_ACTIVATIONS = {
    "silu": lambda x: x * nn.sigmoid(x),
    "gelu": nn.gelu,
    "gelu_pytorch_tanh": lambda x: nn.gelu(x, approximate=True),
}


def _tokens(x: Array, start: Size, count: Size) -> Array:
    """A view of [batch, heads, tokens, width]. A slice would make one plan for a start of 0, and another."""
    shape = (*x.shape[:2], count, x.shape[3])
    return x._sliced((0, 0, start, 0), (1,) * 4, shape, shape)


@dataclass(frozen=True)
class Step:
    """Some tokens that follow those in the cache."""

    architecture: Architecture
    position: Size  # of the first
    oldest_keys: Mapping[Attention, Size]  # that the first of them sees
    tables: Mapping[Attention, Array]  # see `Rotary.table`
    operand_dtype: np.dtype  # what products of several rows take

    def _norm(self, x: Array, weights: Array | None) -> Array:
        if weights is None:
            return x
        return nn.normalize(x, x.ndim - 1, self.architecture.epsilon, center=False) * weights

    def _operand(self, x: Array) -> Array:
        return xp.astype(x, FLOAT32 if same(x.shape[0], 1) else self.operand_dtype, copy=False)

    def _attention(self, x: Array, layer: Layer, kind: Attention, cache: Sequence[Array]) -> Array:
        architecture, count, oldest = self.architecture, x.shape[0], self.oldest_keys[kind]
        cos, sin = xp.unstack(_tokens(self.tables[kind][None], self.position, count), axis=1)

        def turned(linear: Linear, heads: int, norm: str, scale: float = 1.0) -> Array:
            y = self._norm(split_heads(linear(x)[None], heads), layer.norms.get(norm))
            return rotate(y * scale, cos, sin, None, interleaved=True)

        queries = turned(layer.query, architecture.heads, "attn_q_norm", architecture.score_scale)
        keys = turned(layer.key, architecture.shared_heads, "attn_k_norm")
        values = split_heads(layer.value(x)[None], architecture.shared_heads)
        for stored, new in zip(cache, (keys, values), strict=True):
            _tokens(stored, self.position, count)[...] = xp.astype(new, stored.dtype)
        seen, mask = self.position + count - oldest, None
        keys, values = (_tokens(stored, oldest, seen) for stored in cache)
        if not same(count, 1):
            mask = within_window(count, seen, seen - count, -1 if kind.window is None else kind.window - 1, 0)
            queries = queries if self.operand_dtype == FLOAT32 else xp.astype(queries, keys.dtype)
        attended = attend(queries, keys, values, [mask], scale=1.0).output
        return layer.output(self._operand(join_heads(attended)[0]))

    def _mlp(self, x: Array, layer: Layer) -> Array:
        results = [linear(x) for linear in layer.gate_and_up]
        gate, up = results if results[1:] else (results[0][:, ::2], results[0][:, 1::2])
        return layer.down(self._operand(_ACTIVATIONS[self.architecture.activation](gate) * up))

    def embedded(self, tokens: Array, embeddings: Linear, vocabulary: int) -> Array:
        x = embeddings.rows(xp.minimum(tokens, vocabulary - 1))  # the sampler may have found no token
        return x * self.architecture.width**0.5 if self.architecture.family.has_post_norms else x

    def after_layer(self, x: Array, layer: Layer, kind: Attention, cache: Sequence[Array]) -> Array:
        """`x` is [tokens, width]. The cache's keys and values are [1, heads, context, head width]."""
        norms = layer.norms
        y = self._attention(self._operand(self._norm(x, norms["attn_norm"])), layer, kind, cache)
        x = x + self._norm(y, norms.get("post_attention_norm"))
        y = self._mlp(self._operand(self._norm(x, norms["ffn_norm"])), layer)
        return x + self._norm(y, norms.get("post_ffw_norm"))

    def logits(self, x: Array, norm: Array, head: Linear) -> Array:
        logits, cap = head(self._operand(self._norm(x, norm))), self.architecture.logit_cap
        return xp.tanh(logits / cap) * cap if cap else logits
