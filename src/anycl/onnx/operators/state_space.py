"""The layers of language models that carry a state of fixed size in place of a key-value cache."""

import math
from dataclasses import dataclass
from typing import Any

import anycl.array as xp
from anycl.array import Array, nn
from anycl.errors import InputError, ModelError
from anycl.graph.dtypes import FLOAT32
from anycl.onnx.operators.resize import repeat_each
from anycl.onnx.recurrence import Arrays, Recurrence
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


@dataclass
class _LinearAttention(Recurrence):
    """The state is [batch, heads, key width, value width]."""

    query_heads: int
    key_heads: int
    value_heads: int
    scale: float
    keeps_states: bool

    def __post_init__(self) -> None:
        self.time_axes = dict.fromkeys(("query", "key", "value", "decay", "beta"), 1)

    def start(self, given: Arrays) -> tuple[Arrays, Arrays]:
        def heads(name: str, count: int, wanted: int) -> Array:
            x = xp.moveaxis(xp.astype(given[name], FLOAT32), 1, 0)
            return repeat_each(
                xp.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), {2: wanted // count}
            )

        count, (batch, length, _) = self.value_heads, given["query"].shape
        query = heads("query", self.query_heads, max(self.query_heads, count))
        width = query.shape[3]
        sequences = {
            "query": xp.reshape(query, (length, batch, count, query.shape[2] // count, width, 1)),
            "key": heads("key", self.key_heads, count)[..., None],
            "value": heads("value", count, count)[..., None, :],
            "live": xp.ones(length, dtype=bool),
        }
        if "decay" in given:
            sequences["decay"] = xp.exp(heads("decay", count, count))[..., None]
        if "beta" in given:
            sequences["beta"] = heads("beta", int(given["beta"].shape[2]), count)[..., None]
        shape = (batch, count, width, sequences["value"].shape[-1])
        if "past" in given and given["past"].shape != shape:
            raise InputError(f"the state must have the shape {shape}, got {given['past'].shape}")
        return {"state": xp.astype(given["past"], FLOAT32) if "past" in given else xp.zeros(shape)}, sequences

    def step(self, given: Arrays, state: Arrays, now: Arrays) -> tuple[Arrays, Arrays]:
        memory, update = state["state"] * now["decay"] if "decay" in now else state["state"], now["value"]
        if "beta" in now:
            update = now["beta"] * (update - xp.sum(memory * now["key"], axis=-2, keepdims=True))
        memory = xp.where(now["live"], memory + now["key"] * update, state["state"])
        outputs = {"output": xp.sum(now["query"] * memory[:, :, None], axis=-2)}
        return {"state": memory}, outputs | ({"states": memory} if self.keeps_states else {})

    def finish(self, given: Arrays, state: Arrays, outputs: Arrays) -> Arrays:
        query, output = given["query"], xp.moveaxis(outputs["output"], 0, 1)
        output = output * (self.scale or 1 / math.sqrt(state["state"].shape[2]))
        states = {"state": state["state"]}
        states |= {"states": xp.moveaxis(outputs["states"], 0, 1)} if self.keeps_states else {}
        flat = xp.reshape(output, (*query.shape[:2], math.prod(output.shape[2:])))
        dtype = given.get("past", query).dtype
        return {"output": xp.astype(flat, query.dtype)} | {
            name: xp.astype(x, dtype) for name, x in states.items()
        }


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
    node_state: dict[Any, Any],
    output_count: int,
) -> tuple[Array, ...]:
    rule = "_".join(["gated"] * (decay is not None) + ["delta"] * (beta is not None)) or "linear"
    if rule != update_rule:
        raise ModelError(f"its update_rule is {update_rule!r}, but its inputs are those of {rule!r}")
    heads = q_num_heads, kv_num_heads, v_num_heads or kv_num_heads
    if (
        min(heads) < 1
        or max(heads) % kv_num_heads
        or kv_num_heads not in (heads[0], heads[2])
        or min(heads) < kv_num_heads
    ):
        raise ModelError(f"query, key and value cannot have {heads} heads")
    given = {"query": query, "key": key, "value": value, "past": past, "decay": decay, "beta": beta}
    return tuple(_LinearAttention(*heads, scale, output_count > 2).run(given, node_state).values())
