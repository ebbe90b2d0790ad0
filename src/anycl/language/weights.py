"""A checkpoint's tensors as the weights of a decoder's layers, on one device.

Rows are reordered so that what an epilogue combines lies side by side: the two halves of a rotation, and a
gate and its value. A product of one row then needs no second launch for either.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

import anycl.array as xp
from anycl.array.core import Array, constant, from_numpy
from anycl.array.nn import packed
from anycl.array.products import matmul_as
from anycl.compiler.static import name_weight
from anycl.graph.dtypes import FLOAT32
from anycl.graph.node import Node
from anycl.language.checkpoint import Checkpoint, Tensor, for_arithmetic, widened
from anycl.runtime import Device

Projections = dict[str, tuple[Tensor, Tensor | None]]  # matrices and biases, by their names in a layer


@dataclass(frozen=True, eq=False)
class Linear:
    """A matrix of [outputs, depth]."""

    matrix: Array | packed.PackedWeights
    bias: Array | None = None

    def __call__(self, x: Array) -> Array:
        """The result is float32."""
        if isinstance(self.matrix, Array):
            y = matmul_as(x, self.matrix.T, FLOAT32)
        else:
            y = self.matrix.linear(x, dtype=FLOAT32, int8=x.device.kind == "cpu")
        return y if self.bias is None else y + self.bias

    def rows(self, indices: Array) -> Array:
        if isinstance(self.matrix, Array):
            return xp.astype(xp.take(self.matrix, indices, axis=0), FLOAT32)
        return self.matrix.take(indices)


@dataclass(frozen=True, eq=False)
class Layer:
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    gate_and_up: tuple[Linear, ...]  # one with their rows in turn, unless their formats differ
    down: Linear
    norms: dict[str, Array]


class _Reordered:
    """The rows of several tensors in turn, each in some `order`. They are read only when they are packed."""

    def __init__(self, tensors: Sequence[Tensor], order: np.ndarray | None) -> None:
        self._parts, self._order = [tensor.data for tensor in tensors], order
        self.shape = len(tensors) * len(self._parts[0]), self._parts[0].shape[1]

    def __getitem__(self, rows: slice) -> np.ndarray:
        count = len(self._parts)
        own = slice(rows.start // count, rows.stop // count)
        parts = [part[own if self._order is None else self._order[own]] for part in self._parts]
        values = np.stack(parts, 1).reshape(-1, self.shape[1]) if parts[1:] else parts[0]
        return values if values.dtype == np.uint8 else widened(values)


def projections_of(checkpoint: Checkpoint, layer: int) -> Projections:
    """Fused ones are cut apart. Their shapes are checked, and none of their bytes is read."""
    architecture = checkpoint.architecture
    width, hidden = architecture.width, architecture.mlp_width
    queries, keys = (
        count * architecture.head_width for count in (architecture.heads, architecture.shared_heads)
    )

    def cut(stored: str, depth: int, **outputs: int) -> Iterator[tuple[str, tuple[Tensor, Tensor | None]]]:
        name, total = f"blk.{layer}.{stored}", sum(outputs.values())
        matrix = checkpoint.tensor(f"{name}.weight", total, depth)
        bias = checkpoint.tensor(f"{name}.bias", total) if f"{name}.bias" in checkpoint.tensors else None
        for (part, count), end in zip(outputs.items(), accumulate(outputs.values()), strict=True):
            yield part, (matrix.rows(end - count, count), bias and bias.rows(end - count, count))

    found = [*cut("attn_output", queries, output=width), *cut("ffn_down", hidden, down=width)]
    if f"blk.{layer}.attn_qkv.weight" in checkpoint.tensors:
        found += cut("attn_qkv", width, query=queries, key=keys, value=keys)
    else:
        found += [*cut("attn_q", width, query=queries), *cut("attn_k", width, key=keys)]
        found += cut("attn_v", width, value=keys)
    if f"blk.{layer}.ffn_gate.weight" in checkpoint.tensors:
        found += [*cut("ffn_gate", width, gate=hidden), *cut("ffn_up", width, up=hidden)]
    else:
        found += cut("ffn_up", width, gate=hidden, up=hidden)
    return dict(found)


def embeddings_of(checkpoint: Checkpoint) -> tuple[Tensor, Tensor]:
    """For the input and for the output. They may be one tensor."""
    architecture = checkpoint.architecture
    shape = checkpoint.vocabulary, architecture.width
    inputs = checkpoint.tensor("token_embd.weight", *shape)
    is_tied = architecture.ties_embeddings and "output.weight" not in checkpoint.tensors
    return inputs, inputs if is_tied else checkpoint.tensor("output.weight", *shape)


def bytes_of(tensor: Tensor, quantize: str | None) -> int:
    """What a matrix takes on a device."""
    if quantize is None or tensor.block_format:
        return tensor.data.nbytes
    return tensor.data.size * {"int8": 34, "int4": 18}[quantize] // 32


class Loader:
    """Floats become constants, which a plan lays out for its kernels. Blocks are packed at once.

    `nodes` are all the weights so far, by which a plan on disk refers to them.
    """

    def __init__(self, checkpoint: Checkpoint, device: Device, quantize: str | None, identity: str) -> None:
        self._checkpoint, self._device, self._quantize = checkpoint, device, quantize
        self._identity = identity
        self.nodes: list[Node] = []

    def _noted(self, array: Array) -> Array:
        if array.node.op == "constant":
            name_weight(array.node, f"{self._identity} {len(self.nodes)}".encode())
            array.node.after_folding = self._checkpoint.files.release_pages
        self.nodes.append(array.node)
        return array

    def _vector(self, values: np.ndarray) -> Array:
        return self._noted(from_numpy(widened(values), self._device))

    def _floats(self, values: np.ndarray) -> Array:
        only_widens = self._device.kind != "numpy" and not self._device.capabilities.uses_work_groups
        dtype = values.dtype if only_widens else for_arithmetic(values.dtype)
        return self._noted(constant(values.view(dtype), self._device))

    def _packed(self, tensors: Sequence[Tensor], order: np.ndarray | None) -> packed.PackedWeights:
        rows = [_Reordered(tensors, order)]
        if name := tensors[0].block_format:
            weights = packed.from_gguf(name, rows, self._device)
        else:
            assert self._quantize is not None
            weights = packed.quantize(rows, self._quantize, self._device)
        self._noted(weights.words)
        self._checkpoint.files.release_pages()
        return weights

    def linear(self, *projections: tuple[Tensor, Tensor | None], order: np.ndarray | None = None) -> Linear:
        """Of several, with their rows in turn."""
        tensors, biases = [matrix for matrix, _ in projections], [bias for _, bias in projections if bias]
        matrix: Array | packed.PackedWeights
        if tensors[0].block_format or self._quantize:
            matrix = self._packed(tensors, order)
        else:
            matrix, *others = (self._floats(tensor.data) for tensor in tensors)
            if others:
                matrix = xp.reshape(xp.stack([matrix, *others], axis=1), (-1, matrix.shape[1]))
            if order is not None:
                matrix = xp.take(matrix, self._noted(constant(order, self._device)), axis=0)
        if not biases:
            return Linear(matrix)
        bias = np.stack([bias.data for bias in biases], 1).reshape(-1)
        return Linear(matrix, self._vector(bias if order is None else bias[order]))

    def norm(self, name: str, width: int, order: np.ndarray | None = None) -> Array:
        values = widened(self._checkpoint.tensor(f"{name}.weight", width).data)
        return self._vector((values if order is None else values[order]) + self._checkpoint.norm_offset)

    def layer(self, number: int) -> Layer:
        architecture, found = self._checkpoint.architecture, projections_of(self._checkpoint, number)
        width, family = architecture.head_width, architecture.family
        turning = 2 * len(architecture.layers[number].rotary.frequencies)
        pairs = np.r_[np.arange(turning).reshape(2, -1).T.reshape(-1), turning:width]

        def turned(name: str, heads: int) -> Linear:
            order = (np.arange(heads)[:, None] * width + pairs).reshape(-1)
            return self.linear(found[name], order=None if self._checkpoint.has_adjacent_pairs else order)

        names = ["attn_norm", "ffn_norm"] + ["post_attention_norm", "post_ffw_norm"] * family.has_post_norms
        norms = {name: self.norm(f"blk.{number}.{name}", architecture.width) for name in names}
        for name in ("attn_q_norm", "attn_k_norm") * family.has_head_norms:
            norms[name] = self.norm(f"blk.{number}.{name}", width, pairs)
        gate, up = found["gate"], found["up"]
        kinds = {(matrix.block_format, matrix.data.dtype, bias is None) for matrix, bias in (gate, up)}
        return Layer(
            query=turned("query", architecture.heads),
            key=turned("key", architecture.shared_heads),
            value=self.linear(found["value"]),
            output=self.linear(found["output"]),
            gate_and_up=(self.linear(gate, up),) if len(kinds) == 1 else (self.linear(gate), self.linear(up)),
            down=self.linear(found["down"]),
            norms=norms,
        )
