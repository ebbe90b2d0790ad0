"""Counter-based random numbers: Threefry-2x32 with 20 rounds (Salmon and others, SC 2011).

An element depends only on the key and its position, so every device gives the same bits. A key is an array
of two uint32, and so is an argument of a plan rather than a part of it.
"""

import math
from typing import Any

import numpy as np

from anycl.array.core import Array, apply
from anycl.array.creation import arange, astype, full_like
from anycl.array.elementwise import cos, log, minimum, sqrt
from anycl.array.manipulation import reshape
from anycl.array.promotion import as_shape
from anycl.graph.dtypes import FLOAT32, FLOAT64, computed_as
from anycl.graph.sizes import product

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_SIGNIFICANT_BITS = {"float16": 11, "bfloat16": 8, "float32": 24}


def key_from(seed: Any) -> np.ndarray:
    """A key from an int, from a sequence of ints such as (seed, call number), or for None from the system."""
    return np.random.SeedSequence(seed).generate_state(2, np.uint32)


def threefry(key: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Encrypt pairs of uint32."""
    keys = [key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY]
    first, second = first + keys[0], second + keys[1]
    # Made once, so that each is one argument of the kernel.
    rotations = [[full_like(first, count) for count in counts] for counts in _ROTATIONS]
    for group in range(1, 6):
        for rotation in rotations[(group - 1) % 2]:
            first = first + second
            second = apply("rotate_left", second, rotation) ^ first
        first, second = first + keys[group % 3], second + (keys[(group + 1) % 3] + group)
    return first, second


def random_words(key: Array, shape: Any) -> tuple[Array, Array]:
    """Two independent arrays of uniform uint32."""
    shape = as_shape(shape)
    counters = reshape(arange(product(shape), device=key.device), shape)
    return threefry(key, astype(counters, np.uint32), astype(counters >> 32, np.uint32))


def joined(high: Array, low: Array) -> Array:
    return (astype(high, np.uint64) << 32) | astype(low, np.uint64)


def _fraction(words: Array, bits: int, dtype: np.dtype) -> Array:
    return astype(words >> (8 * words.dtype.itemsize - bits), computed_as(dtype)) * 2.0**-bits


def uniform(key: Array, shape: Any, dtype: np.dtype = FLOAT32) -> Array:
    """From 0 up to but not including 1."""
    first, second = random_words(key, shape)
    if dtype == FLOAT64:
        return _fraction(joined(first, second), 53, dtype)
    return astype(_fraction(first, _SIGNIFICANT_BITS[dtype.name], dtype), dtype)


def positive(key: Array, shape: Any, dtype: np.dtype) -> Array:
    """Between 0 and 1, but neither, and with all its digits near 0. Its logarithm has the whole tail."""
    bits = astype(joined(*random_words(key, shape)) >> 1, computed_as(dtype))
    return astype(minimum((bits + 0.5) * 2.0**-63, 1 - float(np.finfo(bits.dtype).epsneg)), dtype)


def normal(key: Array, shape: Any, dtype: np.dtype = FLOAT32) -> Array:
    """With mean 0 and deviation 1, by the Box-Muller transform."""
    if dtype == FLOAT64:
        pairs = uniform(key, (2, *as_shape(shape)), dtype)
        radial, angular = 1 - pairs[0], pairs[1]
    else:
        first, second = random_words(key, shape)
        # All 32 bits count near 0, which is where the tails come from.
        radial, angular = (astype(first, FLOAT32) + 0.5) * 2.0**-32, _fraction(second, 24, FLOAT32)
    return astype(sqrt(-2 * log(radial)) * cos(2 * math.pi * angular), dtype)
