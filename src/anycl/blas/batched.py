"""Many small problems of one shape in one call."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array
from anycl.array.core import common_device
from anycl.blas.arithmetic import Factor, combined
from anycl.blas.calling import naming_errors, require_writable, routine
from anycl.blas.level1 import axpy
from anycl.blas.level3 import Conjugate, gemm, general_product
from anycl.blas.operands import as_factor, as_operand, common_dtype
from anycl.errors import InputError


def _check_count(name: str, factor: Any, count: int) -> None:
    if getattr(factor, "ndim", 0) and factor.shape[0] != count:
        raise InputError(f"{name} has {factor.shape[0]} values for a batch of {count}")


def _spread(name: str, factor: Factor, batch: Array) -> Factor:
    """A factor that broadcasts over the items of `batch`."""
    _check_count(name, factor, batch.shape[0])
    return xp.reshape(factor, (factor.size, *[1] * (batch.ndim - 1))) if isinstance(factor, Array) else factor


@routine(a="?mk", b="?kn", c="?mn", writes="c", widen=False, listed=True)
def gemm_strided_batched(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: Factor = 1,
    beta: Factor = 0,
    conjugate: Conjugate = False,
) -> Array:
    """`gemm` on stacks of matrices. Either a or b may be a single matrix that the whole batch shares."""
    batch = a.shape[:-2] or b.shape[:-2]
    if not batch or (c is not None and c.ndim != 3):
        shapes = " and ".join(str(x.shape) for x in (a, b, c) if x is not None)
        raise InputError(f"c and at least one of a and b must have 3 axes, got shapes {shapes}")
    a, b = (xp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    term = general_product(a, b, conjugate)
    return combined(_spread("alpha", alpha, term), term, _spread("beta", beta, term), c)


@routine(x="bn", y="bn", writes="y", listed=True)
def _axpy_stacked(x: Array, y: Array, *, alpha: Factor = 1) -> Array:
    return combined(_spread("alpha", alpha, x), x, 1, y)


def _over_batches(
    single: Callable[..., Any],
    stacked: Callable[..., Any],
    batches: dict[str, Any],
    factors: dict[str, Any],
    output: str,
    **options: Any,
) -> Any:
    """Call `stacked` on stacks, or `single` on each item of lists. Every item is checked before any runs."""
    if not any(isinstance(batch, Sequence) for batch in batches.values()):
        return stacked(**batches, **factors, **options)
    items = {
        name: [as_operand(f"{name}[{place}]", x) for place, x in enumerate(batch)]
        if isinstance(batch, Sequence)
        else list(as_operand(name, batch))
        for name, batch in batches.items()
    }
    counts = {name: len(batch) for name, batch in items.items()}
    if len(set(counts.values())) > 1:
        raise InputError(
            f"the batches differ in length: {', '.join(f'{k} has {n}' for k, n in counts.items())}"
        )
    count, everything = max(counts.values()), {}
    if not count:
        return batches.get(output, [])
    for name, batch in items.items():
        for place, x in enumerate(batch):
            everything[f"{name}[{place}]"] = x
            if x.shape != batch[0].shape:
                raise InputError(
                    f"{name}[0] has shape {batch[0].shape} but {name}[{place}] has shape {x.shape}"
                )
            if name == output:
                require_writable(f"{name}[{place}]", x)
    dtype = common_dtype(everything)
    factors = {name: as_factor(name, factor, dtype, listed=True) for name, factor in factors.items()}
    for name, factor in factors.items():
        _check_count(name, factor, count)
    common_device([*everything.values(), *factors.values()])
    if all(isinstance(x, np.ndarray) for x in everything.values()):
        # They have to be sent anyway, so they go together.
        results = list(
            stacked(**{name: np.stack(batch) for name, batch in items.items()}, **factors, **options)
        )
        for target, result in zip(items.get(output, []), results, strict=False):
            target[...] = result
    else:
        results = [
            single(
                **{name: batch[place] for name, batch in items.items()},
                **{name: x[place] if getattr(x, "ndim", 0) else x for name, x in factors.items()},
                **options,
            )
            for place in range(count)
        ]
    return batches.get(output, results)


@naming_errors
def axpy_batched(x: Any, y: Any, *, alpha: Any = 1) -> Any:
    """`axpy` on lists of vectors, or on the rows of matrices. alpha is one number, or one for each item."""
    return _over_batches(axpy, _axpy_stacked, {"x": x, "y": y}, {"alpha": alpha}, "y")


@naming_errors
def gemm_batched(
    a: Any, b: Any, c: Any = None, *, alpha: Any = 1, beta: Any = 0, conjugate: Conjugate = False
) -> Any:
    """`gemm` on lists or stacks of matrices. alpha and beta are each one number, or one for each item."""
    batches = {"a": a, "b": b} | ({} if c is None else {"c": c})
    factors = {"alpha": alpha, "beta": beta}
    return _over_batches(gemm, gemm_strided_batched, batches, factors, "c", conjugate=conjugate)
