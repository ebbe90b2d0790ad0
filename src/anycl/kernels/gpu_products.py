"""Matrix products and convolutions for GPUs."""

from collections.abc import Iterator

from anycl.graph.sizes import current, derive, divide_up, product
from anycl.kernels.codegen.builder import Alternative, Kernel, Tunable
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.matmul.problem import Problem
from anycl.kernels.matmul.tiles import Tile
from anycl.kernels.matmul.tiling import Tiling, along_depth
from anycl.kernels.reduce import reduce
from anycl.kernels.tile_selection import Chooser, Kind
from anycl.kernels.tuning.results import Results
from anycl.runtime import Capabilities


def kind_of(problem: Problem, arithmetic: str, unit: str) -> Kind:
    """`unit` is the name of a matrix unit, or "portable"."""
    layout = "".join("d" if along else "l" for along in along_depth(problem))
    layout = f"{layout[0]}p" if problem.packed else layout
    has_windows_for_rows = problem.patches and not problem.patches.is_transposed
    return Kind(arithmetic, unit, "patches" if has_windows_for_rows else layout)


def multiply_with(
    problem: Problem, kind: Kind, tile: Tile, split_k: int, epilogue: Epilogue, capabilities: Capabilities
) -> list[Kernel]:
    """The product on one tile. With `split_k` above 1, a second kernel adds up the splits' sums."""
    multiplier = kind.multiplier
    depth = multiplier.tile_depth(tile, problem.a.dtype)
    part_depth = divide_up(problem.depth, split_k * depth) * depth

    def kernel(epilogue: Epilogue) -> Kernel:
        tiling = Tiling(problem, multiplier, kind.arithmetic, tile, part_depth, epilogue, capabilities)
        return multiplier.product_kernel(tiling)

    if split_k == 1:
        return [kernel(epilogue)]
    count, batch = divide_up(problem.depth, part_depth), product(problem.batch)
    partial = Field.fresh((count * batch, problem.rows, problem.columns), problem.sums)
    first = kernel(Epilogue.plain(partial, problem.sums))
    source = Field.dense(partial.memory, (count, batch * problem.rows * problem.columns))
    return [first, *reduce(source, [1], "sum", epilogue.flattened(), capabilities)]


def multiply(
    problem: Problem, kind: Kind, epilogue: Epilogue, capabilities: Capabilities, results: Results
) -> list[Kernel]:
    """Operands are tensors, aligned if for a matrix unit. Images have their channels in whole chunks."""
    chooser = Chooser(kind, capabilities, results)
    tile, split_k = chooser.decode(int(derive(chooser, *problem.extents)))
    kernels = multiply_with(problem, kind, tile, split_k, epilogue, capabilities)

    def alternatives() -> Iterator[Alternative]:
        extents = tuple(map(current, problem.extents))
        for other, count in chooser.worth_trying(extents):
            yield Alternative(
                str(other), count, multiply_with(problem, kind, other, count, epilogue, capabilities)
            )

    kernels[0].tunable = Tunable(
        str(kind), problem.extents, Alternative(str(tile), split_k, kernels), alternatives
    )
    return kernels
