"""Making, joining, splitting and padding arrays."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array.complex_parts import from_pairs, promoted
from anycl.array.core import Array, as_arrays, on_array
from anycl.array.creation import asarray
from anycl.array.manipulation import concat
from anycl.array.promotion import as_dtype, as_shape, as_size, checked_axes, checked_axis, real_dtype
from anycl.errors import DtypeError, InputError
from anycl.graph import primitives
from anycl.graph.sizes import product
from anycl.runtime import Device

concatenate, asanyarray = concat, asarray


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """An index for one axis, which must not be negative."""
    return (*[slice(None)] * axis, key)


def array(
    value: Any,
    /,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = None,
    ndmin: int = 0,
    device: Device | str | None = None,
) -> Array:
    x = asarray(value, dtype, device=device, copy=copy)
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


def copy(x: Any, /, order: str = "K") -> Array:
    return array(x)


def ascontiguousarray(x: Any, /, dtype: Any = None) -> Array:
    x = array(x, dtype, copy=None, ndmin=1)
    return x if x._real._placed().is_dense else +x


def reinterpreted(x: Array, dtype: Any) -> Array:
    """The same bytes as another dtype, lowest first. The last axis grows or shrinks to hold them."""
    dtype = as_dtype(dtype)
    if dtype == x.dtype:
        return x[...]
    if x.itemsize != dtype.itemsize and (not x.ndim or x.shape[-1] * x.itemsize % dtype.itemsize):
        raise DtypeError(f"an array of {x.dtype} and shape {x.shape} cannot be viewed as {dtype}")
    shape = (*x.shape[:-1], x.shape[-1] * x.itemsize // dtype.itemsize) if x.ndim else ()
    part, real = real_dtype(dtype), x._real
    old, new = np.dtype(f"u{real.itemsize}"), np.dtype(f"u{part.itemsize}")
    bits = real.astype(old) if x.dtype == bool else x.like(primitives.bitcast(real.node, old))
    if old != new:
        narrow, wide = sorted((old, new), key=lambda each: each.itemsize)
        shifts = xp.arange(0, 8 * wide.itemsize, 8 * narrow.itemsize, wide, device=x.device)
        if old == wide:
            bits = (bits[..., None] >> shifts).astype(new)
        else:
            bits = xp.sum(bits.reshape(-1, shifts.size) << shifts, 1, new)
    values = bits != 0 if dtype.kind == "b" else x.like(primitives.bitcast(bits.node, part))
    return from_pairs(values.reshape(*shape, 2)) if dtype.kind == "c" else values.reshape(shape)


def identity(n: int, dtype: Any = None, *, device: Device | str | None = None) -> Array:
    return xp.eye(n, dtype=dtype, device=device)


def tri(
    N: int, M: int | None = None, k: int = 0, dtype: Any = float, *, device: Device | str | None = None
) -> Array:
    return xp.tril(xp.ones((N, N if M is None else M), dtype, device=device), k)


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Any = None,
    *,
    device: Device | str | None = None,
) -> Array:
    working = (
        dtype
        if dtype is not None and as_dtype(dtype).itemsize >= 8 and as_dtype(dtype).kind in "fc"
        else None
    )
    powers = base ** xp.linspace(start, stop, num, endpoint, dtype=working, device=device)
    return powers if dtype is None else powers.astype(dtype)


def geomspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    *,
    device: Device | str | None = None,
) -> Array:
    if not float(start) * float(stop) > 0:
        raise InputError(f"a geometric sequence cannot lead from {start} to {stop}")
    return asarray(np.geomspace(float(start), float(stop), num, endpoint), dtype or float, device=device)


def indices(dimensions: Sequence[int], dtype: Any = int, *, device: Device | str | None = None) -> Array:
    return xp.stack(
        xp.meshgrid(*[xp.arange(size, dtype=dtype, device=device) for size in dimensions], indexing="ij")
    )


@on_array
def diag(v: Array, /, k: int = 0) -> Array:
    if v.ndim == 2:
        return xp.diagonal(v, k)
    if v.ndim != 1:
        raise InputError(f"diag takes a vector or a matrix, got shape {v.shape}")
    columns = pad(v, (max(k, 0), max(-k, 0)))
    return xp.where(xp.eye(columns.size, k=k, dtype=bool, device=v.device), columns, False)


def diagflat(v: Any, /, k: int = 0) -> Array:
    return diag(ravel(v), k)


@on_array
def ndim(x: Array, /) -> int:
    return x.ndim


@on_array
def shape(x: Array, /) -> tuple[Any, ...]:
    return x.shape


@on_array
def size(x: Array, /, axis: int | None = None) -> int:
    return x.size if axis is None else x.shape[checked_axis(axis, x.ndim)]


@on_array
def ravel(x: Array, /, order: str = "C") -> Array:
    return xp.reshape(x, (x.size,), order)


@on_array
def transpose(x: Array, /, axes: Sequence[int] | None = None) -> Array:
    return x.T if axes is None else xp.permute_dims(x, axes)


@on_array
def swapaxes(x: Array, /, axis1: int, axis2: int) -> Array:
    order, first, second = list(range(x.ndim)), checked_axis(axis1, x.ndim), checked_axis(axis2, x.ndim)
    order[first], order[second] = second, first
    return xp.permute_dims(x, order)


def flipud(x: Any, /) -> Array:
    return xp.flip(x, 0)


def fliplr(x: Any, /) -> Array:
    return xp.flip(x, 1)


@on_array
def rot90(x: Array, /, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    first, second = checked_axes(axes, x.ndim)
    for _ in range(k % 4):
        x = swapaxes(xp.flip(x, second), first, second)
    return x[...]


def _with_rank(rank: int, values: Sequence[Any]) -> list[Array]:
    """A vector becomes a row, and a third axis goes last."""
    arrays = [array(x, copy=None, ndmin=min(rank, 2)) for x in as_arrays(*values)]
    return [x[..., None] if x.ndim < rank else x for x in arrays]


def _at_least(rank: int) -> Any:
    return lambda *values: (
        _with_rank(rank, values)[0] if len(values) == 1 else tuple(_with_rank(rank, values))
    )


atleast_1d, atleast_2d, atleast_3d = map(_at_least, (1, 2, 3))


def hstack(arrays: Sequence[Any], /, *, dtype: Any = None) -> Array:
    arrays = _with_rank(1, promoted(*arrays) if len(arrays) else [])
    return concat(arrays, 1 if arrays and arrays[0].ndim > 1 else 0, dtype=dtype)


def vstack(arrays: Sequence[Any], /, *, dtype: Any = None) -> Array:
    return concat(_with_rank(2, arrays), dtype=dtype)


def dstack(arrays: Sequence[Any], /) -> Array:
    return concat(_with_rank(3, arrays), 2)


def column_stack(arrays: Sequence[Any], /) -> Array:
    return concat([x if x.ndim > 1 else x.reshape(x.size, 1) for x in as_arrays(*arrays)], 1)


def block(arrays: Any, /) -> Array:
    def depth(part: Any) -> int:
        return 1 + depth(part[0]) if isinstance(part, list) and part else 0

    def joined(part: Any, level: int) -> Any:
        if depth(part) != level:
            raise InputError("the lists of blocks must be nested equally deep")
        if not level:
            return part
        parts = promoted(*[joined(each, level - 1) for each in part])
        rank = max(depth(arrays), *[x.ndim for x in parts])
        return concat([array(x, copy=None, ndmin=rank) for x in parts], -level)

    return array(joined(arrays, depth(arrays)))


def append(x: Any, values: Any, axis: int | None = None) -> Array:
    return concat([x, values], axis)


@on_array
def array_split(x: Array, /, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    axis, cuts = checked_axis(axis, x.ndim), np.asarray(indices_or_sections).tolist()
    if not isinstance(cuts, list):
        if as_size(cuts) < 1:
            raise InputError(f"an array cannot be split into {cuts} sections")
        each, longer = divmod(x.shape[axis], cuts)
        cuts = [section * each + min(section, longer) for section in range(1, cuts)]
    return [x[along(axis, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None])]


@on_array
def split(x: Array, /, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    parts = array_split(x, indices_or_sections, axis)
    if np.ndim(indices_or_sections) == 0 and x.shape[axis] % len(parts):
        raise InputError(f"{x.shape[axis]} elements cannot be split into {len(parts)} equal sections")
    return parts


@on_array
def hsplit(x: Array, /, indices_or_sections: Any) -> list[Array]:
    return split(x, indices_or_sections, min(x.ndim - 1, 1))


def vsplit(x: Any, /, indices_or_sections: Any) -> list[Array]:
    return split(x, indices_or_sections)


def dsplit(x: Any, /, indices_or_sections: Any) -> list[Array]:
    return split(x, indices_or_sections, 2)


@on_array
def resize(x: Array, /, new_shape: Any) -> Array:
    places = xp.arange(product(as_shape(new_shape)), device=x.device)
    return (
        xp.take(x, places, mode="wrap").reshape(new_shape)
        if x.size
        else xp.zeros(new_shape, x.dtype, device=x.device)
    )


def _folded(places: Array, count: int, mode: str) -> Array:
    """Where in an axis each place before, in or after it finds its element."""
    if mode == "edge" or count == 1:
        return xp.clip(places, 0, count - 1)
    period = {"wrap": count, "reflect": 2 * count - 2, "symmetric": 2 * count}[mode]
    places = places % period
    return xp.where(places < count, places, period - (mode == "symmetric") - places)


def _border(x: Array, axis: int, side: int, width: int, mode: str, value: Any) -> Array:
    """`value` is the constant, the end of the ramp, or the length that a statistic is taken of."""
    shape = primitives.replaced(x.shape, axis, width)
    if mode == "constant":
        return xp.full(shape, np.asarray(value).astype(x.dtype)[()], x.dtype, device=x.device)
    near = xp.flip(x, axis) if side else x
    if mode == "linear_ramp":
        edge = near[along(axis, slice(1))]
        steps = xp.arange(width, device=x.device)[(..., *[None] * (x.ndim - axis - 1))]
        border = steps * ((edge - float(value)) / width) + float(value)
        border = xp.floor(border) if x.dtype.kind in "iu" else border
    else:
        statistic = getattr(xp, {"maximum": "max", "minimum": "min"}.get(mode, mode))
        border = statistic(near[along(axis, slice(value))], axis, keepdims=True)
        border = xp.round(border) if x.dtype.kind in "iu" else border
    return xp.broadcast_to((xp.flip(border, axis) if side else border).astype(x.dtype), shape)


_FOLDS = ("edge", "wrap", "reflect", "symmetric")
_BORDERS = ("constant", "linear_ramp", "maximum", "minimum", "mean", "median")


@on_array
def pad(
    x: Array,
    /,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
    end_values: Any = 0,
    stat_length: Any = None,
) -> Array:
    if mode not in _FOLDS + _BORDERS:
        raise InputError(f"mode must be one of {', '.join(_FOLDS + _BORDERS)}, got {mode!r}")
    values = {"constant": constant_values, "linear_ramp": end_values}.get(mode, stat_length)
    try:
        widths, values = (
            np.broadcast_to(np.asarray(each), (x.ndim, 2)).tolist() for each in (pad_width, values)
        )
    except ValueError:
        raise InputError(
            f"a padding takes one number, one pair, or a pair for each of {x.ndim} axes"
        ) from None
    if mode == "constant" and np.ndim(constant_values) == 0 and x.dtype.kind != "c" and x.ndim:
        value = np.asarray(constant_values).astype(x.dtype)[()]
        befores, afters = zip(*map(as_shape, widths), strict=True)
        return x.like(primitives.pad(x.node, befores, afters, value))
    for axis, (before, after) in enumerate(map(as_shape, widths)):
        if (count := x.shape[axis]) == 0 and mode != "constant" and before + after:
            raise InputError(f"an empty axis cannot be padded in the mode {mode!r}")
        if before + after and mode in _FOLDS:
            x = xp.take(x, _folded(xp.arange(-before, count + after, device=x.device), count, mode), axis)
        elif before + after:
            first, last = (
                [_border(x, axis, side, width, mode, values[axis][side])] if width else []
                for side, width in enumerate(widths[axis])
            )
            x = concat([*first, x, *last], axis)
    return +x
