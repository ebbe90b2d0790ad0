"""Lowering of Fourier transforms. One that is too long for a kernel becomes two shorter ones."""

import math

import numpy as np

from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.graph import primitives
from anycl.graph.node import Node
from anycl.graph.numerics import roots_of_unity
from anycl.graph.sizes import current, product
from anycl.kernels.codegen.fields import Field
from anycl.kernels.fft import fft, is_across, longest

_LONGEST_ALONE = 512  # on a CPU, whose lanes hold different rows, and stand idle if there are few


def _first_factor(lowering: Lowering, source: Field, output: Field) -> int:
    """The length of the first kernel's transforms."""
    length, capabilities = int(source.shape[-2]), lowering.capabilities
    limit = longest(source.dtype, capabilities, across=is_across(source) or is_across(output))
    if not capabilities.uses_work_groups and current(product(source.shape[:-2])) < 4:
        limit = _LONGEST_ALONE
    if length <= limit:
        return length
    limit = longest(source.dtype, capabilities, across=True)
    even_share = length ** (1 / max(math.ceil(math.log2(length) / math.log2(limit)), 2))
    factors = (factor for factor in range(2, min(limit, length - 1) + 1) if length % factor == 0)
    return min(factors, key=lambda factor: abs(math.log(factor / even_share)))


def _transform(lowering: Lowering, source: Field, output: Field, node: Node, *, is_first: bool) -> None:
    def table(values: np.ndarray) -> Field:
        pairs = np.stack([values.real, values.imag], -1).astype(node.dtype)
        return lowering.constant(primitives.constant(pairs))

    *batch, length, _ = source.shape
    first, at, capabilities = _first_factor(lowering, source, output), len(batch), lowering.capabilities
    conjugates = node["inverse"] and is_first, node["inverse"] and first == length
    if first == length:
        lowering.add(
            fft(source, output, None, table, capabilities, conjugates=conjugates, scale=node["scale"])
        )
        return
    # As a matrix of `first` rows: transform its columns, turn each element, and transform its rows.
    second, swap = int(length) // first, (*range(at), at + 1, at, at + 2)
    matrix = source.split((*batch, first, second, source.shape[-1]))
    order = [axis for axis in matrix.memory_order() if axis != at + 2] + [at + 2]
    middle = Field.fresh((*batch, first, second, 2), node.dtype, order)
    roots = table(roots_of_unity(np.outer(np.arange(first), np.arange(second)), int(length)))
    twiddles = roots.split((*[1] * at, first, second, 2)).broadcast(middle.shape)
    columns, stored, twiddles = (field.transposed(swap) for field in (matrix, middle, twiddles))
    lowering.add(fft(columns, stored, twiddles, table, capabilities, conjugates=conjugates, scale=1))
    turned = output.split((*batch, second, first, output.shape[-1])).transposed(swap)
    _transform(lowering, middle, turned, node, is_first=False)


@lowers("fft")
def _fft(lowering: Lowering, node: Node) -> Field:
    axis, last = node["axis"], node.ndim - 1
    order = [*(other for other in range(last) if other != axis), axis, last]
    source = lowering.materialize(lowering.field(node.inputs[0])).transposed(order)
    output = Field.fresh(node.shape, node.dtype)
    if _first_factor(lowering, source, output.transposed(order)) != source.shape[-2]:
        # Only a single kernel can leave out bins.
        output = Field.fresh(primitives.replaced(node.shape, axis, source.shape[-2]), node.dtype)
    _transform(lowering, source, output.transposed(order), node, is_first=True)
    return output.sliced((0,) * node.ndim, (1,) * node.ndim, node.shape)
