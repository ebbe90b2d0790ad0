"""Seeded draws of the attributes, shapes and values that random nodes are made from."""

import random
from dataclasses import dataclass

import numpy as np


@dataclass
class Fixed:
    """An input that may also be an initialiser."""

    value: np.ndarray


class Draw:
    def __init__(self, seed, variant):
        self.choices, self.sizes = random.Random(seed), random.Random(f"{seed} {variant}")
        self.values, self.weights = np.random.default_rng([seed, variant]), np.random.default_rng(seed)
        self.between = self.choices.randint

    def pick(self, *options):
        return self.choices.choice(options)

    def flag(self):
        return self.between(0, 1)

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def axes(self, rank, fewest=1):
        return [
            axis - rank * self.flag() for axis in self.choices.sample(range(rank), self.between(fewest, rank))
        ]

    def size(self, low=1, high=6):
        return self.sizes.randint(low, high)

    def shape(self, rank, empty=False):
        return [0 if empty and self.sizes.random() < 0.06 else self.size() for _ in range(rank)]

    def data(self, shape, dtype="float32", ties=False):
        if ties or np.dtype(dtype).kind != "f":
            low = 0 if np.dtype(dtype).kind in "ub" else -4
            return np.asarray(self.values.integers(low, 2 if dtype == "bool" else 5, shape)).astype(dtype)
        return np.asarray(self.values.standard_normal(shape)).astype(dtype)

    def extreme(self, shape, dtype):
        """Integers from the whole range, or floats of every magnitude."""
        if np.dtype(dtype).kind != "f":
            return np.asarray(
                self.values.integers(np.iinfo(dtype).min + 1, np.iinfo(dtype).max, shape, dtype)
            )
        return np.asarray(self.data(shape) * self.values.choice([0, 1e-4, 1, 10, 100, 1e4], shape)).astype(
            dtype
        )

    def indices(self, shape, extent, dtype="int64"):
        return np.asarray(self.values.integers(-np.asarray(extent), extent, shape)).astype(dtype)

    def weight(self, shape, dtype="float32"):
        return Fixed(np.asarray(self.weights.standard_normal(shape) / 2).astype(dtype))

    def broadcasting(self, count):
        shape = self.shape(self.between(0, 4), empty=True)
        kept = [shape[self.between(0, len(shape)) :] for _ in range(count)]
        return [[self.pick(size, size, 1) for size in each] for each in kept]
