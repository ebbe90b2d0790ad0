"""Random operators. Each run draws new numbers; a `seed` gives the same series of runs on every device."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array, random_bits
from anycl.array.core import constant
from anycl.array.nn.dropout import next_key
from anycl.errors import InputError
from anycl.graph.dtypes import FLOAT32, FLOAT64, computed_as
from anycl.onnx.registry import operator
from anycl.onnx.values import dtype_of
from anycl.runtime import Device


def _key(seed: float | None, node_seed: int, run_number: Array) -> Array:
    entropy = node_seed if seed is None else int(np.float64(seed).view(np.uint64))
    base = constant(random_bits.key_from(entropy), run_number.device)
    return base ^ xp.astype(xp.stack([run_number, run_number >> 32]), np.uint32)


def traced_run_number(device: Device) -> Array:
    """For a model inside a user's trace. It follows `anycl.nn.seed`."""
    return xp.astype(next_key(device), np.int64)


def uniform(shape: Sequence[Any], seed: int, run_number: Array) -> Array:
    """float32 numbers from 0 up to 1."""
    return random_bits.uniform(_key(None, seed % 2**64, run_number), shape)


@operator("RandomUniform")
def random_uniform(
    *,
    shape: Sequence[Any],
    dtype: int = 1,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    node_seed: int,
    run_number: Array,
) -> Array:
    return random_bits.uniform(_key(seed, node_seed, run_number), shape, dtype_of(dtype)) * (high - low) + low


@operator("RandomUniformLike")
def random_uniform_like(
    x: Array,
    *,
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    node_seed: int,
    run_number: Array,
) -> Array:
    key = _key(seed, node_seed, run_number)
    return random_bits.uniform(key, x.shape, dtype_of(dtype) if dtype else x.dtype) * (high - low) + low


@operator("RandomNormal")
def random_normal(
    *,
    shape: Sequence[Any],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    node_seed: int,
    run_number: Array,
) -> Array:
    return random_bits.normal(_key(seed, node_seed, run_number), shape, dtype_of(dtype)) * scale + mean


@operator("RandomNormalLike")
def random_normal_like(
    x: Array,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    node_seed: int,
    run_number: Array,
) -> Array:
    key = _key(seed, node_seed, run_number)
    return random_bits.normal(key, x.shape, dtype_of(dtype) if dtype else x.dtype) * scale + mean


@operator("Bernoulli", since=15)
def bernoulli(
    x: Array, *, dtype: int | None = None, seed: float | None = None, node_seed: int, run_number: Array
) -> Array:
    draws = random_bits.uniform(_key(seed, node_seed, run_number), x.shape, computed_as(x.dtype))
    return xp.astype(draws < x, dtype_of(dtype) if dtype else x.dtype)


@operator("Multinomial", since=7)
def multinomial(
    x: Array,
    *,
    dtype: int = 6,
    sample_size: int = 1,
    seed: float | None = None,
    node_seed: int,
    run_number: Array,
) -> Array:
    if x.ndim != 2 or x.shape[1] == 0:
        raise InputError(f"log-probabilities must have the shape [batch, classes], got {x.shape}")
    real = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    weights = xp.exp(xp.astype(x, real) - xp.max(x, axis=1, keepdims=True))
    # A running sum in parallel may round a class of no weight above its neighbour; it must never be drawn.
    ends = xp.where(weights > 0, xp.cumulative_sum(weights, axis=1), -math.inf)[:, None]
    draws = random_bits.uniform(_key(seed, node_seed, run_number), (x.shape[0], sample_size, 1), real)
    reached = ends > draws * xp.max(ends, axis=2, keepdims=True)
    return xp.astype(xp.argmax(xp.astype(reached, np.uint8), axis=2), dtype_of(dtype))
