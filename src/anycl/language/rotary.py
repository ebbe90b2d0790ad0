"""The frequencies of rotary position embedding, and the ways of stretching them over a longer context."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from anycl.errors import ModelError

Parameters = Mapping[str, Any]  # transformers' `rope_parameters`


@dataclass(frozen=True)
class Rotary:
    """How far each pair of a head turns from one token to the next. Pairs past these do not turn."""

    frequencies: tuple[float, ...]
    gain: float = 1.0
    stretched_context: int = 0  # what the scaling is for, where the config's own length may be less
    # LongRoPE turns the whole of a sequence by other frequencies, once it has more tokens than this.
    longest_short: float = math.inf
    long_frequencies: tuple[float, ...] = ()

    def table(self, positions: int, head_width: int, *, is_long: bool) -> np.ndarray:
        """[cosine or sine, position, pair]. Angles are rounded to float32, as they were in training."""
        frequencies = np.array((is_long and self.long_frequencies) or self.frequencies, np.float32)
        angles = np.arange(positions, dtype=np.float32)[:, None] * frequencies
        table = np.zeros((2, positions, head_width // 2), np.float32)
        table[0] = 1
        table[:, :, : len(frequencies)] = np.stack([np.cos(angles), np.sin(angles)]) * self.gain
        return table


def _listed(frequencies: np.ndarray) -> tuple[float, ...]:
    return tuple(frequencies.tolist())


def _blended(frequencies: np.ndarray, factor: float, kept: np.ndarray) -> tuple[float, ...]:
    """Each is slowed by `factor` where `kept` is 0 or less, and left alone where it is 1 or more."""
    kept = np.clip(kept, 0, 1)
    return _listed(frequencies * (kept + (1 - kept) / factor))


def _original_context(parameters: Parameters) -> int:
    return parameters.get("original_max_position_embeddings") or parameters["max_position_embeddings"]


def _factor(parameters: Parameters) -> float:
    return parameters.get("factor") or parameters["max_position_embeddings"] / _original_context(parameters)


def _plain(frequencies: np.ndarray, parameters: Parameters) -> Rotary:
    return Rotary(_listed(frequencies))


def _linear(frequencies: np.ndarray, parameters: Parameters) -> Rotary:
    return Rotary(_listed(frequencies / parameters["factor"]))


def _llama3(frequencies: np.ndarray, parameters: Parameters) -> Rotary:
    turns = _original_context(parameters) * frequencies / (2 * math.pi)
    few, many = parameters["low_freq_factor"], parameters["high_freq_factor"]
    return Rotary(_blended(frequencies, parameters["factor"], (turns - few) / ((many - few) or 1e-9)))


def _yarn(frequencies: np.ndarray, parameters: Parameters) -> Rotary:
    pairs, factor, original = len(frequencies), _factor(parameters), _original_context(parameters)

    def pair_that_makes(turns: float) -> float:
        return pairs * math.log(original / (2 * math.pi * turns)) / math.log(parameters["rope_theta"])

    def gain(strength: float) -> float:
        return 1 + 0.1 * strength * math.log(max(factor, 1))

    fast, slow = (pair_that_makes(parameters.get(*pair)) for pair in (("beta_fast", 32), ("beta_slow", 1)))
    if parameters.get("truncate", True):
        fast, slow = math.floor(fast), math.ceil(slow)
    fast, slow = max(fast, 0), min(slow, 2 * pairs - 1)
    strengths = parameters.get("mscale", 0), parameters.get("mscale_all_dim", 0)
    usual_gain = gain(strengths[0]) / gain(strengths[1]) if all(strengths) else gain(1)
    return Rotary(
        _blended(frequencies, factor, 1 - (np.arange(pairs) - fast) / ((slow - fast) or 1e-3)),
        parameters.get("attention_factor", usual_gain),
        int(original * factor),
    )


def _longrope(frequencies: np.ndarray, parameters: Parameters) -> Rotary:
    original = _original_context(parameters)
    usual_gain = math.sqrt(1 + math.log(max(_factor(parameters), 1)) / math.log(original))
    short, long = (_listed(frequencies / parameters[f"{length}_factor"]) for length in ("short", "long"))
    gain = parameters.get("attention_factor", usual_gain)
    return Rotary(short, gain, longest_short=original, long_frequencies=long)


_SCALINGS: dict[str, Callable[[np.ndarray, Parameters], Rotary]] = {
    "default": _plain,
    "dynamic": _plain,  # which differs only past the context that the model was trained for
    "linear": _linear,  # GGUF stores Llama 3's scaling so too, with a factor for each pair
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}


def rotary_of(parameters: Parameters, head_width: int) -> Rotary:
    kind = parameters.get("rope_type", parameters.get("type", "default"))
    kind = "longrope" if "long_factor" in parameters else kind  # Phi-3's configs have three names for it
    if kind not in _SCALINGS:
        raise ModelError(f"the rope scaling {kind!r} is not supported; these are: {', '.join(_SCALINGS)}")
    width = min(int(head_width * parameters.get("partial_rotary_factor", 1) + 1e-6), head_width)
    return _SCALINGS[kind](float(parameters["rope_theta"]) ** -(np.arange(0, width, 2) / width), parameters)
