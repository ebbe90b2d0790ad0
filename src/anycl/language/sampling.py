"""Chooses the next token on the device, so that only its number comes back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array.core import Array, from_numpy
from anycl.array.staging import Staged
from anycl.errors import InputError
from anycl.execution.plan_files import PlanFiles
from anycl.runtime import Device

_RANGES = {
    "max_tokens": (Integral, math.inf),
    "temperature": (Real, math.inf),
    "top_k": (Integral, math.inf),
    "top_p": (Real, 1),
    "min_p": (Real, 1),
    "seed": (Integral, math.inf),
}
_LARGEST = 2**31 - 1
_COLDEST = 1e-6  # below it, sampling is greedy to within rounding


def check_options(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        kind, most = _RANGES[name]
        if value is not None and not (isinstance(value, kind) and 0 <= value <= most and value < math.inf):  # type: ignore[operator]
            wanted = "a whole number" if kind is Integral else "a number"
            raise InputError(f"{name} must be {wanted} from 0 {'to 1' if most == 1 else 'up'}, got {value!r}")


def _likeliest(scores: Array) -> Array:
    """The first of the highest. With a NaN among them none is highest, and it is past the last.

    It takes one reduction, of integers that have a score's bits above its place.
    """
    bits = xp.astype((scores + 0.0).view(np.int32), np.int64)  # adding 0 leaves no -0
    ordered = xp.where(bits < 0, bits ^ _LARGEST, bits)
    ranks = xp.where(
        xp.isnan(scores), _LARGEST << 32, (ordered << 32) + (scores.size - xp.arange(scores.size))
    )
    return xp.astype(scores.size - (xp.max(ranks, keepdims=True) & _LARGEST), np.int32)


def _choose(arrays: Sequence[Array], method: str, *numbers: Any) -> list[Array]:
    """The filters act in transformers' order, and each keeps the tokens that tie with its last."""
    scores = arrays[0][0]
    if method == "greedy":
        return [_likeliest(scores)]
    from anycl.array.random_bits import uniform

    coldness, top_k, top_p, lowest = numbers
    scores = (scores - xp.max(scores)) * coldness
    kept = ~(scores < lowest)
    if method == "ranked":
        ranked = xp.sort(scores, descending=True, stable=False)
        in_top_k = xp.arange(scores.size) < top_k
        weights = xp.where(in_top_k, xp.exp(ranked), 0)
        ahead = xp.cumulative_sum(weights, include_initial=True)
        kept &= ~(scores < xp.min(xp.where(in_top_k & (ahead[:-1] <= top_p * ahead[-1]), ranked, 0)))
    # With Gumbel noise added, each score is the highest as often as the softmax says.
    noise = -xp.log(-xp.log(xp.maximum(uniform(arrays[1], scores.shape), 2.0**-25)))
    return [_likeliest(xp.where(kept, scores + noise, -math.inf))]


@dataclass(frozen=True)
class Sampler:
    """One answer's way of choosing. A step's choice depends only on its logits, the seed and its number."""

    method: str
    numbers: tuple[float, ...]
    key: np.ndarray

    @classmethod
    def of(cls, options: Mapping[str, Any], vocabulary: int) -> "Sampler":
        """Filters with no temperature mean a temperature of 1."""
        filters = [options.get(name) for name in ("top_k", "top_p", "min_p")]
        temperature = options.get("temperature", float(any(value is not None for value in filters)))
        top_k, top_p, min_p = filters
        top_k, top_p = min(int(top_k or vocabulary), vocabulary), 1 if top_p is None else top_p
        if temperature < _COLDEST or top_k == 1 or top_p == 0:
            return cls("greedy", (), np.zeros(0))
        lowest = math.log(min_p) if min_p else -math.inf
        key = np.random.SeedSequence(options.get("seed")).generate_state(2, np.uint32)
        method = "ranked" if top_k < vocabulary or top_p < 1 else "whole"
        return cls(method, (1 / float(temperature), top_k, float(top_p), lowest), key)

    def __call__(self, logits: Array, step: int) -> Array:
        """An int32 array of one token, from logits of [1, vocabulary]."""
        device = logits.device
        key = [from_numpy(self.key + np.array([0, step], np.uint32), device)] if self.key.size else []
        return _staged(device, logits.size)([logits, *key], self.method, *self.numbers)[0]


def _staged(device: Device, vocabulary: int) -> Staged:
    if (name := ("sampling", vocabulary)) not in device.staged:
        files = PlanFiles(name, device, (), lambda: None)
        device.staged[name] = Staged(_choose, device, numbers_vary=True, files=files)
    return device.staged[name]
