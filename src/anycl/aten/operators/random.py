"""Random numbers. They follow PyTorch's distributions, but are not its own sequence."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array, random_bits
from anycl.array.complex_parts import from_pairs
from anycl.array.context import chosen_device
from anycl.array.nn.dropout import kept_by_dropout
from anycl.array.promotion import real_dtype
from anycl.array.random import Generator
from anycl.aten.registry import cast, operator, widened
from anycl.aten.seeds import key_of, new_seed
from anycl.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT64, is_float

_DIGITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}


class _Draws(Generator):
    def __init__(self) -> None:
        super().__init__(0, chosen_device())

    def _next_key(self) -> Array:
        return key_of(new_seed())

    def dirichlet_rows(self, shapes: Array) -> Array:
        """Each row has parameters of its own. No part is zero or one, where a density may be infinite."""
        limits = np.finfo(shapes.dtype)
        return xp.clip(self._dirichlet(shapes), float(limits.tiny), 1 - float(limits.epsneg))


@operator("rand")
def uniform(shape: Sequence[Any], *, dtype: np.dtype) -> Array:
    if dtype.kind == "c":
        return from_pairs(uniform((*shape, 2), dtype=real_dtype(dtype)))
    return random_bits.uniform(key_of(new_seed()), tuple(shape), dtype)


@operator("randn")
def normal(shape: Sequence[Any], *, dtype: np.dtype) -> Array:
    if dtype.kind == "c":
        return from_pairs(normal((*shape, 2), dtype=real_dtype(dtype)) * math.sqrt(0.5))
    return random_bits.normal(key_of(new_seed()), tuple(shape), dtype)


def _chances(x: Array) -> Array:
    return uniform(x.shape, dtype=FLOAT64 if x.dtype == FLOAT64 else FLOAT32)


def _waits(x: Array) -> Array:
    return -xp.log(
        random_bits.positive(key_of(new_seed()), x.shape, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    )


operator("rand_like")(lambda x, *, dtype: uniform(x.shape, dtype=dtype))
operator("randn_like")(lambda x, *, dtype: normal(x.shape, dtype=dtype))
operator("uniform")(
    lambda x, low=0.0, high=1.0: widened(uniform(x.shape, dtype=x.dtype)) * (high - low) + low
)
operator("exponential")(lambda x, rate=1.0: _waits(x) / rate)
operator("bernoulli")(lambda x, chance=0.5: _chances(x) < chance)
operator("bernoulli.default")(lambda chances: _chances(chances) < chances)
operator("randperm")(lambda count, *, dtype: _Draws().permutation(count))
operator("poisson")(lambda rates: _Draws().poisson(widened(rates)))
operator("_standard_gamma")(lambda shapes: _Draws().standard_gamma(widened(shapes)))
operator("_sample_dirichlet")(lambda shapes: _Draws().dirichlet_rows(widened(shapes)))
operator("binomial")(lambda counts, chances: _Draws().binomial(cast(counts, INT64), widened(chances)))


@operator("normal.default", "normal_functional")
def normal_like(x: Array, mean: float = 0.0, deviation: float = 1.0) -> Array:
    return widened(normal(x.shape, dtype=x.dtype)) * deviation + mean


@operator("normal")
def normal_around(mean: Any, deviation: Any = 1.0, shape: Any = None, *, dtype: Any = None) -> Array:
    arrays = [x for x in (mean, deviation) if isinstance(x, Array)]
    shape = xp.broadcast_shapes(*[x.shape for x in arrays]) if shape is None else shape
    return widened(normal(shape, dtype=dtype or arrays[0].dtype)) * deviation + mean


@operator("randint")
def integers(*arguments: Any, dtype: np.dtype) -> Array:
    low, high, shape = arguments if len(arguments) == 3 else (0, arguments[0], arguments[1])
    return _Draws().integers(low, high, size=tuple(shape))


operator("randint_like")(lambda x, *limits, dtype: integers(*limits, x.shape, dtype=dtype))


def _past_largest(dtype: np.dtype) -> int:
    """One more than the largest of the integers that `dtype` holds without a gap."""
    return 2 if dtype == BOOL else (2 ** _DIGITS[dtype.name] if is_float(dtype) else np.iinfo(dtype).max) + 1


@operator("random")
def integers_like(x: Array, *limits: int | None) -> Array:
    low, high = limits if len(limits) == 2 else (0, *(limits or [None]))
    return integers(low, _past_largest(x.dtype) if high is None else high, x.shape, dtype=x.dtype)


@operator("multinomial")
def multinomial(weights: Array, count: int, replacement: bool = False) -> Array:
    # The first to fire of clocks with these rates.
    if count > 1 and not replacement:
        return xp.argsort(_waits(weights) / weights)[..., :count]
    if count == 1:
        return xp.argmax(weights / _waits(weights), -1, keepdims=True)
    ends = xp.cumulative_sum(widened(weights), axis=-1)[..., None, :]
    marks = uniform((*weights.shape[:-1], count, 1), dtype=ends.dtype) * ends[..., -1:]
    return xp.sum((ends <= marks) & (ends < ends[..., -1:]), -1)


@operator("rrelu_with_noise")
def random_relu(x: Array, noise: Array, low: Any = 1 / 8, high: Any = 1 / 3, training: bool = False) -> Array:
    if not training:
        return xp.where(x > 0, x, x * ((low + high) / 2))
    noise[...] = cast(xp.where(x > 0, 1, _chances(x) * (high - low) + low), noise.dtype)
    return x * noise


@operator("native_dropout")
def dropout(x: Array, rate: float, training: bool | None) -> tuple[Array, Array]:
    if training is False or rate in (0, 1):
        keeps = training is False or rate == 0
        return x * keeps, xp.full(x.shape, keeps)
    kept = kept_by_dropout(x, rate, key_of(new_seed()))
    return dropout_backward(x, kept, 1 / (1 - rate)), kept


@operator("native_dropout_backward")
def dropout_backward(g: Array, kept: Array, scale: float) -> Array:
    return xp.where(kept, widened(g) * scale, 0)
