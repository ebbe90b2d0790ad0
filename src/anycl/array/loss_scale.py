"""Keeps cotangents within the range of float16 while a backward pass rounds them.

The loss is scaled by the power of two that brings the largest cotangent ahead of the first product to a peak.
So the scale is right from the first step, whatever the loss's size. An overflow lowers that peak.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

import anycl.array as xp
from anycl.array.context import Recording
from anycl.array.core import Array
from anycl.array.custom_derivatives import stop_gradient
from anycl.array.supplies import Variable
from anycl.graph import primitives
from anycl.graph.dtypes import FLOAT32
from anycl.graph.node import Node
from anycl.runtime import Device

# As exponents of two.
_HIGHEST_PEAK, _LOWEST_PEAK = 6.0, -10.0
_FALL, _RISE = 2.0, 1 / 500  # after a step that overflowed, and after any other


class LossScale:
    def __init__(self, recording: Recording, device: Device) -> None:
        self._recording, self._device = recording, device
        self.inverse: Node | None = None  # of the scale, once that is chosen

    def _peak(self) -> Array:
        initial = Variable(np.array(_HIGHEST_PEAK, FLOAT32), self._device)
        return self._recording.kept.setdefault(LossScale, initial).array

    def choose(self, cotangents: Sequence[Node]) -> Node:
        sizes = [xp.astype(xp.max(xp.abs(Array(node, self._device))), FLOAT32) for node in cotangents]
        exponent = xp.floor(self._peak() - xp.log2(reduce(xp.maximum, sizes)))
        exponent = stop_gradient(xp.clip(xp.where(xp.isfinite(exponent), exponent, 0), -60, 60))
        scale, self.inverse = (primitives.early((2.0**power).node) for power in (exponent, -exponent))
        return scale

    def adapt(self, gradients: Sequence[Node]) -> None:
        """An overflow spreads backwards, so it shows in the gradient that is computed last."""
        last, peak = Array(max(gradients, key=lambda node: node.depth), self._device), self._peak()
        change = xp.where(xp.isfinite(xp.sum(last * 0)), xp.full_like(peak, _RISE), -_FALL)
        peak[...] = xp.clip(peak + change, _LOWEST_PEAK, _HIGHEST_PEAK)
