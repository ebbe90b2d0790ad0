"""Writes rows of a field where a vector of indices says, in work that does not grow with the target."""

from dataclasses import dataclass

from anycl.errors import DeviceError
from anycl.graph.dtypes import BOOL, INT32, INT64
from anycl.graph.sizes import Size, divide_up, same
from anycl.kernels.codegen.accessors import can_vectorize, reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.c_types import storage_type
from anycl.kernels.codegen.fields import Epilogue, Field, Memory, Term
from anycl.kernels.map import fitting_width
from anycl.kernels.sort import argsort
from anycl.kernels.teams import teams
from anycl.runtime import Capabilities

_FAN = 128  # a power of two: how many entries one item combines
_WIDE_ROW = 16  # below this, a second CPU core loses more on sorting out its entries than it saves
_ON_BOOLS = {"sum": "max", "prod": "min"}


@dataclass(frozen=True)
class _Scatter:
    index: Field
    source: Field
    target: Field  # a dense matrix
    combine: str | None
    capabilities: Capabilities

    def begin(self, stage: str, *, columns: Size, width: int = 1) -> Builder:
        builder, dtype = Builder("scatter", self.capabilities), self.source.dtype
        builder.define(STAGE=stage, IS_NARROW=same(columns, 1), SCALAR_STORED=storage_type(dtype))
        builder.vectors(dtype, width, columns)
        teams(builder, dtype, width, 1)
        if self.combine:
            builder.define(
                COMBINE=(_ON_BOOLS.get(self.combine, self.combine) if dtype == BOOL else self.combine).upper()
            )
        builder.sizes(entries=self.index.size, rows=self.target.shape[0], columns=columns)
        builder.counts_to(self.target.size)
        builder.counts_to(self.source.size)
        builder.fault()
        reader(builder, "index_at", self.index, {"entry": [0]}, 1)
        builder.fused.append(self.combine or "write")
        return builder

    def read(self, builder: Builder, width: int = 1) -> None:
        reader(builder, "source", self.source, {"entry": [0], "column": [1]}, width)

    def each_vector(self, builder: Builder, vectors: Size, iterations: int = 1) -> Kernel:
        """Finish a kernel that has an item for each of an entry's `vectors`."""
        group_size = min(256, self.capabilities.max_group_size) if self.capabilities.uses_work_groups else 1
        builder.divisor("row_vectors", vectors)
        return builder.finish(
            ["teams", "scatter"],
            extents=self.source.shape,
            tasks=divide_up(self.index.size * vectors, group_size),
            group_size=group_size,
            work=self.source.size * 40,
            iterations=iterations,
        )

    def writing(self, stage: str) -> tuple[Builder, Size]:
        """Begin a kernel that copies vectors, and say how many a row has."""
        columns = self.source.shape[1]
        width = (
            1 if self.combine else fitting_width(columns, vector_width(self.source.dtype, self.capabilities))
        )
        width = width if can_vectorize([self.source.term], self.source.shape, [1], width) else 1
        builder = self.begin(stage, columns=columns, width=width)
        self.read(builder, width)
        if self.combine:
            builder.tensor("target", self.target.shape, self.target.term, writes=True)
        else:
            writer(builder, "store", Epilogue.plain(self.target, self.target.dtype), ["row", "column"], width)
        return builder, divide_up(columns, width)

    def in_turn(self) -> Kernel:
        builder, vectors = self.writing("IN_TURN")
        rows, cores = self.target.shape[0], self.capabilities.compute_units
        share = divide_up(rows, cores if self.source.shape[1] >= _WIDE_ROW else 1)
        builder.sizes(share=share)
        return builder.finish(
            ["teams", "scatter"],
            extents=self.source.shape,
            tasks=divide_up(rows, share),
            work=self.source.size * 40 * cores,
            iterations=self.index.size * vectors,
        )

    def by_claims(self) -> list[Kernel]:
        if self.index.size >= 2**31:
            raise DeviceError(f"one write can have at most 2**31 - 1 indices here, got {self.index.size}")
        claims, kernels = Memory(INT32, self.target.shape[0]), []
        for stage in ("CLEAR", "CLAIM", "CLAIMED"):
            builder, vectors = (
                self.writing(stage) if stage == "CLAIMED" else (self.begin(stage, columns=1), 1)
            )
            builder.pointer("claims", claims, writes=stage != "CLAIMED")
            kernels.append(self.each_vector(builder, vectors))
        return kernels

    def by_tree(self) -> list[Kernel]:
        entries, columns = self.source.shape
        order, partial = Field.fresh((entries,), INT64), Memory(self.source.dtype, self.source.size)
        kernels, step = argsort(self.index, order, self.capabilities), 1
        while step == 1 or step < entries:
            builder, is_last = self.begin("TREE", columns=columns), step * _FAN >= entries
            builder.define(FAN=_FAN, IS_FIRST=step == 1, IS_LAST=is_last)
            builder.number("step", step, INT64)
            builder.tensor("order", order.shape, order.term)
            if step == 1:
                self.read(builder)
            if step > 1 or not is_last:
                builder.pointer("partial", partial, writes=not is_last)
            if is_last:
                builder.tensor("target", self.target.shape, self.target.term, writes=True)
            kernels.append(self.each_vector(builder, columns, _FAN))
            step *= _FAN
        return kernels


def _counted_from_the_start(index: Field, rows: Size) -> Field:
    zero, extent = (Term("number", INT64, value=value) for value in (0, rows))
    choices = Term("less", BOOL, (index.term, zero)), Term("add", INT64, (index.term, extent)), index.term
    return Field(index.shape, Term("where", INT64, choices))


def scatter(
    index: Field,
    source: Field,
    target: Field,
    combine: str | None,
    distinct: bool,
    capabilities: Capabilities,
) -> list[Kernel]:
    """Change the dense matrix `target`. To be combined, it must not hold 16-bit floats."""
    if combine and capabilities.uses_work_groups:
        index = _counted_from_the_start(index, target.shape[0])
        return _Scatter(index, source, target, combine, capabilities).by_tree()
    work = _Scatter(index, source, target, combine, capabilities)
    if not capabilities.uses_work_groups and (combine or not distinct):
        return [work.in_turn()]
    if distinct or same(index.size, 1):
        return [work.each_vector(*work.writing("DISTINCT"))]
    return work.by_claims()
