"""Fourier transforms, window functions and mel filters.

A short transform is one product with a table, which runs at the speed of matmul. A long one is split into two
shorter ones (Cooley and Tukey), or becomes a convolution if its length is prime (Bluestein). Tables are made
on the host in float64, so each length of transform is traced once.
"""

import math

import numpy as np

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.core import constant
from anycl.array.promotion import checked_axis
from anycl.errors import InputError
from anycl.graph.dtypes import FLOAT32, FLOAT64, computed_as
from anycl.graph.sizes import Size
from anycl.onnx.registry import operator
from anycl.onnx.values import dtype_of, known_scalar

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
    return nn.pad(x, [*[(0, 0)] * (x.ndim - 2), (0, length - x.shape[-2]), (0, 0)])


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


@operator("DFT", since=20)
def fourier_transform(
    x: Array,
    dft_length: Array | None = None,
    axis: Array | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Array:
    along = -2 if axis is None else int(known_scalar(axis))
    return fourier_transform_by_attribute(x, dft_length, axis=along, inverse=inverse, onesided=onesided)


@operator("DFT", since=17)
def fourier_transform_by_attribute(
    x: Array, dft_length: Array | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Array:
    axis = checked_axis(axis, x.ndim)
    if axis == x.ndim - 1 or x.shape[-1] not in (1, 2):
        raise InputError(f"axis {axis} of shape {x.shape} is not a signal of real or complex numbers")
    to_real = inverse and onesided
    natural = 2 * (x.shape[axis] - 1) if to_real else x.shape[axis]
    length = _checked_length(natural if dft_length is None else known_scalar(dft_length))
    signal, half = xp.moveaxis(xp.astype(x, computed_as(x.dtype)), axis, -2), length // 2 + 1
    if to_real:
        # The missing bins mirror the given ones, so each of those counts twice in the real part.
        counts = np.where(2 * np.arange(half) % length == 0, 1, 2).astype(signal.dtype)
        signal = _resized(signal, half) * constant(counts[:, None], x.device)
    signal = _resized(signal, length)
    if inverse:
        result = _conjugate(_transform(_conjugate(signal)))[..., : 1 if to_real else 2] / length
    else:
        result = _transform(signal, half if onesided else length)
    return xp.astype(xp.moveaxis(result, -2, axis), x.dtype)


@operator("STFT", since=17)
def short_time_transform(
    signal: Array,
    frame_step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int = 1,
) -> Array:
    # PyTorch's exporter leaves out the last axis of a real signal.
    signal = signal[..., None] if signal.ndim == 2 else signal
    if signal.ndim != 3 or signal.shape[2] not in (1, 2):
        raise InputError(f"a signal must have the shape [batch, length, 1 or 2], got {signal.shape}")
    step, natural = known_scalar(frame_step), signal.shape[1] if window is None else window.size
    length = _checked_length(natural if frame_length is None else known_scalar(frame_length))
    if step < 1 or length > signal.shape[1] or (window is not None and window.shape != (length,)):
        shapes = f"a signal of shape {signal.shape}" + (
            "" if window is None else f" and window {window.shape}"
        )
        raise InputError(f"frames of {length} samples in steps of {step} do not fit {shapes}")
    places = xp.arange((signal.shape[1] - length) // step + 1)[:, None] * step + xp.arange(length)
    frames = xp.take(xp.astype(signal, computed_as(signal.dtype)), places, axis=1)
    frames = frames if window is None else frames * window[:, None]
    return xp.astype(_transform(frames, length // 2 + 1 if onesided else length), signal.dtype)


def _cosine_window(size: Array, periodic: int, datatype: int, *coefficients: float) -> Array:
    dtype, count = dtype_of(datatype), known_scalar(size)
    place = xp.arange(count, dtype=FLOAT64 if dtype == FLOAT64 else FLOAT32)
    # In powers of sin(angle / 2) ** 2, the terms do not cancel at the ends, where the window is small.
    half = xp.square(xp.sin(place * math.pi / (count if periodic else count - 1)))
    _, first, second = coefficients
    return xp.astype(math.fsum(coefficients) + half * (8 * second * (half - 1) - 2 * first), dtype)


@operator("HannWindow", since=17)
def hann_window(size: Array, *, output_datatype: int = 1, periodic: int = 1) -> Array:
    return _cosine_window(size, periodic, output_datatype, 0.5, -0.5, 0)


@operator("HammingWindow", since=29)
def hamming_window(
    size: Array, *, alpha: float = 0.54, beta: float = 0.46, output_datatype: int = 1, periodic: int = 1
) -> Array:
    return _cosine_window(size, periodic, output_datatype, alpha, -beta, 0)


@operator("HammingWindow", since=17)
def fixed_hamming_window(size: Array, *, output_datatype: int = 1, periodic: int = 1) -> Array:
    return _cosine_window(size, periodic, output_datatype, 25 / 46, -21 / 46, 0)


@operator("BlackmanWindow", since=17)
def blackman_window(size: Array, *, output_datatype: int = 1, periodic: int = 1) -> Array:
    return _cosine_window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@operator("MelWeightMatrix", since=17)
def mel_weight_matrix(
    num_mel_bins: Array,
    dft_length: Array,
    sample_rate: Array,
    lower_edge_hertz: Array,
    upper_edge_hertz: Array,
    *,
    output_datatype: int = 1,
) -> Array:
    dtype, filters, length = dtype_of(output_datatype), known_scalar(num_mel_bins), known_scalar(dft_length)
    real = FLOAT64 if FLOAT64 in (dtype, lower_edge_hertz.dtype) else FLOAT32
    low, high = (xp.log1p(xp.astype(edge, real) / 700) for edge in (lower_edge_hertz, upper_edge_hertz))
    hertz = 700 * xp.expm1(low + xp.arange(filters + 2, dtype=real) * (high - low) / (filters + 2))
    edges = xp.floor(hertz * (length + 1) / sample_rate)
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    place = xp.arange(length // 2 + 1, dtype=real)[:, None]
    slope = xp.where(place < peak, (place - left) / (peak - left), (right - place) / (right - peak))
    return xp.astype(xp.where(place == peak, 1, xp.maximum(slope, 0)), dtype)
