"""The methods and attributes that an Array has from NumPy's ndarray."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anycl.errors import DtypeError

# The functions are defined in terms of Array, so they are looked up when called.
_namespace = sys.modules["anycl.array"]


def _method(name: str) -> Callable[..., Any]:
    def method(self: Any, /, *arguments: Any, **options: Any) -> Any:
        return getattr(_namespace, name)(self, *arguments, **options)

    method.__name__, method.__doc__ = name, f"As `anycl.array.{name}`."
    return method


def _part(name: str) -> Any:
    def write(self: Any, value: Any) -> None:
        if name == "imag" and self.dtype.kind != "c":
            raise DtypeError(f"an array of {self.dtype} has no imaginary part to write to")
        getattr(_namespace, name)(self)[...] = value

    return property(_method(name), write)


class _Flat:
    """An array's elements in row-major order, to read and to write."""

    def __init__(self, x: Any) -> None:
        self._x = x

    def __len__(self) -> int:
        return self._x.size

    def __iter__(self) -> Any:
        return iter(self._x.ravel())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._x.ravel(), dtype)

    def __getitem__(self, key: Any) -> Any:
        return +self._x.ravel()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        elements = self._x.flatten()
        elements[key] = value
        self._x[...] = elements.reshape(self._x.shape)


class Methods:
    __slots__ = ()

    all, any, max, min, sum, prod = map(_method, ("all", "any", "max", "min", "sum", "prod"))
    mean, std, var, cumsum, cumprod = map(_method, ("mean", "std", "var", "cumsum", "cumprod"))
    argmax, argmin, argsort, argpartition = map(_method, ("argmax", "argmin", "argsort", "argpartition"))
    astype, copy, ravel, squeeze, swapaxes = map(_method, ("astype", "copy", "ravel", "squeeze", "swapaxes"))
    clip, round, conj, conjugate, dot = map(_method, ("clip", "round", "conj", "conjugate", "dot"))
    take, put, repeat, nonzero, choose = map(_method, ("take", "put", "repeat", "nonzero", "choose"))
    diagonal, trace, searchsorted = map(_method, ("diagonal", "trace", "searchsorted"))
    real, imag, flat = _part("real"), _part("imag"), property(_Flat)
    __divmod__ = _method("divmod")

    @property
    def itemsize(self: Any) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self: Any) -> int:
        return self.size * self.dtype.itemsize

    @property
    def strides(self: Any) -> tuple[int, ...]:
        real = self._real
        return tuple(stride * real.itemsize for stride in real._placed().strides[: self.ndim])

    def reshape(self: Any, /, *shape: Any, **options: Any) -> Any:
        return _namespace.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self: Any, /, *axes: Any) -> Any:
        return _namespace.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self: Any, /, order: str = "C") -> Any:
        return +self.ravel(order)

    def compress(self: Any, /, condition: Any, axis: int | None = None) -> Any:
        return _namespace.compress(condition, self, axis)

    def fill(self: Any, /, value: Any) -> None:
        self[...] = value

    def sort(self: Any, /, *arguments: Any, **options: Any) -> None:
        self[...] = _namespace.sort(self, *arguments, **options)

    def partition(self: Any, /, kth: Any, axis: int = -1) -> None:
        self[...] = _namespace.partition(self, kth, axis)

    def view(self: Any, /, dtype: Any = None) -> Any:
        """With another dtype it has the same bits, but is a copy."""
        return self[...] if dtype is None else _namespace.habits.shapes.reinterpreted(self, dtype)

    def item(self: Any, /, *index: Any) -> Any:
        return (
            self.flat[index[0]]
            if len(index) == 1 and np.ndim(index[0]) == 0
            else self[index[0] if len(index) == 1 else index]
        )._item()

    def tolist(self: Any, /) -> Any:
        return np.asarray(self).tolist()

    def tobytes(self: Any, /, order: Any = "C") -> bytes:
        return np.asarray(self).tobytes(order)

    def __rdivmod__(self: Any, other: Any, /) -> Any:
        return _namespace.divmod(other, self)

    def __contains__(self: Any, value: Any, /) -> bool:
        return bool(_namespace.any(self == value))

    def __round__(self: Any, digits: int | None = None, /) -> Any:
        return round(self._item(), digits)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *operands: Any, **options: Any) -> Any:
        return _namespace.ufuncs.call_ufunc(ufunc, method, operands, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any, /) -> Any:
        return _namespace.ufuncs.call_function(function, types, arguments, options)
