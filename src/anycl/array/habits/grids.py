"""Arrays that are written as indices, or made by calling a function."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array.complex_parts import promoted
from anycl.array.core import Array
from anycl.array.promotion import checked_axis
from anycl.errors import InputError


class _Indexed:
    """A function that is called with square brackets, where a slice stands for a range."""

    def __init__(self, function: Callable[[list[Any]], Any]) -> None:
        self._function = function

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, str) for part in parts):
            raise InputError("NumPy's directives in strings are not taken; use concatenate")
        return self._function([_range(part) if isinstance(part, slice) else part for part in parts])


def _range(span: slice) -> Array:
    """An imaginary step is a number of samples."""
    if isinstance(span.step, complex):
        return xp.linspace(span.start or 0, span.stop, int(abs(span.step)))
    return xp.arange(span.start or 0, span.stop, 1 if span.step is None else span.step)


def _grid(lines: Sequence[Array], *, sparse: bool) -> Any:
    grids = xp.meshgrid(*promoted(*lines), indexing="ij", sparse=sparse)
    return grids[0] if len(lines) == 1 else grids if sparse else xp.stack(grids)


r_ = _Indexed(lambda parts: xp.concat([x if x.ndim else x[None] for x in promoted(*parts)]))
c_ = _Indexed(lambda parts: xp.concat([x if x.ndim > 1 else x.reshape(-1, 1) for x in promoted(*parts)], -1))
mgrid, ogrid = (_Indexed(partial(_grid, sparse=sparse)) for sparse in (False, True))


def fromfunction(
    function: Callable[..., Any], shape: Sequence[int], *, dtype: Any = float, **options: Any
) -> Any:
    return function(*xp.indices(shape, dtype), **options)


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *arguments: Any, **options: Any
) -> Array:
    """As in NumPy, the function is called once for each vector."""
    x = xp.asarray(arr)
    axis = checked_axis(axis, x.ndim)
    vectors = xp.moveaxis(x, axis, -1)
    others = vectors.shape[:-1]
    results = xp.stack([func1d(vectors[place], *arguments, **options) for place in np.ndindex(others)])
    results = results.reshape(*others, *results.shape[1:])
    added = results.ndim - len(others)
    return xp.moveaxis(results, list(range(-added, 0)), list(range(axis, axis + added)))
