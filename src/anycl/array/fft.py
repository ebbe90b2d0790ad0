"""Fourier transforms of signals of the shape [..., length, 2], or [..., length, 1] if they are real.

A short transform is one product with a table, which runs at the speed of matmul. A long one is split into two
shorter ones (Cooley and Tukey), or becomes a convolution if its length is prime (Bluestein). Tables are made
on the host in float64, so each length of transform is traced once.
"""

import math

import numpy as np

import anycl.array as xp
from anycl.array.core import Array, constant
from anycl.array.nn.windows import pad
from anycl.errors import InputError
from anycl.graph.dtypes import FLOAT64
from anycl.graph.sizes import Size

_LONGEST_TABLE = 512
_LONGEST_TRANSFORM = 1 << 24


def _roots(turns: np.ndarray, length: int) -> np.ndarray:
    """exp(-2 pi i turns / length), exact at the quarter turns."""
    turns = turns % length
    roots = np.exp(-2j * np.pi / length * turns)
    return np.where(4 * turns % length == 0, np.round(roots), roots)


def _times(x: Array, factors: np.ndarray) -> Array:
    """[..., 2] complex or [..., 1] real numbers, each times its complex factor."""

    def pairs(values: np.ndarray) -> Array:
        return constant(np.stack([values.real, values.imag], -1).astype(x.dtype), x.device)

    product = x[..., :1] * pairs(factors)
    return product if x.shape[-1] == 1 else product + x[..., 1:] * pairs(1j * factors)


def _conjugate(x: Array) -> Array:
    return x * constant(np.array([1, -1][: x.shape[-1]], x.dtype), x.device)


def _resized(x: Array, length: Size) -> Array:
    return pad(x, [*[(0, 0)] * (x.ndim - 2), (0, length - x.shape[-2]), (0, 0)])


def _transform(x: Array, bins: int | None = None) -> Array:
    """The first `bins` of the transform of [..., length, 1 or 2], as [..., bins, 2]."""
    batch, length, parts = x.shape[:-2], int(x.shape[-2]), int(x.shape[-1])
    bins = length if bins is None else bins
    if length <= _LONGEST_TABLE:
        roots = _roots(np.outer(np.arange(length), np.arange(bins)), length)
        table = np.stack([roots, 1j * roots][:parts], 1).view(FLOAT64).reshape(length * parts, 2 * bins)
        flat = xp.reshape(x, (*batch, length * parts)) @ constant(table.astype(x.dtype), x.device)
        return xp.reshape(flat, (*batch, bins, 2))
    rows = next(factor for factor in range(math.isqrt(length), 0, -1) if length % factor == 0)
    if rows == 1:
        return _prime_transform(x, length)[..., :bins, :]
    columns = length // rows
    inner = _transform(xp.moveaxis(xp.reshape(x, (*batch, rows, columns, parts)), -3, -2))
    turned = _times(inner, _roots(np.outer(np.arange(columns), np.arange(rows)), length))
    outer = _transform(xp.moveaxis(turned, -3, -2))
    return xp.reshape(xp.moveaxis(outer, -3, -2), (*batch, length, 2))[..., :bins, :]


def _prime_transform(x: Array, length: int) -> Array:
    room = 1 << (2 * length - 1).bit_length()
    chirp = _roots(np.arange(length) ** 2, 2 * length)
    kernel = np.concatenate([chirp, np.zeros(room - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = _times(_transform(_resized(_times(x, chirp), room)), np.fft.fft(kernel) / room)
    return _times(_conjugate(_transform(_conjugate(spectrum), length)), chirp)


def _checked_length(length: Size) -> int:
    if not 1 <= length <= _LONGEST_TRANSFORM:
        raise InputError(f"a transform's length must be from 1 to {_LONGEST_TRANSFORM}, got {length}")
    return int(length)


def fft(x: Array, length: Size, *, onesided: bool = False) -> Array:
    """The spectrum of `x`, cut or padded to `length`. If `onesided`, without the negative frequencies."""
    length = _checked_length(length)
    return _transform(_resized(x, length), length // 2 + 1 if onesided else length)


def ifft(x: Array, length: Size) -> Array:
    return _conjugate(fft(_conjugate(x), length)) / length


def irfft(x: Array, length: Size) -> Array:
    """The real signal that has the one-sided spectrum `x`."""
    length = _checked_length(length)
    # The missing bins mirror the given ones, so each of those counts twice in the real part.
    counts = np.where(2 * np.arange(length // 2 + 1) % length == 0, 1, 2).astype(x.dtype)
    return ifft(_resized(x, len(counts)) * constant(counts[:, None], x.device), length)[..., :1]
