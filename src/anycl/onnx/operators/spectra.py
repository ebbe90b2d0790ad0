"""Fourier transforms, window functions and mel filters."""

import math

import anycl.array as xp
from anycl.array import Array
from anycl.array.complex_parts import from_pairs, pairs
from anycl.array.promotion import checked_axis
from anycl.errors import InputError
from anycl.graph.dtypes import FLOAT32, FLOAT64, computed_as
from anycl.onnx.registry import operator
from anycl.onnx.values import dtype_of, known_scalar


def _transformed(x: Array, length: int, axis: int, inverse: bool, onesided: bool) -> Array:
    """The last axis of `x` and of the result has the real part, and perhaps the imaginary one."""
    wide = xp.astype(x, computed_as(x.dtype))
    signal = from_pairs(wide) if x.shape[-1] == 2 else wide[..., 0]
    if inverse and onesided:
        return xp.astype(xp.fft.irfft(signal, length, axis)[..., None], x.dtype)
    if onesided and x.shape[-1] == 1:
        return xp.astype(pairs(xp.fft.rfft(signal, length, axis)), x.dtype)
    result = pairs((xp.fft.ifft if inverse else xp.fft.fft)(signal, length, axis))
    return xp.astype(result[(*[slice(None)] * axis, slice(length // 2 + 1 if onesided else None))], x.dtype)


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
    natural = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    length = natural if dft_length is None else known_scalar(dft_length)
    return _transformed(x, length, axis, bool(inverse), bool(onesided))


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
    length = int(natural if frame_length is None else known_scalar(frame_length))
    if (
        min(step, length) < 1
        or length > signal.shape[1]
        or (window is not None and window.shape != (length,))
    ):
        shapes = f"a signal of shape {signal.shape}" + (
            "" if window is None else f" and window {window.shape}"
        )
        raise InputError(f"frames of {length} samples in steps of {step} do not fit {shapes}")
    places = xp.arange((signal.shape[1] - length) // step + 1)[:, None] * step + xp.arange(length)
    frames = xp.take(xp.astype(signal, computed_as(signal.dtype)), places, axis=1)
    frames = frames if window is None else frames * window[:, None]
    return xp.astype(_transformed(frames, length, 2, False, bool(onesided)), signal.dtype)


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
