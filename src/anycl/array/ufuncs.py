"""What NumPy's ufuncs take beside their operands, and what NumPy's own functions do with an Array."""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from anycl.array.core import Array, as_arrays, as_operands, common_device, written
from anycl.errors import InputError

_namespace = sys.modules["anycl.array"]
_LISTS = frozenset({list, tuple, range})
# By a ufunc's name: what reduces with it, what accumulates, and how a scatter combines.
_METHODS: dict[str, dict[str, str]] = {
    "add": {"reduce": "sum", "accumulate": "sum", "at": "sum"},
    "multiply": {"reduce": "prod", "accumulate": "prod", "at": "prod"},
    "maximum": {"reduce": "max", "accumulate": "max", "at": "max"},
    "minimum": {"reduce": "min", "accumulate": "min", "at": "min"},
    "logical_or": {"reduce": "any"},
    "logical_and": {"reduce": "all"},
}
# Those that may combine their operands in any order, and have no reduction of their own.
_ASSOCIATIVE = {"logaddexp", "logaddexp2", "fmax", "fmin", "hypot", "gcd", "lcm", "logical_xor"}
_ASSOCIATIVE |= {"bitwise_and", "bitwise_or", "bitwise_xor"}
# NumPy's functions that reduce by a ufunc, or write to their first argument.
_ON_DEVICE = {np.sum, np.prod, np.max, np.min, np.amax, np.amin, np.any, np.all, np.ptp}
_ON_DEVICE |= {np.copyto, np.put, np.putmask, np.put_along_axis, np.fill_diagonal}
# Those that only look at an array's attributes, or index it.
_UNCOPIED = {np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj}
_UNCOPIED |= {np.flip, np.trim_zeros, np.take_along_axis, np.place, np.astype, np.common_type}


def _with_options(function: Callable[..., Array], *operands: Any, out: Any, where: Any, dtype: Any) -> Any:
    given = as_operands(*operands)
    if dtype is not None:
        given = [_namespace.astype(x, dtype) for x in as_arrays(*given)]
    result = function(*given)
    if where is not True:
        result = _namespace.where(where, result, False if out is None else out)
    return written(result if out is None else _namespace.broadcast_to(result, np.shape(out)), out)


def _reduce(name: str, x: Any, /, axis: Any = 0, *arguments: Any, **options: Any) -> Array:
    options = {key: value for key, value in options.items() if value is not None}
    return getattr(_namespace, name)(x, axis, *arguments, **options)


def _reduce_by_halves(
    function: Callable[..., Array], x: Any, /, axis: Any = 0, *, keepdims: bool = False
) -> Array:
    return _namespace.statistics.by_halves(function, _namespace.asarray(x), axis, keepdims)


def _accumulate(name: str, x: Any, /, axis: int = 0, dtype: Any = None, out: Any = None) -> Array:
    x, statistics = _namespace.asarray(x, dtype), _namespace.statistics
    x = statistics.accumulated(x, dtype) if name in ("sum", "prod") else x
    return written(statistics.running(x, name, axis, False), out)


def _at(name: str, x: Array, indices: Any, values: Any, /) -> None:
    x, values, *keys = as_arrays(x, values, *(indices if isinstance(indices, tuple) else [indices]))
    keys = [index for key in keys for index in (_namespace.nonzero(key) if key.dtype == bool else [key])]
    x[...] = _namespace.gathering.scatter(x, keys, values, combine=name)


def _outer(function: Callable[..., Array], x1: Any, x2: Any, /, **options: Any) -> Array:
    x1, x2 = as_arrays(x1, x2)
    return function(x1[(..., *[None] * x2.ndim)], x2, **options)


def ufunc(function: Callable[..., Any]) -> Callable[..., Array]:
    """A function of one or two operands, with NumPy's `out`, `where` and `dtype`, and its methods."""

    def unary(x: Any, /, out: Any = None, *, where: Any = True, dtype: Any = None) -> Array:
        if out is None and where is True and dtype is None and type(x) not in _LISTS:
            return function(x)
        return _with_options(function, x, out=out, where=where, dtype=dtype)

    def binary(x1: Any, x2: Any, /, out: Any = None, *, where: Any = True, dtype: Any = None) -> Array:
        if (
            out is None
            and where is True
            and dtype is None
            and type(x1) not in _LISTS
            and type(x2) not in _LISTS
        ):
            return function(x1, x2)
        return _with_options(function, x1, x2, out=out, where=where, dtype=dtype)

    if function.__code__.co_argcount == 1:
        return wraps(function)(unary)
    methods: dict[str, Any] = {"reduce": _reduce, "accumulate": _accumulate, "at": _at}
    own = {
        method: partial(methods[method], name) for method, name in _METHODS.get(function.__name__, {}).items()
    }
    if function.__name__ in _ASSOCIATIVE:
        own["reduce"] = partial(_reduce_by_halves, function)
    vars(binary).update(own, outer=partial(_outer, binary))
    return wraps(function)(binary)


def call_ufunc(theirs: np.ufunc, method: str, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """For `Array.__array_ufunc__`. NumPy refuses, by name, what has no form on the device."""
    ours = (
        getattr(_namespace, theirs.__name__, None) if getattr(np, theirs.__name__, None) is theirs else None
    )
    ours = ours if method == "__call__" else getattr(ours, method, None)
    if ours is None or any(map(_has_own_ufuncs, operands)):
        return NotImplemented
    if method == "at" and not isinstance(operands[0], Array):
        return theirs.at(*[np.asarray(x) if isinstance(x, Array) else x for x in operands])
    if "out" in options:
        options["out"], *others = options["out"]
        if others:
            return NotImplemented
    if not any(isinstance(x, Array) for x in operands):
        operands = (
            _namespace.asarray(operands[0], device=common_device([*options.values()])),
            *operands[1:],
        )
    return ours(*operands, **options)


def _has_own_ufuncs(operand: Any) -> bool:
    return hasattr(operand, "__array_ufunc__") and not isinstance(operand, Array | np.ndarray)


def call_function(theirs: Any, types: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """For `Array.__array_function__`.

    Most of NumPy's functions would call their first argument's method, and so give an Array. Programs count
    on NumPy's arrays from them, so that argument is copied to the host.
    """
    if not hasattr(theirs, "__wrapped__") or not all(issubclass(kind, Array | np.ndarray) for kind in types):
        return NotImplemented
    if not arguments:
        if theirs in _ON_DEVICE:
            raise InputError(f"pass the array to numpy.{theirs.__name__} by position")
        options = {
            key: np.asarray(x) if isinstance(x, Array) and key != "out" else x for key, x in options.items()
        }
    elif isinstance(arguments[0], Array):
        if theirs in _ON_DEVICE:
            return getattr(_namespace, theirs.__name__)(*arguments, **options)
        if theirs not in _UNCOPIED:
            arguments = (np.asarray(arguments[0]), *arguments[1:])
    return theirs.__wrapped__(*arguments, **options)
