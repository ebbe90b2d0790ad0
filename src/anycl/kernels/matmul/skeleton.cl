// What every GPU multiply tile starts from: which block of the result, and which stretch of the depth, is this
// group's. With the depth in several parts, `slot` tells the parts' results apart.

typedef struct {
    INDEX slot, batch, row, column, begin, end;
} Block;

INLINE Block block_of(PARAMETERS, INDEX task) {
    const INDEX strip = DIVIDE(task, column_tiles), slot = DIVIDE(strip, row_tiles),
        part = DIVIDE(slot, batch_count);
    INDEX down = strip - slot * row_tiles, across = task - strip * column_tiles;
#if BAND > 1
    // Going down a band of rows before going across keeps the groups that run together within the cache.
    const uint within = down % BAND * column_tiles + across, tiles = min(row_tiles - down / BAND * BAND, (INDEX)BAND);
    across = within / tiles;
    down = down / BAND * BAND + within % tiles;
#endif
    const INDEX row = down * A_LINES, column = across * B_LINES;
    // A block that nobody needs takes one slice, the least that the tiles can do, and still runs the epilogue.
    const INDEX length = IS_NEEDED(row, A_LINES, column, B_LINES) ? part_depth : TILE_DEPTH;
    const Block block = {
        slot, slot - part * batch_count, row, column, part * part_depth, min(part * part_depth + length, depth),
    };
    return block;
}

// A slice's start, in a way that shows the compiler which packed chunks share their loads.
#define WHOLE_SLICES(at) (B_PACKED ? (INDEX)((uint)(at) / TILE_DEPTH * TILE_DEPTH) : (at))

#define STORE_INSIDE(value, block, row, column) \
    if ((row) < rows && (column) < columns) \
        store(ARGUMENTS, value, (block).slot, row, column, LANES_BEFORE(column, columns))
