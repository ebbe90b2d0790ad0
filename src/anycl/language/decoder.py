"""Runs a model's layers on their devices, and keeps track of what their key-value caches hold."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from anycl.array.core import Array, from_numpy, from_stored
from anycl.array.staging import Staged
from anycl.execution.plan_files import PlanFiles
from anycl.execution.stored import Stored
from anycl.graph.sizes import Size
from anycl.language.architecture import Architecture, Attention
from anycl.language.checkpoint import Checkpoint
from anycl.language.placement import Share
from anycl.language.weights import Layer, Linear, Loader, embeddings_of
from anycl.runtime import OpenCLDevice, disk_cache
from anycl.runtime.progress import Stage

CHUNK = 512  # tokens of a prompt that run together
# A GPU's tiles depend on the number of rows, and each choice is another plan. So a chunk is padded.
_GPU_CHUNKS = 32, 64, 128, 256, 384, CHUNK
_SMALLEST_CPU_CHUNK = 12


@dataclass(frozen=True, eq=False)
class _Network:
    """The weights on one device. The `ends` are the embeddings, the last norm and the head."""

    architecture: Architecture
    share: Share
    layers: list[Layer]
    vocabulary: int
    ends: tuple[Linear, Array, Linear] | None
    kinds: list[Attention]

    def __call__(self, arrays: Sequence[Array], work: str, position: Size, *oldest: Size) -> list[Array]:
        """`work` has any of the words "embed", "layers", and "state" or "logits" for what to give back."""
        from anycl.language.layers import Step  # a process that finds its plans never needs it

        x, tables, caches = arrays[0], arrays[1 : 1 + len(oldest)], arrays[1 + len(oldest) :]
        by_kind = (dict(zip(self.kinds, values, strict=True)) for values in (oldest, tables))
        step = Step(self.architecture, position, *by_kind, self.share.operand_dtype)  # type: ignore[arg-type, call-arg]
        if self.ends and "embed" in work:
            x = step.embedded(x, self.ends[0], self.vocabulary)
        for number, layer in enumerate(self.layers if "layers" in work else ()):
            kind = self.architecture.layers[self.share.layers[number]]
            x = step.after_layer(x, layer, kind, caches[2 * number : 2 * number + 2])
        if self.ends and "logits" in work:
            return [step.logits(x, *self.ends[1:])]
        return [x] * ("state" in work)


def _uninitialized(shape: tuple[int, ...], dtype: np.dtype, share: Share) -> Array:
    """The host's memory is not taken until it is written."""
    if isinstance(device := share.device, OpenCLDevice):
        buffer = device.allocate(int(np.prod(shape)) * dtype.itemsize)
        return from_stored(Stored(device, shape, dtype, buffer))
    return from_numpy(np.empty(shape, dtype), device)


class _Part:
    """The layers on one device, with their caches and plans."""

    def __init__(
        self, checkpoint: Checkpoint, share: Share, quantize: str | None, room: int, is_first: bool
    ) -> None:
        architecture, stamps, self.device = checkpoint.architecture, checkpoint.files.stamps, share.device
        # Hashing the weights would take longer than loading them. A file that may yet change gets a new name.
        contents = stamps if all(stamps) else os.urandom(16)
        identity = disk_cache.entry_name("model", contents, architecture, quantize, share.layers, is_first)
        loader, layers, ends = Loader(checkpoint, self.device, quantize, identity), [], None
        if is_first:  # before the layers, since packing takes as much again for a moment
            inputs, outputs = embeddings_of(checkpoint)
            embeddings = loader.linear((inputs, None))
            head = embeddings if outputs is inputs else loader.linear((outputs, None))
            ends = embeddings, loader.norm("output_norm", architecture.width), head
        with Stage("loading layers", len(share.layers)) as stage:
            for number in share.layers:
                layers.append(loader.layer(number))
                stage.advance()
        self._kinds = list(dict.fromkeys(architecture.layers[number] for number in share.layers))
        network = _Network(architecture, share, layers, checkpoint.vocabulary, ends, self._kinds)
        files = PlanFiles(identity, self.device, loader.nodes, checkpoint.files.check_unchanged)
        self.staged = Staged(
            network,
            self.device,
            labels=[["tokens"]],
            numbers_vary=True,
            files=files if all(stamps) else None,
            is_model=True,
        )
        shape = 1, architecture.shared_heads, room, architecture.head_width
        self._caches = [_uninitialized(shape, share.cache_dtype, share) for _ in range(2 * len(layers))]
        self._tables: list[Array] = []
        self._make_table = lambda kind, is_long: kind.rotary.table(
            room, architecture.head_width, is_long=is_long
        )

    def choose_rotation(self, *, is_long: bool) -> None:
        self._tables = [from_numpy(self._make_table(kind, is_long), self.device) for kind in self._kinds]

    def run(self, x: Array | np.ndarray, work: str, position: int) -> list[Array]:
        if not isinstance(x, Array) or x.device is not self.device:
            x = from_numpy(np.asarray(x), self.device)
        oldest = [max(position + 1 - kind.window, 0) if kind.window else 0 for kind in self._kinds]
        return self.staged([x, *self._tables, *self._caches], work, position, *oldest)


