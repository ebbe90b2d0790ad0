"""The standard's `fft` extension, with NumPy's arguments.

A length with only small prime factors has a kernel. Any other becomes a convolution whose length is 1, 3 or 5
times a power of two (Bluestein). A short transform is instead a product with a table, unless there are many
of a length that has a kernel: products need no build for each length.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from anycl.array.complex_parts import from_pairs, inexact, pairs
from anycl.array.core import Array, on_array
from anycl.array.creation import arange, astype
from anycl.array.elementwise import where
from anycl.array.manipulation import moveaxis, reshape, roll
from anycl.array.promotion import as_dtype, as_size, as_sizes, checked_axes, checked_axis, complex_dtype
from anycl.array.staging import replayed
from anycl.errors import DtypeError, InputError
from anycl.graph import numerics, primitives
from anycl.graph.dtypes import computed_as
from anycl.graph.node import Node
from anycl.graph.sizes import Size, current
from anycl.runtime import Device

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Axes = Sequence[int] | None

_LONGEST_TABLE = 64
_FEW_ELEMENTS = 1 << 14
_LONGEST_HALVED = 1 << 22  # past which its table would take too much memory
_LONGEST_TRANSFORM = 1 << 27


def _constant(values: np.ndarray, dtype: np.dtype) -> Node:
    return primitives.constant(np.stack([values.real, values.imag], -1).astype(dtype))


@lru_cache(maxsize=64)
def _table(length: int, inverse: bool, dtype: np.dtype) -> Node:
    """[length, 2, length, 2]: what each part of each point adds to each part of each bin."""
    roots = numerics.roots_of_unity(np.outer(np.arange(length), np.arange(length)) * (-1) ** inverse, length)
    return _constant(np.stack([roots, 1j * roots], 1), dtype)


@lru_cache(maxsize=4)
def _chirps(length: int, inverse: bool, dtype: np.dtype) -> tuple[Node, Node]:
    """The factors before and after Bluestein's convolution, and its kernel's spectrum; each also times i."""
    room = min(odd << ((2 * length - 2) // odd).bit_length() for odd in (1, 3, 5))
    chirp = numerics.roots_of_unity(np.arange(length) ** 2 * (-1) ** inverse, 2 * length)
    kernel = np.concatenate([chirp, np.zeros(room - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = np.fft.fft(kernel) / room
    return _constant(np.stack([chirp, 1j * chirp]), dtype), _constant(
        np.stack([spectrum, 1j * spectrum]), dtype
    )


@lru_cache(maxsize=4)
def _half_turns(length: int, inverse: bool, dtype: np.dtype) -> Node:
    """[4, length / 2, 2]: what each part of a bin, and of its mirror image, adds to the shorter transform."""
    places = np.arange(length // 2)
    turns = 1j * numerics.roots_of_unity(places * (-1) ** inverse, length)
    imaginary = 1j * (places > 0)  # a real row's first and last bins have no imaginary part
    return _constant(
        np.stack([1 + turns, imaginary * (1 + turns), 1 - turns, imaginary * (turns - 1)]), dtype
    )


def _times(z: Array, factors: Array) -> Array:
    """A complex product as an expression of pairs, which a transform computes as it loads them."""
    return z * factors[0] if z.shape[-1] == 1 else z[..., :1] * factors[0] + z[..., 1:] * factors[1]


def _resized(x: Array, axis: int, length: Size) -> Array:
    if x.shape[axis] >= length:
        return x.like(primitives.narrow(x.node, axis, 0, length))
    zeros = (0,) * x.ndim
    return x.like(primitives.pad(x.node, zeros, primitives.replaced(zeros, axis, length - x.shape[axis])))


def _has_kernel(length: int) -> bool:
    return pow(math.prod(numerics.FFT_PRIMES), length.bit_length(), length) == 0


def _transform(x: Array, axis: int, bins: int, parts: int, inverse: bool, scale: float) -> Array:
    """As the primitive, for any length."""
    length = int(x.shape[axis])
    if _has_kernel(length) and (length > _LONGEST_TABLE or (length > 1 and current(x.size) > _FEW_ELEMENTS)):
        return x.like(numerics.fft(x.node, axis, bins=bins, parts=parts, inverse=inverse, scale=scale))
    rows = moveaxis(x, axis, -2)
    if length <= _LONGEST_TABLE:
        table = x.like(_table(length, inverse, x.dtype))[:, : x.shape[-1], :bins, :parts]
        flat = reshape(rows, (*rows.shape[:-2], length * x.shape[-1])) @ reshape(table, (-1, bins * parts))
        return moveaxis(reshape(flat * scale, (*rows.shape[:-2], bins, parts)), -2, axis)
    return moveaxis(_bluestein([rows], (bins, parts, inverse, scale))[0], -2, axis)


@replayed  # as building its graph at each call would take longer than most transforms
def _bluestein(arrays: Sequence[Array], options: tuple[int, int, bool, float]) -> list[Array]:
    (rows,), (bins, parts, inverse, scale) = arrays, options
    chirp, kernel = map(rows.like, _chirps(int(rows.shape[-2]), inverse, rows.dtype))
    room, last = kernel.shape[1], rows.ndim - 2
    spectrum = _transform(_resized(_times(rows, chirp), last, room), last, room, 2, False, 1)
    result = _times(_transform(_times(spectrum, kernel), last, bins, 2, True, scale), chirp[:, :bins])
    return [result[..., :parts]]


def _to_real(x: Array, length: int, inverse: bool, scale: float) -> Array:
    """The real rows of an even `length`, from half their bins, as complex rows of half that length."""
    half, factors = length // 2, x.like(_half_turns(length, inverse, x.dtype))
    joined = _times(x[..., :half, :], factors[:2]) + _times(x[..., half:0:-1, :], factors[2:])
    return reshape(_transform(joined, x.ndim - 2, half, 2, inverse, scale), (*x.shape[:-2], length))


def _along(x: Array, n: Any, axis: int, norm: str | None, *, inverse: bool, real: str = "") -> Array:
    """One transform. Its "input" or its "output" may be `real`, and the other then has half the bins."""
    if norm not in (None, "backward", "ortho", "forward"):
        raise InputError(f"norm must be 'backward', 'ortho' or 'forward', got {norm!r}")
    if real == "input" and x.dtype.kind == "c":
        raise DtypeError(f"a transform of real numbers does not take {x.dtype} arrays")
    axis = checked_axis(axis, x.ndim)
    natural = 2 * (x.shape[axis] - 1) if real == "output" else x.shape[axis]
    length = int(natural if n is None else as_size(n))
    if not 1 <= length <= _LONGEST_TRANSFORM:
        raise InputError(f"a transform's length must be from 1 to {_LONGEST_TRANSFORM}, got {length}")
    scale = length**-0.5 if norm == "ortho" else 1 / length if inverse != (norm == "forward") else 1
    signal = pairs(x) if x.dtype.kind == "c" else astype(x, computed_as(inexact(x.dtype)))[..., None]
    half = length // 2 + 1
    if real != "output":
        bins = half if real else length
        return +from_pairs(_transform(_resized(signal, axis, length), axis, bins, 2, inverse, scale))
    signal = _resized(signal, axis, half)
    if (
        length % 2 == 0
        and 2 * _LONGEST_TABLE < length <= _LONGEST_HALVED
        and axis == x.ndim - 1
        and x.dtype.kind == "c"
    ):
        return +_to_real(signal, length, inverse, scale)
    # The missing bins mirror the given ones, so each of those counts twice in the real part.
    places = reshape(arange(half, device=x.device), (half, *[1] * (x.ndim - axis)))
    weighted = where((places == 0) | (2 * places == length), signal, 2 * signal)
    return +_transform(_resized(weighted, axis, length), axis, length, 1, inverse, scale)[..., 0]


def _over(x: Array, s: Axes, axes: Axes, norm: str | None, *, inverse: bool, real: str = "") -> Array:
    """The last of the `axes` is the one that may be `real`."""
    given: Sequence[Any] = (
        as_sizes(axes) if axes is not None else range(-(x.ndim if s is None else len(s)), 0)
    )
    chosen = [checked_axis(axis, x.ndim) for axis in given]
    lengths: list[Any] = [None] * len(chosen) if s is None else list(s)
    if len(lengths) != len(chosen) or (real and not lengths):
        raise InputError(f"the lengths {s} do not match the axes {axes} of an array of shape {x.shape}")
    steps = [
        (axis, x.shape[axis] if n == -1 else n, real * (place == len(chosen) - 1))
        for place, (axis, n) in enumerate(zip(chosen, lengths, strict=True))
    ]
    for axis, n, kind in steps if real == "output" else steps[::-1]:
        x = _along(x, n, axis, norm, inverse=inverse, real=kind)
    return x if steps else astype(x, complex_dtype(inexact(x.dtype)))


@on_array
def fft(x: Array, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    return _along(x, n, axis, norm, inverse=False)


@on_array
def ifft(x: Array, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    return _along(x, n, axis, norm, inverse=True)


@on_array
def rfft(x: Array, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    return _along(x, n, axis, norm, inverse=False, real="input")


@on_array
def irfft(x: Array, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    return _along(x, n, axis, norm, inverse=True, real="output")


@on_array
def hfft(x: Array, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    return _along(x, n, axis, norm, inverse=False, real="output")


@on_array
def ihfft(x: Array, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    return _along(x, n, axis, norm, inverse=True, real="input")


def _of_several_axes(name: str, default_axes: Axes, *, inverse: bool, real: str = "") -> Any:
    def transform(
        x: Array, /, s: Axes = None, axes: Axes = default_axes, norm: str | None = "backward"
    ) -> Array:
        return _over(x, s, axes, norm, inverse=inverse, real=real)

    transform.__name__ = transform.__qualname__ = name
    return on_array(transform)


fftn = _of_several_axes("fftn", None, inverse=False)
ifftn = _of_several_axes("ifftn", None, inverse=True)
rfftn = _of_several_axes("rfftn", None, inverse=False, real="input")
irfftn = _of_several_axes("irfftn", None, inverse=True, real="output")
fft2 = _of_several_axes("fft2", (-2, -1), inverse=False)
ifft2 = _of_several_axes("ifft2", (-2, -1), inverse=True)
rfft2 = _of_several_axes("rfft2", (-2, -1), inverse=False, real="input")
irfft2 = _of_several_axes("irfft2", (-2, -1), inverse=True, real="output")


def _frequencies(cycles: Array, n: int, d: float, dtype: Any) -> Array:
    if n < 1:
        raise InputError(f"frequencies need a length of 1 or more, got {n}")
    return astype(cycles, as_dtype(float if dtype is None else dtype)) * (1 / (n * float(d)))


def fftfreq(n: int, d: float = 1.0, *, dtype: Any = None, device: Device | str | None = None) -> Array:
    places = arange(as_size(n), device=device)
    return _frequencies(where(2 * places < n, places, places - n), n, d, dtype)


def rfftfreq(n: int, d: float = 1.0, *, dtype: Any = None, device: Device | str | None = None) -> Array:
    return _frequencies(arange(as_size(n) // 2 + 1, device=device), n, d, dtype)


def _shifted(x: Array, axes: int | Axes, sign: int) -> Array:
    chosen = checked_axes(axes, x.ndim)
    return roll(x, [sign * (x.shape[axis] // 2) for axis in chosen], axis=chosen)


@on_array
def fftshift(x: Array, /, axes: int | Axes = None) -> Array:
    return _shifted(x, axes, 1)


@on_array
def ifftshift(x: Array, /, axes: int | Axes = None) -> Array:
    return _shifted(x, axes, -1)
