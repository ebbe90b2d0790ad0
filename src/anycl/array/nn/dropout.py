"""Dropout, whose mask is a short hash of each position, so that a backward pass need not keep it."""

from dataclasses import dataclass

import numpy as np

import anycl.array as xp
from anycl.array.context import current_recording
from anycl.array.core import Array
from anycl.array.supplies import supplied, uploaded
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.runtime import Device

_UINT32 = np.dtype(np.uint32)
_KEYS_AT_ONCE = 128
# Two rounds of shifting and multiplying, with the constants of Chris Wellons's lowbias32.
_FIRST_FACTOR, _SECOND_FACTOR = 0x7FEB352D, 0x846CA68B
_GOLDEN_RATIO = 0x9E3779B9

_generator = np.random.default_rng()


def seed(value: object = None) -> None:
    """Start dropout's random numbers again, from one or more integers. It holds for traced functions too."""
    try:
        _generator.bit_generator.state = np.random.PCG64(value).state  # type: ignore[arg-type]
    except (TypeError, ValueError) as error:
        raise InputError(f"a seed is one or more integers that are not negative, got {value!r}") from error


@dataclass(eq=False)
class _Keys:
    """Draws the keys of a trace's masks for each run, as one array."""

    device: Device
    used: int = 0

    def __call__(self) -> Array:
        keys = np.zeros((_KEYS_AT_ONCE, 2), _UINT32)
        keys[: self.used] = _generator.integers(0, 2**32, (self.used, 2), _UINT32)
        return uploaded(keys, self.device)


def next_key(device: Device) -> Array:
    """Two uint32 that differ in each call, and in each replay."""
    recording = current_recording()
    open_keys = [keys for keys in (recording.supplies if recording else ()) if isinstance(keys, _Keys)]
    keys = open_keys[-1] if open_keys and open_keys[-1].used < _KEYS_AT_ONCE else _Keys(device)
    keys.used += 1
    return supplied(keys, keys, (_KEYS_AT_ONCE, 2), _UINT32, device)[keys.used - 1]


def dropout(x: Array, rate: float, key: Array | None = None) -> Array:
    """Zero each element with the probability `rate`, and scale the others so that the mean stays."""
    if not 0 <= rate <= 1:
        raise InputError(f"the rate of dropout must lie between 0 and 1, got {rate}")
    if rate in (0, 1):
        return x * (1 - rate)
    return xp.where(
        kept_by_dropout(x, rate, next_key(x.device) if key is None else key), x * (1 / (1 - rate)), 0
    )


def kept_by_dropout(x: Array, rate: float, key: Array) -> Array:
    positions = x.like(primitives.reshape(primitives.keep(primitives.iota(x.size)), x.shape))
    bits = xp.astype(positions, _UINT32) * _GOLDEN_RATIO + key[0]
    bits = (bits ^ (bits >> 16)) * _FIRST_FACTOR + key[1]
    bits = (bits ^ (bits >> 15)) * _SECOND_FACTOR
    return bits >= int(rate * 2**32)
