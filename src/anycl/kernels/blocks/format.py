"""Sets up format.cl, through which every kernel reads block-quantised weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anycl.graph.block_formats import BlockFormat
from anycl.graph.dtypes import FLOAT32, is_float
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel
from anycl.kernels.codegen.c_types import converted, decoded, storage_type
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.codegen.source import template
from anycl.runtime import Capabilities

_UINT32 = np.dtype(np.uint32)


@dataclass(frozen=True, eq=False)
class Packed:
    """A matrix of [outputs, depth], whose `words` are a dense tensor of panels."""

    words: Field
    format: BlockFormat
    outputs: int
    depth: int


def _choice(entries: Sequence[int]) -> str:
    """An expression for the entry at each code."""
    if len(entries) == 1:
        return f"{entries[0] * 0x01010101:#x}u"
    half = len(entries) // 2
    return f"CHOOSE({half.bit_length() - 1}, {_choice(entries[:half])}, {_choice(entries[half:])})"


def declare_packed(builder: Builder, packed: Packed, lanes: int) -> None:
    """Declare the pointer `b`, and the functions that read `lanes` outputs of it at once."""
    format, (low, high) = packed.format, packed.format.planes
    builder.tensor("b", packed.words.shape, packed.words.term)
    builder.size("panel_words", packed.words.shape[1])
    builder.sizes(**{f"{name}_start": each.start for name, each in format.streams(packed.depth).items()})
    builder.number("exponent_bits", np.float32(np.inf).view(_UINT32), _UINT32)
    builder.define(LOW_BITS=low, HIGH_BITS=high, BLOCK_WEIGHTS=format.block, GROUP_WEIGHTS=format.group)
    builder.define(CODE_BITS=8 if format.code_book else format.bits)
    points = format.zero_point_dtype or np.dtype(np.uint8)
    builder.define(ZERO_POINT=format.zero_point, HAS_ZERO_POINTS=format.zero_point_dtype is not None)
    builder.define(WHOLE_ZERO_POINTS=not is_float(points), OFFSET_SIGN=format.offset_sign)
    for name, dtype in (("SCALE", format.scale_dtype), ("ZERO_POINT", points)):
        value = converted(decoded("stored", dtype, lanes), dtype, FLOAT32, lanes)
        builder.define(**{f"{name}_STORED": storage_type(dtype), f"DECODE_{name}(stored)": value})
    if format.code_book:
        builder.define(CODE_BOOK=_choice(format.code_book))
        words = np.array(format.code_book, np.uint8).view(_UINT32)
        builder.define(CODE_BOOK_WORDS=", ".join(f"{word:#x}u" for word in words), OUTPUT_LANES=lanes)
        maker = "nvidia" if builder.capabilities.inline_ptx else "x86"
        builder.function(template(f"units/{maker}/look_up"))
    builder.define(**{"BY_OUTPUT(type)": "type" if lanes == 1 else f"JOIN(type, {lanes})"})
    # A GPU loads a vector at once only through a pointer that promises alignment.
    is_aligned = lanes == 1 or builder.capabilities.uses_work_groups
    load = "(*(global const BY_OUTPUT(type) *)(from))" if is_aligned else f"vload{lanes}(0, from)"
    builder.define(**{"LOAD_LANES(type, from)": load})
    builder.function(template("blocks/format"))
    builder.fused.append(f"{format.name} weights")


def take_rows(packed: Packed, chosen: Field, epilogue: Epilogue, capabilities: Capabilities) -> Kernel:
    """The float32 rows at the vector `chosen`, whose indices have been checked."""
    builder, (count,) = Builder("unpack", capabilities), chosen.shape
    builder.vectors(FLOAT32, 4, packed.depth)
    builder.size("depth", packed.depth)
    declare_packed(builder, packed, 1)
    reader(builder, "chosen", chosen, {"row": [0]}, 1)
    writer(builder, "store", epilogue, ["row", "column"], 4)
    return builder.finish(
        ["blocks/rows"],
        extents=(count, packed.depth),
        tasks=count,
        group_size=min(256, capabilities.max_group_size) if capabilities.uses_work_groups else 1,
        work=8 * count * packed.depth,
        iterations=packed.depth // 4,
    )
