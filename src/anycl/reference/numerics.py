"""What the transforms and factorisations of `graph/numerics.py` compute."""

import numpy as np

Extents = tuple[int, ...]
Array = np.ndarray


def _joined(x: Array, axis: int) -> Array:
    """Real or complex numbers from their parts along `axis`."""
    if x.shape[axis] == 1:
        return x.squeeze(axis)
    return np.ascontiguousarray(np.moveaxis(x, axis, -1)).view(f"c{2 * x.itemsize}")[..., 0]


def _parted(x: Array, axis: int, parts: int) -> Array:
    return np.stack([x.real, x.imag] if parts == 2 else [x.real], axis)


def fft(shape: Extents, dtype: np.dtype, x: Array, *, axis: int, inverse: bool, scale: float) -> Array:
    signal = _joined(x, -1)
    spectrum = np.fft.ifft(signal, axis=axis, norm="forward") if inverse else np.fft.fft(signal, axis=axis)
    return _parted(spectrum[(*[slice(None)] * axis, slice(shape[axis]))] * scale, -1, shape[-1])


def _factor_or_nan(matrices: Array) -> Array:
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full_like(matrices, np.nan)
        return np.concatenate([_factor_or_nan(half) for half in np.array_split(matrices, 2)])


def cholesky(shape: Extents, dtype: np.dtype, x: Array) -> Array:
    return _parted(_factor_or_nan(_joined(x, 1)), 1, shape[1])


def lu(shape: Extents, dtype: np.dtype, x: Array) -> Array:
    a = np.pad(_joined(x, 1), ((0, 0), (0, 0), (0, 1)))
    each = np.arange(len(a))
    # Crout's order, in which each step is two products.
    for step in range(shape[2]):
        here, after = slice(step, step + 1), slice(step + 1, -1)
        a[:, step:, here] -= a[:, step:, :step] @ a[:, :step, here]
        best = step + abs(a[:, step:, step]).argmax(1)
        a[each, step], a[each, best] = a[each, best], a[each, step]
        a[:, here, after] -= a[:, here, :step] @ a[:, :step, after]
        a[:, step + 1 :, here] /= np.where(a[:, here, here] == 0, 1, a[:, here, here])
        a[:, step, -1] = best
    return _parted(a, 1, shape[1])


def qr(shape: Extents, dtype: np.dtype, x: Array) -> Array:
    if shape[3] == x.shape[3]:
        return _parted(np.asarray(np.linalg.qr(_joined(x, 1), "r")), 1, shape[1])
    q, r = np.linalg.qr(_joined(x, 1), "complete" if shape[2] == x.shape[2] else "reduced")
    return _parted(np.concatenate([q.swapaxes(1, 2), r], 2), 1, shape[1])


def diagonalize(shape: Extents, dtype: np.dtype, x: Array, *, sweeps: int, noise: float) -> Array:
    vectors = np.linalg.eigh(np.nan_to_num(_joined(x, 1)))[1]
    return _parted(vectors.swapaxes(1, 2).conj(), 1, shape[1])
