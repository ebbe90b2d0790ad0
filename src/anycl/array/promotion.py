"""Which dtype and shape a mix of operands has."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

from anycl.errors import BoundsError, DtypeError, InputError
from anycl.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT64, is_float, kind_of
from anycl.graph.sizes import Shape, Size, Symbolic

COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)
_PARTS: dict[np.dtype, np.dtype] = {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}
_default_float: np.dtype = FLOAT32
_ignores_setting: ContextVar[bool] = ContextVar("ignores_setting", default=False)


def default_float() -> np.dtype:
    return FLOAT32 if _default_float is FLOAT32 or _ignores_setting.get() else _default_float


def set_default_float(dtype: Any, /) -> None:
    """Make float32 or float64 the dtype of floats that are given no other, in all threads."""
    global _default_float
    if dtype is float or as_dtype(dtype) not in (FLOAT32, FLOAT64):
        raise DtypeError(f"the default float is float32 or float64, got {dtype!r}")
    _default_float = FLOAT32 if as_dtype(dtype) == FLOAT32 else FLOAT64


@contextmanager
def ignoring_default_float(ignores: bool = True) -> Iterator[None]:
    """The setting is for the user's own code. A model's results must not depend on it."""
    token = _ignores_setting.set(ignores)
    try:
        yield
    finally:
        _ignores_setting.reset(token)


def category(dtype: np.dtype) -> str:
    """One of the graph's kinds, or "complex"."""
    return "complex" if dtype in _PARTS else kind_of(dtype)


def real_dtype(dtype: np.dtype) -> np.dtype:
    return _PARTS.get(dtype, dtype)


def complex_dtype(dtype: np.dtype) -> np.dtype:
    return COMPLEX128 if real_dtype(dtype) == FLOAT64 else COMPLEX64


def as_dtype(given: Any) -> np.dtype:
    """Python's `float` and `complex` stand for the default types."""
    if given is float or given is complex:
        return default_float() if given is float else complex_dtype(default_float())
    try:
        dtype = np.dtype(given)
    except TypeError as error:
        raise DtypeError(f"{given!r} is not a dtype") from error
    category(dtype)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


@cache
def promote(left: np.dtype, right: np.dtype) -> np.dtype:
    """As in NumPy, but an integer takes a float's type, since many devices have no float64."""
    if left == right:
        return left
    if left in _PARTS or right in _PARTS:
        return complex_dtype(promote(real_dtype(left), real_dtype(right)))
    if is_float(left) != is_float(right):
        return left if is_float(left) else right
    if is_float(left):
        return (
            FLOAT32 if left.itemsize == right.itemsize else max(left, right, key=lambda dtype: dtype.itemsize)
        )
    common = np.promote_types(left, right)
    if is_float(common):
        raise DtypeError(f"no integer type holds both {left} and {right}; cast one of them")
    return common


def with_number(dtype: np.dtype | None, number: Any) -> np.dtype:
    """A Python number takes the dtype of the arrays beside it, if that is of its own kind or a wider one."""
    if isinstance(number, bool):
        return BOOL if dtype is None else dtype
    if isinstance(number, int | Symbolic):
        return INT64 if dtype is None or dtype == BOOL else dtype
    if isinstance(number, complex):
        return complex_dtype(with_number(dtype, 0.0))
    return dtype if dtype is not None and category(dtype) in ("float", "complex") else default_float()


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes), default=0)
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                raise InputError(f"shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
    return tuple(result)


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= as_size(axis) < rank:
        raise BoundsError(f"axis {axis} is out of range for an array with {rank} axes")
    return int(axis) % rank


def checked_axes(axes: int | Iterable[int] | None, rank: int) -> tuple[int, ...]:
    """Distinct axes that are not negative. None stands for all."""
    if axes is None:
        return tuple(range(rank))
    given: Sequence[int] = tuple(axes) if isinstance(axes, Iterable) else (axes,)
    checked = tuple(checked_axis(axis, rank) for axis in given)
    if len(set(checked)) != len(checked):
        raise InputError(f"axes {given} name an axis twice")
    return checked


def as_size(size: Any) -> Size:
    try:
        return size if isinstance(size, Symbolic) else size.__index__()
    except AttributeError:
        raise DtypeError(f"a size or an index must be an integer, got {size!r}") from None


def as_sizes(shape: Any) -> Shape:
    is_several = type(shape) is tuple or (isinstance(shape, Iterable) and getattr(shape, "ndim", 1) > 0)
    return tuple(map(as_size, shape)) if is_several else (as_size(shape),)


def as_shape(shape: Any) -> Shape:
    sizes = as_sizes(shape)
    if any(size < 0 for size in sizes):
        raise InputError(f"a shape cannot have a negative size, got {sizes}")
    return sizes
