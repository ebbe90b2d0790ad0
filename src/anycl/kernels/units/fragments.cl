// How the operands of a FragmentUnit lie in local memory. Its instruction multiplies LEFT_LINES lines of one operand
// by RIGHT_LINES lines of the other, over one step of 32 bytes of depth. A sub-group's lanes form SETS sets:
//
//                   right lines: lane % RIGHT_LINES
//                  +-------------------------------+
//     left lines   | set 0                         |     Each lane holds one VECTOR of sums: those of its own
//                  | set 1                         |     right line with WIDTH neighbouring left lines.
//                  +-------------------------------+
//
// Of each right line's step a lane holds a run of RUN_BYTES. Where the hardware deals out a step's depth in another
// order, it does so for both operands, so the sums are the same.

#define SETS (LANES / RIGHT_LINES)
#define OWN_SET (ITEM % LANES / RIGHT_LINES)
#define OWN_LINE (ITEM % RIGHT_LINES)
#define SUB_GROUP_NUMBER (ITEM / LANES)
#define STEP (2 * CHUNK)  // a chunk is the elements in 16 bytes

#define TILE_CHUNKS(lines, depth) ((lines) * (depth) / CHUNK)

// A tile's layout says whether it is the instruction's left operand, and whether its chunks arrive along the depth.
#define LAYOUT(is_left, along_depth) ((is_left) + 2 * (along_depth))
#define IS_LEFT(layout) ((layout) % 2)

// A tile is cut along the depth into panels that are one chunk wide, so that neighbouring lanes read neighbouring
// chunks. Where a line's chunks arrive together, each panel permutes its lines so that they go to different banks.
INLINE uint in_panels(int layout, uint lines, uint line, uint chunk) {
    return chunk * lines + (layout / 2 ? line ^ chunk % 4 * 2 : line);
}

INLINE uint chunk_index(int layout, uint lines, uint line, uint at) {
    // A block read takes whole steps of neighbouring lines.
    if (IS_LEFT(layout) && BLOCK_READS) return (at / STEP * lines + line) * 2 + at / CHUNK % 2;
    // Where the instruction deals its left lines to two sets in turn, they are stored so as to undo that.
    if (IS_LEFT(layout) && ALTERNATES) line = line / 16 * 16 + line % 8 * 2 + line / 8 % 2;
    return in_panels(layout, lines, line, at / CHUNK);
}

// A chunk of one line, from the depth `at` on.
INLINE void put_along(local uint4 *tile, int layout, uint lines, uint line, uint at, ushort8 chunk) {
    tile[chunk_index(layout, lines, line, at)] = as_uint4(chunk);
}

#if CHUNK == 8
// A chunk at one depth, from `line` on.
#define PUT_ELEMENT(number) first[chunk_index(layout, lines, number, 0) * CHUNK] = chunk.s##number;
INLINE void put_across(local uint4 *tile, int layout, uint lines, uint line, uint at, ushort8 chunk) {
    local ushort *const first = (local ushort *)(tile + chunk_index(layout, lines, line, at)) + at % CHUNK;
    EACH_IN_CHUNK(PUT_ELEMENT)
}
#endif

// Pairs of items take neighbouring chunks across the lines, and the pairs go along the depth. More chunks side by
// side would all be written to one bank.
#define ACROSS_LINE(turn, depth) ((INDEX_OVER(turn, 2 * (depth)) * 2 + ITEM % 2) * CHUNK)
#define ACROSS_DEPTH(turn, depth) (INDEX_WITHIN(turn, 2 * (depth)) / 2)

// This lane's part of one step of the lines from `first` on.
INLINE RUN read_right(local const uint4 *tile, int layout, uint lines, uint first, uint step) {
#define OWN_CHUNK(which) (tile + first + in_panels(layout, lines, OWN_LINE, 2 * step + (which)))
#if RUN_BYTES == 32
    return (uint8)(*OWN_CHUNK(0), *OWN_CHUNK(1));
#elif RUN_BYTES == 16
    return *OWN_CHUNK(OWN_SET);
#else
    return ((local const uint2 *)OWN_CHUNK(OWN_SET / 2))[OWN_SET % 2];
#endif
}

#if BLOCK_READS
#define READ_LEFT(tile, layout, lines, first, step) BLOCK_READ((tile) + ((step) * (lines) + (first)) * 2)
#else
#define READ_LEFT read_right
#endif
