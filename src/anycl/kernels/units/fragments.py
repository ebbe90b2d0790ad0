"""Matrix units that are rows of data. They share one product kernel and one attention kernel."""

from collections.abc import Mapping
from dataclasses import dataclass

from anycl.graph.sizes import current
from anycl.kernels.attention.blocks import Blocks
from anycl.kernels.attention.problem import Attention
from anycl.kernels.codegen.builder import Builder, Kernel
from anycl.kernels.codegen.c_types import encoded
from anycl.kernels.codegen.source import template
from anycl.kernels.matmul.tiles import Tile
from anycl.kernels.matmul.tiling import Tiling
from anycl.kernels.units.unit import CHUNK_BYTES, Unit
from anycl.runtime import Capabilities

_STEP = 16  # 16-bit elements of the depth that one instruction multiplies
_BALLOT_BYTES = 16
_MOST_UNROLLED_STEPS = 8


def _padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@dataclass(frozen=True, eq=False, kw_only=True)
class FragmentUnit(Unit):
    """A sub-group's instruction that adds a product of fragments to 32-bit sums. See fragments.cl."""

    name: str
    instruction: str
    calls: Mapping[str, str]  # for each arithmetic, a C expression of `left`, `right` and `sums`
    declarations: str  # the template that defines KERNEL_ATTRIBUTES, and EXCHANGED if there are several sets
    lanes: int
    left_lines: int
    right_lines: int
    run_bytes: int  # of a right line's step that one lane holds
    alternates: bool = False  # it deals the left lines' sums to two sets of lanes in turn
    block_read: str = ""  # reads a left fragment at `from`, where that is not laid out as a right one is
    # A tile's rows, columns, bytes of depth, and a sub-group's rows and columns, with its share of the peak.
    shapes: Mapping[tuple[int, int, int, int, int], float]
    attention_sums: int  # of the result that a lane has registers for
    attention_keys: tuple[int, ...]  # in a block, the default first
    rate: int  # multiply-adds of a core in a cycle

    @property
    def arithmetics(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.calls)

    @property
    def width(self) -> int:
        """How many of one instruction's sums a lane holds."""
        return self.left_lines * self.right_lines // self.lanes

    def tiles(self, arithmetic: str, capabilities: Capabilities) -> dict[Tile, float]:
        tiles = {Tile(self.name, *shape, lanes=self.lanes): share for shape, share in self.shapes.items()}
        return {
            tile: share
            for tile, share in tiles.items()
            if tile.group_size <= capabilities.max_group_size
            and 2 * (tile.rows + tile.columns) * tile.depth <= capabilities.local_memory
        }

    def pace(
        self, tile: Tile, arithmetic: str, turns: int, capabilities: Capabilities
    ) -> tuple[float, float]:
        return (2 * self.rate, 200) if arithmetic == "int8" else (self.rate, 100)

    def declare_instruction(self, builder: Builder, arithmetic: str) -> None:
        """Define the instruction and its layout, and add the templates that both kernels need."""
        run = f"uint{self.run_bytes // 4}"
        left_words = self.left_lines * _STEP // 2 // self.lanes
        builder.define(LANES=self.lanes, LEFT_LINES=self.left_lines, RIGHT_LINES=self.right_lines)
        builder.define(RUN=run, RUN_BYTES=self.run_bytes, ALTERNATES=self.alternates)
        builder.define(BLOCK_READS=bool(self.block_read))
        builder.define(LEFT_FRAGMENT=f"uint{left_words}" if self.block_read else run)
        builder.define(**{"ADD_PRODUCT(left, right, sums)": self.calls[arithmetic]})
        builder.define(**{"BLOCK_READ(from)": self.block_read})
        builder.define(CHUNK=CHUNK_BYTES if arithmetic == "int8" else CHUNK_BYTES // 2)
        builder.lanes("EACH_IN_CHUNK", CHUNK_BYTES // 2)
        builder.function(template(self.declarations))
        builder.function(template("units/fragments"))

    def product_kernel(self, tiling: Tiling) -> Kernel:
        builder, tile = tiling.start(self.width), tiling.tile
        self.declare_instruction(builder, tiling.arithmetic)
        down, across = tile.item_rows // self.right_lines, tile.item_columns // self.left_lines
        builder.repeat("EACH_DOWN", down)
        builder.repeat("EACH_ACROSS", across)
        builder.repeat("EACH_SUM", down, across)
        builder.define(A_LAYOUT="LAYOUT(false, A_ALONG_DEPTH)", B_LAYOUT="LAYOUT(true, B_ALONG_DEPTH)")
        work = tiling.problem.work // 4
        return tiling.finish_staged(builder, self.width, "units/staging", ["units/product"], work=work)

    def _columns(self, attention: Attention) -> tuple[int, int]:
        """The result's columns with their padding, and how many sub-groups share them out."""
        value_depth = current(attention.values.shape[-1])
        shares = -(-value_depth // (self.attention_sums * self.lanes // self.right_lines))
        return _padded(value_depth, _STEP * shares), shares

    def attention_blocks(self, attention: Attention, capabilities: Capabilities) -> list[Blocks]:
        depth, (columns, shares) = _padded(current(attention.extents[3]), _STEP), self._columns(attention)

        def fits(blocks: Blocks) -> bool:
            room = 2 * ((blocks.queries + blocks.keys) * depth + blocks.keys * columns) + _BALLOT_BYTES
            return room <= capabilities.local_memory and blocks.group_size <= capabilities.max_group_size

        options = [
            Blocks(self.name, queries, keys, queries // self.right_lines * shares * self.lanes, on_unit=True)
            for queries in (64, 128, 32, 16)
            for keys in self.attention_keys
        ]
        return list(filter(fits, options))

    @property
    def score_width(self) -> int:  # type: ignore[override]
        return self.width

    def declare_attention(self, builder: Builder, attention: Attention, blocks: Blocks) -> list[str]:
        (columns, shares), dtype = self._columns(attention), attention.values.dtype
        self.declare_instruction(builder, dtype.name)
        builder.define(COLUMNS=columns, SHARES=shares, LOADERS=blocks.group_size)
        # Intel's compiler unrolls any loop of a known length, and keeps each step's addresses in registers.
        steps = -(-current(attention.extents[3]) // _STEP)
        builder.define(DEPTH_STEPS=builder.size("steps", steps) if steps > _MOST_UNROLLED_STEPS else steps)
        builder.define(**{"ENCODED(weights)": encoded("weights", dtype, self.width)})
        builder.repeat("EACH_KEY_PART", blocks.keys // self.left_lines)
        builder.repeat("EACH_KEY_STEP", blocks.keys // _STEP)
        builder.repeat("EACH_COLUMN_PART", columns // shares // self.left_lines)
        return ["turns", "units/attention"]
