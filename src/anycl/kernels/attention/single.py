"""Attention for one query, as in decoding: shared heads read their keys once, and many keys are split."""

from anycl.graph.dtypes import FLOAT32
from anycl.graph.sizes import Size, Symbolic, current, derive, divide_up, same
from anycl.kernels.attention.blocks import Blocks
from anycl.kernels.attention.problem import Attention
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.fields import Epilogue, Memory
from anycl.kernels.teams import teams
from anycl.runtime import Capabilities

_MOST_HEADS = 8  # of one task, whose sums stay in registers
_MOST_UNSPLIT = 256  # keys; fewer take less time than the launch that joins parts
_PIECES = 4
_JOINING_TEAM, _JOINED_VECTORS = 16, 16  # of one group on a GPU


def _shared_heads(attention: Attention) -> int:
    """How many neighbours in the batch have the same keys and values, and are taken together."""
    batch = attention.queries.shape[:-2]
    axes = [axis for axis, extent in enumerate(batch) if not same(extent, 1)]
    if not axes or isinstance(count := batch[axes[-1]], Symbolic):
        return 1
    terms = [*attention.keys.terms(), *attention.values.terms()]
    if not all(same(term.strides[axes[-1]], 0) for term in terms if term.is_strided):
        return 1
    return max(heads for heads in range(1, _MOST_HEADS + 1) if count % heads == 0)


def space(attention: Attention, capabilities: Capabilities) -> list[Blocks]:
    if not capabilities.uses_work_groups:
        return [Blocks("single", 1, 64, 1)]
    heads, depth, value_depth = _shared_heads(attention), attention.extents[3], attention.values.shape[-1]
    return [
        Blocks("single", 1, keys, items)
        for keys in (64, 32, 128, 16, 8)
        if value_depth <= 4 * (items := _PIECES * keys) <= 4 * capabilities.max_group_size
        and 4 * (heads * (depth + items + keys + 8) + 4 * items) <= capabilities.local_memory
    ]


def _most_parts(tasks: int, wanted_tasks: int) -> int:
    return max(1, wanted_tasks // max(tasks, 1))


def _part_keys(keys: int, block: int, most_parts: int) -> int:
    blocks = -(-keys // block)
    return max(1, blocks if keys <= _MOST_UNSPLIT else -(-blocks // most_parts)) * block


def _parts(keys: int, part_keys: int) -> int:
    return -(-keys // part_keys)


def _unless_whole(parts: int, tasks: int) -> int:
    return tasks if parts > 1 else 0


def kernels(
    attention: Attention, blocks: Blocks, epilogue: Epilogue, capabilities: Capabilities
) -> list[Kernel]:
    """Those that the number of keys does not call for have no groups."""
    (batch, _, keys, depth), value_depth = attention.extents, attention.values.shape[-1]
    shared_heads, on_gpu = _shared_heads(attention), capabilities.uses_work_groups
    widest = vector_width(FLOAT32, capabilities)
    value_width = next(n for n in (16, 8, 4) if n <= widest and depth % n == value_depth % n == 0)
    key_width = 8 if on_gpu and depth % 8 == 0 else value_width
    score_width = 1 if on_gpu else value_width
    most_parts = derive(_most_parts, batch // shared_heads, capabilities.cores * (2 if on_gpu else 3))
    part_keys = derive(_part_keys, keys, blocks.keys, most_parts)
    parts = derive(_parts, keys, part_keys)
    lines = Memory(FLOAT32, batch * most_parts * (value_depth + 4))

    def begin(*, joins: bool) -> tuple[Builder, list[str]]:
        builder = Builder("attention", capabilities)
        builder.vectors(FLOAT32, score_width, keys)
        builder.define(JOINS=joins, VALUE_DEPTH=value_depth, VALUE_WIDTH=value_width)
        builder.define(ZERO_FOR_NAN=attention.zero_for_nan)
        builder.pointer("lines", lines, writes=not joins)
        builder.divisor("parts", parts)
        return builder, [*teams(builder, FLOAT32, score_width, 1), "attention/softmax", "attention/parts"]

    def attending(heads: int, tasks: Size) -> Kernel:
        builder, templates = begin(joins=False)
        builder.define(HEADS=heads, KEYS=blocks.keys, DEPTH=depth, KEY_WIDTH=key_width)
        builder.define(QUERIES=1, IS_HIDDEN=0, EXP=f"exp_float{value_width}")
        if on_gpu:
            # Written out, since a compiler that ignores UNROLL would leave the keys and values in memory.
            key_turns = -(-depth // (key_width * (blocks.group_size // blocks.keys)))
            turns = -(-blocks.keys // (blocks.group_size // (value_depth // 4)))
            builder.define(KEY_TURNS=key_turns, TURNS=turns)
            builder.repeat("EACH_KEY_TURN", key_turns)
            builder.repeat("EACH_TURN", turns)
        builder.sizes(queries=1, keys=keys, part_keys=part_keys)
        attention.declare_readers(builder, key_width, value_width)
        builder.fused[:] = [name for name in builder.fused if name != "cast"]
        reader(builder, "score", attention.scores.field, attention.score_axes, score_width)
        builder.fused.append("attention")
        writer(builder, "store", epilogue, ["batch", "row", "column"], value_width)
        return builder.finish(
            [*templates, "attention/online", "attention/single" if on_gpu else "attention/single_cpu"],
            extents=attention.extents,
            tasks=tasks,
            group_size=blocks.group_size,
            work=4 * batch * keys * (depth + value_depth),
            iterations=divide_up(part_keys, blocks.keys) * heads * (depth + blocks.keys),
            variant=str(blocks),
        )

    def joining() -> Kernel:
        builder, templates = begin(joins=True)
        most = capabilities.max_group_size if on_gpu else 1
        across = min(_JOINED_VECTORS, most)
        group_size = across * min(_JOINING_TEAM, most // across)
        builder.define(ACROSS=across)
        builder.sizes(batches=batch)
        builder.fused.append("join parts")
        writer(builder, "store", epilogue, ["batch", "row", "column"], value_width)
        return builder.finish(
            [*templates, "attention/join"],
            extents=(batch, parts, value_depth),
            tasks=derive(_unless_whole, parts, divide_up(batch * (value_depth // value_width), across)),
            group_size=group_size,
            work=4 * batch * parts * value_depth,
            iterations=parts + group_size,
        )

    tasks = batch // shared_heads * parts
    # Keys that are too few to split would leave most of a GPU idle, so then each head gets a group.
    if on_gpu and shared_heads > 1 and current(batch) <= capabilities.cores:
        split_tasks = derive(_unless_whole, parts, tasks)
        found = [attending(1, batch - derive(_unless_whole, parts, batch))]
        found += [] if same(parts, 1) else [attending(shared_heads, split_tasks)]
    else:
        found = [attending(shared_heads, tasks)]
    return found if same(parts, 1) else [*found, joining()]
