"""Fourier transforms of rows that fit on the chip, in stages of small radices.

Fields are [..., length, parts], with one part if they are real. A kernel is built for one length.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from anycl.graph.numerics import roots_of_unity
from anycl.graph.sizes import divide_up, product
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel
from anycl.kernels.codegen.c_types import value_type
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.teams import power_of_two
from anycl.runtime import Capabilities

_RADICES = (16, 14, 13, 12, 11, 10, 8, 7, 6, 5, 4, 3, 2)
_MOST_POINTS = 4096  # of a GPU's tile, and of a CPU's row
_LINE = 64  # bytes
_SECTOR = 32  # bytes: the least that a GPU should read from one place


@cache
def _radices(length: int, largest_even: int) -> tuple[int, ...]:
    """The fewest stages, and of those the most even, with the largest first."""
    choices = [
        tuple(sorted((radix, *_radices(length // radix, largest_even)), reverse=True))
        for radix in _RADICES
        if length % radix == 0 and (radix % 2 or radix <= largest_even)
    ]
    return min(choices, key=lambda radices: (len(radices), sum(radices)), default=())


def _butterfly(radix: int, suffix: str) -> str:
    """Statements that transform x[0] to x[radix - 1]."""
    lines: list[str] = []

    def named(expression: str) -> str:
        lines.append(f"const COMPLEX v{len(lines)} = {expression};")
        return f"v{len(lines) - 1}"

    def combination(terms: Sequence[str], factors: Iterable[float]) -> str:
        pairs = zip(terms, map(float, factors), strict=True)
        return " + ".join(term + f" * {factor}{suffix}" * (factor != 1) for term, factor in pairs if factor)

    def transformed(x: Sequence[str]) -> Sequence[str]:
        count, half = len(x), len(x) // 2
        if count == 1:
            return x
        roots = roots_of_unity(np.arange(count), count)
        if count % 2 == 0:
            even, odd = transformed(x[::2]), transformed(x[1::2])
            odd = [
                named(combination([z, f"TURNED({z})"], [w.real, -w.imag]))
                for z, w in zip(odd, roots, strict=False)
            ]
            return [named(f"{a} {sign} {b}") for sign in "+-" for a, b in zip(even, odd, strict=True)]
        # Opposite points of a prime length share their cosines, and their sines but for the sign.
        places = np.arange(1, half + 1)
        sums, differences = ([named(f"{x[at]} {sign} {x[-at]}") for at in places.tolist()] for sign in "+-")
        results = [named(" + ".join([x[0], *sums]))] * count
        for at in places:
            cosines = named(f"{x[0]} + {combination(sums, roots[at * places % count].real)}")
            sines = named(combination(differences, -roots[at * places % count].imag))
            results[at], results[-at] = (named(f"{cosines} {sign} TURNED({sines})") for sign in "+-")
        return results

    results = transformed([f"x[{at}]" for at in range(radix)])
    return "\n        ".join([*lines, *(f"x[{at}] = {name};" for at, name in enumerate(results))])


def is_across(field: Field) -> bool:
    """Whether neighbours in memory belong to different rows."""
    last = len(field.shape) - 1
    return [axis for axis in field.memory_order() if axis != last][-1] != last - 1


def _lanes(dtype: np.dtype, capabilities: Capabilities) -> int:
    return 1 if capabilities.uses_work_groups else capabilities.vector_bytes // (2 * dtype.itemsize)


def _tile_points(dtype: np.dtype, capabilities: Capabilities) -> int:
    return min(_MOST_POINTS, power_of_two(int(capabilities.local_memory / (2.4 * dtype.itemsize)) + 1) // 2)


def longest(dtype: np.dtype, capabilities: Capabilities, *, across: bool) -> int:
    """The length of the longest row that one kernel should take."""
    if not capabilities.uses_work_groups:
        return _MOST_POINTS
    return max(_tile_points(dtype, capabilities) // (_SECTOR // (2 * dtype.itemsize) if across else 1), 16)


def fft(
    source: Field,
    output: Field,
    twiddles: Field | None,
    table: Callable[[np.ndarray], Field],
    capabilities: Capabilities,
    *,
    conjugates: tuple[bool, bool],
    scale: float,
) -> Kernel:
    """Transform the rows, multiply by the `twiddles` and the `scale`, and store the bins that `output` has.

    `conjugates` says whether to conjugate first, and last. `table` puts complex numbers on the device.
    """
    dtype, length, at = source.dtype, int(source.shape[-2]), len(source.shape) - 2
    on_gpu, lanes = capabilities.uses_work_groups, _lanes(dtype, capabilities)
    # A real row is taken as a complex one of half the length.
    is_halved = source.shape[-1] == 1 and length % 2 == 0 and output.shape[at] <= length // 2 + 1
    is_halved = is_halved and twiddles is None
    if is_halved:
        length, conjugates = length // 2, (False, conjugates[1])
        source = source.split((*source.shape[:at], length, 2))
    is_roomy = dtype.itemsize == 4 if on_gpu else capabilities.vector_registers >= 32
    radices = _radices(length, 16 if is_roomy else 8) or (1,)
    spans = list(itertools.accumulate(radices, int.__floordiv__, initial=length))[:-1]
    stages = list(zip(radices, spans, itertools.accumulate(spans, initial=0), strict=False))
    across, rows = (is_across(source), is_across(output)), product(source.shape[:-2])
    # A CPU that reads across rows should use all of the pair of cache lines that it fetches, if it has room.
    fetched = _LINE * (2 if length <= _MOST_POINTS // 2 else 1)
    tile_rows, group_size = max(lanes, fetched // (2 * dtype.itemsize) * any(across)), 1
    if on_gpu:
        points = _tile_points(dtype, capabilities) // (1 if any(across) and length > 64 else 2)
        tile_rows = max(power_of_two(points // max(length, 4) + 1) // 2, 1)
        group_size = min(power_of_two(tile_rows * length // radices[0]), 256, capabilities.max_group_size)
    builder = Builder("fft", capabilities)
    pair, vector = value_type(dtype, 2), value_type(dtype, 2 * lanes)
    builder.define(
        SCALAR=value_type(dtype), PAIR=pair, COMPLEX=vector, LANES=lanes, SPREAD="s" + "01" * lanes
    )
    swapped, signs = "1032547698badcfe"[: 2 * lanes], ", ".join(["1, -1"] * lanes)
    builder.define(**{"TURNED(z)": f"((z).s{swapped} * ({vector})({signs}))"})  # times -i
    builder.define(**{"STAGES(DO)": " ".join(f"DO{stage}" for stage in stages)})
    builder.define(LENGTH=length, ROWS=tile_rows, LARGEST_RADIX=radices[0], TILE_SPACE="local" * on_gpu)
    builder.define(SOURCE_PARTS=int(source.shape[-1]), OUTPUT_PARTS=int(output.shape[-1]))
    builder.define(SOURCE_ACROSS=across[0], OUTPUT_ACROSS=across[1], HAS_TWIDDLES=twiddles is not None)
    builder.define(
        DIRECT=on_gpu and (all(across) or length >= 4 * radices[0]),
        IS_CUT=is_halved or output.shape[at] != length,
    )
    builder.sizes(rows=rows, bins=output.shape[at])
    builder.number("source_sign", -1 if conjugates[0] else 1, dtype)
    builder.number("scale", scale, dtype)
    builder.number("imaginary_scale", -scale if conjugates[1] else scale, dtype)
    turns = [np.outer(np.arange(radix), np.arange(span // radix)).ravel() for radix, span, _ in stages]
    halves = roots_of_unity(np.arange((length // 2 + 1) * is_halved), 2 * length)
    roots = table(np.concatenate([*map(roots_of_unity, turns, spans), halves]))
    builder.define(IS_HALVED=is_halved, HALVES_AT=sum(spans))
    builder.tensor("roots", roots.shape, roots.term)
    branches = (
        f"    if (radix == {radix}) {{\n        {_butterfly(radix, 'f' * (dtype.itemsize == 4))}\n    }}\n"
        for radix in dict.fromkeys(radices)
    )
    builder.function(f"INLINE void butterfly(COMPLEX *x, const uint radix) {{\n{''.join(branches)}}}\n")
    row_axes = [axis for axis in (output if across[1] else source).memory_order() if axis < at]
    groups = {"row": row_axes, "at": [at], "part": [at + 1]}
    reader(builder, "source", source, groups, int(source.shape[-1]))
    if twiddles:
        reader(builder, "twiddles", twiddles, groups, 2)
    builder.fused.append("fft")
    epilogue = replace(Epilogue.plain(output, dtype), groups=list(groups.values()))
    writer(builder, "store", epilogue, list(groups), int(output.shape[-1]))
    return builder.finish(
        ["fft"],
        extents=(rows, length),
        tasks=divide_up(rows, tile_rows),
        group_size=group_size,
        work=source.size * 200,
        iterations=tile_rows * length * (len(radices) + 2) // group_size,
        standalone=True,
        variant="x".join(map(str, radices)),
    )
