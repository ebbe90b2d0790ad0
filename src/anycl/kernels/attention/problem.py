"""What an attention kernel computes, and which of its scores a mask is known to hide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from anycl.graph.dtypes import BOOL, FLOAT32, INT64, is_float
from anycl.graph.sizes import Shape, Symbolic, product
from anycl.kernels.codegen.accessors import reader
from anycl.kernels.codegen.builder import Builder
from anycl.kernels.codegen.fields import Epilogue, Field, Term

_HIDING = -1e37  # a score this low has no weight beside any that online.cl takes for visible
_OPPOSITES = {"less": "less_equal", "less_equal": "less"}  # once the operands are swapped


@dataclass(frozen=True, eq=False)
class Attention:
    """`queries`, `keys` and `values` are [*batch, count, depth] tensors, or for one query any fields."""

    queries: Field
    keys: Field
    values: Field
    scores: Epilogue  # its field makes a score of the product at each batch, query and key
    zero_for_nan: bool
    dropout: Field | None = None  # the factor of each weight, as [*batch, queries, keys]

    @property
    def extents(self) -> Shape:
        """Batch, queries, keys and depth."""
        *batch, count, depth = self.queries.shape
        return product(batch), count, self.keys.shape[-2], depth

    @property
    def operands(self) -> dict[str, Field]:
        return {"query": self.queries, "key": self.keys, "value": self.values}

    def declare_readers(self, builder: Builder, width: int, value_width: int) -> None:
        """Generate `query_at`, `key_at` and `value_at`, which take a batch, a line and a place in it."""
        for name, field in self.operands.items():
            rank = len(field.shape) - 2
            groups = {"batch": range(rank), "line": [rank], "at": [rank + 1]}
            reader(
                builder, f"{name}_at", field.cast(FLOAT32), groups, value_width if name == "value" else width
            )

    def arithmetic(self, on_unit: bool) -> str:
        """The name of the type that the products multiply."""
        return "tf32" if on_unit and self.values.dtype == FLOAT32 else self.values.dtype.name

    @property
    def score_axes(self) -> dict[str, Sequence[int]]:
        """The axes of the scores' field that each of the kernel's indices stands for."""
        return dict(zip(["batch", "query", "key"], self.scores.groups, strict=True))

    def limits(self) -> list[tuple[Field, bool]]:
        """Conditions without which a score is hidden, and for each whether it is then minus infinity.

        They are linear in the query and the key, as causal masks and windows are. One that fails at a block's
        four corners therefore fails all over it.
        """
        if any(len(group) > 1 for group in self.scores.groups[1:]):
            return []
        field = self.scores.field
        return [(Field(field.shape, term), infinite) for term, infinite in _limits(field.term)]


def _known_number(term: Term) -> float | None:
    return (
        float(term.value) if term.op == "number" and isinstance(term.value, int | float | np.number) else None
    )


def _is_linear(term: Term) -> bool:
    if term.dtype != INT64:
        return False
    if term.op in ("add", "subtract"):
        return all(map(_is_linear, term.operands))
    if term.op == "position" or (term.op == "number" and isinstance(term.value, Symbolic)):
        return True
    number = _known_number(term)
    return number is not None and abs(number) < 2**48


def _needed_for(condition: Term, outcome: bool) -> Iterator[Term]:
    """Linear comparisons that hold wherever `condition` has that outcome."""
    if condition.dtype != BOOL:
        return
    if condition.op == ("and" if outcome else "or"):
        for operand in condition.operands:
            yield from _needed_for(operand, outcome)
    elif condition.op == "not":
        yield from _needed_for(condition.operands[0], not outcome)
    elif condition.op in _OPPOSITES and all(map(_is_linear, condition.operands)):
        yield condition if outcome else Term(_OPPOSITES[condition.op], BOOL, condition.operands[::-1])


def _limits(score: Term) -> Iterator[tuple[Term, bool]]:
    if score.op in ("add", "cast") and is_float(score.dtype):
        for operand in score.operands:
            yield from _limits(operand)
    elif score.op == "where":
        condition, chosen, other = score.operands
        for outcome, filler in ((True, other), (False, chosen)):
            if (number := _known_number(filler)) is not None and number <= _HIDING:
                yield from ((term, number == -np.inf) for term in _needed_for(condition, outcome))