class Decoder:
    """`cached` is the tokens whose keys and values the caches hold. It is right even after Ctrl-C."""

    def __init__(
        self, checkpoint: Checkpoint, shares: Sequence[Share], context: int, quantize: str | None
    ) -> None:
        room = context + CHUNK // 4  # for a chunk's padding
        self.parts = [_Part(checkpoint, share, quantize, room, share is shares[0]) for share in shares]
        self.cached: list[int] = []
        self._longest_short = min(kind.rotary.longest_short for kind in checkpoint.architecture.layers)
        self._is_long: bool | None = None
        self._pads = any(share.device.capabilities.uses_work_groups for share in shares)

    def _run(self, tokens: Array | np.ndarray, position: int, result: str) -> list[Array]:
        first, *others = self.parts
        if not others:
            return first.run(tokens, f"embed layers {result}", position)
        results = first.run(tokens, "embed layers state", position)
        for part in others:
            results = part.run(
                results[0], "layers" + " state" * bool(result or part is not others[-1]), position
            )
        return first.run(results[0], "logits", position) if result else []

    def continues_to(self, length: int) -> bool:
        """Whether what is in the caches can be part of a sequence of that length."""
        return self._is_long == (length > self._longest_short)

    def _start(self, length: int, kept: int) -> None:
        del self.cached[kept:]
        if not self.continues_to(length):
            self.cached, self._is_long = [], None
            for part in self.parts:
                part.choose_rotation(is_long=length > self._longest_short)
            self._is_long = length > self._longest_short

    def _chunks(self, tokens: Sequence[int], result: str) -> Iterator[tuple[int, list[Array]]]:
        """Run the tokens that are not cached. Gives each chunk's length and results."""
        while chunk := list(tokens[len(self.cached) : len(self.cached) + CHUNK]):
            sizes = _GPU_CHUNKS if self._pads else (_SMALLEST_CPU_CHUNK, len(chunk))
            padding = [0] * (next(size for size in sizes if size >= len(chunk)) - len(chunk))
            results = self._run(np.array(chunk + padding, np.int32), len(self.cached), result)
            self.cached += chunk
            yield len(chunk), results

    def all_logits(self, tokens: Sequence[int], out: np.ndarray) -> None:
        self._start(len(tokens), 0)
        for count, (logits,) in self._chunks(tokens, "logits"):
            out[len(self.cached) - count : len(self.cached)] = np.asarray(logits)[:count]

    def reusable(self, tokens: Sequence[int]) -> int:
        """How many of the first tokens are cached, short of the last."""
        pairs = zip(self.cached if self.continues_to(len(tokens)) else (), tokens[:-1], strict=False)
        return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))

    def logits_after(self, tokens: Sequence[int]) -> Array:
        """Only what follows the cached start of `tokens` is computed. The last runs alone, for its logits."""
        self._start(len(tokens), self.reusable(tokens))
        with Stage("reading the prompt", len(tokens) - len(self.cached)) as stage:
            for count, _ in self._chunks(tokens[:-1], ""):
                if len(self.cached) + 1 < len(tokens):  # Ctrl-C cannot take back what has been queued
                    self.parts[-1].device.synchronize()
                stage.advance(count)
        logits = self.logits_with(np.array(tokens[-1:], np.int32))
        self.cached.append(tokens[-1])
        return logits

    def logits_with(self, token: Array | np.ndarray) -> Array:
        """Of one more token, which the host need not know yet. The caller adds it to `cached`."""
        return self._run(token, len(self.cached), "logits")[0]
