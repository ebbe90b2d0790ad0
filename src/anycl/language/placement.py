"""Which device takes which layers, and how long a context they then have room for."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from anycl.errors import DeviceError
from anycl.graph.dtypes import BFLOAT16_BITS, FLOAT16, FLOAT32
from anycl.language.checkpoint import Checkpoint, for_arithmetic
from anycl.language.weights import bytes_of, embeddings_of, projections_of
from anycl.runtime import Device
from anycl.runtime.memory import format_bytes

_USABLE = 0.88  # of a device's memory; the rest is for activations, and for rounding buffers up
_USUAL_CONTEXTS = 8192, 4096, 2048


@dataclass(frozen=True)
class Share:
    """One device's part of a model."""

    device: Device
    layers: range
    operand_dtype: np.dtype  # of the activations in products of several rows
    cache_dtype: np.dtype


def _dtypes(checkpoint: Checkpoint, quantize: str | None, device: Device) -> tuple[np.dtype, np.dtype]:
    """A GPU's matrix units need activations as narrow as the weights. A CPU gains nothing from that."""
    matrix = projections_of(checkpoint, 0)["query"][0]
    is_packed = bool(quantize or matrix.block_format)
    if not device.capabilities.uses_work_groups:
        return FLOAT32, FLOAT16 if is_packed else FLOAT32
    narrow = BFLOAT16_BITS if checkpoint.architecture.family.passes_float16 else FLOAT16
    operands = for_arithmetic(narrow if is_packed else matrix.data.dtype)
    return operands, FLOAT32 if operands == FLOAT32 else FLOAT16


def _is_host(device: Device) -> bool:
    return device.kind in ("cpu", "numpy")


def _room(device: Device) -> float:
    memory = device.capabilities.global_memory
    if _is_host(device):
        with suppress(AttributeError, ValueError):  # Windows does not say
            memory = min(memory, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return max(_USABLE * memory - device.stats().bytes_in_use, 0)


def _counts(
    rooms: Sequence[float], needs: Sequence[float], preferred: Sequence[bool], layers: int
) -> list[int]:
    """Each layer goes to the least full device, and to a preferred one while any has room."""
    counts = [0] * len(rooms)
    for _ in range(layers):
        fullness = [
            (count + 1) * need / max(room, 1) for count, need, room in zip(counts, needs, rooms, strict=True)
        ]
        ranks = [(full > 1, not first, full) for full, first in zip(fullness, preferred, strict=True)]
        if (best := min(ranks))[0]:
            return []
        counts[ranks.index(best)] += 1
    return counts


def share_out(
    checkpoint: Checkpoint, devices: Sequence[Device], context: int | None, quantize: str | None
) -> tuple[list[Share], int]:
    """The shares, and the context. The first device also has the embeddings and the output."""
    architecture = checkpoint.architecture
    layers = len(architecture.layers)
    sizes = [
        [bytes_of(matrix, quantize) for matrix, _ in projections_of(checkpoint, layer).values()]
        for layer in range(layers)
    ]
    inputs, outputs = embeddings_of(checkpoint)
    # Floats are laid out in one way for looking rows up, and may be in another for the product.
    is_one_copy = inputs is outputs and (quantize or inputs.block_format)
    ends = [bytes_of(tensor, quantize) for tensor in (inputs, outputs)[: 1 if is_one_copy else 2]]
    dtypes, rooms = [_dtypes(checkpoint, quantize, device) for device in devices], list(map(_room, devices))
    if max(ends) > (limit := devices[0].capabilities.max_allocation):
        raise DeviceError(
            f"The model's embeddings take {format_bytes(max(ends))}, past the limit of {format_bytes(limit)} "
            f"for one allocation on {devices[0].name}. Quantise the model, or list another device first."
        )
    left, weights = [rooms[0] - sum(ends), *rooms[1:]], sum(map(sum, sizes))
    for length in (
        [context] if context else [min(each, architecture.trained_context) for each in _USUAL_CONTEXTS]
    ):
        caches = [
            2 * length * architecture.shared_heads * architecture.head_width * d.itemsize for _, d in dtypes
        ]
        needs = [weights / layers + cache for cache in caches]
        if left[0] >= 0 and (
            counts := _counts(left, needs, [not _is_host(each) for each in devices], layers)
        ):
            starts = np.cumsum([0, *counts]).tolist()
            shares = map(Share, devices, map(range, starts, starts[1:]), *zip(*dtypes, strict=True))
            return [share for share in shares if share.layers or share.device is devices[0]], length
    room = " and ".join(
        f"{format_bytes(int(room))} on {d.name}" for room, d in zip(rooms, devices, strict=True)
    )
    raise DeviceError(
        f"The model does not fit: its weights take {format_bytes(weights + sum(ends))} and a context of "
        f"{length:,} tokens {format_bytes(layers * caches[0])}, with room for {room}. Quantise it, shorten "
        "the context, or share it among more devices."
    )
