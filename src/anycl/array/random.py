"""Seeded random numbers, made on the device. A seed gives the same uniform numbers on every device."""

from typing import Any

import numpy as np

import anycl.array.random_bits as random_bits
from anycl.array.context import chosen_device, is_recording_once, is_tracing
from anycl.array.core import Array, from_numpy
from anycl.array.creation import astype
from anycl.array.gathering import take
from anycl.array.promotion import as_dtype, category
from anycl.array.sorting import argsort
from anycl.errors import DtypeError, InputError
from anycl.runtime import Device

__all__ = ["Generator", "default_rng"]

_LOW_WORD = 0xFFFFFFFF


def _float_dtype(given: Any) -> np.dtype:
    dtype = as_dtype(float if given is None else given)
    if category(dtype) != "float":
        raise DtypeError(f"these random numbers are real floats, not {dtype}")
    return dtype


def _shape(size: Any, *parameters: Any) -> Any:
    return np.broadcast_shapes(*[getattr(each, "shape", ()) for each in parameters]) if size is None else size


class Generator:
    """A stream of random arrays. Make one with `default_rng`. The methods are named as NumPy's are."""

    def __init__(self, seed: Any, device: Device) -> None:
        try:
            self._seeds = np.random.SeedSequence(seed)
        except (TypeError, ValueError) as error:
            raise InputError(f"a seed is one or more integers that are not negative, got {seed!r}") from error
        self._device = device

    def _next_key(self) -> Array:
        if is_tracing() and not is_recording_once():
            raise InputError(
                "a traced function would repeat its random numbers at every call; pass them in as an argument"
            )
        return from_numpy(self._seeds.spawn(1)[0].generate_state(2, np.uint32), self._device)

    def random(self, size: Any = None, *, dtype: Any = None) -> Array:
        """From 0 up to but not including 1."""
        return random_bits.uniform(self._next_key(), _shape(size), _float_dtype(dtype))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None, *, dtype: Any = None) -> Array:
        return self.random(_shape(size, low, high), dtype=dtype) * (high - low) + low

    def standard_normal(self, size: Any = None, *, dtype: Any = None) -> Array:
        return random_bits.normal(self._next_key(), _shape(size), _float_dtype(dtype))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, *, dtype: Any = None) -> Array:
        return self.standard_normal(_shape(size, loc, scale), dtype=dtype) * scale + loc

    def integers(self, low: int, high: int | None = None, size: Any = None, *, dtype: Any = None) -> Array:
        """From `low` up to but not including `high`, or from 0 up to `low`."""
        low, high = (0, int(low)) if high is None else (int(low), int(high))
        dtype = as_dtype(np.int64 if dtype is None else dtype)
        if dtype.kind not in "iu":
            raise DtypeError(f"random integers cannot be {dtype}")
        if not np.iinfo(dtype).min <= low < high <= np.iinfo(dtype).max + 1:
            raise InputError(f"{low} up to {high} is not a range of {dtype}")
        span, bits = high - low, self._bits(_shape(size))
        if span >= 2**64:
            places = bits
        elif span <= 2**32:
            # The top of a 64 by 32 bit product, whose bias is below 2**-32.
            places = ((bits >> 32) * span + (((bits & _LOW_WORD) * span) >> 32)) >> 32
        else:
            places = _high_product(bits, span, self._bits(_shape(size)))
        return astype(places + low % 2**64, dtype)

    def permutation(self, x: int | Array, /) -> Array:
        """The numbers below `x`, or an array's rows, in random order."""
        order = argsort(self._bits(len(x) if isinstance(x, Array) else x))
        return take(x, order, axis=0) if isinstance(x, Array) else order

    def _bits(self, shape: Any) -> Array:
        return random_bits.joined(*random_bits.random_words(self._next_key(), shape))


def _wide_product(x: Array, factor: int) -> Array:
    """The upper 64 bits of `x * factor`."""
    (high, low), (upper, lower) = (x >> 32, x & _LOW_WORD), divmod(factor, 2**32)
    middle = high * lower + ((low * lower) >> 32)
    return high * upper + (middle >> 32) + ((low * upper + (middle & _LOW_WORD)) >> 32)


def _high_product(bits: Array, span: int, more_bits: Array) -> Array:
    """`span` times a fraction of 128 bits, rounded down. With 64, a wide range would be visibly uneven."""
    lower = bits * span
    carry = lower + _wide_product(more_bits, span) < lower
    return _wide_product(bits, span) + astype(carry, np.uint64)


def default_rng(seed: Any = None, *, device: Device | str | None = None) -> Generator:
    """A generator from an integer or a sequence of them, or for None from the system's entropy."""
    return Generator(seed, chosen_device(device))
