"""Fourier transforms. `normalization` is 0 for none, 1 for the root of the length and 2 for the length."""

from collections.abc import Sequence
from typing import Any

import anycl.array as xp
from anycl.array import Array
from anycl.aten.registry import operator

_FORWARD, _INVERSE = ("backward", "ortho", "forward"), ("forward", "ortho", "backward")


@operator("_fft_c2c")
def transform(x: Array, axes: Sequence[int], normalization: int, is_forward: bool) -> Array:
    function, norms = (xp.fft.fft, _FORWARD) if is_forward else (xp.fft.ifft, _INVERSE)
    for axis in axes:
        x = function(x, axis=axis, norm=norms[normalization])
    return x


@operator("_fft_r2c")
def from_real(x: Array, axes: Sequence[int], normalization: int, is_one_sided: bool) -> Array:
    if is_one_sided:
        x, axes = xp.fft.rfft(x, axis=axes[-1], norm=_FORWARD[normalization]), axes[:-1]
    return transform(x, axes, normalization, True)


@operator("_fft_c2r")
def to_real(x: Array, axes: Sequence[int], normalization: int, length: Any) -> Array:
    x = transform(x, axes[:-1], normalization, False)
    return xp.fft.irfft(x, length, axis=axes[-1], norm=_INVERSE[normalization])
