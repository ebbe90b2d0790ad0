"""The values that a layer's weights start from."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from anycl.errors import ModelError


def bilinear(shape: Sequence[int]) -> np.ndarray:
    if len(shape) != 4 or shape[2] != shape[3]:
        raise ModelError("the bilinear filler needs a square kernel")
    ramp = 1 - np.abs(np.arange(shape[3]) - (shape[3] - 1) / 2) / math.ceil(shape[3] / 2)
    return np.broadcast_to(np.outer(ramp, ramp), shape)


def _fan(filler: Any, shape: Sequence[int]) -> float:
    inputs, outputs = (math.prod(shape) / size for size in (*shape, 1, 1)[:2])
    return (inputs, outputs, (inputs + outputs) / 2)[filler.variance_norm]


def filled(filler: Any, shape: Sequence[int], generator: np.random.Generator) -> np.ndarray:
    match filler.type:
        case "constant":
            return np.full(shape, filler.value)
        case "uniform":
            return generator.random(shape) * (filler.max - filler.min) + filler.min
        case "gaussian":
            values = generator.standard_normal(shape) * filler.std + filler.mean
            return (
                values * (generator.random(shape) < filler.sparse / shape[0])
                if filler.sparse >= 0
                else values
            )
        case "positive_unitball":
            values = generator.random(shape)
            return values / values.sum(axis=tuple(range(1, len(shape))), keepdims=True)
        case "xavier":
            return generator.uniform(-1, 1, shape) * math.sqrt(3 / _fan(filler, shape))
        case "msra":
            return generator.standard_normal(shape) * math.sqrt(2 / _fan(filler, shape))
        case "bilinear":
            return bilinear(shape)
    raise ModelError(
        f"there is no filler {filler.type!r}: choose constant, uniform, gaussian, positive_unitball, xavier, "
        "msra or bilinear"
    )
