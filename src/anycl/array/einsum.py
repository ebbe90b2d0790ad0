"""Einstein summation, as a series of matrix products."""

import math
import re
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

from anycl.array.core import Array, common_device, common_dtype
from anycl.array.creation import asarray, astype
from anycl.array.manipulation import broadcast_to, moveaxis, permute_dims, reshape
from anycl.array.products import matmul
from anycl.array.statistics import sum as total
from anycl.errors import InputError
from anycl.graph.dtypes import BOOL, INT64
from anycl.graph.sizes import Size, current, product

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Factor(NamedTuple):
    array: Array
    labels: list[str]

    def arranged(self, *groups: Sequence[str]) -> Array:
        """The array with one axis for each group of labels."""
        extents = dict(zip(self.labels, self.array.shape, strict=True))
        moved = permute_dims(self.array, [self.labels.index(label) for group in groups for label in group])
        return reshape(moved, [product(extents[label] for label in group) for group in groups])


def _labels(term: str, rank: int | None, spare: int = 0) -> list[str]:
    """A label for each axis. Those under "..." are numbered from the right, so that they broadcast."""
    match = _TERM.fullmatch(term)
    if not match:
        raise InputError(f"einsum subscripts take letters and one '...', got {term!r}")
    before, dots, after = match.groups()
    if rank is not None:
        spare = rank - len(before) - len(after)
        if spare < 0 or (spare and not dots):
            raise InputError(f"einsum subscripts {term!r} do not match an array with {rank} axes")
    elif spare and not dots:
        raise InputError(f"the einsum result {term!r} needs '...' for the operands' other axes")
    return [*before, *[f"...{number}" for number in range(spare, 0, -1)], *after]


def _without_repeats(array: Array, labels: list[str]) -> _Factor:
    """Take the diagonal wherever a label stands twice."""
    for first, second in combinations(range(len(labels)), 2):
        if labels[first] == labels[second]:
            extent = array.shape[first]
            if extent != array.shape[second]:
                raise InputError(
                    f"einsum label {labels[first]!r} has sizes {extent} and {array.shape[second]}"
                )
            moved = moveaxis(array, (first, second), (-2, -1))
            diagonal = reshape(moved, (*moved.shape[:-2], extent * extent))[..., :: int(extent) + 1]
            others = [label for axis, label in enumerate(labels) if axis not in (first, second)]
            return _without_repeats(diagonal, [*others, labels[first]])
    return _Factor(array, labels)


def _summed(factor: _Factor, needed: set[str]) -> _Factor:
    axes = tuple(axis for axis, label in enumerate(factor.labels) if label not in needed)
    array = total(factor.array, axis=axes, dtype=factor.array.dtype)
    return _Factor(array, [label for label in factor.labels if label in needed])


def _contract(left: _Factor, right: _Factor, needed: set[str], extents: dict[str, Size]) -> _Factor:
    left, right = _summed(left, needed | set(right.labels)), _summed(right, needed | set(left.labels))
    shared = [label for label in left.labels if label in right.labels]
    batch, depth = (
        [label for label in shared if label in needed],
        [label for label in shared if label not in needed],
    )
    rows, columns = ([label for label in side.labels if label not in shared] for side in (left, right))
    leading = [[label] for label in batch]
    a, b = left.arranged(*leading, rows, depth), right.arranged(*leading, depth, columns)
    labels = [*batch, *rows, *columns]
    return _Factor(reshape(matmul(a, b) if depth else a * b, [extents[label] for label in labels]), labels)


def einsum(subscripts: str, /, *operands: Any, optimize: Any = True) -> Array:
    """As in NumPy. The pair with the smallest product is multiplied first, whatever `optimize` says."""
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(operands):
        raise InputError(f"einsum subscripts {subscripts!r} name {len(terms)} operands, got {len(operands)}")
    device, dtype = common_device(operands), common_dtype(operands)
    arrays = [
        asarray(operand, dtype=INT64 if dtype == BOOL else dtype, device=device) for operand in operands
    ]
    labelled = [_labels(term, array.ndim) for term, array in zip(terms, arrays, strict=True)]
    factors = [_without_repeats(array, labels) for array, labels in zip(arrays, labelled, strict=True)]
    extents: dict[str, Size] = {}
    for factor in factors:
        for label, extent in zip(factor.labels, factor.array.shape, strict=True):
            if extents.get(label, 1) == 1:
                extents[label] = extent
            elif extent != 1 and extent != extents[label]:
                raise InputError(f"einsum label {label!r} has sizes {extents[label]} and {extent}")
    if not arrow:
        wanted = "..." + "".join(sorted(label for label in extents if given.count(label) == 1))
    result = _labels(wanted, None, sum(label.startswith(".") for label in extents))
    if len(set(result)) != len(result) or not set(result) <= set(extents):
        raise InputError(f"each label of the einsum result {wanted!r} must stand once, and in an operand")
    factors = [
        _Factor(broadcast_to(array, [extents[label] for label in labels]), labels)
        for array, labels in factors
    ]

    def needed_after(pair: tuple[int, int]) -> set[str]:
        return set(result).union(*[other.labels for place, other in enumerate(factors) if place not in pair])

    def size_of(pair: tuple[int, int]) -> int:
        kept = needed_after(pair) & {*factors[pair[0]].labels, *factors[pair[1]].labels}
        return math.prod(current(extents[label]) for label in kept)

    while len(factors) > 1:
        first, second = min(combinations(range(len(factors)), 2), key=size_of)
        factors[first] = _contract(factors[first], factors[second], needed_after((first, second)), extents)
        del factors[second]
    return astype(_summed(factors[0], set(result)).arranged(*[[label] for label in result]), dtype)
