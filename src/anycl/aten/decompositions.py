"""PyTorch's own definitions of the operators that the table leaves out."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
import torch._decomp
import torch._refs
from torch._ops import OpOverload

from anycl.aten import operators  # noqa: F401
from anycl.aten.registry import function_of

aten = torch.ops.aten
_DEEPEST_RECURSION = 3


def _factors(a: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Numbers whose product is the determinant, and the factorisation that PyTorch's backward pass expects.

    That depends on the matrix's strides, which the table does not see.
    """
    factors, pivots, _ = torch.linalg.lu_factor_ex(a.mT if a.is_contiguous() and not a.is_complex() else a)
    stays, diagonal = pivots == torch.arange(1, a.shape[-1] + 1, device=a.device), factors.diagonal(0, -2, -1)
    return torch.where(stays, diagonal, -diagonal), factors, pivots


def _determinant(a: torch.Tensor) -> tuple[torch.Tensor, ...]:
    diagonal, *others = _factors(a)
    return diagonal.prod(-1), *others


def _log_determinant(a: torch.Tensor) -> tuple[torch.Tensor, ...]:
    diagonal, *others = _factors(a)
    return diagonal.sgn().prod(-1), diagonal.abs().log().sum(-1), *others


def _bounded(op: OpOverload, function: Callable[..., Any]) -> Callable[..., Any]:
    """A decomposition may lead back to its own operator, by way of PyTorch's primitives. Then it declines."""
    depth = ContextVar("depth", default=0)

    def decompose(*arguments: Any, **options: Any) -> Any:
        if depth.get() == _DEEPEST_RECURSION:
            return NotImplemented
        token = depth.set(depth.get() + 1)
        try:
            return function(*arguments, **options)
        finally:
            depth.reset(token)

    return decompose


@cache
def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    table = {
        op: function
        for op, function in torch._decomp.decomposition_table.items()
        if isinstance(op, OpOverload) and op.namespace == "aten" and not function_of(op)
    }
    # Those are written in PyTorch's primitives, each of which knows its ATen form.
    for name in torch._prims.__all__:
        if isinstance(op := getattr(torch._prims, name, None), OpOverload):
            table[op] = op.impl_aten  # type: ignore[attr-defined]
    table |= {aten._linalg_det.default: _determinant, aten._linalg_slogdet.default: _log_determinant}
    return {op: _bounded(op, function) for op, function in table.items()}
